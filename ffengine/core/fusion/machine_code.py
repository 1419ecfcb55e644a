"""Compile programs with the LLVM that comes with Numba, cache the machine code on disk, and run it."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
import threading
from collections.abc import Sequence
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import platformdirs
import torch
from numba.core.compiler_lock import global_compiler_lock
from torch import Tensor

from ffengine.core.fusion.codegen import ENTRY_POINT, Assembly
from ffengine.core.fusion.graph import Program
from ffengine.core.fusion.vectors import LANES
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import write_atomically

_thread = threading.local()  # holds the buffers, which are kept because fresh memory is slow to touch


class MachineCode:
    def __init__(self, program: Program):
        assembly, root = Assembly(program), program.graph.root
        self._input_domains = [root(signature.domain) for signature in program.inputs]
        self._outputs = [(output.shape, root(output.domain)) for output in program.outputs]
        self._buffers = [(domain, assembly.n_buffers[domain]) for domain in assembly.domains]
        self._engine = load_machine_code(assembly.text)
        self._function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._engine.get_function_address(ENTRY_POINT))

    def __call__(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        lengths = [tensor.shape[-1] for tensor in inputs]
        if any(length != lengths[domain] for length, domain in zip(lengths, self._input_domains, strict=True)):
            raise ValueError(f"a fused formula combines tensors of unequal lengths: {lengths}")
        outputs = tuple(torch.empty(*shape, lengths[domain], dtype=torch.float64) for shape, domain in self._outputs)
        words: list[int] = []
        for tensor in (*inputs, *outputs):
            strides = tensor.stride()
            words += tensor.data_ptr(), strides[0], strides[-1]
        # An odd number of cache lines apart, so that buffers do not compete for the same cache sets.
        pitches = [((lengths[domain] + LANES + 7) // 8 | 1) * 8 for domain, _ in self._buffers]
        address = _workspace(sum(pitch * count for pitch, (_, count) in zip(pitches, self._buffers, strict=True)))
        for pitch, (domain, count) in zip(pitches, self._buffers, strict=True):
            words += lengths[domain], address, pitch
            address += 8 * pitch * count
        self._function((ctypes.c_int64 * len(words))(*words))
        return outputs


def _workspace(size: int) -> int:
    """The address of at least this many doubles, aligned to a cache line."""
    if getattr(_thread, "size", -1) < size:
        _thread.memory = None
        _thread.size = size + size // 8
        _thread.memory = np.empty(_thread.size + 8)
        _thread.address = (_thread.memory.ctypes.data + 63) // 64 * 64
    return _thread.address


@global_compiler_lock
def load_machine_code(text: str) -> llvm.ExecutionEngine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, features=features, opt=2, jit=True)
    digest = hashlib.sha256(f"{llvm.llvm_version_info} {triple} {cpu} {features} {text}".encode()).hexdigest()
    path = Path(os.environ.get("FFENGINE_CACHE") or platformdirs.user_cache_dir("ffengine")) / "kernels" / digest
    code = _cached(path)
    if code is None:
        module = llvm.parse_assembly(text)
        module.triple = triple
        module.verify()
        code = machine.emit_object(module)
        with contextlib.suppress(FFEngineError, OSError):  # without a writable cache, the next process compiles again
            write_atomically(path, hashlib.sha256(code).digest() + code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _cached(path: Path) -> bytes | None:
    """Machine code that was stored after its checksum, unless it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    return stored[32:] if hashlib.sha256(stored[32:]).digest() == stored[:32] else None
