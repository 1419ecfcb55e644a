"""Showing how a structure was typed: as text, and as a picture."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path

from rdkit import Chem

from ffengine.opls.assignment import Assignment, TypedStructure
from ffengine.opls.lookup import KCAL_PER_MOL, Parameters
from ffengine.opls.typer import Typer
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import write_atomically
from ffengine.parsers.schema import LAYOUTS

MAX_DRAWN_ATOMS = 500


def atom_table(typer: Typer, typed: TypedStructure) -> Iterator[str]:
    """A line for each atom of each distinct molecule. A star marks what is estimated."""
    for assignment, copies in typed.groups:
        molecule, repaired = assignment.molecule, _atoms_in(assignment, "charges")
        if len(typed.assignments) > 1 or len(copies) > 1:
            yield f"{len(copies)} x {molecule.name}: {assignment.status}"
        for atom in copies[0].argsort().tolist():
            name, guessed = assignment.types[atom], assignment.typed_by[atom] == "nearest type"
            charge = f"{assignment.charges[atom]:+.4f}{'*' * (atom in repaired)}" if len(assignment.charges) else ""
            entry = None if guessed else typer.library.find("atom_types", (name,))
            description = entry.row.comment if entry else molecule.surroundings(atom)
            label = f"{copies[0, atom]:>6} {molecule.symbols[atom]:<3}{name + '*' * guessed:<15}"
            yield f"{label} {charge:<9} {description}"


def explain(typer: Typer, typed: TypedStructure) -> list[str]:
    """For each type, the winning pattern and its rivals; for each parameter, its row. Energies are in kcal/mol."""
    lines = []
    for assignment, copies in typed.groups:
        index = copies[0].tolist()
        lines += [f"{assignment.molecule.name}:"] * (len(typed.assignments) > 1)
        lines += [*_explain_types(typer, assignment, index), *_explain_terms(assignment, index)]
    return lines


def _explain_types(typer: Typer, assignment: Assignment, index: Sequence[int]) -> Iterator[str]:
    molecule = assignment.molecule
    facts: list[list[str]] = [[] for _ in index]
    for pattern, atoms in typer.templates.matches(molecule):
        for atom in atoms:
            if (pattern.label, pattern.smarts) == (assignment.types[atom], assignment.typed_by[atom]):
                verdict = "wins"
            else:
                verdict = "loses" if typer.accepts(pattern.label, molecule, atom) else "is no type of this element"
            facts[atom].insert(0, f"{pattern.label} {verdict}: {pattern.smarts} ({pattern.source})")
    for atom, own in enumerate(facts):
        if not any(" wins: " in fact for fact in own):
            own.insert(0, f"{assignment.types[atom]} wins: {assignment.typed_by[atom]}")
    for atom, row, column in assignment.charge_terms:
        facts[atom].append(f"charge {row.values[column]:+g} from {row.source}")
    for atom, row in enumerate(assignment.lennard_jones):
        facts[atom].append(f"{_values(row)} from {row.source}")
    alike: dict[tuple[str, ...], list[int]] = {}
    for atom in sorted(range(len(index)), key=index.__getitem__):
        alike.setdefault((molecule.surroundings(atom), *facts[atom]), []).append(index[atom])
    for (surroundings, *own), atoms in alike.items():
        yield f"atom{'s' * (len(atoms) > 1)} {', '.join(map(str, atoms))} ({surroundings})"
        yield from (f"    {fact}" for fact in own)


def _explain_terms(assignment: Assignment, index: Sequence[int]) -> Iterator[str]:
    for family in assignment.terms:
        places: dict[Parameters, list[str]] = {}
        for atoms, row, _ in assignment.evaluated(family):
            places.setdefault(row, []).append("-".join(str(index[atom]) for atom in atoms))
        for row, listed in places.items():
            origin = f"estimated from {row.source}" if row.is_estimate else f"row {' '.join(row.key)} ({row.source})"
            yield f"{family} {', '.join(listed)}"
            yield f"    {_values(row)}: {origin}"


def _values(row: Parameters) -> str:
    scale = {column.name: KCAL_PER_MOL if "kcal" in column.file_unit else 1 for column in LAYOUTS[row.kind].columns}
    return " ".join(f"{name}={value / scale[name]:.6g}" for name, value in row.named.items())


def _atoms_in(assignment: Assignment, what: str) -> set[int]:
    return {place[0] for gap in assignment.gaps if gap.what.startswith(what) for place in gap.places}


def save_picture(structures: Sequence[TypedStructure], path: str | PathLike[str]) -> None:
    """Draw each distinct molecule with its types, as .png or .svg. Atoms with estimated values are highlighted."""
    from rdkit.Chem.Draw import rdMolDraw2D

    drawers = {".png": rdMolDraw2D.MolDraw2DCairo, ".svg": rdMolDraw2D.MolDraw2DSVG}
    if (suffix := Path(path).suffix.lower()) not in drawers:
        raise FFEngineError(f"cannot draw {path}: give a name that ends in .png or .svg")
    assignments = list(dict.fromkeys(assignment for typed in structures for assignment in typed.assignments))
    if not 0 < (n_atoms := sum(len(assignment.molecule) for assignment in assignments)) <= MAX_DRAWN_ATOMS:
        raise FFEngineError(f"a picture holds 1 to {MAX_DRAWN_ATOMS} atoms, not {n_atoms}; draw fewer molecules")
    mols = [Chem.Mol(assignment.molecule.mol) for assignment in assignments]
    for mol, assignment in zip(mols, assignments, strict=True):
        for atom, name in zip(mol.GetAtoms(), assignment.types, strict=True):
            atom.SetProp("atomNote", name.removeprefix("opls_"))
    columns, side = min(len(mols), 3), 400 + 12 * max(mol.GetNumAtoms() for mol in mols)
    drawer = drawers[suffix](columns * side, -(-len(mols) // columns) * side, side, side)
    drawer.DrawMolecules(
        mols,
        highlightAtoms=[sorted(_atoms_in(a, "type") | _atoms_in(a, "charges")) for a in assignments],
        legends=[f"{a.molecule.name}: {a.status}" for a in assignments],
    )
    drawer.FinishDrawing()
    write_atomically(path, drawer.GetDrawingText())
