"""The atoms of a batch and their neighbours, as networks use them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.compiled import to_tensor
from ffengine.core.fusion import fused
from ffengine.core.geometry import separations, take
from ffengine.core.neighbours import Neighbours
from xnn_ml.layers.contraction import Form

_PRODUCT = Form.of_products([(0, 0, 0)])


@dataclass(frozen=True)
class Graph:
    """Nodes are the atoms sorted by species. Each pair within the cutoff is two edges, sorted by their centres;
    what depends only on its length is computed once, per pair. Geometry is float64."""

    species: Tensor  # [nodes]
    present: list[int]  # the species that occur
    counts: list[int]  # their numbers of nodes
    kind: Tensor  # [nodes], the place of each node's species in ``present``
    node_of_atom: Tensor
    ends: Tensor  # [2, pairs], nodes
    lengths: Tensor  # [pairs], Å
    centre: Tensor  # [edges]
    neighbour: Tensor
    pair: Tensor
    directions: Tensor  # [3, edges], unit vectors from centre to neighbour

    @classmethod
    def of(cls, batch: Batch, species: np.ndarray, cutoff: float) -> Graph:
        atom_of_node = np.argsort(species, kind="stable")
        node_of_atom = np.argsort(atom_of_node)
        present, counts = np.unique(species, return_counts=True)
        atoms, directions, lengths = pairs_within(batch, cutoff)
        ends = node_of_atom[atoms]
        order = np.argsort(ends.ravel().astype(np.min_scalar_type(batch.n_atoms)), kind="stable")
        indices = {
            "species": species[atom_of_node],
            "kind": np.repeat(np.arange(len(present)), counts),
            "node_of_atom": node_of_atom,
            "ends": ends,
            "centre": ends.ravel()[order],
            "neighbour": ends[::-1].ravel()[order],
            "pair": order % max(ends.shape[1], 1),
        }
        return cls(
            present=present.tolist(),
            counts=counts.tolist(),
            lengths=lengths,
            directions=take(torch.cat([directions, -directions], 1), to_tensor(order, lengths)),
            **{name: to_tensor(index, lengths) for name, index in indices.items()},
        )

    @property
    def n_nodes(self) -> int:
        return len(self.species)

    def directed(self) -> Graph:
        """The same graph with each edge a pair of its own, for functions that tell centre from neighbour."""
        own = torch.arange(len(self.pair), device=self.pair.device)
        ends = torch.stack([self.centre, self.neighbour])
        return replace(self, ends=ends, lengths=self.lengths.index_select(0, self.pair), pair=own)

    def sum_over_pairs(self, values: Tensor) -> Tensor:
        """For each node, the sum over its edges of values given per pair."""
        total = values.new_zeros(self.n_nodes, *values.shape[1:])
        return total.index_add(0, self.centre, values.index_select(0, self.pair))

    def convolve(self, filters: Tensor, x: Tensor) -> Tensor:
        """Σⱼ Wᵢⱼ ⊙ xⱼ for each node, from filters [pairs, channels] and features [nodes, channels]."""
        rows = self.pair, self.neighbour, self.centre
        return _PRODUCT((filters[:, None], x[:, None]), rows, (len(x), 1, x.shape[1]))[:, 0]

    def by_atom(self, values: Tensor) -> Tensor:
        """Values of the nodes, in the batch's order."""
        return values.index_select(0, self.node_of_atom)


def pairs_within(batch: Batch, cutoff: float) -> tuple[np.ndarray, Tensor, Tensor]:
    """Each pair once, images included: its atoms [2, pairs], the direction from first to second, and its length."""
    atom_of_site, sites, pairs = sites_within(batch, cutoff)
    return atom_of_site[pairs], *directions_and_lengths(sites.T, to_tensor(pairs, sites))


def sites_within(batch: Batch, cutoff: float) -> tuple[np.ndarray, Tensor, np.ndarray]:
    """The atom and the position of each site, and each pair of sites once, [2, pairs]."""
    neighbours = Neighbours.of(batch, cutoff)
    sites = neighbours.sites(batch)
    pairs = neighbours.select(batch, sites, np.zeros(batch.n_atoms, np.int64), np.full((1, 1), cutoff))
    return neighbours.atom, sites, pairs


@fused
def directions_and_lengths(points: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    vectors, lengths = separations(points, pairs, torch.float64)
    return vectors / lengths, lengths
