"""Hessians and harmonic frequencies, from central differences of the forces."""

from __future__ import annotations

import numpy as np
from ase import units

from ffengine.properties.property import Combination, Property
from ffengine.properties.structure import Quantity, Structure

DISPLACEMENT = 0.005  # Å
MAX_ATOMS = 40  # a Hessian takes 6N structures, and its gradient 3N passes through them
QUANTUM = units._hbar * 1e10 / np.sqrt(units._e * units._amu)  # ħω in eV, for ω² = 1 eV/Å²/u
_LOWEST_CURVATURE = 1e-4  # eV/Å²/u, about 5 cm⁻¹; keeps the slope of the root finite


def _forces(structure: Structure) -> list[list[list[Quantity]]]:
    """[displaced coordinate][backwards, forwards][force component], about the structure's minimum if it relaxes."""
    n_atoms, forces = len(structure.atoms), []
    for coordinate in range(3 * n_atoms):
        both = []
        for step in (-DISPLACEMENT, DISPLACEMENT):
            atoms = structure.atoms.copy()
            atoms.positions[divmod(coordinate, 3)] += step
            displaced = structure.derived(f"{structure.name}, displaced", atoms, np.arange(n_atoms), relaxed=False)
            both.append([Quantity(displaced, "force", divmod(component, 3)) for component in range(3 * n_atoms)])
        forces.append(both)
    return forces


def hessian(structure: Structure) -> dict[tuple[int, int], Property]:
    """H_ij = (F_j(x_i − δ) − F_j(x_i + δ)) / 2δ in eV/Å², made symmetric, for each i ≤ j."""
    forces, factor = _forces(structure), 1 / (4 * DISPLACEMENT)
    entries = {}
    for i, j in zip(*np.triu_indices(len(forces)), strict=True):
        terms = [(sign * factor, forces[a][side][b]) for a, b in ((i, j), (j, i)) for side, sign in enumerate((1, -1))]
        name = f"{structure.name} Hessian {i // 3 + 1}{'xyz'[i % 3]} {j // 3 + 1}{'xyz'[j % 3]}"
        entries[int(i), int(j)] = Property(name, "hessian", Combination(terms))
    return entries


class Frequency:
    """ħ√λ in eV, for one eigenvalue λ of the mass-weighted Hessian; negative if λ is. dλ = vᵀ dH v for its mode v."""

    def __init__(self, quantities: list[Quantity], masses: np.ndarray, rank: int):
        """The highest frequency has ``rank`` 0."""
        self.quantities = quantities
        self._weights = masses.repeat(3) ** -0.5
        self._rank = rank

    def __call__(self, values: np.ndarray) -> tuple[float, np.ndarray]:
        backwards, forwards = values.reshape(len(self._weights), 2, -1).transpose(1, 0, 2)
        weighted = (backwards - forwards) / (2 * DISPLACEMENT) * np.outer(self._weights, self._weights)
        curvatures, modes = np.linalg.eigh((weighted + weighted.T) / 2)
        curvature, mode = curvatures[-1 - self._rank], modes[:, -1 - self._rank] * self._weights
        root = np.sqrt(abs(curvature) + _LOWEST_CURVATURE**2)
        slopes = QUANTUM / (2 * max(root, _LOWEST_CURVATURE**0.5)) * np.outer(mode, mode) / (2 * DISPLACEMENT)
        return QUANTUM * np.sign(curvature) * root, np.stack([slopes, -slopes], axis=1).ravel()


def frequencies(structure: Structure, count: int) -> list[Property]:
    """The ``count`` highest, from the highest down."""
    quantities = [force for both in _forces(structure) for side in both for force in side]
    masses = structure.atoms.get_masses()
    return [
        Property(f"{structure.name} frequency {count - rank}", "frequency", Frequency(quantities, masses, rank))
        for rank in range(count)
    ]
