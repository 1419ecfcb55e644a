"""MACE's product basis: equivariant polynomials of an atom's features."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xnn_ml.layers.constants import HasConstants
from xnn_ml.layers.contraction import Form
from xnn_ml.layers.graph import Graph
from xnn_ml.layers.irreps import Irrep, slices, starts, wigner_3j
from xnn_ml.layers.mlp import normal

_ROUND_OFF = 1e-13


class SymmetricContraction(HasConstants):
    """B[k, c] = Σ_ν,path W[species, path, c] Σ U[k, a₁ … a_ν, path] A[a₁, c] ⋯ A[a_ν, c], up to ν = ``correlation``.

    U is summed over the orders of its factors, and only the monomials that survive are evaluated: a few hundred,
    of the 16,384 at the usual size. As in mace-torch.
    """

    mixing: Tensor  # [monomials, paths]
    weights: Any  # for each output and order, [species, paths, channels]

    def __init__(
        self, inputs: Sequence[Irrep], outputs: Sequence[Irrep], channels: int, correlation: int, n_species: int
    ):
        super().__init__()
        self._inputs, self._outputs, self._correlation = tuple(inputs), list(outputs), correlation
        self._n_species, self._channels = n_species, channels
        self.adopt({})

    def forward(self, features: Sequence[Tensor], graph: Graph) -> list[Tensor]:
        present, kind = (graph.present, graph.kind) if self._n_species > 1 else ([0], torch.zeros_like(graph.kind))
        weights = torch.cat([weight[present] for orders in self.weights for weight in orders], 1)
        padded = torch.cat([*features, features[0].new_ones(len(kind), 1, self._channels)], 1)  # 1 fills lower orders
        operands = self.mixing.to(weights.dtype) @ weights, *[padded] * self._correlation
        rows, sizes = [kind, *[None] * (self._correlation + 1)], [irrep.dim for irrep in self._outputs]
        return list(self._form(operands, rows, (len(kind), sum(sizes), self._channels)).split(sizes, 1))

    def constants(self) -> dict[str, Tensor]:
        stored = {}
        for place, output in enumerate(self._outputs):
            for order in range(1, self._correlation + 1):
                basis = torch.tensor(_coupled_basis(self._inputs, output, order)).squeeze(0)
                flag = "max" if order == self._correlation else self._correlation - 1 - order
                stored[f"contractions.{place}.U_matrix_{order}"] = basis
                stored[f"contractions.{place}.weights_{flag}_zeroed"] = ~basis.any()
        return stored

    def adopt(self, constants: Mapping[str, Tensor]) -> None:
        """A checkpoint may have another basis, with another number of paths, so this makes the weights anew."""
        first, size = starts(self._outputs), starts(self._inputs)[-1]
        self.weights, blocks, components = nn.ModuleList(), [], []
        for place, output in enumerate(self._outputs):
            orders = nn.ParameterList()
            for order in range(1, self._correlation + 1):
                stored = constants.get(f"contractions.{place}.U_matrix_{order}")
                basis = _coupled_basis(self._inputs, output, order) if stored is None else stored.double().numpy()
                monomials, block = _symmetrised(basis.reshape(output.dim, *[size] * order, -1))
                ones = np.full((len(monomials), self._correlation - order), size)
                components.append(np.column_stack([monomials[:, 1:], ones, first[place] + monomials[:, 0]]))
                blocks.append(block)
                orders.append(normal(self._n_species, block.shape[1], self._channels, scale=1 / block.shape[1]))
            self.weights.append(orders)
        table = np.concatenate(components)
        self._form = Form(np.ones(len(table)), np.column_stack([np.arange(len(table)), table]))
        self.register_buffer("mixing", torch.block_diag(*map(torch.from_numpy, blocks)), persistent=False)


def _symmetrised(basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct (component, sorted factors) of a basis [k, a₁ … a_ν, path], and their coefficient in each path."""
    entries = np.argwhere(basis.any(-1))
    monomials, place = np.unique(np.column_stack([entries[:, 0], np.sort(entries[:, 1:])]), axis=0, return_inverse=True)
    coefficients = np.zeros((len(monomials), basis.shape[-1]))
    np.add.at(coefficients, place.ravel(), basis[tuple(entries.T)])
    kept = (np.abs(coefficients) > _ROUND_OFF).any(1)
    return monomials[kept], coefficients[kept]


def _coupled_basis(inputs: tuple[Irrep, ...], output: Irrep, order: int) -> np.ndarray:
    """[k, a₁ … a_ν, path]: every way to couple ν copies of the inputs, one at a time, in mace-torch's order."""
    size = starts(inputs)[-1]
    chains = [chain for chain in _chains(inputs, order, natural=order == 4) if chain[-1][0] == output]
    basis = np.zeros((output.dim, *[size] * order, max(len(chains), 1)))
    for path, chain in enumerate(chains):
        tensor = np.eye(chain[0][0].dim)
        for (before, _), (after, place) in itertools.pairwise(chain):
            coupling = wigner_3j(after.degree, before.degree, inputs[place].degree, True) * math.sqrt(after.dim)
            tensor = np.einsum("j...,ijk->i...k", tensor, coupling)
        block: Any = slice(None), *(slices(inputs)[place] for _, place in chain), path
        basis[block] = tensor
    return basis


@cache
def _chains(inputs: tuple[Irrep, ...], order: int, natural: bool) -> list[list[tuple[Irrep, int]]]:
    """Lists of (irrep so far, input just coupled). ``natural`` keeps those whose parities are all (−1)ˡ."""
    if order == 1:
        return [[(irrep, place)] for place, irrep in enumerate(inputs)]
    chains = [
        [*chain, (coupled, place)]
        for chain in _chains(inputs, order - 1, natural)
        for place, irrep in enumerate(inputs)
        for coupled in chain[-1][0].times(irrep)
        if not natural or coupled.parity == (-1) ** coupled.degree
    ]
    return sorted(chains, key=lambda chain: chain[-1][0])
