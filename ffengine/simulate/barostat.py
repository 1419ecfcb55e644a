"""Constant pressure for flexible and rigid molecules alike."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.md.bussi import Bussi

from ffengine.parsers.errors import FFEngineError
from ffengine.simulate.working import rigid_bonds, rigid_groups

COMPRESSIBILITY = 4.5e-5 / units.bar  # water's; it sets how fast the volume relaxes, and not where to
_LARGEST_CHANGE = 3e-3  # of ln V in one step, beyond the noise; only a badly packed start reaches it


class Virial:
    """The pressure on the centres of mass of rigid groups, a free atom being a group of its own."""

    def __init__(self, atoms: Atoms):
        self._group = rigid_groups(atoms)
        self._masses = np.bincount(self._group, atoms.get_masses())
        self._shares = atoms.get_masses() / self._masses[self._group]
        self.n_groups = len(self._masses)

    def _summed(self, values: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(self._group, column) for column in values.T], axis=1)

    def arms(self, atoms: Atoms) -> np.ndarray:
        """From each group's centre to its atoms."""
        if self.n_groups == len(atoms):
            return np.zeros((len(atoms), 3))
        return atoms.positions - self._summed(self._shares[:, None] * atoms.positions).take(self._group, axis=0)

    def static(self, atoms: Atoms, forces: np.ndarray, arms: np.ndarray) -> float:
        """−∂E/∂V with the groups' shapes fixed, eV/Å³."""
        stress = atoms.get_stress(apply_constraint=False)
        return float(-stress[:3].mean() - np.vdot(forces, arms) / (3 * atoms.get_volume()))

    def pressure(self, atoms: Atoms) -> float:
        twice_kinetic = (self._summed(atoms.get_momenta()) ** 2 / self._masses[:, None]).sum()
        static = self.static(atoms, atoms.get_forces(apply_constraint=False), self.arms(atoms))
        return static + twice_kinetic / (3 * atoms.get_volume())


class CellRescaling(Bussi):
    """Isotropic stochastic cell rescaling (Bernetti and Bussi, J. Chem. Phys. 153, 114107, 2020):

        d ln V = −(β/τ) (P₀ − P) dt + √(2 kT β / V τ) dW,  P = N kT / V − ∂E/∂V.

    ASE's barostats either do not sample the isobaric ensemble or do not take constraints.
    """

    def __init__(self, atoms: Atoms, pressure: float, taup: float, **options: Any):
        if not atoms.pbc.all():
            raise FFEngineError("npt needs a cell that is periodic in three directions; use nvt")
        if any(each is not rigid_bonds(atoms) for each in atoms.constraints):
            raise FFEngineError("npt cannot scale a cell with fixed atoms; use nvt, or remove the constraints")
        super().__init__(atoms, **options)
        self._pressure, self._rate, self._virial = pressure, COMPRESSIBILITY * self.dt / taup, Virial(atoms)

    def step(self, forces: np.ndarray | None = None) -> np.ndarray:
        """The cell changes between the first kick and the drift, so it costs no evaluation of its own."""
        atoms, volume = self.atoms, self.atoms.get_volume()
        forces, arms = atoms.get_forces(md=True) if forces is None else forces, self._virial.arms(atoms)
        pressure = self._virial.static(atoms, forces, arms) + self._virial.n_groups * self.temp / volume
        noise = math.sqrt(2 * self.temp * self._rate / volume)
        drift = min(max(self._rate * (pressure - self._pressure), -_LARGEST_CHANGE - noise), _LARGEST_CHANGE + noise)
        scale = math.exp((drift + noise * self.rng.standard_normal()) / 3)
        atoms.positions = (atoms.positions - arms) * scale + arms
        atoms.cell = atoms.cell.array * scale
        return super().step(forces)
