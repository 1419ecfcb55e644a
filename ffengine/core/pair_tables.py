"""Pair sums from tables: the torch formula is sampled once, and compiled loops read the samples.

Two functions of distance are tabulated for each pair of atom kinds: an energy u(r) and a coupling h(r) between
charges. The kernels know nothing else of the physics.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ffengine.core import quads
from ffengine.core.compiled import kernel, to_array
from ffengine.core.neighbours import Neighbours

PairFormula = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # distance, pair kind -> energy, coupling

INTERVALS = 96  # of equal width in r / (r + BEND): narrow where the functions curve, wide where most pairs are
BEND = 2.0  # Å
DEGREE = 5
_NODES = (1 - np.cos(np.pi * np.arange(DEGREE + 1) / DEGREE)) / 2  # Chebyshev-Lobatto: neighbours share their ends
_COEFFICIENTS_FROM_SAMPLES = np.linalg.inv(np.vander(_NODES, increasing=True))


def tabulate(formula: PairFormula, pair_kinds: np.ndarray, cutoff: float) -> np.ndarray:
    """Piecewise polynomials of u, h, du/dr and dh/dr for [kinds, kinds]: [kinds, kinds, intervals, powers, 4]."""
    mapped = (np.arange(INTERVALS)[:, None] + _NODES).ravel() / INTERVALS * cutoff / (cutoff + BEND)
    distinct, inverse = np.unique(pair_kinds, return_inverse=True)
    with torch.enable_grad():
        distances = torch.tensor(
            np.tile(BEND * mapped / (1 - mapped), (len(distinct), 1)).clip(min=1e-12), requires_grad=True
        )
        values = formula(distances, torch.from_numpy(distinct[:, None]))
        slopes = [torch.autograd.grad(value.sum(), distances, retain_graph=True)[0] for value in values]
    samples = to_array(torch.stack([*values, *slopes], dim=-1)).reshape(len(distinct), INTERVALS, DEGREE + 1, 4)
    return (_COEFFICIENTS_FROM_SAMPLES @ samples)[inverse.reshape(pair_kinds.shape)]


class TabulatedPairs:
    """The pairs within the cutoff at one geometry, with their energies summed and their couplings stored."""

    def __init__(self, neighbours: Neighbours, sites: np.ndarray, kinds: np.ndarray, tables: np.ndarray):
        self._sites, size = sites, len(neighbours.partners)
        self.partners, self.couplings, self._slopes = neighbours.borrow(
            self, lambda: (np.empty(size, np.uint32), np.empty(size), np.empty((size, 2)))
        )
        self.row_starts, self.site_energies = _evaluate(
            (neighbours.row_starts, neighbours.partners),
            (sites, kinds[neighbours.atom].astype(np.uint32), tables, neighbours.cutoff),
            (self.partners, self.couplings, self._slopes),
        )

    def gradient(self, weights: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """∂/∂sites of Σ_pairs [(w_i + w_j)/2 · u + (a_i b_j + a_j b_i) · h], given w, a and b for each site."""
        return _gradient(self.row_starts, self.partners, self._slopes, self._sites, weights, left, right)[:, :3]


@kernel
def place_in_table(distance: float, cutoff: float) -> float:
    return INTERVALS * (cutoff + BEND) / cutoff * distance / (distance + BEND)


@kernel
def look_up(tables: np.ndarray, pair_kind: int, place: float) -> tuple[float, float, float, float]:
    """u, h and their derivatives at a ``place_in_table``."""
    interval = min(int(place), INTERVALS - 1)
    start, t = (np.int64(pair_kind) * INTERVALS + interval) * (DEGREE + 1), place - interval
    values = quads.load(tables, start + DEGREE)
    for power in range(DEGREE - 1, -1, -1):
        values = quads.add(quads.multiply(values, t), quads.load(tables, start + power))
    return values


@kernel
def _evaluate(
    candidates: tuple[Any, ...], system: tuple[Any, ...], out: tuple[Any, ...]
) -> tuple[np.ndarray, np.ndarray]:
    (row_starts, partners), (sites, kinds, tables, cutoff), (live, couplings, slopes) = candidates, system, out
    live_starts, energies = np.zeros(len(row_starts), np.int64), np.zeros(len(sites))
    longest = 0
    for i in range(len(row_starts) - 1):
        longest = max(longest, row_starts[i + 1] - row_starts[i])
    places, inverse, squared_cutoff = np.empty(longest), np.empty(longest), cutoff * cutoff
    for i in range(len(row_starts) - 1):
        start, count = np.uint64(live_starts[i]), np.uint64(0)
        x, y, z = sites[i, 0], sites[i, 1], sites[i, 2]
        for k in range(np.uint64(row_starts[i]), np.uint64(row_starts[i + 1])):
            j = partners[k]
            squared = (sites[j, 0] - x) ** 2 + (sites[j, 1] - y) ** 2 + (sites[j, 2] - z) ** 2
            live[start + count], places[count] = j, squared
            count += np.uint64(squared <= squared_cutoff)
        for k in range(count):  # a loop of its own, so that it runs in vector registers
            distance = np.sqrt(places[k])
            places[k], inverse[k] = place_in_table(distance, cutoff), 1 / distance
        first_kind, row_energy = kinds[i] * len(tables), 0.0
        for k in range(count):
            j, at = live[start + k], start + k
            values = look_up(tables, first_kind + kinds[j], places[k])
            row_energy += values[0]
            energies[j] += values[0] / 2
            over_distance = quads.multiply(values, inverse[k])
            couplings[at], slopes[at, 0], slopes[at, 1] = values[1], over_distance[2], over_distance[3]
        energies[i] += row_energy / 2
        live_starts[i + 1] = start + count
    return live_starts, energies


@kernel
def _gradient(
    row_starts: np.ndarray,
    partners: np.ndarray,
    slopes: np.ndarray,
    sites: np.ndarray,
    weights: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
) -> np.ndarray:
    points, gradient, halves = np.zeros((len(sites), 4)), np.zeros((len(sites), 4)), np.empty(len(sites))
    for site in range(len(sites)):
        quads.store(points, site, (sites[site, 0], sites[site, 1], sites[site, 2], 0.0))
        halves[site] = weights[site] / 2
    for i in range(len(row_starts) - 1):
        here, total, half, a, b = quads.load(points, i), (0.0, 0.0, 0.0, 0.0), halves[i], left[i], right[i]
        for k in range(np.uint64(row_starts[i]), np.uint64(row_starts[i + 1])):
            j = partners[k]
            factor = (half + halves[j]) * slopes[k, 0] + (a * right[j] + b * left[j]) * slopes[k, 1]
            pull = quads.multiply(quads.subtract(quads.load(points, j), here), factor)
            quads.store(gradient, j, quads.add(quads.load(gradient, j), pull))
            total = quads.add(total, pull)
        quads.store(gradient, i, quads.subtract(quads.load(gradient, i), total))
    return gradient
