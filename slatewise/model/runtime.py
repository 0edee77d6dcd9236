"""Runs a bundle's graphs in ONNX Runtime."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from slatewise.features.schema import Floats
from slatewise.model.bundle import Bundle

if TYPE_CHECKING:
    from slatewise.model.export import Score

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it reports to Microsoft, from its import on
import onnxruntime


class Session:
    """One graph, on the caller's thread. It reads the weights where they lie."""

    def __init__(self, graph: bytes, weights: Mapping[str, Floats]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the products are too small to share, and idle threads would spin
        options.enable_cpu_mem_arena = False  # it would keep what the largest call needed
        options.enable_mem_pattern = False  # it would keep a plan for every size of input
        options.log_severity_level = 3  # each graph leaves some weights unused
        options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
        self._weights = list(weights.values())  # they must outlive the session
        sizes = [one.nbytes for one in self._weights]
        options.add_external_initializers_from_files_in_memory(list(weights), self._weights, sizes)
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._inputs = [one.name for one in self._session.get_inputs()]
        self.outputs = {one.name: one.shape for one in self._session.get_outputs()}

    def run(self, **arrays: Any) -> list[Floats]:
        given = {name: arrays[name] for name in self._inputs}
        found: list[Floats] = self._session._sess.run([*self.outputs], given, None)  # without its slow checks
        return found


class Graphs:
    """Each starts when it is first needed, since the stream only encodes. export.py says what they give."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle

    @cached_property
    def encode(self) -> Session:
        return self._session("encode")

    @cached_property
    def describe(self) -> Session:
        return self._session("describe")

    @cached_property
    def score(self) -> Session | Score:
        return self._session("score")

    @cached_property
    def no_vectors(self) -> Floats:
        [(_, width)] = self.encode.outputs.values()
        return np.zeros((0, width), np.float32)

    def start(self, precision: Literal["fp32", "bf16"]) -> None:
        if precision == "bf16":  # ONNX Runtime has no such products on a CPU
            import torch

            from slatewise.model.export import Score

            self._bundle.network.tower.precision = torch.bfloat16
            self.score = Score(self._bundle.network)
        _ = self.score, self.no_vectors

    def _session(self, name: str) -> Session:
        return Session(self._bundle.graphs[name], self._bundle.weights)
