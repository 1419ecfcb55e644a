"""Some structures as one batch, and as functions of their degrees of freedom."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.energy import Energy
from ffengine.core.geometry import angles_between, cross, dot
from ffengine.core.trial import Trial
from ffengine.properties.structure import Structure

SKIN = 0.6  # Å


class Chains:
    """Distances (Å), angles or torsions (radians) along chains of 2, 3 or 4 atoms: (structure, its atoms)."""

    def __init__(self, system: System, chains: Sequence[tuple[int, tuple[int, ...]]]):
        self.owners = torch.tensor([owner for owner, _ in chains])
        self._atoms = torch.tensor([[system.batch.starts[owner] + atom for atom in atoms] for owner, atoms in chains])
        self._shifts = torch.tensor(np.array([system.structures[owner].images(atoms) for owner, atoms in chains]))

    def measure(self, batch: Batch) -> Tensor:
        steps = (batch.positions[self._atoms].diff(dim=1) + self._shifts @ batch.cells[self.owners]).permute(1, 2, 0)
        lengths = steps.square().sum(1, keepdim=True).sqrt()
        if len(steps) == 1:
            return lengths[0, 0]
        directions = steps / lengths
        first = angles_between(-directions[0], directions[1])
        if len(steps) == 2:
            return first.sin.atan2(first.cos)
        second = angles_between(-directions[1], directions[2])
        straight = (first.sin * second.sin == 0).double()  # no torsion is defined: call it zero
        return dot(cross(first.normal, second.normal), directions[1]).atan2(dot(first.normal, second.normal) + straight)


class State(NamedTuple):
    batch: Batch
    seen: Batch  # without dummy atoms
    energy: Energy  # without offsets
    energies: Tensor  # of the model, per structure
    restraints: Tensor  # their energy, per structure

    def total(self) -> Tensor:
        """What a relaxation minimises."""
        return self.energy.total() + self.restraints.sum()


class System:
    """``starts`` gives each structure's place in the vector of all degrees of freedom."""

    def __init__(self, structures: Sequence[Structure]):
        self.structures = structures
        self.starts = np.cumsum([0, *(structure.size for structure in structures)])
        self.movable = np.concatenate([structure.movable for structure in structures])
        self.owners = np.arange(len(structures)).repeat(np.diff(self.starts))
        names = [structure.label for structure in structures]
        self.batch = Batch.from_atoms([structure.atoms for structure in structures], names, skin=SKIN)
        # Dummy atoms, X, only anchor restraints: the model never sees them.
        self.real = torch.tensor(np.flatnonzero(self.batch.numbers))
        self._seen = self.batch
        if not self.batch.numbers.all():
            self._seen = Batch.from_atoms([x.atoms[x.atoms.numbers > 0] for x in structures], names, skin=SKIN)
        places = np.arange(self.starts[-1]) - self.starts[self.owners]
        is_move = places < 3 * np.diff(self.batch.starts)[self.owners]
        self._moves = torch.tensor(np.flatnonzero(is_move))
        self._amplitudes = torch.tensor(np.flatnonzero(~is_move))
        self._strain_owners = torch.tensor(self.owners[~is_move])
        self._strains = torch.tensor(np.concatenate([structure.strains for structure in structures]))
        self._restraints: list[tuple[int, Chains, Tensor]] = []
        for length in (2, 3, 4):
            found = [(i, r) for i, s in enumerate(structures) for r in s.restraints if len(r.atoms) == length]
            if found:
                chains = Chains(self, [(owner, restraint.atoms) for owner, restraint in found])
                self._restraints.append((length, chains, torch.tensor(np.array([r[1:] for _, r in found])).T))

    def state(
        self, trial: Trial, freedom: Tensor, first_order: bool, tether: float = 0.0, stress: bool = False
    ) -> State:
        """A ``tether``, in eV/Å², ties each movable degree of freedom to the given geometry.

        With ``stress``, the cells can be differentiated by.
        """
        batch = self.batch
        positions = batch.positions + freedom[self._moves].view(-1, 3)
        cells = batch.cells.detach().requires_grad_(stress)
        if len(self._amplitudes):
            strains = freedom[self._amplitudes, None, None] * self._strains
            identity = torch.eye(3, dtype=cells.dtype).repeat(len(cells), 1, 1)
            deformation = identity.index_add(0, self._strain_owners, strains)
            positions = (positions[:, :, None] * deformation[batch.structure]).sum(1)
            cells = cells @ deformation
        batch = batch.with_fields(positions=positions, cells=cells)
        seen = self._seen.with_fields(positions=positions[self.real], cells=cells, first_order=first_order)
        energy = trial(seen)
        del energy.terms["offset"]
        restraints = positions.new_zeros(batch.n_structures)
        if tether:
            springs = torch.from_numpy(tether / 2 * self.movable) * freedom.square()
            restraints = restraints.index_add(0, torch.from_numpy(self.owners), springs)
        for length, chains, (target, height, stiffness) in self._restraints:
            miss = chains.measure(batch) - target
            if length == 4:
                miss = (miss + np.pi) % (2 * np.pi) - np.pi
            restraints = restraints.index_add(0, chains.owners, height * (1 - (-stiffness * miss.square()).exp()))
        return State(batch, seen, energy, energy.per_structure(seen), restraints)
