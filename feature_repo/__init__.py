"""The offline log, the Feast repository and its stores, and everything that writes to them."""

import importlib
import os
import sys
import types

from slatewise.kernel_cache import choose_kernel_cache

choose_kernel_cache()  # every role and command comes through here before it imports numba

# Two things that Feast does on import take most of that time, and neither is needed here: it instruments
# itself for run-time type checks, and it loads torch (500 MB) in case someone asks for a tensor.
os.environ.setdefault("TYPEGUARD_DISABLE", "1")
_lazy_torch = types.ModuleType("feast.torch_wrapper")
vars(_lazy_torch)["get_torch"] = lambda: importlib.import_module("torch")
sys.modules.setdefault(_lazy_torch.__name__, _lazy_torch)
