"""What a fit may change in an OPLS library: by default, only rows that the data determines."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from ase import Atoms
from ase.geometry import get_angles, get_dihedrals
from torch import Tensor

from ffengine.core.table_potential import Range
from ffengine.opls.assignment import Assignment, TypedStructure
from ffengine.opls.lookup import LENNARD_JONES
from ffengine.opls.reference import LINEAR
from ffengine.opls.system import whole_shifts
from ffengine.parsers.errors import FFEngineError

# How far a coordinate must vary, in Å or degrees, for energies alone to determine its row.
LEAST_SPAN = {"bond": 0.1, "angle": 20.0, "torsion": 60.0}
SAMPLED_COPIES = 2000  # of a molecule, to measure those spans

Row = tuple[str, int]


def scanned_bond(atoms: Atoms, frame: int) -> tuple[int, int] | None:
    """The middle two of ``info["dihedral_indices"]``."""
    if "dihedral_indices" not in atoms.info:
        return None
    indices = np.asarray(atoms.info["dihedral_indices"])
    if indices.shape != (4,) or indices.dtype.kind not in "iu" or not ((indices >= 0) & (indices < len(atoms))).all():
        raise FFEngineError(f"frame {frame}: dihedral_indices must be four atom indices, counted from 0; got {indices}")
    return int(indices[1]), int(indices[2])


def axes_of(typed: TypedStructure, bond: Sequence[int]) -> Iterator[tuple[Assignment, frozenset[int]]]:
    """The molecule that holds a bond of a structure, and the bond's atoms in that molecule."""
    for assignment, copies in typed.groups:
        copy, atoms = np.nonzero(np.isin(copies, bond))
        if len(atoms) == 2 and copy[0] == copy[1] and atoms[0] in assignment.molecule.neighbours[atoms[1]]:
            yield assignment, frozenset(atoms.tolist())
            return
    raise FFEngineError(f"the scanned atoms {bond[0]} and {bond[1]} are not bonded; dihedral_indices count from 0")


@dataclass
class Evidence:
    """The rows that some data determines, and how often each charge row enters each of its molecules."""

    determined: set[Row] = field(default_factory=set)
    compositions: list[dict[int, int]] = field(default_factory=list)

    @classmethod
    def of(cls, frames: Sequence[Atoms], typed: Sequence[TypedStructure], labels: Collection[str]) -> Evidence:
        evidence, shapes = cls(), {a: [] for structure in typed for a in structure.assignments}  # type: ignore[var-annotated]
        scans: set[tuple[Assignment, frozenset[int]]] = set()
        for index, (atoms, structure) in enumerate(zip(frames, typed, strict=True)):
            if bond := scanned_bond(atoms, index):
                scans.update(axes_of(structure, bond))
                continue
            positions = atoms.positions + (
                whole_shifts(atoms, structure.mixture) @ atoms.cell if atoms.pbc.any() else 0
            )
            for assignment, copies in structure.groups:
                shapes[assignment] += list(positions[copies[: SAMPLED_COPIES - len(shapes[assignment])]])
        for assignment, axis in scans:
            evidence.determined |= {
                (row.kind, row.row) for atoms, row, _ in assignment.torsions if {*atoms[1:3]} == axis
            }
        for assignment, positions in shapes.items():
            if positions and {"forces", "stress"} & {*labels}:
                evidence.determined |= {
                    (row.kind, row.row) for f in assignment.terms for _, row, _ in assignment.evaluated(f)
                }
            elif positions and "energy" in labels:
                evidence.determined |= set(_varied(assignment, np.array(positions)))
            rows = [row.row for _, row, _ in assignment.charge_terms if row.kind == "charges"]
            evidence.compositions.append({row: rows.count(row) for row in set(rows)})
            if {"charges", "dipole"} & {*labels}:
                evidence.determined |= {(row.kind, row.row) for _, row, _ in assignment.charge_terms}
        return evidence

    def ranges(self, table: str, row: int, values: dict[str, float]) -> dict[str, Range | str]:
        default = (table, row) in self.determined
        return {column: _range(table, column, value, default) for column, value in values.items()}

    def conserve_charge(self, table: str, values: Tensor, start: Tensor, free: Tensor) -> Tensor:
        """Keep only the part of a change that leaves the total charge of every molecule of the data as it was."""
        if table == "bond_increments":
            return start + ((values - start) - (values - start).flip(-1)) / 2 * free.any(-1, keepdim=True)
        if table != "charges" or not free.any():
            return values
        rows = free[:, 0].nonzero()[:, 0]
        counts = start.new_tensor([[own.get(row, 0) for row in rows.tolist()] for own in self.compositions])
        counts = counts.reshape(-1, len(rows))
        excess = (values - start)[..., rows, 0] @ (torch.linalg.pinv(counts) @ counts)
        return values.index_add(-2, rows, -excess[..., None])


def _varied(assignment: Assignment, positions: np.ndarray) -> Iterator[Row]:
    """The rows whose coordinate spans enough over these conformers, [conformers, atoms, 3]."""
    for family, least in LEAST_SPAN.items():
        if terms := assignment.evaluated(family):
            links = np.diff(positions[:, [term.atoms for term in terms]], axis=2)
            links = links.reshape(-1, *links.shape[2:]).swapaxes(0, 1)
            if family == "torsion":
                values = np.abs(get_dihedrals(*links) - 180)
            else:
                values = get_angles(-links[0], links[1]) if family == "angle" else np.linalg.norm(links[0], axis=1)
            spans = np.ptp(values.reshape(len(positions), -1), axis=0)
            yield from (
                (t.parameters.kind, t.parameters.row) for t, span in zip(terms, spans, strict=True) if span >= least
            )


def _range(table: str, column: str, value: float, default: bool) -> Range | str:
    positive = (0.0, np.inf)
    match table, column:
        case "torsion_opls", _:
            return Range(-np.inf, np.inf, 0.05 if column == "V4" else 0.1, default, linear=True)
        case "improper_opls", _:
            return Range(0.0, np.inf, 0.1, default, limits=positive)
        case "quadratic_bond", "R0":
            return Range(value - 0.15, value + 0.15, 0.02, default, limits=positive)
        case "quadratic_angle", "Theta0" if value > LINEAR:
            return "a straight angle stays straight"
        case "quadratic_angle", "Theta0":
            return Range(value - 20, min(value + 20, LINEAR), 3.0, default, limits=(0.0, LINEAR))
        case "quadratic_bond" | "quadratic_angle" | "tabulated_angle" | "simple_fourier_angle", "K2" | "K":
            return Range(value / 4, value * 4, value / 4 or 1.0, default, limits=positive)
        case "charges" | "bond_increments", _:
            return Range(value - 0.5, value + 0.5, 0.05, default)
        case kind, _ if kind == LENNARD_JONES:
            change = 0.2 if column == "eps" else 0.02
            return (
                Range(value * (1 - 4 * change), value * (1 + 8 * change), value * change, False, limits=positive)
                if value
                else "it is zero by design"
            )
    return "it is a constraint" if table.startswith("rigid") else "it is part of the formula's form"
