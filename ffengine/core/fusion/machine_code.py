"""Compile assembly with the LLVM that comes with Numba, cache the machine code on disk, and run it."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np
import platformdirs
from llvmlite import ir
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from ffengine.core.compiled import kernel
from ffengine.core.threads import InParts
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import write_atomically

_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic  # callers do not pass the typing context


@_intrinsic
def _call(typing: Any, *words: Any) -> Any:
    """Call the function at the address in the first word with the others."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, *rest = (builder.extract_value(args[0], place) for place in range(len(words)))
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * len(rest))
        builder.call(builder.inttoptr(address, kind.as_pointer()), rest)

    return types.void(types.StarArgTuple.from_types(words)), generate


@kernel
def _run_part(part: int, n_parts: int, address: int, table: np.ndarray, loop: int) -> None:
    _call(address, np.int64(table.ctypes.data), loop, part, n_parts)


run_parts = InParts(_run_part)  # of generated code whose arguments are (table, loop, part, n_parts)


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
