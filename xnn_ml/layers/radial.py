"""Functions of distance: cutoffs, bases and transforms. Lengths are [pairs] in Å, and bases [pairs, functions]."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ffengine.core.fusion import fused


def polynomial_cutoff(x: Tensor, p: float) -> Tensor:
    """1 − (p+1)(p+2)/2 xᵖ + p(p+2) xᵖ⁺¹ − p(p+1)/2 xᵖ⁺² for x = r/r_c < 1, else 0. As in nequip and mace-torch."""
    return _polynomial_cutoff(x, int(p) if p == int(p) else p)


@fused
def _polynomial_cutoff(x: Tensor, p: float) -> Tensor:
    power = x**p if isinstance(p, int) else (p * x.log()).exp()
    return (x < 1.0) * (1 - power * ((p + 1) * (p + 2) / 2 - x * (p * (p + 2) - x * (p * (p + 1) / 2))))


def cosine_cutoff(x: Tensor) -> Tensor:
    """(1 + cos πx)/2 for x = r/r_c < 1, else 0."""
    return 0.5 + 0.5 * torch.cos(math.pi * x.clamp(max=1.0))


def smooth_step(x: Tensor) -> Tensor:
    """6x⁵ − 15x⁴ + 10x³ from 0 to 1, and constant outside."""
    x = x.clamp(0.0, 1.0)
    return x**3 * (10 + x * (6 * x - 15))


def bump_cutoff(x: Tensor) -> Tensor:
    """exp(1 − 1/(1 − x²)) for x = r/r_c < 1, else 0."""
    return torch.exp(1 - 1 / (1 - x.square()).clamp(min=1e-10))


def bessel_basis(lengths: Tensor, frequencies: Tensor) -> Tensor:
    """sin(ωr)/r"""
    return torch.sin(lengths[:, None] * frequencies) / lengths[:, None]


def gaussian_basis(lengths: Tensor, centres: Tensor, sharpness: Tensor | float) -> Tensor:
    """exp(−β(r − μ)²)"""
    return torch.exp(-sharpness * (lengths[:, None] - centres).square())


def chebyshev_basis(lengths: Tensor, count: int) -> Tensor:
    """T₁(r) … T_count(r)"""
    values = [torch.ones_like(lengths), lengths]
    while len(values) <= count:
        values.append(2 * lengths * values[-1] - values[-2])
    return torch.stack(values[1:], 1)


def raised_cosine_basis(x: Tensor, lower: Tensor, width: float) -> Tensor:
    """sin⁴(π(x − lower)/width) from ``lower`` to ``lower + width``, else 0."""
    return torch.sin(math.pi * ((x[:, None] - lower) / width).clamp(0.0, 1.0)) ** 4


def agnesi_transform(lengths: Tensor, bond: Tensor, q: Tensor, p: Tensor, a: Tensor) -> Tensor:
    """1/(1 + a xᑫ/(1 + xᑫ⁻ᵖ)), with x = 2r/bond; ``bond`` is the sum of the covalent radii."""
    x = 2 * lengths / bond
    return 1 / (1 + a * x**q / (1 + x ** (q - p)))


def soft_transform(lengths: Tensor, bond: Tensor, alpha: Tensor) -> Tensor:
    """r₀ + (r − r₀)(1 + tanh(α(r − (r₀ + r₁)/2)/(r₁ − r₀)))/2, with r₀ = 3/4 and r₁ = 4/3 of ``bond``."""
    inner, outer = 3 / 4 * bond, 4 / 3 * bond
    return inner + (lengths - inner) * torch.sigmoid(alpha * (2 * lengths - inner - outer) / (outer - inner))


def older_soft_transform(lengths: Tensor, bond: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """r + (1 − tanh(x + a xᵇ))/2, with x = 4r/bond."""
    x = 4 * lengths / bond
    return lengths + 0.5 - 0.5 * torch.tanh(x + a * x**b)


def screened_repulsion(
    lengths: Tensor, numbers: Tensor, scale: Tensor | float, power: Tensor | float, weights: Tensor, rates: Tensor
) -> Tensor:
    """Z₁Z₂/r Σₖ wₖ exp(−bₖ r (Z₁ᵖ + Z₂ᵖ)/scale) in e²/Å, the form of Ziegler, Biersack and Littmark.

    ``numbers`` is [2, pairs].
    """
    reduced = lengths * (numbers**power).sum(0) / scale
    return numbers.prod(0) / lengths * (weights * torch.exp(-rates * reduced[:, None])).sum(1)
