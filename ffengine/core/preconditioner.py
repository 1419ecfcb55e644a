"""A factorised sparse approximate inverse of the charge matrix, A⁻¹ ≈ GᵀG (Kolotilina and Yeremin, 1993).

Atoms are ranked at random, and the row of G for an atom is the last row of the inverse Cholesky factor of A over that
atom and its nearest atoms of lower rank. Charges screen each other within a few Å, so a handful of them is enough to
cut conjugate-gradient iterations about sixfold. Any such G is valid, so it is kept while the atoms move.
"""

from typing import Any

import numpy as np

from ffengine.core.compiled import kernel
from ffengine.core.neighbour_search import squared_distance
from ffengine.core.neighbours import Neighbours
from ffengine.core.pair_tables import look_up, place_in_table

WIDTH = 10  # entries in a row of G, the atom itself last

Factor = tuple[np.ndarray, ...]  # columns and values of G, [rows, WIDTH], and GᵀG times a vector of ones


def build(
    neighbours: Neighbours, sites: np.ndarray, kinds: np.ndarray, tables: np.ndarray, hardness: np.ndarray
) -> Factor:
    """``kinds`` and ``hardness`` are per atom; G is in the order of the list's rows."""
    atom_of_row = neighbours.atom[: len(kinds)]
    ranks = np.random.default_rng(0).permutation(len(kinds))
    columns, offsets = _nearest_of_lower_rank(
        neighbours.row_starts, neighbours.partners, neighbours.row, sites, ranks, neighbours.cutoff
    )
    system = (kinds[atom_of_row], tables, neighbours.cutoff, hardness[atom_of_row])
    values = _factor(columns, offsets, system)
    columns, ones = np.where(columns < 0, columns[:, -1:], columns).astype(np.uint32), np.ones(len(kinds))
    return columns, values, apply((columns, values, ones), ones)


@kernel
def apply(factor: Factor, vector: np.ndarray) -> np.ndarray:
    """GᵀG·vector"""
    (columns, values, _), result = factor, np.zeros(len(vector))
    for i in range(len(vector)):
        total = 0.0
        for k in range(WIDTH):
            total += values[i, k] * vector[columns[i, k]]
        for k in range(WIDTH):
            result[columns[i, k]] += values[i, k] * total
    return result


@kernel
def _nearest_of_lower_rank(
    row_starts: np.ndarray,
    partners: np.ndarray,
    row_of_site: np.ndarray,
    sites: np.ndarray,
    ranks: np.ndarray,
    reach: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's columns (-1 where it has too few) and their positions relative to it."""
    n_rows = len(ranks)
    columns, offsets = np.full((n_rows, WIDTH), -1), np.zeros((n_rows, WIDTH, 3))
    distances, furthest = np.full((n_rows, WIDTH), reach * reach), np.full(n_rows, reach * reach)
    for i in range(n_rows):
        columns[i, WIDTH - 1] = i
        for k in range(np.uint64(row_starts[i]), np.uint64(row_starts[i + 1])):
            site = np.int64(partners[k])
            j, squared = np.int64(row_of_site[site]), squared_distance(sites, i, site)
            if squared >= max(furthest[i], furthest[j]) or i == j:
                continue
            owner, other, sign = (i, j, 1.0) if ranks[i] > ranks[j] else (j, i, -1.0)
            if squared >= furthest[owner]:
                continue
            slot = 0
            while distances[owner, slot] < furthest[owner]:
                slot += 1
            columns[owner, slot], distances[owner, slot], furthest[owner] = other, squared, 0.0
            for axis in range(3):
                offsets[owner, slot, axis] = sign * (sites[site, axis] - sites[i, axis])
            for slot in range(WIDTH - 1):
                furthest[owner] = max(furthest[owner], distances[owner, slot])
    return columns, offsets


@kernel
def _factor(columns: np.ndarray, offsets: np.ndarray, system: tuple[Any, ...]) -> np.ndarray:
    kinds, tables, cutoff, hardness = system
    values, lower, inverse_pivots = np.zeros(columns.shape), np.zeros((WIDTH, WIDTH)), np.zeros(WIDTH)
    for i in range(len(columns)):
        row, points = columns[i], offsets[i]
        for a in range(WIDTH):  # Cholesky; absent columns keep a zero inverse pivot, which leaves them out
            inverse_pivots[a] = 0.0
            if row[a] < 0:
                continue
            pivot = hardness[row[a]]
            for b in range(a):
                entry = 0.0
                if row[b] >= 0:
                    place = place_in_table(min(np.sqrt(squared_distance(points, a, b)), cutoff), cutoff)
                    entry = look_up(tables, kinds[row[a]] * len(tables) + kinds[row[b]], place)[1]
                    for c in range(b):
                        entry -= lower[a, c] * lower[b, c]
                lower[a, b] = entry * inverse_pivots[b]
                pivot -= lower[a, b] ** 2
            inverse_pivots[a] = 1 / np.sqrt(max(pivot, abs(hardness[row[a]]) / 20, 1e-3))
        for a in range(WIDTH - 1, -1, -1):
            total = 1.0 if a == WIDTH - 1 else 0.0
            for b in range(a + 1, WIDTH):
                total -= lower[b, a] * values[i, b]
            values[i, a] = total * inverse_pivots[a]
    return values
