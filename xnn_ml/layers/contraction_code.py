"""The machine code of a contraction.

The loop reads its terms from a table and holds a block of channels in vector registers. So its code is small, and
depends only on the dtype, the number of channels and which tensors have channels or indices.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ffengine.core.fusion.machine_code import load_machine_code, run_parts
from ffengine.core.threads import Team

BLOCK_BYTES = 256  # half of AVX2's registers
LEAST_PRODUCTS = 500_000  # that are worth a thread
_TYPES = {torch.float32: ("float", np.float32), torch.float64: ("double", np.float64)}
_HEADER = ("n_items", "n_sums", "ends", "targets", "offsets", "coefficients")  # then data, index, pitch of each tensor


class _Slot(NamedTuple):
    has_channels: bool
    has_index: bool


class Loop:
    """Terms are sorted by the result's component. ``layouts`` has the dtype and row shape of each tensor, the result
    last, and whether its rows are indexed."""

    def __init__(
        self, coefficients: np.ndarray, components: np.ndarray, layouts: Sequence[tuple[Any, ...]], banded: bool
    ):
        dtypes, shapes, indexed = zip(*layouts, strict=True)
        widths = {shape[1] for shape in shapes if len(shape) == 2}
        overruns = not banded and (components.max(0) >= [shape[0] for shape in shapes]).any()
        if len(widths) != 1 or len(set(dtypes)) != 1 or overruns:
            raise ValueError(f"the tensors of a contraction do not fit together: {layouts}")
        offsets = components * [math.prod(shape[1:]) for shape in shapes]
        targets, counts = np.unique(offsets[:, -1], return_counts=True)
        self._tables = [np.ascontiguousarray(table, np.int32) for table in (counts.cumsum(), targets, offsets[:, :-1])]
        self._tables.append(coefficients.astype(_TYPES[dtypes[0]][1]))
        self._header = [len(targets), *(table.ctypes.data for table in self._tables)]
        self._pitches = [math.prod(shape) for shape in shapes]
        slots = tuple(_Slot(len(shape) == 2, has_index) for shape, has_index in zip(shapes, indexed, strict=True))
        self._n_products, self._banded = len(coefficients) * max(widths), banded
        self._address = _compile(dtypes[0], widths.pop(), slots)[0]
        self._function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.c_int64] * 3)(self._address)

    def __call__(self, tensors: Sequence[Tensor], rows: Sequence[Tensor | None]) -> None:
        lengths = {len(tensor if index is None else index) for tensor, index in zip(tensors, rows, strict=True)}
        if len(lengths) != 1:
            raise ValueError(f"the tensors of a contraction run over different numbers of items: {lengths}")
        if not all(index is None or (index.dtype is torch.int64 and index.is_contiguous()) for index in rows):
            raise ValueError("the row indices of a contraction must be contiguous int64 tensors")
        if not (n_items := lengths.pop()):
            return
        *operands, result = tensors
        overlapping = self._banded or rows[-1] is not None  # then each thread needs a result of its own
        least = max(LEAST_PRODUCTS, 8 * result.numel() * overlapping)
        with Team(n_items * self._n_products, least) as n_parts:
            parts = min(n_parts or 1, n_items)
            results = [result, *(torch.zeros_like(result) if overlapping else result for _ in range(1, parts))]
            bounds = [n_items * part // parts for part in range(parts + 1)]
            tables = [self._table([*operands, own], rows, bounds[k], bounds[k + 1]) for k, own in enumerate(results)]
            if parts == 1:
                self._function((ctypes.c_int64 * len(tables[0]))(*tables[0]), 0, 0, 1)
                return
            run_parts(parts, (self._address, np.array(tables, np.int64).ravel(), len(tables[0])))
        for own in results[1:] * overlapping:
            result += own

    def _table(self, tensors: Sequence[Tensor], rows: Sequence[Tensor | None], first: int, end: int) -> list[int]:
        words = [end - first, *self._header]
        for tensor, index, pitch in zip(tensors, rows, self._pitches, strict=True):
            if index is None:
                words += tensor.data_ptr() + first * pitch * tensor.itemsize, 0, pitch
            else:
                words += tensor.data_ptr(), index.data_ptr() + 8 * first, pitch
        return words


@cache
def _compile(dtype: torch.dtype, channels: int, slots: tuple[_Slot, ...]) -> tuple[int, object]:
    """The function's address, and the engine that keeps it in memory."""
    most = BLOCK_BYTES // dtype.itemsize
    divisors = [n for n in range(most // 8, most + 1) if channels % n == 0] or [channels]
    lanes = max(divisors, key=lambda n: (n % (most // 8) == 0, n))  # whole registers, if possible
    engine = load_machine_code(_assembly(_TYPES[dtype][0], channels, lanes, slots))
    return engine.get_function_address("contract"), engine


def _assembly(real: str, channels: int, lanes: int, slots: tuple[_Slot, ...]) -> str:
    """Four nested loops: over items, blocks of channels, components of the result, and the terms of each."""
    vector = f"<{lanes} x {real}>"
    reduce = f"@llvm.vector.reduce.fadd.v{lanes}{'f32' if real == 'float' else 'f64'}"
    names = [*_HEADER, *(f"{name}{k}" for k in range(len(slots)) for name in ("data", "index", "pitch"))]
    lines = [
        f"declare {real} {reduce}({real}, {vector})",
        "define void @contract(i64 %address, i64 %table_length, i64 %part, i64 %parts) nounwind {\nentry:",
        "%tables = inttoptr i64 %address to ptr\n%skipped = mul i64 %part, %table_length",
        "%table = getelementptr i64, ptr %tables, i64 %skipped",
    ]
    for place, name in enumerate(names):
        lines += _read(name, "i64", "%table", str(place))
        lines.append(f"%{name}.p = inttoptr i64 %{name} to ptr")
    lines += ["br label %item", "item:", "%n = phi i64 [0, %entry], [%n.next, %item.end]"]
    for k, slot in enumerate(slots):
        lines += _read(f"row{k}", "i64", f"%index{k}.p", "%n") if slot.has_index else [f"%row{k} = add i64 %n, 0"]
        lines += [
            f"%at{k} = mul i64 %row{k}, %pitch{k}",
            f"%start{k} = getelementptr {real}, ptr %data{k}.p, i64 %at{k}",
        ]
    lines += ["br label %block", "block:", "%c = phi i64 [0, %item], [%c.next, %block.end]"]
    for k, slot in enumerate(slots):
        lines.append(f"%base{k} = getelementptr {real}, ptr %start{k}, i64 {'%c' if slot.has_channels else 0}")
    lines += ["br label %sum", "sum:", "%s = phi i64 [0, %block], [%s.next, %sum.end]"]
    lines += ["%first = phi i64 [0, %block], [%end, %sum.end]", *_read_offset("end", "%ends.p", "%s")]
    lines += ["br label %term", "term:", "%t = phi i64 [%first, %sum], [%t.next, %term]"]
    lines += [f"%partial = phi {vector} [zeroinitializer, %sum], [%total, %term]", *_term(real, lanes, slots[:-1])]
    lines += [*_repeat("t", 1, "%end", "term", "sum.end"), *_read_offset("target", "%targets.p", "%s")]
    kind, value = (vector, "%total") if slots[-1].has_channels else (real, "%reduced")
    lines += (
        [] if slots[-1].has_channels else [f"%reduced = call reassoc {real} {reduce}({real} -0.0, {vector} %total)"]
    )
    lines += _read("held", kind, f"%base{len(slots) - 1}", "%target", real)
    lines += [f"%new = fadd {kind} %held, {value}", f"store {kind} %new, ptr %held.at, align 4"]
    lines += _repeat("s", 1, "%n_sums", "sum", "block.end") + _repeat("c", lanes, str(channels), "block", "item.end")
    return "\n".join([*lines, *_repeat("n", 1, "%n_items", "item", "exit"), "ret void", "}"])


def _term(real: str, lanes: int, operands: tuple[_Slot, ...]) -> list[str]:
    """%total = %partial + one term. Factors without channels are multiplied first, as scalars."""
    vector, product = f"<{lanes} x {real}>", "%coefficient"
    lines = [*_read("coefficient", real, "%coefficients.p", "%t"), f"%place = mul i64 %t, {len(operands)}"]
    for has_channels, kind in ((False, real), (True, vector)):
        if has_channels:
            lines.append(f"%lane = insertelement {vector} undef, {real} {product}, i32 0")
            lines.append(f"%splat = shufflevector {vector} %lane, {vector} undef, <{lanes} x i32> zeroinitializer")
            product = "%splat"
        for k in (k for k, slot in enumerate(operands) if slot.has_channels == has_channels):
            lines += [f"%place{k} = add i64 %place, {k}", *_read_offset(f"offset{k}", "%offsets.p", f"%place{k}")]
            lines += _read(f"factor{k}", kind, f"%base{k}", f"%offset{k}", real)
            lines.append(f"%product{k} = fmul contract {kind} {product}, %factor{k}")
            product = f"%product{k}"
    return [*lines, f"%total = fadd contract {vector} %partial, {product}"]


def _read(name: str, kind: str, array: str, place: str, element: str | None = None) -> list[str]:
    address = f"%{name}.at = getelementptr {element or kind}, ptr {array}, i64 {place}"
    return [address, f"%{name} = load {kind}, ptr %{name}.at, align 4"]


def _read_offset(name: str, array: str, place: str) -> list[str]:
    return [*_read(f"{name}.short", "i32", array, place), f"%{name} = zext i32 %{name}.short to i64"]


def _repeat(counter: str, step: int, limit: str, loop: str, after: str) -> list[str]:
    return [
        f"%{counter}.next = add i64 %{counter}, {step}",
        f"%{counter}.more = icmp slt i64 %{counter}.next, {limit}",
        f"br i1 %{counter}.more, label %{loop}, label %{after}",
        f"{after}:",
    ]
