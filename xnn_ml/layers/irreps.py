"""Real representations of O(3), in e3nn's conventions: notation, harmonics and coupling coefficients.

Equivariant features are lists of tensors [rows, 2l + 1, channels], one for each entry of their irreps.
Checked against e3nn 0.4.4 and 0.6.0.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ffengine.core.fusion import fused

MAX_DEGREE = 8


class Irrep(NamedTuple):
    degree: int
    parity: int

    @property
    def dim(self) -> int:
        return 2 * self.degree + 1

    def times(self, other: Irrep) -> list[Irrep]:
        degrees = range(abs(self.degree - other.degree), self.degree + other.degree + 1)
        return [Irrep(degree, self.parity * other.parity) for degree in degrees]

    def __str__(self) -> str:
        return f"{self.degree}{'e' if self.parity > 0 else 'o'}"


Irreps = list[tuple[int, Irrep]]  # channels of each
SCALAR = Irrep(0, 1)


def parse_irreps(text: str) -> Irreps:
    """Read a sum such as ``32x0e + 16x1o``."""
    matches = [re.fullmatch(r"(?:(\d+)x)?(\d+)([eo])", part.strip()) for part in text.split("+")]
    irreps = [(int(m[1] or 1), Irrep(int(m[2]), 1 if m[3] == "e" else -1)) for m in matches if m]
    kinds = {irrep for channels, irrep in irreps if channels and irrep.degree <= MAX_DEGREE}
    if len(kinds) < len(matches):
        raise ValueError(f"expected distinct irreps up to l = {MAX_DEGREE}, such as '32x0e+32x1o', got {text!r}")
    return irreps


def format_irreps(irreps: Iterable[tuple[int, tuple[int, int]]]) -> str:
    return "+".join(f"{channels}x{Irrep(degree, parity)}" for channels, (degree, parity) in irreps)


def harmonic_irreps(max_degree: int, parity: int = -1) -> list[Irrep]:
    return [Irrep(degree, parity**degree) for degree in range(max_degree + 1)]


def products(first: Iterable[Irrep], second: Iterable[Irrep]) -> set[Irrep]:
    return {irrep for a, b in itertools.product(first, second) for irrep in a.times(b)}


def starts(irreps: Iterable[Irrep]) -> list[int]:
    """The first component of each irrep when they are laid end to end, then the total."""
    return [0, *itertools.accumulate(irrep.dim for irrep in irreps)]


def slices(irreps: Iterable[Irrep]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise(starts(irreps))]


def spherical_harmonics(directions: Tensor, max_degree: int, dtype: torch.dtype) -> Tensor:
    """[n, (max_degree + 1)²] from unit vectors [3, n]. The polar axis is y, and Σₘ Yₗₘ² = 2l + 1."""
    return _harmonics(directions, max_degree).T.to(dtype, memory_format=torch.contiguous_format)


@fused
def _harmonics(directions: Tensor, max_degree: int) -> Tensor:
    """Yₗ,±ₘ ∝ (dᵐPₗ/dyᵐ) × the real and imaginary parts of (z + ix)ᵐ, by the Legendre recurrence."""
    x, y, z = directions.unbind()
    one = 0.0 * x + 1.0
    rows, cosine, sine = {}, one, 0.0 * x
    for m in range(max_degree + 1):
        before, legendre = 0.0 * x, one * math.prod(range(1, 2 * m, 2))
        for n in range(m, max_degree + 1):
            scaled = legendre * math.sqrt((2 if m else 1) * (2 * n + 1) * math.factorial(n - m) / math.factorial(n + m))
            rows[n, -m] = scaled * sine
            rows[n, m] = scaled * cosine
            before, legendre = legendre, ((2 * n + 1) * y * legendre - (n + m) * before) / (n + 1 - m)
        cosine, sine = z * cosine - x * sine, z * sine + x * cosine
    return torch.stack([rows[key] for key in sorted(rows)])


@cache
def wigner_3j(l1: int, l2: int, l3: int, older_signs: bool = False) -> np.ndarray:
    """The invariant tensor of three real irreps, with unit norm. e3nn changed the sign of some in its release 0.5."""
    coupling = np.zeros((2 * l1 + 1, 2 * l2 + 1, 2 * l3 + 1))
    for m1, m2 in itertools.product(range(-l1, l1 + 1), range(-l2, l2 + 1)):
        if abs(m1 + m2) <= l3:
            coupling[l1 + m1, l2 + m2, l3 + m1 + m2] = _racah(l1, m1, l2, m2, l3)
    bases = _complex_basis(l1), _complex_basis(l2), _complex_basis(l3).conj()
    tensor = np.einsum("ijk,ia,jb,kc->abc", coupling, *bases, optimize=True).real
    tensor = np.where(np.abs(tensor) > 1e-12 * np.abs(tensor).max(), tensor, 0.0) / np.linalg.norm(tensor)
    return tensor * _older_sign(tensor, (l1, l2, l3)) if older_signs else tensor


def _racah(l1: int, m1: int, l2: int, m2: int, l3: int) -> float:
    """⟨l1 m1 l2 m2 | l3 m1+m2⟩, but for a positive factor that does not depend on m1 and m2."""
    excess = l1 + l2 - l3
    total = sum(
        (-1) ** k
        * math.comb(excess, k)
        * math.comb(2 * l1 - excess, l1 - m1 - k)
        * math.comb(2 * l2 - excess, l2 + m2 - k)
        for k in range(min(excess, l1 - m1, l2 + m2) + 1)
    )
    return total / math.sqrt(math.comb(2 * l1, l1 + m1) * math.comb(2 * l2, l2 + m2) * math.comb(2 * l3, l3 + m1 + m2))


def _complex_basis(degree: int) -> np.ndarray:
    """Complex components from real ones, with the phase that makes the couplings real."""
    matrix = np.zeros((2 * degree + 1, 2 * degree + 1), complex)
    matrix[degree, degree] = 1
    for m in range(1, degree + 1):
        places = [degree - m, degree + m]
        matrix[np.ix_(places, places)] = np.array([[-1j, 1], [1j * (-1) ** m, (-1) ** m]]) / math.sqrt(2)
    return matrix * (-1j) ** degree


def _older_sign(tensor: np.ndarray, degrees: tuple[int, int, int]) -> float:
    """With the degrees in rising order, the central entry was positive, or else the first that is not zero."""
    swaps = sum(a > b for a, b in itertools.combinations(degrees, 2))
    entries = tensor.transpose(np.argsort(degrees, kind="stable")).ravel()
    return np.sign(entries[len(entries) // 2] or entries[entries != 0][0]) * (-1) ** (swaps * sum(degrees))
