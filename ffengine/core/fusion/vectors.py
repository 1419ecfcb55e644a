"""LLVM instructions on vectors of floats, with the elementary functions that LLVM would not vectorise.

The functions are accurate to a few units in the last place, and pass NaN on.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

_LN2_HIGH = 0.693145751953125  # 16 bits long, so that its whole multiples are exact
_LN2_LOW = 1.4286068203094173e-06
_ERFC_BEND, _ERFC_END = 3.0, 6.5  # erfc is under 1e-19 beyond the end

Operand = str | float  # a register, or a number for every lane


class Vectors(NamedTuple):
    """The LLVM types of ``lanes`` floats of ``width`` bits."""

    width: int
    lanes: int

    @property
    def scalar(self) -> str:
        return "double" if self.width == 64 else "float"

    def of(self, kind: str) -> str:
        return f"<{self.lanes} x {kind}>"

    def intrinsic(self, name: str) -> str:
        return f"{self.of(self.scalar)} @llvm.{name}.v{self.lanes}f{self.width}"

    @property
    def declarations(self) -> str:
        return "\n".join(f"declare {self.intrinsic(f)}({self.of(self.scalar)})" for f in ("sqrt", "trunc", "fabs"))

    def real(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        rounded = operand if self.width == 64 else float(np.float32(operand))
        return "<" + ", ".join([f"{self.scalar} 0x{_bits(rounded) % 2**64:016X}"] * self.lanes) + ">"

    def integer(self, value: int) -> str:
        return "<" + ", ".join([f"i{self.width} {value}"] * self.lanes) + ">"


def _bits(value: float) -> int:
    return struct.unpack("<q", struct.pack("<d", value))[0]


@cache
def _erfc_series(degree: int) -> list[float]:
    """exp(x²) erfc(x) in powers of t = (x − bend)/(x + bend), interpolated at Chebyshev's points."""

    def scaled(ts: np.ndarray) -> np.ndarray:
        return np.array([math.erfc(x) * math.exp(x * x) for x in _ERFC_BEND * (1 + ts) / (1 - ts)])

    end = _ERFC_END if degree > 10 else 4.0
    series = np.polynomial.Chebyshev.interpolate(scaled, degree, domain=[-1, (end - _ERFC_BEND) / (end + _ERFC_BEND)])
    return np.asarray(series.convert(kind=np.polynomial.Polynomial).coef, float).tolist()


class Block:
    """Straight-line code. Each method appends instructions and returns the register that holds the result."""

    def __init__(self, name: str, vectors: Vectors):
        self.name, self.vectors, self.type = name, vectors, vectors.of(vectors.scalar)
        self.lines: list[str] = []
        self._known: dict[str, str] = {}
        self._real, self._is_double = vectors.real, vectors.width == 64

    def emit(self, instruction: str, reusable: bool = True) -> str:
        if not reusable or instruction not in self._known:
            self._known[instruction] = f"%{self.name}.{len(self.lines)}"
            self.lines.append(f"{self._known[instruction]} = {instruction}")
        return self._known[instruction]

    def _arithmetic(self, op: str, a: Operand, b: Operand) -> str:
        return self.emit(f"{op} contract {self.type} {self._real(a)}, {self._real(b)}")

    def _intrinsic(self, name: str, x: str) -> str:
        return self.emit(f"call {self.vectors.intrinsic(name)}({self.type} {x})")

    def _on_bits(self, x: str, *steps: tuple[str, int]) -> str:
        whole = self.vectors.of(f"i{self.vectors.width}")
        bits = self.emit(f"bitcast {self.type} {x} to {whole}")
        for op, operand in steps:
            bits = self.emit(f"{op} {whole} {bits}, {self.vectors.integer(operand)}")
        return self.emit(f"bitcast {whole} {bits} to {self.type}")

    def _polynomial(self, x: str, coefficients: Sequence[Operand]) -> str:
        """Estrin's scheme, whose short chains of dependence keep the processor busy."""
        while len(coefficients) > 1:
            pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
            unpaired = coefficients[-1:] if len(coefficients) % 2 else []
            coefficients, x = [*(self.add(low, self.mul(high, x)) for low, high in pairs), *unpaired], self.mul(x, x)
        return self._real(coefficients[0])

    def add(self, a: Operand, b: Operand) -> str:
        return self._arithmetic("fadd", a, b)

    def sub(self, a: Operand, b: Operand) -> str:
        return self._arithmetic("fsub", a, b)

    def mul(self, a: Operand, b: Operand) -> str:
        return self._arithmetic("fmul", a, b)

    def div(self, a: Operand, b: Operand) -> str:
        return self._arithmetic("fdiv", a, b)

    def neg(self, x: str) -> str:
        return self.emit(f"fneg {self.type} {x}")

    def sqrt(self, x: str) -> str:
        return self._intrinsic("sqrt", x)

    def trunc(self, x: str) -> str:
        return self._intrinsic("trunc", x)

    def detach(self, x: str) -> str:
        return x

    def choose(self, a: Operand, b: Operand, if_less: Operand, otherwise: Operand) -> str:
        return self.select(self.compare("olt", a, b), if_less, otherwise)

    def compare(self, condition: str, a: Operand, b: Operand) -> str:
        return self.emit(f"fcmp {condition} {self.type} {self._real(a)}, {self._real(b)}")

    def select(self, mask: str, chosen: Operand, otherwise: Operand) -> str:
        yes, no = self._real(chosen), self._real(otherwise)
        return self.emit(f"select {self.vectors.of('i1')} {mask}, {self.type} {yes}, {self.type} {no}")

    def exp(self, x: str) -> str:
        """2ᵏ eʳ with |r| ≤ ½ ln 2. Saturates at e^±700, or e^±60 in single precision."""
        limit, mantissa, bias, n_terms = (700.0, 52, 1023, 13) if self._is_double else (60.0, 23, 127, 7)
        x = self.choose(x, -limit, -limit, x)
        x = self.choose(limit, x, limit, x)
        rounder = 1.5 * 2**mantissa + bias  # adding it leaves the nearest integer, biased, in the low bits
        shifted = self.add(self.mul(x, 1 / math.log(2)), rounder)
        k = self.sub(shifted, rounder)
        r = self.sub(self.sub(x, self.mul(k, _LN2_HIGH)), self.mul(k, _LN2_LOW))
        series = self._polynomial(r, [1 / math.factorial(n) for n in range(n_terms)])
        return self.mul(series, self._on_bits(shifted, ("shl", mantissa)))

    def erfc(self, x: str) -> str:
        """For x ≥ 0 only, to an absolute error of a few units in the last place of one."""
        t = self.div(self.sub(x, _ERFC_BEND), self.add(x, _ERFC_BEND))
        series = self._polynomial(t, _erfc_series(17 if self._is_double else 7))
        return self.mul(series, self.exp(self.neg(self.mul(x, x))))

    def log(self, x: str) -> str:
        """k ln 2 + 2 artanh((m − 1)/(m + 1)), for x = 2ᵏ m with m between √½ and √2. NaN unless x is positive."""
        if not self._is_double:
            raise NotImplementedError("a logarithm in single precision")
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
