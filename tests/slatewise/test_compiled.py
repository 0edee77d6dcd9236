"""Kernels follow the files that they draw on."""

import shutil
import subprocess
import sys

from slatewise.features import compiled

CALLER = """
from arrays import shared
from compiled import compiled

@compiled()
def kernel():
    return shared()

print(kernel(), sum(kernel.stats.cache_hits.values()))
"""


def test_a_kernel_is_compiled_again_only_once_a_shared_file_has_changed(tmp_path):
    def run(value):
        source = f"import numba\n\n@numba.njit\ndef shared():\n    return {value}\n"
        (folder / "arrays.py").write_text(source)
        return subprocess.check_output([sys.executable, "-B", folder / "caller.py"], text=True).split()

    (folder := tmp_path / "features").mkdir()
    shutil.copy(compiled.__file__, folder)
    (tmp_path / "clock.py").touch()
    (folder / "caller.py").write_text(CALLER)
    assert [run(1), run(1), run(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
    (tmp_path / "clock.py").write_text("DAY = 1")
    assert run(2) == ["2", "0"]
