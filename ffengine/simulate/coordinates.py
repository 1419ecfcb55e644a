"""Distances, angles and dihedrals: holding one, and the stiffness that they give a molecule."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from ase import Atoms
from ase.constraints import FixConstraint

from ffengine.core.compiled import kernel
from ffengine.core.rigid import lattice_shifts
from ffengine.parsers.errors import FFEngineError
from ffengine.simulate.molecules import bonds_by_distance

# Typical force constants in eV/Å² and eV/rad², by the number of atoms. They only guide an optimiser's first steps.
STIFFNESS = {2: 35.0, 3: 4.0, 4: 0.25}
OUT_OF_PLANE, SOFTEST, HELD = 0.3, 0.1, 1e3
_STRAIGHT = 0.1  # the sine below which an angle has no direction of bending
_NEWTON_STEPS = 50


@kernel
def measure(points: np.ndarray) -> tuple[float, np.ndarray]:
    """The distance (Å), angle or dihedral (radians) of two, three or four points, and its gradient.

    The dihedral's gradient is that of Blondel and Karplus, J. Comput. Chem. 17, 1132 (1996).
    """
    gradient, a = np.zeros_like(points), points[1] - points[0]
    if len(points) == 2:
        length = np.sqrt((a * a).sum())
        gradient[0], gradient[1] = -a / length, a / length
        return length, gradient
    b = points[2] - points[1]
    m = np.cross(a, b)
    if len(points) == 3:
        area = np.sqrt((m * m).sum())
        gradient[0], gradient[2] = np.cross(a, m) / (area * (a * a).sum()), np.cross(b, m) / (area * (b * b).sum())
        gradient[1] = -gradient[0] - gradient[2]
        return np.arctan2(area, -(a * b).sum()), gradient
    c = points[3] - points[2]
    n, axis = np.cross(b, c), np.sqrt((b * b).sum())
    gradient[0], gradient[3] = -axis * m / (m * m).sum(), axis * n / (n * n).sum()
    lever = ((a * b).sum() * gradient[0] - (c * b).sum() * gradient[3]) / axis**2
    gradient[1], gradient[2] = -gradient[0] - lever, lever - gradient[3]
    return np.arctan2(axis * (a * n).sum(), (m * n).sum()), gradient


class FixCoordinates(FixConstraint):
    """Holds the distances, angles or dihedrals of some equally long chains of atoms at ``values``, in Å or radians."""

    def __init__(self, atoms: Atoms, chains: Sequence[Sequence[int]]):
        self.chains = np.array(chains)
        links = np.diff(atoms.positions[self.chains], axis=1, prepend=atoms.positions[self.chains[:, :1]])
        shifts = lattice_shifts(links.reshape(-1, 3), atoms.cell.array, atoms.pbc).reshape(links.shape)
        self.offsets = shifts.cumsum(axis=1) @ atoms.cell.array
        self.values = _measure_all(atoms.positions, self.chains, self.offsets)[0]

    def shortfalls(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each coordinate lacks of its value, and their gradients, [chains, 3N]."""
        values, gradients = _measure_all(positions, self.chains, self.offsets)
        missing = self.values - values
        return (missing + np.pi) % (2 * np.pi) - np.pi if self.chains.shape[1] == 4 else missing, gradients

    def get_removed_dof(self, atoms: Atoms) -> int:
        return len(self.chains)

    def adjust_positions(self, atoms: Atoms, new: np.ndarray) -> None:
        for _ in range(_NEWTON_STEPS):
            missing, gradients = self.shortfalls(new)
            if np.abs(missing).max() < 1e-10:
                return
            new += (np.linalg.solve(gradients @ gradients.T, missing.clip(-0.2, 0.2)) @ gradients).reshape(-1, 3)
        raise FFEngineError(f"atoms {self.chains.tolist()} cannot be held: three of them came into line")

    def adjust_forces(self, atoms: Atoms, forces: np.ndarray) -> None:
        gradients = self.shortfalls(atoms.positions)[1]
        forces -= (np.linalg.solve(gradients @ gradients.T, gradients @ forces.ravel()) @ gradients).reshape(-1, 3)


@kernel
def _measure_all(positions: np.ndarray, chains: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, gradients = np.zeros(len(chains)), np.zeros((len(chains), len(positions), 3))
    for k in range(len(chains)):
        values[k], gradient = measure(positions[chains[k]] + offsets[k])
        for place in range(chains.shape[1]):
            gradients[k, chains[k, place]] = gradient[place]
    return values, gradients.reshape(len(chains), -1)


def model_hessian(atoms: Atoms) -> np.ndarray:
    """Σ k ∇q ∇qᵀ over the bonds, angles and dihedrals of a molecule, and any held coordinate: [3N, 3N] in eV/Å²."""
    bonds, positions = bonds_by_distance(atoms).tolist(), atoms.positions
    near: list[list[int]] = [[] for _ in range(len(atoms))]
    for i, j in bonds:
        near[i].append(j)
        near[j].append(i)
    chains = [*bonds, *([i, j, k] for j, others in enumerate(near) for i, k in combinations(others, 2))]
    chains += [[i, j, k, m] for j, k in bonds for i in near[j] if i != k for m in near[k] if m not in (i, j)]
    terms = [(chain, STIFFNESS[len(chain)]) for chain in chains]
    terms += [
        ([*others[:2], centre, others[2]], OUT_OF_PLANE) for centre, others in enumerate(near) if len(others) == 3
    ]
    terms += [(chain, HELD) for held in atoms.constraints for chain in held.chains.tolist()]
    padded = np.array([chain + [-1] * (4 - len(chain)) for chain, _ in terms], int).reshape(-1, 4)
    return _springs(positions, padded, np.array([constant for _, constant in terms])) + SOFTEST * np.eye(positions.size)


@kernel
def _springs(positions: np.ndarray, chains: np.ndarray, constants: np.ndarray) -> np.ndarray:
    hessian = np.zeros((positions.size, positions.size))
    for term in range(len(chains)):
        chain = chains[term][chains[term] >= 0]
        points, bent = positions[chain], True
        for start in range(len(chain) - 2):
            bent &= np.sin(measure(points[start : start + 3])[0]) > _STRAIGHT
        if bent:
            gradient = measure(points)[1].ravel()
            for row in range(len(gradient)):
                for column in range(len(gradient)):
                    i, j = 3 * chain[row // 3] + row % 3, 3 * chain[column // 3] + column % 3
                    hessian[i, j] += constants[term] * gradient[row] * gradient[column]
    return hessian
