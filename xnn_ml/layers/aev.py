"""ANI's atomic environment vectors, as torchani defines them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ffengine.core.compiled import kernel, to_array, to_tensor
from ffengine.core.fusion import fused
from ffengine.core.geometry import add_at, dot, take
from xnn_ml.layers.graph import Graph

COSINE_DAMPING = 0.95  # keeps the angle differentiable in straight molecules
NEGLIGIBLE = 1e-25  # flushed to zero: subnormal numbers slow matrix products down


class Environment(NamedTuple):
    """The constants of the symmetry functions, in Å and radians."""

    radial_cutoff: float
    radial_eta: float
    radial_shifts: tuple[float, ...]
    angular_cutoff: float
    angular_eta: float
    angular_shifts: tuple[float, ...]
    zeta: float
    sections: tuple[float, ...]
    envelope: Callable[[Tensor], Tensor]

    def size(self, n_species: int) -> int:
        return n_species * len(self.radial_shifts) + math.comb(n_species + 1, 2) * self._n_angular

    @property
    def _n_angular(self) -> int:
        return len(self.angular_shifts) * len(self.sections)

    def columns(self, present: list[int], n_species: int) -> np.ndarray:
        """Where the entries of ``vectors`` lie in the vector over all species. The others are zero."""
        first, second = np.triu_indices(n_species)
        widths = [len(self.radial_shifts)] * n_species + [self._n_angular] * len(first)
        occurs = np.zeros(n_species, bool)
        occurs[present] = True
        return np.flatnonzero(np.repeat(np.concatenate([occurs, occurs[first] & occurs[second]]), widths))

    def vectors(self, graph: Graph, dtype: torch.dtype) -> Tensor:
        """[nodes, entries]: the radial functions by species present, then the angular ones by pair of species."""
        lengths, n_kinds = graph.lengths, len(graph.present)
        slots = graph.ends * n_kinds + graph.kind[graph.ends].flip(0)
        like, envelope = lengths.new_empty(graph.n_nodes * n_kinds), self.envelope(lengths / self.radial_cutoff)
        radial = _radial(lengths, envelope, slots, like, self.radial_eta, self.radial_shifts)
        pair, centre, kind = (x.numpy(force=True) for x in (graph.pair, graph.centre, graph.kind[graph.neighbour]))
        triples = to_tensor(_triples(centre, kind, to_array(lengths)[pair] < self.angular_cutoff, n_kinds), lengths)
        by_pair = torch.stack([lengths, self.envelope(lengths / self.angular_cutoff)])
        edges = torch.cat([graph.directions, take(by_pair, graph.pair)])
        like = lengths.new_empty(graph.n_nodes * math.comb(n_kinds + 1, 2))
        angular = _angular(edges, triples, like, self.angular_eta, self.angular_shifts, self.zeta, self.sections)
        entries = torch.cat([part.T.reshape(graph.n_nodes, -1) for part in (radial, angular)], 1)
        return torch.nn.functional.hardshrink(entries, NEGLIGIBLE).to(dtype)


@fused
def _radial(
    lengths: Tensor, envelope: Tensor, slots: Tensor, like: Tensor, eta: float, shifts: tuple[float, ...]
) -> Tensor:
    """¼ Σⱼ exp(−η(rᵢⱼ − Rₛ)²) f(rᵢⱼ)"""
    return torch.stack([add_at(0.25 * envelope * (-eta * (lengths - x) ** 2).exp(), slots, like) for x in shifts])


@fused
def _angular(
    edges: Tensor,
    triples: Tensor,
    like: Tensor,
    eta: float,
    shifts: tuple[float, ...],
    zeta: float,
    sections: tuple[float, ...],
) -> Tensor:
    """2 Σⱼ<ₖ ((1 + cos(θ − θₛ))/2)^ζ exp(−η((rᵢⱼ + rᵢₖ)/2 − Rₛ)²) f(rᵢⱼ) f(rᵢₖ), with θ = arccos(0.95 cos ∠jik)."""
    a, b = take(edges, triples[:2]).unbind(1)
    cos = COSINE_DAMPING * dot(a[:3], b[:3])
    sin, mean, envelope = (1 - cos * cos).sqrt(), (a[3] + b[3]) / 2, 2 * a[4] * b[4]
    closeness = [(0.5 + cos * (math.cos(x) / 2) + sin * (math.sin(x) / 2)).clamp(min=1e-30) for x in sections]
    by_angle = [(zeta * x.log()).exp() for x in closeness]
    by_length = [envelope * (-eta * (mean - x) ** 2).exp() for x in shifts]
    return torch.stack([add_at(x * y, triples[2], like) for x in by_length for y in by_angle])


@kernel
def _triples(centre: np.ndarray, kind: np.ndarray, is_near: np.ndarray, n_kinds: int) -> np.ndarray:
    """[3, triples]: each two near edges of one centre, and the slot of that centre and their pair of kinds."""
    near = np.flatnonzero(is_near)
    sizes = np.bincount(centre[near])
    triples, count, start = np.empty((3, (sizes * (sizes - 1) // 2).sum()), np.int64), 0, 0
    for node, size in enumerate(sizes):
        for j in range(start, start + size):
            for k in range(j + 1, start + size):
                low, high = min(kind[near[j]], kind[near[k]]), max(kind[near[j]], kind[near[k]])
                slot = (node * n_kinds * (n_kinds + 1) + low * (2 * n_kinds - low - 1)) // 2 + high
                triples[0, count], triples[1, count], triples[2, count] = near[j], near[k], slot
                count += 1
        start += size
    return triples
