"""Pair sums from tables: the torch formula is sampled once, and compiled loops read the samples.

Two functions of distance are tabulated for each pair of atom kinds: an energy u(r) and a coupling h(r) between
charges. The kernels know nothing else of the physics.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ffengine.core.compiled import kernel, to_array
from ffengine.core.neighbour_search import squared_distance
from ffengine.core.neighbours import Neighbours

PairFormula = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # distance, pair kind -> energy, coupling

INTERVALS = 320
DEGREE = 5  # forces then match the formula to about 1e-7 eV/Å, with tables that stay in the CPU's cache
_NODES = (1 - np.cos(np.pi * np.arange(DEGREE + 1) / DEGREE)) / 2  # Chebyshev-Lobatto: neighbours share their ends
_COEFFICIENTS_FROM_SAMPLES = np.linalg.inv(np.vander(_NODES, increasing=True))


def tabulate(formula: PairFormula, pair_kinds: np.ndarray, cutoff: float) -> np.ndarray:
    """Piecewise polynomials, [kinds, kinds, intervals, 2 functions, coefficients], of the given [kinds, kinds]."""
    distances = (np.arange(INTERVALS)[:, None] + _NODES).ravel() * (cutoff / INTERVALS)
    distinct, inverse = np.unique(pair_kinds, return_inverse=True)
    with torch.no_grad():
        samples = formula(torch.from_numpy(distances).clamp(min=1e-12), torch.from_numpy(distinct[:, None]))
    values = np.stack([to_array(sample).reshape(len(distinct), INTERVALS, -1) for sample in samples], axis=2)
    return (values @ _COEFFICIENTS_FROM_SAMPLES.T)[inverse.reshape(pair_kinds.shape)]


class TabulatedPairs:
    """The pairs within the cutoff at one geometry, with their energies summed and their couplings stored."""

    def __init__(self, neighbours: Neighbours, sites: np.ndarray, kinds: np.ndarray, tables: np.ndarray):
        self._sites, self._kinds = sites, kinds[neighbours.atom].astype(np.uint32)
        self._tables, self._scale = tables.reshape(len(tables), -1), INTERVALS / neighbours.cutoff
        self.row_starts, self.partners, self.couplings, self.site_energies = _evaluate(
            neighbours.row_starts, neighbours.partners, sites, self._kinds, self._tables, self._scale
        )

    def gradient(self, weights: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """∂/∂sites of Σ_pairs [(w_i + w_j)/2 · u + (a_i b_j + a_j b_i) · h], given w, a and b for each site."""
        state = np.column_stack([self._sites, weights / 2, left, right])
        return _gradient(self.row_starts, self.partners, state, self._kinds, self._tables, self._scale)


_TERMS = np.uint64(DEGREE + 1)
_ENTRY = np.uint64(2 * (DEGREE + 1))
_TABLE = np.uint64(INTERVALS * 2 * (DEGREE + 1))


@kernel
def _locate(scaled_distance: float, kind: int) -> tuple[int, float]:
    """Where a table's entry starts, and the position within its interval."""
    interval = min(np.int64(scaled_distance), INTERVALS - 1)
    return np.uint64(kind) * _TABLE + np.uint64(interval) * _ENTRY, scaled_distance - interval  # type: ignore[return-value]


@kernel
def _value(table: np.ndarray, start: int, t: float) -> float:
    value = table[start + np.uint64(DEGREE)]
    for power in range(DEGREE - 1, -1, -1):
        value = value * t + table[start + np.uint64(power)]
    return value


@kernel
def _mixed_slope(table: np.ndarray, start: int, t: float, first_weight: float, second_weight: float) -> float:
    """The derivative in t of a weighted sum of an entry's two polynomials."""
    slope = 0.0
    for power in range(DEGREE, 0, -1):
        at = start + np.uint64(power)
        slope = slope * t + power * (first_weight * table[at] + second_weight * table[at + _TERMS])
    return slope


@kernel
def _evaluate(
    row_starts: np.ndarray, partners: np.ndarray, sites: np.ndarray, kinds: np.ndarray, tables: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    live_starts, live = np.zeros(len(row_starts), np.int64), np.empty(len(partners), np.uint32)
    couplings, energies = np.empty(len(partners)), np.zeros(len(sites))
    squared_cutoff = (INTERVALS / scale) ** 2
    for i in range(len(row_starts) - 1):
        row, row_couplings, count = live[live_starts[i] :], couplings[live_starts[i] :], np.uint64(0)
        for j in partners[row_starts[i] : row_starts[i + 1]]:
            row[count], row_couplings[count] = j, squared_distance(sites, i, j)
            count += np.uint64(row_couplings[count] <= squared_cutoff)
        for k in range(count):  # a loop of its own, so that it runs in vector registers
            row_couplings[k] = np.sqrt(row_couplings[k]) * scale
        table, row_energy = tables[kinds[i]], 0.0
        for k in range(count):
            j = row[k]
            start, t = _locate(row_couplings[k], kinds[j])
            energy = _value(table, start, t)
            row_couplings[k] = _value(table, start + _TERMS, t)
            row_energy += energy
            energies[j] += energy
        energies[i] += row_energy
        live_starts[i + 1] = live_starts[i] + np.int64(count)
    return live_starts, live, couplings, energies / 2


@kernel
def _gradient(
    row_starts: np.ndarray, partners: np.ndarray, state: np.ndarray, kinds: np.ndarray, tables: np.ndarray, scale: float
) -> np.ndarray:
    gradient, longest = np.zeros((len(state), 3)), 0
    for i in range(len(row_starts) - 1):
        longest = max(longest, row_starts[i + 1] - row_starts[i])
    scaled, factor = np.empty(longest), np.empty(longest)
    for i in range(len(row_starts) - 1):
        row, table = partners[row_starts[i] : row_starts[i + 1]], tables[kinds[i]]
        x, y, z, weight, left, right = state[i, 0], state[i, 1], state[i, 2], state[i, 3], state[i, 4], state[i, 5]
        for k in range(len(row)):
            scaled[k] = squared_distance(state, i, row[k])
        for k in range(len(row)):
            distance = np.sqrt(scaled[k])
            scaled[k], factor[k] = distance * scale, scale / distance
        for k in range(len(row)):
            j = row[k]
            start, t = _locate(scaled[k], kinds[j])
            factor[k] *= _mixed_slope(table, start, t, weight + state[j, 3], left * state[j, 5] + right * state[j, 4])
        sum_x = sum_y = sum_z = 0.0
        for k in range(len(row)):
            j = row[k]
            dx, dy, dz = factor[k] * (state[j, 0] - x), factor[k] * (state[j, 1] - y), factor[k] * (state[j, 2] - z)
            gradient[j, 0] += dx
            gradient[j, 1] += dy
            gradient[j, 2] += dz
            sum_x, sum_y, sum_z = sum_x + dx, sum_y + dy, sum_z + dz
        gradient[i, 0] -= sum_x
        gradient[i, 1] -= sum_y
        gradient[i, 2] -= sum_z
    return gradient
