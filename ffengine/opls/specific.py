"""Turning estimates into rows, so that they can be fitted and other programs can read them.

A molecule with estimates gets a fragment that gives its atoms types of their own. These take their charges and
estimated terms from new rows, and all else from the library through their equivalences. The fragment lists the
estimates, so the molecule stays ``estimated``.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Mapping

from ffengine.opls.assignment import Assignment
from ffengine.opls.extension import Additions, extended
from ffengine.opls.molecules import Molecule
from ffengine.opls.typer import ESTIMATES, Typer
from ffengine.parsers import Library
from ffengine.parsers.model import Key

NOTE = (
    "Rows for single molecules, written by ffengine. Their values start as estimates, which the 'estimates' of each "
    "molecule's fragment list with their sources, or as copies of more general rows."
)
_THEN_FITTED = "; then fitted to a teacher"


def with_molecules(
    typer: Typer, molecules: Mapping[Assignment, Collection[frozenset[int]]], private: Collection[str] | None = None
) -> Library:
    """The library with rows for these molecules' estimates, and for the torsions about the bonds given with each.

    With ``private``, no other molecule shares those torsions, nor terms on guessed types or of the families listed.
    """
    additions = Additions()
    for assignment, axes in molecules.items():
        new_types = any(gap.places for gap in assignment.gaps)
        new_types |= private is not None and not assignment.types[0].startswith(stem_of(assignment.molecule))
        types = _add_types(additions, typer, assignment, private is not None) if new_types else assignment.types
        for family, terms in assignment.terms.items():
            for atoms, row, _ in terms:
                key = tuple(types[atom] for atom in atoms)
                classes = typer.lookup.classes(family, tuple(assignment.types[atom] for atom in atoms))
                if family == "torsion" and frozenset(atoms[1:3]) in axes:
                    if private is None and not assignment.gaps and row is typer.lookup.match(family, classes):
                        key = classes  # a general row, in place of any wildcard
                    needed = key not in (row.key, row.key[::-1])
                else:
                    needed = new_types and row is not typer.lookup.match(family, classes)
                    guessed = any(assignment.typed_by[atom] == "nearest type" for atom in atoms)
                    needed |= private is not None and (guessed or family in private) and {*key} != {*row.key}
                if needed:
                    additions.add_parameters(key, row)
    return extended(typer.library, additions, "molecules", NOTE)


def stem_of(molecule: Molecule) -> str:
    """How the names of a molecule's own types begin."""
    return "m" + hashlib.sha256(molecule.key.encode()).hexdigest()[:8]


def _add_types(additions: Additions, typer: Typer, assignment: Assignment, taught: bool) -> list[str]:
    molecule, lookup = assignment.molecule, typer.lookup
    stem = stem_of(molecule)
    kinds = list(zip(molecule.symmetry, assignment.types, assignment.charges.round(9), strict=True))
    numbers = {kind: number for number, kind in enumerate(dict.fromkeys(kinds), 1)}
    types = [f"{stem}_{symbol}{numbers[kind]}" for symbol, kind in zip(molecule.symbols, kinds, strict=True)]
    increments = [0.0] * len(molecule)
    for atom, others in enumerate(molecule.neighbours):
        for other in others:
            if found := lookup.increment(assignment.types[atom], assignment.types[other]):
                increments[atom] += found[0].values[found[1]]
                additions.add("bond_increments", (types[atom], types[other]), found[0].values[:: 1 - 2 * found[1]])
    for atom, (name, like) in enumerate(zip(types, assignment.types, strict=True)):
        key: Key = (name,)
        description = (
            molecule.mol.GetAtomWithIdx(atom).GetMass(),
            molecule.symbols[atom],
            str(len(molecule.neighbours[atom])),
        )
        additions.add("atom_types", key, description, f"Like {like}, in {molecule.name}")
        classes = (lookup.classes(family, (like,))[0] for family in ("bond", "angle", "torsion", "improper"))
        additions.add("equivalence", key, (assignment.lennard_jones[atom].key[0], *classes))
        additions.add("charges", key, (float(assignment.charges[atom]) - increments[atom],))
    fragment = {
        "name": molecule.smiles,
        "SMILES": molecule.skeleton_smiles,
        "SMARTS": _whole_molecule_smarts(molecule),
        "atom types": types,
        ESTIMATES: [
            gap.describe(types) + _THEN_FITTED * (taught and gap.what.split()[0] in assignment.terms)
            for gap in assignment.gaps
        ],
    }
    additions.add("fragments", (molecule.smiles,), (fragment,))
    return types


def _whole_molecule_smarts(molecule: Molecule) -> str:
    """Every atom with its number of neighbours, and bonds of any order."""
    queries = (f"[#{z}D{len(others)}]" for z, others in zip(molecule.numbers, molecule.neighbours, strict=True))
    tokens = re.findall(r"\[[^\]]*\]|%\(\d+\)|%\d\d|.", molecule.skeleton_smiles)
    return "".join(token if token in "()" else "~" + (next(queries) if token[0] == "[" else token) for token in tokens)[
        1:
    ]
