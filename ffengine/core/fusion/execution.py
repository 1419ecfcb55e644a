"""Running a compiled program on tensors."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ffengine.core.compiled import kernel
from ffengine.core.fusion.codegen import ENTRY_POINT, MOST_LANES, Assembly
from ffengine.core.fusion.graph import Program
from ffengine.core.fusion.machine_code import load_machine_code, run_parts
from ffengine.core.threads import InParts, Team

LEAST_SHARE = 1000  # items of a loop that are worth a thread

_thread = threading.local()  # holds the buffers, which are kept because fresh memory is slow to touch


class Executable:
    def __init__(self, program: Program):
        assembly, root = Assembly(program), program.graph.root
        self._input_domains = [root(signature.domain) for signature in program.inputs]
        self._outputs = [(output.shape, root(output.domain)) for output in program.outputs]
        self._buffers = [(domain, assembly.n_buffers[domain]) for domain in assembly.domains]
        self._loops = [(loop.domain, added) for loop, added in zip(assembly.loops, assembly.scatters, strict=True)]
        self._engine = load_machine_code(assembly.text)
        self._address = self._engine.get_function_address(ENTRY_POINT)
        self._function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(self._address)

    def __call__(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        lengths = [tensor.shape[-1] for tensor in inputs]
        if lengths != [lengths[domain] for domain in self._input_domains]:
            raise ValueError(f"a fused formula combines tensors of unequal lengths: {lengths}")
        outputs = tuple([torch.empty(*shape, lengths[domain], dtype=torch.float64) for shape, domain in self._outputs])
        words: list[int] = []
        for tensor in (*inputs, *outputs):
            strides = tensor.stride()
            words += tensor.data_ptr(), strides[0], strides[-1]
        places, size = {}, 0
        for domain, count in self._buffers:
            # An odd number of cache lines apart, so that buffers do not compete for the same cache sets.
            pitch = ((lengths[domain] + MOST_LANES + 7) // 8 | 1) * 8
            places[domain], size = (size, pitch), size + pitch * count
        with Team(max(lengths), LEAST_SHARE) as n_parts:
            memory, address = _workspace(size * (n_parts or 1))
            for domain, (start, pitch) in places.items():
                words += lengths[domain], address + 8 * start, pitch
            table = np.array([*words, size], np.int64)
            if n_parts is None:
                self._function(table.ctypes.data, -1, 0, 1)
                return outputs
            for number, (domain, added) in enumerate(self._loops):
                parts = min(n_parts, lengths[domain] // LEAST_SHARE)
                run_parts(parts if parts > 1 else None, (self._address, table, number))
                if parts > 1 and added:
                    spans = np.array([(places[at][0] + slot * places[at][1], lengths[at]) for at, slot in added])
                    _add_copies(parts, (memory, size, spans))
        return outputs


def _workspace(size: int) -> tuple[np.ndarray, int]:
    """At least this many doubles, aligned to a cache line, and their address."""
    if getattr(_thread, "size", -1) < size:
        _thread.workspace, _thread.size = None, -1
        memory = np.empty(size + size // 8 + 8)
        memory = memory[-memory.ctypes.data % 64 // 8 :]
        _thread.workspace, _thread.size = (memory, memory.ctypes.data), len(memory)
    return _thread.workspace


@InParts
@kernel
def _add_copies(part: int, n_parts: int, memory: np.ndarray, distance: int, spans: np.ndarray) -> None:
    for span in range(len(spans)):
        start, length = spans[span, 0], spans[span, 1]
        first, end = start + length * part // n_parts, start + length * (part + 1) // n_parts
        total = memory[first:end]
        for copy in range(1, n_parts):
            added = memory[first + copy * distance : end + copy * distance]
            for item in range(len(total)):
                total[item] += added[item]
