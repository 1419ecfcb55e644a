"""Molecules from SMILES and from files: SMILES lists, SDF, MOL2, PDB, and whatever else ASE reads."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import NamedTuple

from ase import Atoms
from rdkit import Chem, rdBase

from ffengine.opls import molecules, perception, sdf
from ffengine.opls.molecules import Mixture
from ffengine.opls.smiles_lists import smiles_entries
from ffengine.opls.typer import as_mixture
from ffengine.parsers import structure_files
from ffengine.parsers.connected import Connected
from ffengine.parsers.errors import FFEngineError, ParseError
from ffengine.parsers.files import format_suffix
from ffengine.parsers.model import one_line
from ffengine.parsers.structure_files import WITH_BONDS, structure_text

_SMILES_FILES, _SD_FILES = (".smi", ".smiles", ".txt", ".csv", ".tsv"), (".sdf", ".sd", ".mol")
_LOOKS_LIKE_A_PATH = re.compile(r"\.[a-z][a-z0-9]{1,6}$|^[./~]|^[A-Za-z]:\\", re.IGNORECASE)


class Record(NamedTuple):
    """One entry of an input. Its faults surface in ``mixture()``, so that a bad entry does not hide the others."""

    name: str
    mixture: Callable[[], Mixture]
    smiles: str = ""  # as it was given


def read_molecules(source: str | PathLike[str]) -> list[Record]:
    """The entries of a file, or else of a SMILES."""
    file, suffix = str(source), format_suffix(source)
    if not _is_file(source):
        return [Record("", partial(as_mixture, file), file.strip())]
    if suffix in _SMILES_FILES:
        entries = smiles_entries(structure_text(file), file)
        records = [Record(name, partial(as_mixture, smiles), smiles) for name, smiles in entries]
    elif suffix in _SD_FILES:
        records = [Record(block.name, block.mixture) for block in sdf.blocks(structure_text(file), file)]
    elif suffix in WITH_BONDS:
        frames = enumerate(WITH_BONDS[suffix](structure_text(file), file))
        records = [Record(one_line(f.name) or f"frame {i}", partial(_mixture_of, f, suffix)) for i, f in frames]
    else:
        records = [Record(f"frame {i}", partial(as_mixture, atoms)) for i, atoms in enumerate(read_structures(file))]
    if not records:
        raise ParseError("the file holds no molecules", file)
    return records


def read_structures(source: str | PathLike[str], bonds: bool = True) -> list[Atoms]:
    """Structures with the bonds that their file gives in ``info["mapped_smiles"]``. A SMILES gets a 3D conformer.

    Without ``bonds``, those of PDB and MOL2 files are passed over, so they need not be molecules that OPLS knows.
    """
    file, suffix = str(source), format_suffix(source)
    if not _is_file(source):
        return [embedded(file)]
    if suffix in _SMILES_FILES:
        frames = [embedded(record.smiles) for record in read_molecules(file)]
    elif suffix in _SD_FILES:
        frames = [block.atoms() for block in sdf.blocks(structure_text(file), file)]
    elif suffix in WITH_BONDS and bonds:
        frames = [_with_bonds(frame, suffix) for frame in WITH_BONDS[suffix](structure_text(file), file)]
    else:
        frames = structure_files.read_structures(file)
    if not frames:
        raise ParseError("the file holds no molecules", file)
    return frames


def _is_file(source: str | PathLike[str]) -> bool:
    if os.path.isfile(source):  # noqa: PTH113 (pathlib raises on long SMILES)
        return True
    if not isinstance(source, str) or (_LOOKS_LIKE_A_PATH.search(source) and molecules.parse_smiles(source) is None):
        raise FFEngineError(f"cannot read {source}: no such file. Check the path.")
    return False


def _mixture_of(frame: Connected, suffix: str) -> Mixture:
    return as_mixture(_with_bonds(frame, suffix))


def _with_bonds(frame: Connected, suffix: str) -> Atoms:
    """Neither format states bond orders reliably. A PDB file may list only some bonds; the geometry then serves."""
    atoms, bonds = frame.atoms, frame.bonds[perception.BONDS_COVALENTLY[frame.atoms.numbers[frame.bonds]].all(axis=1)]
    if len(bonds) and (suffix == ".mol2" or len(bonds) >= len(perception.find_bonds(atoms))):
        mixture = perception.mixture_from_bonds(atoms, bonds)
        atoms.info.update(mapped_smiles=mixture.mapped_smiles(), total_charge=mixture.charge)
    return atoms


def embedded(smiles: str) -> Atoms:
    """One unrelaxed 3D conformer of a molecule, its atoms in the order in which they are typed."""
    from rdkit.Chem import rdDistGeom

    mixture = as_mixture(smiles)
    if sum(map(len, mixture.groups.values())) > 1:
        raise FFEngineError(f"{smiles[:80]} holds several molecules; give a file with their positions")
    mol = Chem.AddHs(molecules.sanitized(molecules.read_smiles(smiles.strip())[0]))
    Chem.AssignStereochemistry(mol, cleanIt=True, force=True)
    places = molecules.input_positions([atom.GetAtomMapNum() for atom in mol.GetAtoms()])
    mol = Chem.RenumberAtoms(mol, places.argsort().tolist())
    with rdBase.BlockLogs():
        if all(rdDistGeom.EmbedMolecule(mol, 20, 1, useRandomCoords=random) < 0 for random in (False, True)):
            raise FFEngineError(f"RDKit finds no 3D structure for {smiles[:80]}; give a file with positions")
    for atom in mol.GetAtoms():
        atom.SetAtomMapNum(0)
    atoms = sdf.atoms_of(mol)
    atoms.info.update(mapped_smiles=as_mixture(mol).mapped_smiles(), total_charge=mixture.charge)
    return atoms
