"""SDF and molfiles, read by RDKit one record at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ase import Atoms
from rdkit import Chem, rdBase

from ffengine.opls import molecules
from ffengine.opls.molecules import Mixture
from ffengine.parsers.errors import ParseError
from ffengine.parsers.model import one_line

_COUNTS = re.compile(r"(?m)^[ \d]{6}.*[Vv][23]000[ \t]*$")
_V2000_ATOM = re.compile(r"(?: *[-+]?\d*\.\d+){3} [A-Za-z*]")
_V3000_ATOM = re.compile(r"M  V30 +\d+ +\S+(?: +[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?){3}(?: |$)")


class Block(NamedTuple):
    """One record. It is parsed only when asked, so that a bad one does not hide the others."""

    name: str
    text: str
    file: str
    line: int

    def mixture(self) -> Mixture:
        return molecules.mixture_from_rdkit(self._parsed())

    def atoms(self) -> Atoms:
        mol = self._parsed()
        atoms, mixture = atoms_of(mol), molecules.mixture_from_rdkit(mol, may_be_mapped=False)
        if mixture.n_atoms != len(atoms):
            raise self._error(f"lacks {mixture.n_atoms - len(atoms)} hydrogens; save it in 3D with all of them")
        if not atoms.positions[:, 2].any() and mol.HasSubstructMatch(Chem.MolFromSmarts("[#6,#7;D4]")):
            raise self._error("is a flat drawing; save it in 3D")
        atoms.info.update(mapped_smiles=mixture.mapped_smiles(), total_charge=mixture.charge)
        return atoms

    def _parsed(self) -> Chem.Mol:
        counts = list(_COUNTS.finditer(self.text))
        if len(counts) > 1:
            raise self._error("runs into the next molecule; put a line $$$$ between them")
        text = "\n\n\n" + self.text[counts[0].start() :] if counts else self.text  # title lines get lost or doubled
        with rdBase.BlockLogs():
            mol = Chem.MolFromMolBlock(text + "\n", sanitize=False, removeHs=False)
        if mol is None or not mol.GetNumAtoms():
            raise self._error("cannot be read by RDKit. Check that it is complete; its columns have fixed widths")
        lines = text.split("\n")[4:]
        if "M  V30 BEGIN ATOM" in text:
            n_sound = sum(bool(_V3000_ATOM.match(line)) for line in lines)
        else:
            n_sound = sum(bool(_V2000_ATOM.match(line, 0, 32)) for line in lines[: mol.GetNumAtoms()])
        if n_sound < mol.GetNumAtoms():  # RDKit would read 1,25 as 1
            raise self._error("has a coordinate that is not a number with a decimal point; correct it")
        for atom in mol.GetAtomsMatchingQuery(molecules.MAPPED_ATOM):  # those of a reaction; the file's order counts
            atom.SetAtomMapNum(0)
        return mol

    def _error(self, cause: str) -> ParseError:
        return ParseError(f"{self.name[:60]} {cause}", self.file, self.line)


def blocks(text: str, file: str) -> Iterator[Block]:
    line = 1
    for index, block in enumerate(re.split(r"(?m)^ {0,8}\$\$\$\$.*\n?", text)):
        if any(text.strip()[:1] not in ("", "#") for text in block.split("\n")):
            yield Block(one_line(block.partition("\n")[0]) or f"molecule {index}", block, file, line)
        line += block.count("\n") + 1


def atoms_of(mol: Chem.Mol) -> Atoms:
    """The atoms of a conformer, with the masses of any isotopes."""
    listed = list(map(mol.GetAtomWithIdx, range(mol.GetNumAtoms())))
    atoms = Atoms([atom.GetAtomicNum() for atom in listed], mol.GetConformer().GetPositions())
    if any(atom.GetIsotope() for atom in listed):
        atoms.set_masses([atom.GetMass() if atom.GetIsotope() else None for atom in listed])
    return atoms
