"""Cartesian monomials, and the rotationally invariant products of their sums."""

from __future__ import annotations

import itertools
import math

import numpy as np
import torch
from torch import Tensor, nn

from ffengine.core.fusion import fused
from xnn_ml.layers.contraction import Form

Powers = tuple[int, ...]


def powers_of_degree(degree: int) -> list[Powers]:
    return [(x, y, degree - x - y) for x in range(degree, -1, -1) for y in range(degree - x, -1, -1)]


def powers_up_to(max_l: int) -> list[Powers]:
    return [powers for degree in range(max_l + 1) for powers in powers_of_degree(degree)]


@fused
def monomials(vectors: Tensor, max_l: int) -> Tensor:
    """xᵃ yᵇ zᶜ in the order of ``powers_up_to``, [monomials, n], of vectors [3, n]."""
    axes, one = vectors.unbind(), (vectors[0] > -math.inf).to(vectors.dtype)
    factors = [[x**power for x, power in zip(axes, powers, strict=True) if power] for powers in powers_up_to(max_l)]
    return torch.stack([math.prod(each[1:], start=each[0]) if each else one for each in factors])


class Invariants(nn.Module):
    """B from A, both [nodes, components, channels]. With C the multinomial coefficient, the orders ν are

        A₀;  Σ C(a) Aₐ²;  Σ C(a) C(b) Aₐ A_b Aₐ₊b;  Σ C(a) C(b) C(e) Aₐ A_b Aₐ₊ₑ A_b₊ₑ

    where each sum runs over all powers a, b, e of some degrees. Cheng, npj Comput. Mater. 10, 157.
    """

    def __init__(self, max_l: int, max_nu: int):
        super().__init__()
        place, degrees = {powers: index for index, powers in enumerate(powers_up_to(max_l))}, range(1, max_l + 1)
        # For each order: the degrees of each invariant, and which of its powers each factor adds up.
        orders: list[tuple[list[Powers], list[list[int]]]] = [
            ([(a,) for a in degrees], [[0], [0]]),
            ([(a, b) for a in degrees for b in degrees if a <= b <= max_l - a], [[0], [1], [0, 1]]),
            (
                [(a, b, e) for a, b, e in itertools.product(degrees, repeat=3) if a < b <= max_l - e],
                [[0], [1], [0, 2], [1, 2]],
            ),
        ]
        self._forms: list[tuple[Form, int, int]] = []
        for labels, factors in (order for order in orders[: max_nu - 1] if order[0]):
            coefficients, components = [], []
            for index, label in enumerate(labels):
                for chosen in itertools.product(*map(powers_of_degree, label)):
                    coefficients.append(math.prod(map(_multinomial, chosen)))
                    sums = (np.sum([chosen[k] for k in factor], axis=0) for factor in factors)
                    components.append([*(place[tuple(powers)] for powers in sums), index])
            self._forms.append((Form(coefficients, components), len(factors), len(labels)))
        self.count = 1 + sum(size for *_, size in self._forms)

    def forward(self, a: Tensor) -> Tensor:
        products = (form([a] * nu, [None] * (nu + 1), (len(a), size, a.shape[2])) for form, nu, size in self._forms)
        return torch.cat([a[:, :1], *products], 1)


def _multinomial(powers: Powers) -> int:
    return math.factorial(sum(powers)) // math.prod(map(math.factorial, powers))
