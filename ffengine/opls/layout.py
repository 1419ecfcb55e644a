"""The interactions of a batch as index arrays: all that follows from its molecules, and not from parameter values."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from ase import Atoms
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.compiled import kernel, to_array
from ffengine.core.images import Images
from ffengine.core.neighbour_search import squared_distance
from ffengine.core.neighbours import COINCIDENT
from ffengine.core.potential import ATOMS_PER_BATCH
from ffengine.opls.assignment import Assignment, TypedStructure
from ffengine.opls.frames import located, stated, type_frames
from ffengine.opls.lookup import FORMULA_KINDS, LENNARD_JONES, Parameters
from ffengine.opls.molecules import CACHED_MOLECULES
from ffengine.opls.perception import GIVE_BONDS, OVERLAP, periodic_basis
from ffengine.opls.system import whole_shifts
from ffengine.opls.typer import Typer
from ffengine.parsers.errors import FFEngineError

WIDTHS = {"quadratic_bond": 2, "quadratic_angle": 3, "torsion_opls": 4, "improper_opls": 4, LENNARD_JONES: 1}
MAX_STRETCH, MAX_RIGID_ERROR = 0.75, 0.35  # Å
REACTIVE = "reactive atoms"  # the key in a batch's cache of a mask of atoms whose bonds to each other may break


class Listed(NamedTuple):
    """The interactions of one kind or formula."""

    atoms: np.ndarray  # [atoms of each, n]
    which: np.ndarray  # [n], indices of ``rows``
    weights: np.ndarray
    rows: list[Parameters]


@lru_cache(CACHED_MOLECULES)
def _lists_of(assignment: Assignment) -> dict[str | Parameters, Listed]:
    """By kind; a row with a formula has a list of its own."""
    found: dict[str | Parameters, list[tuple[tuple[int, ...], Parameters, float]]] = {}
    found[LENNARD_JONES] = [((atom,), row, 1.0) for atom, row in enumerate(assignment.lennard_jones)]
    for family in assignment.terms:
        for term in assignment.evaluated(family):
            found.setdefault(
                term.parameters if term.parameters.kind in FORMULA_KINDS else term.parameters.kind, []
            ).append(term)
    lists = {}
    for name, terms in found.items():
        atoms, rows, weights = zip(*terms, strict=True)
        places = {row: place for place, row in enumerate(dict.fromkeys(rows))}
        lists[name] = Listed(
            np.array(atoms).T, np.array([places[row] for row in rows]), np.array(weights), list(places)
        )
    return lists


class Layout:
    _last: Layout | None = None  # of a batch of molecules; the next is often other conformers of the same

    @classmethod
    def of(cls, typer: Typer, batch: Batch) -> Layout:
        typed, last = type_frames(typer, batch.frames, batch.names), cls._last
        key = (typer, batch.positions.device, [id(structure.mixture) for structure in typed])
        reusable = batch.first_order and batch.n_atoms <= ATOMS_PER_BATCH and not batch.pbc.any()
        if reusable and last is not None and last._key == key:
            layout = copy.copy(last)
        else:
            layout = cls(typed, batch, key)
            cls._last = layout if reusable else last
        layout.frames, layout.stated = batch.frames, [stated(atoms) for atoms in batch.frames]
        # No energy would give these away.
        for pair in layout.excluded.T[_lengths(to_array(batch.positions), layout.excluded) < COINCIDENT][:1]:
            raise FFEngineError(f"{batch.locate(*pair)} are at the same place; move them apart")
        return layout

    def __init__(self, typed: list[TypedStructure], batch: Batch, key: object):
        self.typed, self._key = typed, key
        self.frames: Sequence[Atoms] = ()
        self.stated: list[tuple[str, ...]] = []
        copies: dict[Assignment, list[np.ndarray]] = {}
        for structure, start in zip(typed, batch.starts, strict=False):
            for assignment, atoms in structure.groups:
                copies.setdefault(assignment, []).append(atoms + start)
        self.groups = {assignment: np.concatenate(atoms) for assignment, atoms in copies.items()}
        self.lists = self._merged()
        self.charges, self.molecule = np.zeros(batch.n_atoms), np.zeros(batch.n_atoms, int)
        for assignment, atoms in self.groups.items():
            self.charges[atoms], self.molecule[atoms] = assignment.charges, atoms[:, :1]
        self.excluded, self.scaled = (
            np.concatenate([atoms[:, a.close_pairs[which]].reshape(-1, 2) for a, atoms in self.groups.items()]).T.copy()
            for which in (0, 1)
        )
        bonds = [self.lists[kind] for kind in ("quadratic_bond", "rigid_bond") if kind in self.lists]
        self._bonds = np.concatenate([listed.atoms for listed in bonds], axis=1)
        self._rest = np.concatenate([np.array([row.values[0] for row in b.rows])[b.which] for b in bonds])
        self._rigid = np.arange(len(self._rest)) >= len(bonds[0].which)
        self._shortest = np.maximum(OVERLAP, (self._rest - MAX_RIGID_ERROR) * self._rigid)
        self._longest = self._rest + np.where(self._rigid, MAX_RIGID_ERROR, MAX_STRETCH)
        self._images: Images | None = None
        self.cache: dict[object, object] = {}

    def _merged(self) -> dict[str | Parameters, Listed]:
        empty = {
            kind: Listed(np.zeros((width, 0), int), np.zeros(0, int), np.zeros(0), []) for kind, width in WIDTHS.items()
        }
        pieces: dict[str | Parameters, list[tuple[np.ndarray, ...]]] = {
            kind: [none[:3]] for kind, none in empty.items()
        }
        places: dict[str | Parameters, dict[Parameters, int]] = {kind: {} for kind in empty}
        for assignment, copies in self.groups.items():
            for name, (atoms, which, weights, rows) in _lists_of(assignment).items():
                known = places.setdefault(name, {})
                which = np.array([known.setdefault(row, len(known)) for row in rows])[which]
                placed = copies[:, atoms].swapaxes(0, 1).reshape(len(atoms), -1)
                pieces.setdefault(name, []).append((placed, np.tile(which, len(copies)), np.tile(weights, len(copies))))
        merged = {}
        for name, parts in pieces.items():
            atoms, which, weights = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
            merged[name] = Listed(atoms, which, weights, list(places[name]))
        return merged

    def charge_entries(self, kind: str) -> np.ndarray:
        """The atom, row and column, [3, n], of each entry of this table that is part of a charge."""
        parts = [np.zeros((3, 0), int)]
        for assignment, copies in self.groups.items():
            if own := [(atom, row.row, column) for atom, row, column in assignment.charge_terms if row.kind == kind]:
                atoms, rows, columns = np.array(own).T
                parts.append(np.stack(np.broadcast_arrays(copies[:, atoms], rows, columns)).reshape(3, -1))
        return np.concatenate(parts, axis=1)

    def describes(self, batch: Batch) -> bool:
        return batch.frames is self.frames or self.stated == [stated(atoms) for atoms in batch.frames]

    def whole_positions(self, batch: Batch) -> Tensor:
        """The positions with every molecule in one piece. A bond that is far from its length is an error."""
        positions = self._shifted(batch)
        lengths, faulty = self._faults(positions)
        if faulty.any() and batch.pbc.any():  # atoms may have been wrapped since
            shifts = [self._shifts_of(batch, index) for index in range(batch.n_structures)]
            self._images = Images(batch, np.arange(batch.n_atoms), np.concatenate(shifts))
            lengths, faulty = self._faults(positions := self._shifted(batch))
        if REACTIVE in batch.cache:
            faulty &= (lengths < OVERLAP) | ~batch.cache[REACTIVE][self._bonds].all(axis=0)
        if faulty.any():
            raise FFEngineError(self._describe(batch, int(faulty.argmax()), lengths))
        return positions

    def _shifts_of(self, batch: Batch, index: int) -> np.ndarray:
        own, cell, pbc = slice(*batch.starts[index : index + 2]), to_array(batch.cells[index]), batch.pbc[index]
        atoms = Atoms(positions=to_array(batch.positions[own]), cell=cell, pbc=pbc)
        try:
            periodic_basis(cell, pbc)
        except FFEngineError as error:
            raise located(error, batch.names[index]) from None
        return whole_shifts(atoms, self.typed[index].mixture) if pbc.any() else np.zeros((len(atoms), 3))

    def _shifted(self, batch: Batch) -> Tensor:
        return batch.positions if self._images is None else self._images.positions(batch)

    def _faults(self, positions: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The lengths of the bonds, and which of them cannot be right."""
        lengths = _lengths(to_array(positions), self._bonds)
        return lengths, (lengths < self._shortest) | (lengths > self._longest)

    def _describe(self, batch: Batch, bond: int, lengths: np.ndarray) -> str:
        structure = int(batch.structure[self._bonds[0, bond]])
        if lengths[bond] < OVERLAP:
            advice = "They are at nearly the same place; move them apart"
        elif self._rigid[bond] and lengths[bond] <= self._rest[bond] + MAX_STRETCH:
            advice = (
                "The bond is rigid: before relaxing or running, call atoms.set_constraint(model.constraints(atoms))"
            )
        elif "mapped_smiles" in batch.frames[structure].info:
            advice = "Check that the atoms are in the order of the map numbers in mapped_smiles"
        else:
            advice = f"In OPLS no bond breaks or joins a molecule to its image; check the geometry, or {GIVE_BONDS}"
        return (
            f"{batch.locate(*self._bonds[:, bond])} are bonded, but {lengths[bond]:.2f} Å apart where "
            f"{self._rest[bond]:.2f} Å is expected. {advice}."
        )


@kernel
def _lengths(positions: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    lengths = np.empty(pairs.shape[1])
    for k in range(len(lengths)):
        lengths[k] = np.sqrt(squared_distance(positions, np.uint64(pairs[0, k]), np.uint64(pairs[1, k])))
    return lengths
