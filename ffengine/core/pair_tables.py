"""Pair sums from tables: the torch formula is sampled once, and compiled loops read the samples.

Two functions of distance are tabulated for each pair of atom kinds: an energy u(r) and a coupling h(r) between
charges. The kernels know nothing else of the physics.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ffengine.core import quads
from ffengine.core.compiled import kernel, to_array
from ffengine.core.neighbours import Neighbours
from ffengine.core.threads import LEAST_PAIRS, InParts, Team, share_of, summed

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


class Rows(NamedTuple):
    """A half list with a value for each pair. Threads fill it at once, so a row may end before the next starts."""

    starts: np.ndarray  # [rows + 1]
    ends: np.ndarray
    partners: np.ndarray
    couplings: np.ndarray


class TabulatedPairs:
    """The pairs within the cutoff at one geometry, with their energies summed and their couplings stored."""

    def __init__(self, neighbours: Neighbours, sites: np.ndarray, kinds: np.ndarray, tables: np.ndarray):
        self._sites, size, starts = sites, len(neighbours.partners), neighbours.row_starts
        partners, couplings, self._slopes = neighbours.borrow(
            self, lambda: (np.empty(size, np.uint32), np.empty(size), np.empty((size, 2)))
        )
        self.rows = Rows(starts.copy(), np.empty(len(starts) - 1, np.int64), partners, couplings)
        system = (sites, kinds[neighbours.atom].astype(np.uint32), tables, neighbours.cutoff)
        with Team(size, LEAST_PAIRS) as n_parts:
            energies = np.zeros((n_parts or 1, len(sites)))
            _evaluate(n_parts, (starts, neighbours.partners, *system, *self.rows, self._slopes, energies))
        self.site_energies = summed(energies)

    def gradient(self, weights: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """∂/∂sites of Σ_pairs [(w_i + w_j)/2 · u + (a_i b_j + a_j b_i) · h], given w, a and b for each site."""
        with Team(len(self._slopes), LEAST_PAIRS) as n_parts:
            gradients = np.zeros((n_parts or 1, len(weights), 4))
            _gradient(n_parts, (*self.rows[:3], self._slopes, self._sites, weights, left, right, gradients))
        return summed(gradients)[:, :3]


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


@InParts
@kernel
def _evaluate(
    part: int,
    n_parts: int,
    row_starts: np.ndarray,
    partners: np.ndarray,
    sites: np.ndarray,
    kinds: np.ndarray,
    tables: np.ndarray,
    cutoff: float,
    live_starts: np.ndarray,
    live_ends: np.ndarray,
    live: np.ndarray,
    couplings: np.ndarray,
    slopes: np.ndarray,
    all_energies: np.ndarray,
) -> None:
    rows, energies = share_of(row_starts, part, n_parts), all_energies[part]
    start = np.uint64(row_starts[rows.start])
    longest = 0
    for i in rows:
        longest = max(longest, row_starts[i + 1] - row_starts[i])
    places, inverse, squared_cutoff = np.empty(longest), np.empty(longest), cutoff * cutoff
    for i in rows:
        count = np.uint64(0)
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
        live_starts[i], live_ends[i], start = start, start + count, start + count


@InParts
@kernel
def _gradient(
    part: int,
    n_parts: int,
    row_starts: np.ndarray,
    row_ends: np.ndarray,
    partners: np.ndarray,
    slopes: np.ndarray,
    sites: np.ndarray,
    weights: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    gradients: np.ndarray,
) -> None:
    points, gradient, halves = np.empty((len(sites), 4)), gradients[part], np.empty(len(sites))
    for site in range(len(sites)):
        quads.store(points, site, (sites[site, 0], sites[site, 1], sites[site, 2], 0.0))
        halves[site] = weights[site] / 2
    for i in share_of(row_starts, part, n_parts):
        here, total, half, a, b = quads.load(points, i), (0.0, 0.0, 0.0, 0.0), halves[i], left[i], right[i]
        for k in range(np.uint64(row_starts[i]), np.uint64(row_ends[i])):
            j = partners[k]
            factor = (half + halves[j]) * slopes[k, 0] + (a * right[j] + b * left[j]) * slopes[k, 1]
            pull = quads.multiply(quads.subtract(quads.load(points, j), here), factor)
            quads.store(gradient, j, quads.add(quads.load(gradient, j), pull))
            total = quads.add(total, pull)
        quads.store(gradient, i, quads.subtract(quads.load(gradient, i), total))
