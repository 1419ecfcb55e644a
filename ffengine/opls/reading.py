"""Molecules from SMILES and from files: .smi, SDF, MOL2, PDB, and whatever else ASE reads."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from rdkit import Chem, rdBase

from ffengine.opls import molecules
from ffengine.opls.molecules import Mixture
from ffengine.opls.typer import as_mixture
from ffengine.parsers.errors import FFEngineError, ParseError
from ffengine.parsers.files import read_text
from ffengine.parsers.model import one_line

if TYPE_CHECKING:
    from ase import Atoms

MAX_BYTES = 2**30
_TITLE_LINES = 10
_SMILES_FILES, _BLOCK_FILES = (".smi", ".smiles", ".txt", ".csv", ".tsv"), (".sdf", ".sd", ".mol", ".mol2")
_LOOKS_LIKE_A_PATH = re.compile(r"\.[a-z][a-z0-9]{1,6}$|^[./~]|^[A-Za-z]:\\", re.IGNORECASE)
_CELLS = re.compile(r'"[^"]*"|[^\s,;"]+')


class Record(NamedTuple):
    """One entry of an input. Its faults surface in ``mixture()``, so that a bad entry does not hide the others."""

    name: str
    mixture: Callable[[], Mixture]
    smiles: str = ""  # as it was given


def read_molecules(source: str | PathLike[str]) -> list[Record]:
    """The entries of a file, or else of a SMILES."""
    if not _is_file(source):
        return [Record("", partial(as_mixture, str(source)), str(source).strip())]
    path = Path(source)
    if path.suffix.lower() in _SMILES_FILES:
        records = list(_smiles_records(path))
    elif path.suffix.lower() in _BLOCK_FILES:
        records = [Record(name, partial(_mixture_of_block, block, path)) for name, block in _blocks(path)]
    else:
        records = [Record(f"frame {i}", partial(as_mixture, atoms)) for i, atoms in enumerate(read_structures(path))]
    if not records:
        raise ParseError("the file holds no molecules", path)
    return records


def read_structures(source: str | PathLike[str]) -> list[Atoms]:
    """Structures with the bonds that their file gives in ``info["mapped_smiles"]``. A SMILES gets a 3D conformer."""
    from ffengine.parsers import structure_files

    if not _is_file(source):
        return [embedded(str(source))]
    path = Path(source)
    if path.suffix.lower() in _SMILES_FILES:
        return [embedded(record.smiles) for record in read_molecules(path)]
    if path.suffix.lower() in _BLOCK_FILES:
        if frames := [_atoms_of_block(block, path, name) for name, block in _blocks(path)]:
            return frames
        raise ParseError("the file holds no molecules", path)
    return _pdb_frames(path) if path.suffix.lower() in (".pdb", ".ent") else structure_files.read_structures(path)


def _is_file(source: str | PathLike[str]) -> bool:
    if os.path.isfile(source):  # noqa: PTH113 (pathlib raises on long SMILES)
        return True
    with rdBase.BlockLogs():
        if not isinstance(source, str) or (_LOOKS_LIKE_A_PATH.search(source) and not Chem.MolFromSmiles(source)):
            raise FFEngineError(f"cannot read {source}: no such file. Check the path.")
    return False


def _smiles_records(path: Path) -> Iterator[Record]:
    """A SMILES and a name on each line; or a table with a column headed 'smiles'."""
    lines = read_text(path, MAX_BYTES).splitlines(keepends=True)
    rows: Iterable[list[str]] = ([cell.strip('"') for cell in _CELLS.findall(line)] for line in lines)
    start = column = 0
    for number, line in enumerate(lines[:_TITLE_LINES]):
        separator = next((mark for mark in "\t;," if mark in line), " ")
        titles = [cell.strip().lower() for cell in next(csv.reader([line], delimiter=separator), [])]
        if (headed := [place for place, title in enumerate(titles) if title.endswith("smiles")]) and line[0] != "#":
            start, column = number + 1, headed[0]
            table = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
            rows = table if column else islice(rows, start, None)
            break
    for number, cells in enumerate(rows, start + 1):
        if any(cells) and not cells[0].startswith(("#", "```")):
            smiles = cells.pop(column).strip() if column < len(cells) else ""
            yield Record(one_line(" ".join(cells)) or f"line {number}", partial(as_mixture, smiles), smiles)


def _blocks(path: Path) -> Iterator[tuple[str, str]]:
    text = read_text(path, MAX_BYTES)
    if path.suffix.lower() == ".mol2":
        blocks = ["@<TRIPOS>MOLECULE" + block for block in text.split("@<TRIPOS>MOLECULE")[1:]]
    else:
        blocks = [block for block in re.split(r"(?m)^\$\$\$\$.*\n?", text) if block.strip()]
    for index, block in enumerate(blocks):
        title = (block + "\n").split("\n", 2)[block.startswith("@<")].strip()
        yield title or f"molecule {index}", block + "\n"


def _parsed(block: str, path: Path) -> Chem.Mol:
    with rdBase.BlockLogs():
        if block.startswith("@<"):
            mol = Chem.MolFromMol2Block(block, sanitize=False, removeHs=False, cleanupSubstructures=False)
        else:
            counts = re.search(r"(?m)^.*V[23]000\s*$", block)  # title lines are often lost or doubled
            block = "\n\n\n" + block[counts.start() :] if counts else block
            mol = Chem.MolFromMolBlock(block, sanitize=False, removeHs=False)
    if mol is None or not mol.GetNumAtoms():
        advice = "it needs Tripos atom types such as C.3" if block.startswith("@<") else "its columns have fixed widths"
        raise ParseError(f"RDKit cannot read this molecule. Check that it is complete; {advice}", path)
    return mol


def _mixture_of_block(block: str, path: Path) -> Mixture:
    """MOL2 states no formal charges, so with hydrogens present its bond orders are worked out afresh."""
    mol = _parsed(block, path)
    if block.startswith("@<") and mol.HasSubstructMatch(Chem.MolFromSmarts("[#1]")):
        return _from_connections(_atoms_of(mol), mol)
    return molecules.mixture_from_rdkit(mol)


def _from_connections(atoms: Atoms, mol: Chem.Mol) -> Mixture:
    from ffengine.opls import perception

    bonds = np.array([pair for pair, _ in molecules.bonds_of(mol)], int).reshape(-1, 2)
    return perception.mixture_from_bonds(atoms, bonds[perception.BONDS_COVALENTLY[atoms.numbers[bonds]].all(axis=1)])


def _atoms_of(mol: Chem.Mol) -> Atoms:
    from ase import Atoms

    return Atoms([atom.GetAtomicNum() for atom in mol.GetAtoms()], mol.GetConformer().GetPositions())


def _atoms_of_block(block: str, path: Path, name: str) -> Atoms:
    atoms, mixture = _atoms_of(_parsed(block, path)), _mixture_of_block(block, path)
    if mixture.n_atoms != len(atoms):
        raise ParseError(f"{name} lacks {mixture.n_atoms - len(atoms)} hydrogens; save it in 3D with all of them", path)
    atoms.info.update(mapped_smiles=mixture.mapped_smiles(), total_charge=mixture.charge)
    return atoms


def _pdb_frames(path: Path) -> list[Atoms]:
    """CONECT records are used unless they list fewer bonds than the geometry shows."""
    from ffengine.opls import perception
    from ffengine.parsers import structure_files

    frames, text = structure_files.read_structures(path), read_text(path, MAX_BYTES)
    with rdBase.BlockLogs():
        mol = "CONECT" in text and Chem.MolFromPDBBlock(text, sanitize=False, removeHs=False, proximityBonding=False)
    for atoms in frames:
        if atoms.cell.volume < 1.01:  # the format's way of saying that there is no cell
            atoms.pbc = False
        if mol and mol.GetNumAtoms() == len(atoms) and mol.GetNumBonds() >= len(perception.find_bonds(atoms)):
            atoms.info["mapped_smiles"] = _from_connections(atoms, mol).mapped_smiles()
    return frames


def embedded(smiles: str) -> Atoms:
    """One unrelaxed 3D conformer of a molecule."""
    from rdkit.Chem import rdDistGeom

    mixture = as_mixture(smiles)
    if sum(map(len, mixture.groups.values())) > 1:
        raise FFEngineError(f"{smiles[:80]} holds several molecules; give a file with their positions")
    mol = Chem.AddHs(Chem.MolFromSmiles(smiles))
    with rdBase.BlockLogs():
        if all(rdDistGeom.EmbedMolecule(mol, 20, 1, useRandomCoords=random) < 0 for random in (False, True)):
            raise FFEngineError(f"RDKit finds no 3D structure for {smiles[:80]}; give a file with positions")
    for atom in mol.GetAtoms():
        atom.SetAtomMapNum(0)
    atoms = _atoms_of(mol)
    atoms.info.update(mapped_smiles=as_mixture(mol).mapped_smiles(), total_charge=mixture.charge)
    return atoms
