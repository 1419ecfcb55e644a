"""LLVM instructions on vectors of doubles, with the elementary functions that LLVM would not vectorise.

The functions are accurate to a few units in the last place, and pass NaN on.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

LANES = 4
REAL, INTEGER, MASK = (f"<{LANES} x {kind}>" for kind in ("double", "i64", "i1"))
DECLARATIONS = "\n".join(f"declare {REAL} @llvm.{name}.v{LANES}f64({REAL})" for name in ("sqrt", "trunc", "fabs"))

_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in a double's low bits
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # the first has 21 trailing zero bits

Operand = str | float  # a register, or a number for every lane


def _bits(value: float) -> int:
    return struct.unpack("<q", struct.pack("<d", value))[0]


def real(operand: Operand) -> str:
    if isinstance(operand, str):
        return operand
    return "<" + ", ".join([f"double 0x{_bits(operand) % 2**64:016X}"] * LANES) + ">"


def integer(value: int) -> str:
    return "<" + ", ".join([f"i64 {value}"] * LANES) + ">"


class Block:
    """Straight-line code. Each method appends instructions and returns the register that holds the result."""

    def __init__(self, name: str):
        self.name = name
        self.lines: list[str] = []
        self._known: dict[str, str] = {}

    def emit(self, instruction: str, reusable: bool = True) -> str:
        if not reusable or instruction not in self._known:
            self._known[instruction] = f"%{self.name}.{len(self.lines)}"
            self.lines.append(f"{self._known[instruction]} = {instruction}")
        return self._known[instruction]

    def _arithmetic(self, op: str, a: Operand, b: Operand) -> str:
        return self.emit(f"{op} contract {REAL} {real(a)}, {real(b)}")

    def _intrinsic(self, name: str, x: str) -> str:
        return self.emit(f"call {REAL} @llvm.{name}.v{LANES}f64({REAL} {x})")

    def _on_bits(self, x: str, *steps: tuple[str, int]) -> str:
        bits = self.emit(f"bitcast {REAL} {x} to {INTEGER}")
        for op, operand in steps:
            bits = self.emit(f"{op} {INTEGER} {bits}, {integer(operand)}")
        return self.emit(f"bitcast {INTEGER} {bits} to {REAL}")

    def _polynomial(self, x: str, coefficients: Sequence[Operand]) -> str:
        """Estrin's scheme, whose short chains of dependence keep the processor busy."""
        while len(coefficients) > 1:
            pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
            unpaired = coefficients[-1:] if len(coefficients) % 2 else []
            coefficients, x = [*(self.add(low, self.mul(high, x)) for low, high in pairs), *unpaired], self.mul(x, x)
        return real(coefficients[0])

    def add(self, a: Operand, b: Operand) -> str:
        return self._arithmetic("fadd", a, b)

    def sub(self, a: Operand, b: Operand) -> str:
        return self._arithmetic("fsub", a, b)

    def mul(self, a: Operand, b: Operand) -> str:
        return self._arithmetic("fmul", a, b)

    def div(self, a: Operand, b: Operand) -> str:
        return self._arithmetic("fdiv", a, b)

    def neg(self, x: str) -> str:
        return self.emit(f"fneg {REAL} {x}")

    def sqrt(self, x: str) -> str:
        return self._intrinsic("sqrt", x)

    def trunc(self, x: str) -> str:
        return self._intrinsic("trunc", x)

    def detach(self, x: str) -> str:
        return x

    def choose(self, a: Operand, b: Operand, if_less: Operand, otherwise: Operand) -> str:
        less = self.emit(f"fcmp olt {REAL} {real(a)}, {real(b)}")
        return self.emit(f"select {MASK} {less}, {REAL} {real(if_less)}, {REAL} {real(otherwise)}")

    def exp(self, x: str) -> str:
        """2ᵏ eʳ with |r| ≤ ½ ln 2. Saturates at e^±700."""
        x = self.choose(x, -700.0, -700.0, x)
        x = self.choose(700.0, x, 700.0, x)
        shifted = self.add(self.mul(x, 1 / math.log(2)), _ROUNDER)
        k = self.sub(shifted, _ROUNDER)
        r = self.sub(self.sub(x, self.mul(k, _LN2_HIGH)), self.mul(k, _LN2_LOW))
        series = self._polynomial(r, [1 / math.factorial(n) for n in range(13)])
        return self.mul(series, self._on_bits(shifted, ("add", 1023), ("shl", 52)))

    def log(self, x: str) -> str:
        """k ln 2 + 2 artanh((m − 1)/(m + 1)), for x = 2ᵏ m with m between √½ and √2. NaN unless x is positive."""
        centred = ("add", _bits(1.0) - _bits(math.sqrt(0.5)))
        k = self.sub(self._on_bits(x, centred, ("lshr", 52), ("or", _bits(2.0**52))), 2.0**52 + 1023)
        m = self._on_bits(x, centred, ("and", 2**52 - 1), ("add", _bits(math.sqrt(0.5))))
        s = self.div(self.sub(m, 1.0), self.add(m, 1.0))
        series = self.mul(s, self._polynomial(self.mul(s, s), [2 / (2 * n + 1) for n in range(10)]))
        return self.choose(0.0, x, self.add(self.mul(k, math.log(2)), series), math.nan)

    def sigmoid(self, x: str) -> str:
        return self.div(1.0, self.add(1.0, self.exp(self.neg(x))))

    def atan2(self, y: str, x: str) -> str:
        """Folded into the first octant, turned back by π/8, and summed as a series."""
        height, width = self._intrinsic("fabs", y), self._intrinsic("fabs", x)
        short, long = self.choose(height, width, height, width), self.choose(height, width, width, height)
        slope = math.tan(math.pi / 8)
        t = self.div(self.sub(short, self.mul(slope, long)), self.add(long, self.mul(slope, short)))
        series = self.mul(t, self._polynomial(self.mul(t, t), [(-1) ** n / (2 * n + 1) for n in range(19)]))
        angle = self.add(series, math.pi / 8)
        angle = self.choose(height, width, angle, self.sub(math.pi / 2, angle))
        angle = self.choose(x, 0.0, self.sub(math.pi, angle), angle)
        return self.choose(y, 0.0, self.neg(angle), angle)
