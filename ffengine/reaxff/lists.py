"""Compiled searches for the live angles, torsions and hydrogen bonds, so that torch sees no others.

A bond has two *arms*, one from each of its atoms: arm ``b`` leaves the first atom of bond ``b``, and arm
``b + n_bonds`` the second. ``origin`` gives each arm's atom. Every search counts in one pass and fills in a second.
"""

import numpy as np

from ffengine.core.compiled import kernel
from ffengine.core.neighbours import COINCIDENT
from ffengine.reaxff.conventions import ANGLE_MIN_ORDER, ANGLE_MIN_PRODUCT, HYDROGEN_BOND_MIN_ORDER


def arms_by_atom(arms: np.ndarray, origin: np.ndarray, n_atoms: int) -> tuple[np.ndarray, np.ndarray]:
    """The given arms sorted by their atom, and where each atom's start."""
    arms = arms[np.argsort(origin[arms], kind="stable")]
    return arms, np.concatenate([[0], np.bincount(origin[arms], minlength=n_atoms).cumsum()])


def angles_and_torsions(
    origin: np.ndarray,
    orders: np.ndarray,
    vectors: np.ndarray,
    kinds: np.ndarray,
    angle_rows: np.ndarray,
    no_angle_row: int,
    torsion_rows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Angles, [8, n]: two arms, their bonds, their far atoms, the centre and the row. An angle without a row is
    listed with ``no_angle_row``, as torsions need its geometry; one with several rows is listed once for each.

    Torsions, [9, n]: two angles, three bonds, the central atoms, the row, and the sign that turns the product of
    the angles' normals into cos ω.
    """
    arms, starts = arms_by_atom(np.flatnonzero(np.tile(orders > ANGLE_MIN_ORDER, 2)), origin, len(kinds))
    far = np.roll(origin, len(orders))
    angles, angle_of, squares = _angles(arms, starts, far, orders, kinds, angle_rows, no_angle_row)
    return angles, _torsions(arms, starts, far, orders, vectors, kinds, torsion_rows, angle_of, squares)


@kernel
def _bond(arm: int, n_bonds: int) -> int:
    return arm if arm < n_bonds else arm - n_bonds


@kernel
def _angles(
    arms: np.ndarray,
    starts: np.ndarray,
    far: np.ndarray,
    orders: np.ndarray,
    kinds: np.ndarray,
    rows: np.ndarray,
    no_row: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Also returns the angle between any two live arms of an atom: ``angle_of[squares[p] + q]``, by place in arms."""
    squares, size = np.empty(len(arms), np.int64), 0
    for centre in range(len(kinds)):
        for p in range(starts[centre], starts[centre + 1]):
            squares[p] = size - starts[centre]
            size += starts[centre + 1] - starts[centre]
    angles, angle_of = np.empty((8, 0), np.int64), np.empty(size, np.int64)
    for filling in range(2):
        count = 0
        for centre in range(len(kinds)):
            for p in range(starts[centre], starts[centre + 1]):
                for q in range(p + 1, starts[centre + 1]):
                    a, b = arms[p], arms[q]
                    bond_a, bond_b = _bond(a, len(orders)), _bond(b, len(orders))
                    if orders[bond_a] * orders[bond_b] <= ANGLE_MIN_PRODUCT:
                        continue
                    angle_of[squares[p] + q] = angle_of[squares[q] + p] = count
                    for repeat in range(rows.shape[3]):
                        row = rows[kinds[far[a]], kinds[centre], kinds[far[b]], repeat]
                        if row < 0 and repeat > 0:
                            break
                        if filling:
                            entry = (a, b, bond_a, bond_b, far[a], far[b], centre, row if row >= 0 else no_row)
                            for field in range(8):
                                angles[field, count] = entry[field]
                        count += 1
        if not filling:
            angles = np.empty((8, count), np.int64)
    return angles, angle_of, squares


@kernel
def _closes_ring(vectors: np.ndarray, to_i: int, to_k: int, to_l: int) -> bool:
    """Whether the arms j→i, j→k and k→l put i and l at one place, rather than at two images of one atom."""
    n_bonds, gap = vectors.shape[1], 0.0
    for axis in range(3):
        path = 0.0
        for arm, sign in ((to_i, -1), (to_k, 1), (to_l, 1)):
            path += sign * (vectors[axis, arm] if arm < n_bonds else -vectors[axis, arm - n_bonds])
        gap += abs(path)
    return gap < COINCIDENT


@kernel
def _torsions(
    arms: np.ndarray,
    starts: np.ndarray,
    far: np.ndarray,
    orders: np.ndarray,
    vectors: np.ndarray,
    kinds: np.ndarray,
    rows: np.ndarray,
    angle_of: np.ndarray,
    squares: np.ndarray,
) -> np.ndarray:
    n_bonds, place = len(orders), np.empty(len(far), np.int64)
    for p in range(len(arms)):
        place[arms[p]] = p
    torsions = np.empty((9, 0), np.int64)
    for filling in range(2):
        count = 0
        for middle in range(n_bonds):
            if not orders[middle] > ANGLE_MIN_ORDER:
                continue
            j, k, jk, kj = far[middle + n_bonds], far[middle], place[middle], place[middle + n_bonds]
            for ji in range(starts[j], starts[j + 1]):
                first, i = _bond(arms[ji], n_bonds), far[arms[ji]]
                if ji == jk or orders[first] * orders[middle] <= ANGLE_MIN_PRODUCT:
                    continue
                for kl in range(starts[k], starts[k + 1]):
                    last, end = _bond(arms[kl], n_bonds), far[arms[kl]]
                    if kl == kj or orders[first] * orders[middle] * orders[last] <= ANGLE_MIN_ORDER:
                        continue
                    row = rows[kinds[i], kinds[j], kinds[k], kinds[end]]
                    if row < 0 or orders[middle] * orders[last] <= ANGLE_MIN_PRODUCT:
                        continue
                    if i == end and _closes_ring(vectors, arms[ji], middle, arms[kl]):
                        continue
                    if filling:
                        near_angle, far_angle = angle_of[squares[jk] + ji], angle_of[squares[kj] + kl]
                        sign = 1 if (ji < jk) == (kj < kl) else -1
                        entry = (near_angle, far_angle, first, middle, last, j, k, row, sign)
                        for field in range(9):
                            torsions[field, count] = entry[field]
                    count += 1
        if not filling:
            torsions = np.empty((9, count), np.int64)
    return torsions


def donor_arms(origin: np.ndarray, orders: np.ndarray, kinds: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The arms that lead from a hydrogen to a possible donor."""
    arms = np.flatnonzero(np.tile(orders >= HYDROGEN_BOND_MIN_ORDER, 2))
    return arms[(rows >= 0).any(axis=2)[kinds[origin[arms - len(orders)]], kinds[origin[arms]]]]


@kernel
def hydrogen_bonds(
    arms: np.ndarray,
    starts: np.ndarray,
    bond_sites: np.ndarray,
    pairs: np.ndarray,
    atom_of_site: np.ndarray,
    kinds: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """[5, n]: the hydrogen's site, the acceptor's site, the donor's place in ``arms``, the hydrogen, and the row.

    ``arms`` are the donor arms sorted by hydrogen; ``pairs`` of sites come from the same list as ``bond_sites``.
    """
    n_bonds, found = bond_sites.shape[1], np.empty((5, 0), np.int64)
    for filling in range(2):
        count = 0
        for pair in range(pairs.shape[1]):
            for end in range(2):
                here, there = pairs[end, pair], pairs[1 - end, pair]
                hydrogen = atom_of_site[here]
                for p in range(starts[hydrogen], starts[hydrogen + 1]):
                    bond = _bond(arms[p], n_bonds)
                    donor = bond_sites[1 if arms[p] < n_bonds else 0, bond]
                    if bond_sites[0, bond] == pairs[0, pair] and bond_sites[1, bond] == pairs[1, pair]:
                        continue  # the donor itself; its other images do accept
                    row = rows[kinds[atom_of_site[donor]], kinds[hydrogen], kinds[atom_of_site[there]]]
                    if row >= 0:
                        if filling:
                            entry = (here, there, p, hydrogen, row)
                            for field in range(5):
                                found[field, count] = entry[field]
                        count += 1
        if not filling:
            found = np.empty((5, count), np.int64)
    return found
