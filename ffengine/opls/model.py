"""The OPLS potential."""

from __future__ import annotations

import copy
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from ase import Atoms
from torch import Tensor

from ffengine.core.batch import Batch, frame_names
from ffengine.core.energy import Energy, Term
from ffengine.core.geometry import share_among
from ffengine.core.table_potential import Range, TablePotential
from ffengine.opls import ranges, terms
from ffengine.opls.assignment import Assignment, Interaction, TypedStructure
from ffengine.opls.field import Field
from ffengine.opls.formulas import formula_of
from ffengine.opls.frames import located, type_frames
from ffengine.opls.layout import Layout
from ffengine.opls.lookup import LENNARD_JONES, NUMERIC_KINDS, Parameters
from ffengine.opls.nonbonded import AllPairs, PeriodicPairs
from ffengine.opls.perception import find_bonds
from ffengine.opls.specific import with_molecules
from ffengine.opls.stages import SHORT_RANGE_TERMS, angles_of, short_range_energies
from ffengine.opls.system import Nonbonded, System
from ffengine.opls.typer import Typer
from ffengine.parsers import Library
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.reaxff_columns import OFFSETS
from ffengine.parsers.revision import revise

if TYPE_CHECKING:
    from ffengine.core.rigid import RigidBonds

_REMARKS = 10


class OPLS(TablePotential):
    """OPLS-AA for any molecules: each structure is typed when it is first seen, and what the library lacks is
    estimated unless ``strict``. ``typer(structure)`` tells what was.

    Molecules have no cutoff. Periodic structures cut Lennard-Jones at ``cutoff`` (Å), add its tail, and sum the
    charges by Ewald's method with forces accurate to about ``ewald_tolerance``.
    """

    def __init__(
        self,
        library: str | PathLike[str] | Library = "oplsaa",
        *,
        strict: bool = False,
        cutoff: float = Nonbonded.cutoff,
        ewald_tolerance: float = Nonbonded.ewald_tolerance,
        tail_correction: bool = Nonbonded.tail_correction,
    ):
        typer = Typer(library, strict=strict)
        tables = {kind: typer.library.table(kind) for kind in NUMERIC_KINDS}
        super().__init__(typer.library, tables | {"offsets": typer.library.table(OFFSETS)})
        self.typer = typer
        geometric = self.library.combination(LENNARD_JONES) != "arithmetic"
        self.nonbonded = Nonbonded(cutoff, ewald_tolerance, tail_correction, geometric)
        self._evidence = ranges.Evidence()

    def interactions(self, batch: Batch) -> Energy:
        layout, positions = self._layout(batch)
        field, points, geometric = self._field(layout, batch), positions.T, self.nonbonded.geometric
        bonds, angles = field.terms["quadratic_bond"], field.terms["quadratic_angle"]
        torsions, impropers = field.terms["torsion_opls"], field.terms["improper_opls"]
        kept: dict[Any, Any] = layout.cache
        if "1-4" not in kept:
            kept["1-4"] = torch.as_tensor(layout.scaled, device=self.device)
        lists = (bonds, angles, torsions, impropers, kept["1-4"])
        energies = list(short_range_energies(points, field.atoms, *lists, geometric, summed=batch.first_order).unbind())
        for row, listed in field.terms.items():
            if isinstance(row, Parameters):
                angle = terms.angle_in_radians(angles_of(points, listed.atoms, self.dtype))
                values = formula_of(row).energy(angle, vars(listed.rows.gather()), torch)
                energies[1] = energies[1] + share_among(values, listed.atoms, energies[1])
        periodic, distant = batch.pbc.any(axis=1), []
        if not periodic.all():
            kept[AllPairs] = kept.get(AllPairs) or AllPairs(layout, batch)
            distant.append(kept[AllPairs].energies(points, field.atoms, geometric, batch.first_order))
        if periodic.any():
            kept[self.nonbonded] = kept.get(self.nonbonded) or PeriodicPairs(layout, batch, self.nonbonded)
            distant.append(kept[self.nonbonded].energies(batch, points, field.atoms))
        for dispersion, coulomb in distant:
            energies[-2:] = energies[-2] + dispersion, energies[-1] + coulomb
        _refuse_coincident(batch, energies[-2] + energies[-1])
        return Energy(dict(zip(SHORT_RANGE_TERMS, map(Term, energies), strict=True)), field.charges)

    def remarks(self, frames: Sequence[Atoms]) -> list[str]:
        """A line for each molecule with estimated values."""
        typed = type_frames(self.typer, frames, frame_names(len(frames)))
        estimated = list(dict.fromkeys(a for structure in typed for a in structure.assignments if a.gaps))
        lines = [
            f"{a.molecule.name} is estimated: {self.library.name} lacks "
            f"{', '.join(dict.fromkeys(gap.what.split()[0].rstrip('s') + 's' for gap in a.gaps))} for it."
            for a in estimated[:_REMARKS]
        ]
        more = [f"So are {len(estimated) - _REMARKS} more molecules."] * (len(estimated) > _REMARKS)
        return [*lines, *more, "'ffengine type' lists each estimate and its source."] if estimated else []

    def constraints(self, atoms: Atoms) -> list[RigidBonds]:
        """The rigid bonds and angles of a structure, for ``atoms.set_constraint``. They add no energy."""
        from ffengine.core.rigid import RigidBonds  # ASE's constraints load much of SciPy

        held = [
            (pair, distance)
            for assignment, copies in self.typer(atoms).groups
            for i, j, distance in assignment.constraints
            for pair in copies[:, [i, j]].tolist()
        ]
        return [RigidBonds([pair for pair, _ in held], [distance for _, distance in held])] if held else []

    def system(self, atoms: Atoms) -> System:
        """A structure with this model's current numbers, for writing another engine's inputs."""
        batch = Batch.from_atoms([atoms], ["the structure"], self.device)
        layout = self._layout(batch)[0]
        charges, typed = self._field(layout, batch).charges.numpy(force=True), layout.typed[0]
        tables, rows = self.current_tables(), {}

        def current(row: Parameters) -> Parameters:
            if row not in rows:
                rows[row] = (
                    row if row.is_estimate else replace(row, values=tuple(tables[row.kind].values[row.row].tolist()))
                )
            return rows[row]

        def updated(assignment: Assignment, copies: np.ndarray) -> Assignment:
            listed = {
                family: [Interaction(atoms, current(row), weight) for atoms, row, weight in found]
                for family, found in assignment.terms.items()
            }
            own = charges[copies[0]]
            return replace(
                assignment, charges=own, lennard_jones=list(map(current, assignment.lennard_jones)), terms=listed
            )

        typed = TypedStructure(typed.mixture, [updated(*group) for group in typed.groups])
        return System(atoms, typed, self.nonbonded, self.library.name)

    def with_molecules(self, frames: Sequence[Atoms], own_torsions: Collection[tuple[int, int, int]] = ()) -> OPLS:
        """The same energies from a library in which the estimated values of these structures are rows.

        ``own_torsions`` lists bonds, as (frame, atom, atom), whose torsions get rows that no other kind of bond shares.
        """
        model = self.settled()
        typed = type_frames(model.typer, frames, frame_names(len(frames)))
        axes: dict[Assignment, set[frozenset[int]]] = {a: set() for structure in typed for a in structure.assignments}
        for frame, *bond in own_torsions:
            for assignment, axis in ranges.axes_of(typed[frame], bond):
                axes[assignment].add(axis)
        library = with_molecules(model.typer, axes)
        return copy.deepcopy(model) if library is model.library else self._on(library)

    def prepared(self, frames: Sequence[Atoms], labels: Collection[str]) -> OPLS:
        scanned = [(index, *bond) for index, atoms in enumerate(frames) if (bond := ranges.scanned_bond(atoms, index))]
        model = self.with_molecules(frames, scanned)
        typed = type_frames(model.typer, frames, frame_names(len(frames)))
        model._evidence = ranges.Evidence.of(frames, typed, labels)
        return model

    def settled(self) -> OPLS:
        """The model of ``export_library()``, whose estimates and charge repairs follow from the current values."""
        return self if (library := self.export_library()) is self.library else self._on(library)

    def energy_groups(self, frames: Sequence[Atoms]) -> list[Hashable]:
        typed = type_frames(self.typer, frames, frame_names(len(frames)))
        return [(s.mixture.formula, str(atoms.info.get("scan"))) for s, atoms in zip(typed, frames, strict=True)]

    def ranges(self, table: str, row: int, elements: set[str]) -> dict[str, Range | str]:
        values = self.tables[table][row].tolist()
        return self._evidence.ranges(table, row, dict(zip(self.loaded[table].columns, values, strict=True)))

    def constrain(self, table: str, values: Tensor, start: Tensor, free: Tensor) -> Tensor:
        return self._evidence.conserve_charge(table, values, start, free)

    def export_library(self, note: str | None = None) -> Library:
        loaded = self.loaded | {"offsets": self._loaded_offsets}
        changes = {
            OFFSETS if kind == "offsets" else kind: {
                table.keys[row]: dict(zip(table.columns, table.values[row].tolist(), strict=True))
                for row in range(len(table.keys))
                if row >= len(before) or (table.values[row] != before[row]).any()
            }
            for kind, table in self.current_tables().items()
            if not np.array_equal(table.values, before := loaded[kind].values)
        }
        return revise(self.library, changes, note or self.provenance) if changes else self.library

    def _on(self, library: Library) -> OPLS:
        """A model with these settings and another library."""
        model = OPLS(library, strict=self.typer.strict)
        model.nonbonded, model.provenance = self.nonbonded, self.provenance
        return model.to(self.device, self.dtype)

    def _layout(self, batch: Batch) -> tuple[Layout, Tensor]:
        """Molecules are found once and kept as the atoms move, unless the atoms have become other molecules."""
        key = (Layout, self.typer)
        if (layout := batch.cache.get(key)) and layout.describes(batch):
            try:
                return layout, layout.whole_positions(batch)
            except FFEngineError as error:
                if batch.frames is layout.frames or not _are_molecules(self.typer, batch):
                    raise error from None
        layout = batch.cache[key] = Layout.of(self.typer, batch)
        return layout, layout.whole_positions(batch)

    def _field(self, layout: Layout, batch: Batch) -> Field:
        """Kept from the last call while no gradient must reach the parameters and none changed."""
        if not batch.first_order:
            return Field(self, layout, batch, self.nonbonded.geometric)
        values = self.fingerprint()
        kept: Any = layout.cache.get(key := (Field, self.dtype))
        if kept is None or kept[0] != values:
            with torch.no_grad():
                kept = layout.cache[key] = values, Field(self, layout, batch, self.nonbonded.geometric)
        return kept[1]


def _are_molecules(typer: Typer, batch: Batch) -> bool:
    try:
        type_frames(typer, batch.frames, batch.names)
    except FFEngineError:
        return False
    return True


def _refuse_coincident(batch: Batch, per_atom: Tensor) -> None:
    """Atoms on top of each other are looked for only when the energy gives them away."""
    if not per_atom.detach().abs().max() < 1e3:
        for atoms, name in zip(batch.frames, batch.names, strict=True):
            try:
                find_bonds(atoms)
            except FFEngineError as error:
                raise located(error, name) from None
