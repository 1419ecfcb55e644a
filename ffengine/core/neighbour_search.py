"""Compiled cell-list search. Bins are found by sorted key, so empty space costs nothing."""

import numpy as np

from ffengine.core.compiled import kernel

_BITS = 14  # per axis of a key: [image flag | structure | x | y | z]
_IMAGE_FLAG = 1 << 62
_SPAN = 2  # bins per cutoff
_MIDDLE = 2 ** (_BITS - 1) + 0.5  # where a structure's first atom lies


@kernel
def images(fractions: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Atom and lattice shift of every atom, then of its images within ``reach`` (in cells) of the cell.

    Only shifts whose first non-zero component is positive are made: the others repeat a pair in reverse.
    """
    n_atoms = len(fractions)
    atom, shift = np.empty(0, np.int64), np.zeros((0, 3))
    for filling in range(2):
        count = n_atoms
        for i in range(n_atoms):
            f, r = fractions[i], reach[i]
            for a in range(int(1 + r[0] - f[0]) + 1 if r[0] > 0 else 1):
                for b in range(-int(r[1] + f[1]), int(1 + r[1] - f[1]) + 1 if r[1] > 0 else 1):
                    for c in range(-int(r[2] + f[2]), int(1 + r[2] - f[2]) + 1 if r[2] > 0 else 1):
                        if a > 0 or b > 0 or (b == 0 and c > 0):
                            if filling:
                                atom[count], shift[count, 0], shift[count, 1], shift[count, 2] = i, a, b, c
                            count += 1
        if not filling:
            atom, shift = np.arange(count), np.zeros((count, 3))
    return atom, shift


@kernel
def bin_keys(
    offsets: np.ndarray, structure: np.ndarray, is_image: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """Keys that sort sites by kind, structure and bin, and the eighth of its bin that each site lies in.

    Sites beyond the key's range share its outermost bins.
    """
    keys, corners = np.empty(len(offsets), np.int64), np.zeros(len(offsets), np.uint8)
    for site in range(len(offsets)):
        key, corner = structure[site], 0
        for axis in range(3):
            place = min(max(offsets[site, axis] * (_SPAN / reach) + _MIDDLE, _SPAN), 2**_BITS - 2 * _SPAN)
            key, corner = (key << _BITS) + int(place), corner + (int(2 * place) % 2 << axis)
        keys[site] = key + is_image[site] * _IMAGE_FLAG
        corners[site] = corner ^ corner >> 1 ^ corner >> 2  # its place in the Gray code: each eighth touches the next
    return keys, corners


@kernel
def longest_move(before: np.ndarray, after: np.ndarray) -> float:
    most = 0.0
    for i in range(len(before)):
        x, y, z = after[i, 0] - before[i, 0], after[i, 1] - before[i, 1], after[i, 2] - before[i, 2]
        most = max(most, x * x + y * y + z * z)
    return np.sqrt(most)


@kernel
def _lower_bound(keys: np.ndarray, key: int) -> int:
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _runs_around(keys: np.ndarray, key: int, runs: np.ndarray) -> tuple[int, int]:
    """Fill ``runs`` with the ranges of sites in the bins around ``key``; return their number and total length."""
    n_runs = n_sites = 0
    for flag in range(2 if keys[-1] >= _IMAGE_FLAG else 1):
        for x in range(-_SPAN * flag, _SPAN + 1):  # atoms in earlier bins have already listed these as partners
            for y in range(-_SPAN, _SPAN + 1):
                column = key + flag * _IMAGE_FLAG + (x << 2 * _BITS) + (y << _BITS)
                start = _lower_bound(keys, column - _SPAN)
                if start < len(keys) and keys[start] <= column + _SPAN:
                    runs[n_runs, 0], runs[n_runs, 1] = start, _lower_bound(keys, column + _SPAN + 1)
                    n_sites += runs[n_runs, 1] - start
                    n_runs += 1
    return n_runs, n_sites


@kernel
def squared_distance(points: np.ndarray, i: int, j: int) -> float:
    return (points[j, 0] - points[i, 0]) ** 2 + (points[j, 1] - points[i, 1]) ** 2 + (points[j, 2] - points[i, 2]) ** 2


@kernel
def half_list(
    points: np.ndarray, keys: np.ndarray, n_atoms: int, reach: float, most_partners: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Row starts and partners of sorted sites, [3, sites], and the first row with too many partners, or -1."""
    row_starts, partners, squared = np.zeros(n_atoms + 1, np.int64), np.empty(0, np.uint32), np.empty(len(keys))
    runs, (xs, ys, zs) = np.empty((2 * (2 * _SPAN + 1) ** 2, 2), np.int64), (points[0], points[1], points[2])
    count = n_runs = n_candidates = 0
    for i in range(n_atoms):
        if i == 0 or keys[i] != keys[i - 1]:
            n_runs, n_candidates = _runs_around(keys, keys[i], runs)
        if count + n_candidates > len(partners):
            expected = min(count * n_atoms // max(i, 1) * 9 // 8, 16 * count)
            grown = np.empty(max(expected, count * 3 // 2) + n_candidates, np.uint32)
            for k in range(count):
                grown[k] = partners[k]
            partners = grown
        x, y, z = xs[i], ys[i], zs[i]
        for run in range(n_runs):
            start, end = np.uint64(max(runs[run, 0], i + 1)), np.uint64(runs[run, 1])
            for j in range(start, end):
                squared[j] = (xs[j] - x) ** 2 + (ys[j] - y) ** 2 + (zs[j] - z) ** 2
            for j in range(start, end):
                partners[np.uint64(count)] = j
                count += squared[j] <= reach * reach
        row_starts[i + 1] = count
        if count - row_starts[i] > most_partners:
            return row_starts, partners, i
    return row_starts, partners[:count], -1


@kernel
def narrow(
    row_starts: np.ndarray, partners: np.ndarray, points: np.ndarray, kinds: np.ndarray, cutoffs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, tuple[float, int, int]]:
    """The part of a half list within ``cutoffs[kind, kind]``, and the distance and sites of its closest pair."""
    kept_starts, kept = np.zeros(len(row_starts), np.int64), np.empty(len(partners), np.uint32)
    count, least, least_i, least_j = 0, np.inf, 0, 0
    for i in range(len(row_starts) - 1):
        row_cutoffs = cutoffs[kinds[i]]
        for j in partners[row_starts[i] : row_starts[i + 1]]:
            squared = squared_distance(points, i, j)
            kept[np.uint64(count)] = j
            count += squared <= row_cutoffs[np.uint64(kinds[j])] ** 2
            if squared < least:
                least, least_i, least_j = squared, i, int(np.int64(j))
        kept_starts[i + 1] = count
    return kept_starts, kept[:count], (np.sqrt(least), least_i, least_j)


@kernel
def as_pairs(row_starts: np.ndarray, partners: np.ndarray) -> np.ndarray:
    pairs = np.empty((2, len(partners)), np.int64)
    for i in range(len(row_starts) - 1):
        for k in range(np.uint64(row_starts[i]), np.uint64(row_starts[i + 1])):
            pairs[0, k], pairs[1, k] = i, partners[k]
    return pairs
