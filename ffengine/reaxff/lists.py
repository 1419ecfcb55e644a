"""Compiled searches for the live angles, torsions and hydrogen bonds, so that the formulas see no others.

A bond has two *arms*, one from each of its atoms: arm ``2b`` leaves the first atom of bond ``b``, and arm ``2b + 1``
the second. Each list is an integer array [n, fields] whose last two fields are an atom and the parameter row.
Row 0 means that there are no parameters.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ffengine.core.compiled import kernel
from ffengine.core.neighbours import COINCIDENT
from ffengine.reaxff.conventions import Thresholds


class Search:
    """The lists of one set of bond orders. ``sizes`` remembers their lengths from one search to the next."""

    def __init__(
        self, bonded: np.ndarray, orders: np.ndarray, kinds: np.ndarray, sizes: dict[Any, int], least: Thresholds
    ):
        self._least = least
        self._origin, self._orders, self._kinds, self._sizes = bonded.T.ravel(), orders, kinds, sizes

    def angles_and_torsions(
        self, angle_rows: np.ndarray, torsion_rows: np.ndarray, bond_sites: np.ndarray, sites: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Angles: two bonds, the sign that turns their directions into arms, the far atoms, the centre, the row.
        An angle with several rows is listed once for each; one with none is listed only if a torsion may need it.

        Torsions: two angles, the sign that turns the product of their normals into cos ω, three bonds, the central
        atoms, the row.
        """
        every_pair, twisting = np.ones(angle_rows.shape[:2], bool), torsion_rows.any(axis=(0, 3))
        arms, starts = _arms_by_atom(
            self._origin, self._orders, np.nextafter(self._least.angle, 1), self._kinds, every_pair
        )
        counts = np.diff(starts)
        squares, angle_of = np.cumsum(counts**2) - counts**2, np.empty(counts @ counts, np.int64)
        graph = (arms, starts, self._origin, self._orders, self._kinds, squares, angle_of)
        angles = self._collect(_angles, 7, graph, angle_rows, twisting, self._least.angle_product)
        products = (self._least.angle_product, self._least.torsion_product)
        return angles, self._collect(_torsions, 9, graph, torsion_rows, twisting, bond_sites, sites, products)

    def hydrogen_bonds(
        self, rows: np.ndarray, bond_sites: np.ndarray, atom_of_site: np.ndarray, find_pairs: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """The hydrogen's and the acceptor's site, the sign that turns the donor bond's direction away from the
        hydrogen, that bond, the hydrogen, the row. ``find_pairs`` gives sites from the list that ``bond_sites`` did."""
        donors = np.ascontiguousarray(rows.any(axis=2).T)
        arms, starts = _arms_by_atom(self._origin, self._orders, self._least.hydrogen_bond, self._kinds, donors)
        pairs = find_pairs() if len(arms) else np.empty((2, 0), np.int64)
        graph = (arms, starts, self._origin, self._kinds)
        return self._collect(_hydrogen_bonds, 6, graph, rows, bond_sites, pairs, atom_of_site)

    def _collect(self, search: Callable[..., int], n_fields: int, *args: Any) -> np.ndarray:
        """Run a search, which counts on when its array is full, and again if the array was too short."""
        found = np.empty((self._sizes.get(search, 0) * 9 // 8 + 64, n_fields), np.int64)
        count = self._sizes[search] = search(found, *args)
        return found[:count] if count <= len(found) else self._collect(search, n_fields, *args)


@kernel
def _arms_by_atom(
    origin: np.ndarray, orders: np.ndarray, least_order: float, kinds: np.ndarray, allowed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The arms of strong enough bonds with ``allowed[own kind, far kind]``, sorted by atom, and each atom's start."""
    starts, live = np.zeros(len(kinds) + 2, np.int64), np.empty(len(origin), np.bool_)
    for arm in range(len(origin)):
        live[arm] = (orders[arm >> 1] >= least_order) & allowed[kinds[origin[arm]], kinds[origin[arm ^ 1]]]
        starts[origin[arm] + 2] += live[arm]
    for atom in range(2, len(starts)):
        starts[atom] += starts[atom - 1]
    arms = np.empty(starts[-1], np.int64)
    for arm in range(len(origin)):
        if live[arm]:
            arms[starts[origin[arm] + 1]] = arm
            starts[origin[arm] + 1] += 1
    return arms, starts[:-1]


@kernel
def _append(found: np.ndarray, count: int, entry: tuple[int, ...]) -> int:
    if count < len(found):
        for field in range(len(entry)):
            found[np.uint64(count), field] = entry[field]
    return count + 1


@kernel
def _sign(negative: int) -> int:
    return 1 - 2 * (negative & 1)


@kernel
def _angles(
    found: np.ndarray, graph: tuple[np.ndarray, ...], rows: np.ndarray, twisting: np.ndarray, least_of_two: float
) -> int:
    """Also fills ``angle_of``: from ``squares[atom]`` on, a square table of the angles between that atom's arms."""
    arms, starts, origin, orders, kinds, squares, angle_of = graph
    count = 0
    for centre in range(len(kinds)):
        start, n_arms, kind = starts[centre], starts[centre + 1] - starts[centre], kinds[centre]
        for p in range(n_arms):
            a = arms[start + p]
            far_a = origin[a ^ 1]
            for q in range(p + 1, n_arms):
                b = arms[start + q]
                far_b = origin[b ^ 1]
                if orders[a >> 1] * orders[b >> 1] <= least_of_two:
                    continue
                angle_of[squares[centre] + p * n_arms + q] = angle_of[squares[centre] + q * n_arms + p] = count
                needed = twisting[kind, kinds[far_a]] or twisting[kind, kinds[far_b]]
                for repeat in range(rows.shape[3]):
                    row = rows[kinds[far_a], kind, kinds[far_b], repeat]
                    if row or (needed and repeat == 0):
                        count = _append(found, count, (a >> 1, b >> 1, _sign(a ^ b), far_a, far_b, centre, row))
    return count


@kernel
def _closes_ring(bond_sites: np.ndarray, sites: np.ndarray, path: tuple[int, int, int]) -> bool:
    """Whether three arms in a row end where they began, rather than at another image of that atom."""
    gap = 0.0
    for axis in range(3):
        travelled = 0.0
        for arm in path:
            travelled += _sign(arm) * (sites[bond_sites[1, arm >> 1], axis] - sites[bond_sites[0, arm >> 1], axis])
        gap += abs(travelled)
    return gap < COINCIDENT


@kernel
def _torsions(
    found: np.ndarray,
    graph: tuple[np.ndarray, ...],
    rows: np.ndarray,
    twisting: np.ndarray,
    bond_sites: np.ndarray,
    sites: np.ndarray,
    least_products: tuple[float, float],
) -> int:
    least_of_two, least_of_three = least_products
    arms, starts, origin, orders, kinds, squares, angle_of = graph
    count = 0
    for j in range(len(kinds)):
        n_j = starts[j + 1] - starts[j]
        for jk in range(n_j):
            middle = arms[starts[j] + jk]
            k = origin[middle ^ 1]
            if middle & 1 or not twisting[kinds[j], kinds[k]]:
                continue
            n_k, kj, middle_order = starts[k + 1] - starts[k], 0, orders[middle >> 1]
            while arms[starts[k] + kj] != middle ^ 1:
                kj += 1
            for ji in range(n_j):
                first = arms[starts[j] + ji]
                i, two_orders = origin[first ^ 1], orders[first >> 1] * middle_order
                if ji == jk or two_orders <= least_of_two:
                    continue
                for kl in range(n_k):
                    last = arms[starts[k] + kl]
                    end, last_order = origin[last ^ 1], orders[last >> 1]
                    if kl == kj or two_orders * last_order <= least_of_three:
                        continue
                    row = rows[kinds[i], kinds[j], kinds[k], kinds[end]]
                    if not row or middle_order * last_order <= least_of_two:
                        continue
                    if i == end and _closes_ring(bond_sites, sites, (first ^ 1, middle, last)):
                        continue
                    near, far = angle_of[squares[j] + jk * n_j + ji], angle_of[squares[k] + kj * n_k + kl]
                    sign = _sign((ji < jk) + (kj < kl))
                    count = _append(found, count, (near, far, sign, first >> 1, middle >> 1, last >> 1, j, k, row))
    return count


@kernel
def _hydrogen_bonds(
    found: np.ndarray,
    graph: tuple[np.ndarray, ...],
    rows: np.ndarray,
    bond_sites: np.ndarray,
    pairs: np.ndarray,
    atom_of_site: np.ndarray,
) -> int:
    arms, starts, origin, kinds = graph
    count = 0
    for pair in range(pairs.shape[1]):
        first, second = pairs[0, pair], pairs[1, pair]
        flipped = starts[atom_of_site[first]] == starts[atom_of_site[first] + 1]
        here, there = (second, first) if flipped else (first, second)
        hydrogen, acceptor = atom_of_site[here], atom_of_site[there]
        for place in range(starts[hydrogen], starts[hydrogen + 1]):
            arm = arms[place]
            bond, donor = arm >> 1, origin[arm ^ 1]
            if donor == acceptor and bond_sites[0, bond] == first and bond_sites[1, bond] == second:
                continue  # the donor itself; its other images do accept
            row = rows[kinds[donor], kinds[hydrogen], kinds[acceptor]]
            if row:
                count = _append(found, count, (here, there, _sign(arm), bond, hydrogen, row))
    return count
