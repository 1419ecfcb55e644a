"""Scans of a distance, angle or dihedral."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral

import numpy as np
from ase import Atoms
from scipy.spatial.transform import Rotation

from ffengine.core.rigid import lattice_shifts
from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from ffengine.simulate.coordinates import FixCoordinates, measure
from ffengine.simulate.molecules import bonds_by_distance
from ffengine.simulate.relaxation import minimise
from ffengine.simulate.working import Model, Progress, clusters, snapshot, working_copy

KINDS = {2: "distance", 3: "angle", 4: "dihedral"}
MAX_POINTS = 10_000
JUMP = 0.5  # Å; an atom that relaxes further than this has fallen into another valley
GAIN = 2e-3  # eV by which a second approach to a point must be lower


@dataclass(frozen=True)
class Scan:
    indices: tuple[int, ...]
    values: np.ndarray  # Å or degrees
    frames: list[Atoms]  # with energies and forces, ready for ``fit``

    @property
    def energies(self) -> np.ndarray:
        """eV above the lowest point."""
        energies = np.array([atoms.get_potential_energy() for atoms in self.frames])
        return energies - energies.min()

    @property
    def label(self) -> str:
        unit = "Å" if len(self.indices) == 2 else "°"
        return f"{KINDS[len(self.indices)]} {'-'.join(map(str, self.indices))} ({unit})"


def scan(
    model: Model,
    atoms: Atoms,
    indices: Sequence[int],
    values: Sequence[float] | np.ndarray | None = None,
    *,
    relaxed: bool = True,
    fmax: float = 0.01,
    steps: int = 500,
    progress: bool = True,
) -> Scan:
    """The energy along the distance (Å), angle or dihedral (degrees) of two, three or four atoms, counted from 0.

    A dihedral goes round in steps of 15° unless ``values`` are given. Each point starts from its neighbour, with the
    last atom's side of the molecule moved as a whole. Where the path jumps, it is also tried from the other side.
    """
    working = working_copy(model, atoms)
    indices = _checked_indices(working, indices)
    targets = _checked_values(len(indices), values)
    driver, shown = _Driver(working, atoms, indices, (fmax, steps) if relaxed else None), Progress(progress)
    order = np.argsort(targets).tolist()
    gaps = np.diff(targets[order], append=targets.min() + 360)
    closed = len(indices) == 4 and len(order) > 2 and bool(gaps[-1] <= gaps[:-1].max() + 1e-6)
    first = int(np.argmin([abs(driver.shortfall(working.positions, targets[point])) for point in order]))
    onward = order[first:] + order[:first] * closed
    found, doubts = {onward[0]: driver.reach(working.positions.copy(), targets[onward[0]])[0]}, []
    for path in (onward, [] if closed else order[first::-1]):
        for place in range(1, len(path)):
            found[path[place]], jumped = driver.reach(found[path[place - 1]].positions, targets[path[place]])
            doubts += [path[place::-1]] * jumped
            shown.show(f"point {len(found)} of {len(order)}", len(found) / len(order))
    for path in [[onward[-1], *onward], [onward[0], *onward[::-1]]] * (closed and relaxed) + doubts:
        for source, point in pairwise(path):
            frame = driver.reach(found[source].positions, targets[point])[0]
            if frame.get_potential_energy() > found[point].get_potential_energy() - GAIN:
                break
            found[point] = frame
    frames = [found[point] for point in range(len(targets))]
    if unfinished := [f"{x:g}" for x, frame in zip(targets, frames, strict=True) if not frame.info.get("converged", 1)]:
        warnings.warn(f"not relaxed after {steps} steps at {', '.join(unfinished)}", FFEngineWarning, stacklevel=2)
    return Scan(indices, targets, frames)


class _Driver:
    def __init__(self, working: Atoms, given: Atoms, indices: tuple[int, ...], limits: tuple[float, int] | None):
        self._atoms, self._given, self._indices, self._limits = working, given, indices, limits
        bonds, hinge = bonds_by_distance(working), indices[1:3] if len(indices) > 2 else indices
        bonds = bonds[np.isin(bonds, hinge).sum(axis=1) < 2]
        labels = clusters(len(working), bonds)
        self._side = np.flatnonzero(labels == labels[indices[-1]])
        constrained = [i for each in working.constraints for i in getattr(each, "index", ())]
        if np.isin(self._side, [*indices[: min(len(indices) - 1, 2)], *constrained]).any():
            if limits is None:
                raise FFEngineError(f"atoms {list(indices)} are in a ring or tied to fixed atoms; scan them relaxed")
            self._side = self._side[:0]
        self._images = _whole(working, bonds, indices[-1])[self._side]
        self._held = FixCoordinates(working, [indices])
        working.set_constraint([*working.constraints, self._held])

    def shortfall(self, positions: np.ndarray, value: float) -> float:
        self._held.values = np.array([value if len(self._indices) == 2 else np.radians(value)])
        return self._held.shortfalls(positions)[0][0]

    def reach(self, start: np.ndarray, value: float) -> tuple[Atoms, bool]:
        """The frame at this value, and whether its relaxation jumped."""
        moved = self._moved(start, self.shortfall(start, value))
        self._atoms.positions = moved
        self._atoms.set_positions(moved)
        info = minimise(self._atoms, *self._limits) if self._limits else {}
        info = {"converged": info["converged"]} if info else {}
        info |= {f"{KINDS[len(self._indices)]}_indices": np.array(self._indices), "scan_value": value}
        jumped = np.linalg.norm(self._atoms.positions - moved, axis=1).max() > JUMP
        return snapshot(self._atoms, self._given, **info), bool(jumped)

    def _moved(self, positions: np.ndarray, change: float) -> np.ndarray:
        points, positions = positions[list(self._indices)] + self._held.offsets[0], positions.copy()
        if len(points) == 2:
            positions[self._side] += change * measure(points)[1][1]
            return positions
        axis = points[2] - points[1] if len(points) == 4 else np.cross(points[0] - points[1], points[2] - points[1])
        arms = positions[self._side] + self._images + self._held.offsets[0, -1] - points[1]
        if len(arms):
            positions[self._side] += Rotation.from_rotvec(change * axis / np.linalg.norm(axis)).apply(arms) - arms
        return positions


def _whole(atoms: Atoms, bonds: np.ndarray, root: int) -> np.ndarray:
    """The lattice vectors that join each atom of a molecule to its atom ``root``, bond by bond."""
    offsets, reached = np.zeros((len(atoms), 3)), np.arange(len(atoms)) == root
    links = np.vstack([bonds, bonds[:, ::-1]])
    while atoms.pbc.any() and len(fresh := links[reached[links[:, 0]] & ~reached[links[:, 1]]]):
        inner, outer = fresh.T
        shifts = lattice_shifts(atoms.positions[outer] - atoms.positions[inner], atoms.cell.array, atoms.pbc)
        offsets[outer], reached[outer] = offsets[inner] + shifts @ atoms.cell.array, True
    return offsets


def _checked_indices(atoms: Atoms, indices: Sequence[int]) -> tuple[int, ...]:
    valid = all(isinstance(index, Integral) and 0 <= index < len(atoms) for index in indices)
    if not valid or len(indices) not in KINDS or len(set(indices)) < len(indices):
        raise FFEngineError(f"a scan takes two to four different atoms from 0 to {len(atoms) - 1}, got {list(indices)}")
    for start in range(len(indices) - 2):
        if not 1 < atoms.get_angles([indices[start : start + 3]], mic=atoms.pbc.any())[0] < 179:
            raise FFEngineError(f"atoms {list(indices[start : start + 3])} are in line; choose others, or bend them")
    for rigid in (each for each in atoms.constraints if hasattr(each, "pairs")):
        for pair in rigid.pairs[(np.sort(rigid.pairs) == sorted((indices[0], indices[-1]))).all(axis=1)]:
            raise FFEngineError(f"atoms {pair[0]} and {pair[1]} are at a rigid distance, so this cannot be scanned")
    return tuple(map(int, indices))


def _checked_values(width: int, values: Sequence[float] | np.ndarray | None) -> np.ndarray:
    if values is None and width < 4:
        raise FFEngineError(f"the scan of this {KINDS[width]} needs values: --start and --stop (values=[...])")
    targets = np.arange(-165.0, 181, 15) if values is None else np.array(values, dtype=float).ravel()
    lower, upper = {2: (0, np.inf), 3: (0, 180), 4: (-np.inf, np.inf)}[width]
    if not 0 < len(targets) <= MAX_POINTS or not ((lower < targets) & (targets < upper)).all():
        raise FFEngineError(f"give 1 to {MAX_POINTS:,} values of the {KINDS[width]}, between {lower} and {upper}")
    return targets
