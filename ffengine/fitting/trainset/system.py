"""Some structures of a training set as functions of their degrees of freedom."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from ase.geometry import find_mic
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.energy import Energy
from ffengine.core.geometry import angles_between, cross, dot
from ffengine.parsers.geo import Geometry
from ffengine.parsers.trainset import Quantity

SKIN = 0.6  # Å
_UNIT = np.eye(9).reshape(9, 3, 3)
_LENGTHS, _SHEARS = [_UNIT[0], _UNIT[4], _UNIT[8]], [_UNIT[3], _UNIT[6], _UNIT[7]]
_CELL_MODES = {0: [np.eye(3)], 1: _LENGTHS[:1], 2: _LENGTHS[1:2], 3: _LENGTHS[2:], 4: [_UNIT[0] + _UNIT[4], _UNIT[8]]}


class Structure:
    """A geometry with its degrees of freedom: its atoms' displacements, then the amplitudes of its cell modes."""

    def __init__(self, geometry: Geometry, quantities: Sequence[Quantity]):
        self.geometry, self.quantities, self.atoms = geometry, quantities, geometry.atoms
        kinds = {quantity.kind for quantity in quantities}
        if not geometry.relaxed or geometry.cell_held:
            modes = []
        elif geometry.cell_mode is not None:
            modes = _CELL_MODES[geometry.cell_mode]
        else:  # a cell that is a target must be free to answer
            modes = _LENGTHS * bool(kinds & {"cell_length", "cell_angle"}) + _SHEARS * ("cell_angle" in kinds)
        # Scaled so that a mode is about as stiff as an atom's displacement.
        self.modes = np.reshape(modes, (-1, 3, 3)) / (3 * np.sqrt(len(self.atoms)))
        self.movable = np.full(3 * len(self.atoms) + len(self.modes), geometry.relaxed)
        self.movable[: 3 * len(self.atoms)].reshape(-1, 3)[geometry.fixed] = False
        self.size = len(self.movable)
        self.negligible_energy = 0.0  # eV; while a fit searches, a relaxation may stop this far above its minimum

    def images(self, atoms: tuple[int, ...]) -> np.ndarray:
        """The lattice shift of each step along a chain of atoms, to the image that is nearest at the start."""
        steps = np.diff(self.atoms.positions[list(atoms)], axis=0)
        if not self.atoms.pbc.any():
            return np.zeros_like(steps)
        return np.rint(self.atoms.cell.scaled_positions(find_mic(steps, self.atoms.cell)[0] - steps))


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
    energy: Energy
    energies: Tensor  # of the model, per structure
    restraints: Tensor  # their energy, per structure


class System:
    """``starts`` gives each structure's place in the vector of all degrees of freedom."""

    def __init__(self, structures: Sequence[Structure]):
        self.structures = structures
        self.starts = np.cumsum([0, *(structure.size for structure in structures)])
        names = [f"{structure.geometry.name} ({structure.geometry.source})" for structure in structures]
        self.batch = Batch.from_atoms([structure.atoms for structure in structures], names)
        # Dummy atoms, X, only anchor restraints: the model never sees them.
        self.real = torch.tensor(np.flatnonzero(self.batch.numbers))
        self._real_batch = Batch.from_atoms([s.atoms[s.atoms.numbers > 0] for s in structures], names, skin=SKIN)
        n_moves = 3 * np.diff(self.batch.starts)
        local = np.arange(self.starts[-1]) - self.starts[:-1].repeat(np.diff(self.starts))
        owner, is_move = (
            np.arange(len(structures)).repeat(np.diff(self.starts)),
            local < n_moves.repeat(np.diff(self.starts)),
        )
        self.moves, self._amplitudes = torch.tensor(np.flatnonzero(is_move)), torch.tensor(np.flatnonzero(~is_move))
        self._owners = torch.tensor(owner)
        self._mode_owners = torch.tensor(owner[~is_move])
        cells = self.batch.cells[self._mode_owners]
        # A mode mixes the cell's vectors; as a Cartesian strain it carries the atoms along.
        self._strains = torch.linalg.solve(cells, torch.tensor(np.concatenate([s.modes for s in structures])) @ cells)
        self._restraints: list[tuple[int, Chains, Tensor]] = []
        for length in (2, 3, 4):
            found = [(i, r) for i, s in enumerate(structures) for r in s.geometry.restraints if len(r.atoms) == length]
            if found:
                chains = Chains(self, [(owner, restraint.atoms) for owner, restraint in found])
                self._restraints.append((length, chains, torch.tensor(np.array([r[1:] for _, r in found])).T))

    def state(
        self, potential: Callable[[Batch], Energy], freedom: Tensor, first_order: bool, tether: float = 0.0
    ) -> State:
        """A ``tether``, in eV/Å², ties every degree of freedom to the given geometry."""
        batch = self.batch
        positions, cells = batch.positions + freedom[self.moves].view(-1, 3), batch.cells
        if len(self._amplitudes):
            strains = freedom[self._amplitudes, None, None] * self._strains
            deformation = (
                torch.eye(3, dtype=cells.dtype).repeat(len(cells), 1, 1).index_add(0, self._mode_owners, strains)
            )
            positions, cells = (positions[:, :, None] * deformation[batch.structure]).sum(1), cells @ deformation
        batch = replace(batch, positions=positions, cells=cells)
        seen = replace(self._real_batch, positions=positions[self.real], cells=cells, first_order=first_order)
        energy, restraints = potential(seen), positions.new_zeros(batch.n_structures)
        if tether:
            restraints = restraints.index_add(0, self._owners, tether / 2 * freedom.square())
        for length, chains, (target, height, stiffness) in self._restraints:
            miss = chains.measure(batch) - target
            miss = (miss + np.pi) % (2 * np.pi) - np.pi if length == 4 else miss
            restraints = restraints.index_add(0, chains.owners, height * (1 - (-stiffness * miss.square()).exp()))
        return State(batch, seen, energy, energy.per_structure(seen), restraints)
