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
        (tmp_path / "arrays.py").write_text(source)
        return subprocess.check_output([sys.executable, "-B", tmp_path / "caller.py"], text=True).split()

    shutil.copy(compiled.__file__, tmp_path)
    (tmp_path / "terms.py").touch()
    (tmp_path / "caller.py").write_text(CALLER)
    assert [run(1), run(1), run(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
