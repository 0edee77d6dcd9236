import subprocess
import sys

SCRIPT = """
import gc, duckdb
from slatewise.garbage import freeze_heap

cycle = [duckdb.connect()]
cycle.append(cycle)
cycle[0].execute("SELECT ?", [1]).pl()
freeze_heap()
print(gc.get_freeze_count() > 1000)
"""


def test_a_process_with_a_frozen_heap_ends_cleanly():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")
