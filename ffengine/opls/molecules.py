"""Molecules in a canonical atom order, and structures as mixtures of them.

Everything is derived from the canonical form, so no result depends on the order in which atoms were given.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdqueries

from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.model import one_line

MAX_MOLECULE_ATOMS = 10_000
CACHED_MOLECULES = 4096
ALL_MATCHES = 2**31 - 1

Bonds = tuple[tuple[int, int], ...]
Placed = tuple["Molecule", Sequence[int]]  # a molecule, and the input index of each of its atoms

_KEEP_HYDROGENS = Chem.SmilesParserParams()
_KEEP_HYDROGENS.removeHs = False  # type: ignore[assignment]
_DATIVE_OXIDE = Chem.MolFromSmarts("[#15,#16,#17;+1,+2,+3]-[OX1-]")
_RADICAL = rdqueries.NumRadicalElectronsGreaterQueryAtom(0)
MAPPED_ATOM = rdqueries.HasPropQueryAtom("molAtomMapNumber")
_ANY_BOND = Chem.MolFromSmarts("*~*")
_BRACKET_ATOM = re.compile(r"\[[^\]]*\]")


@lru_cache(1024)
def _read_atom(text: str) -> tuple[str, int, int, bool]:
    """The symbol, atomic number, charge and aromaticity of a SMILES atom."""
    mol = Chem.MolFromSmiles(text, sanitize=False)
    atom = mol.GetAtomWithIdx(0)
    return atom.GetSymbol(), atom.GetAtomicNum(), atom.GetFormalCharge(), atom.GetIsAromatic()


class Molecule:
    """One connected molecule with explicit hydrogens, its atoms in the order of its canonical SMILES."""

    def __init__(self, explicit_smiles: str):
        self.key = explicit_smiles
        self.mol = Chem.MolFromSmiles(explicit_smiles, _KEEP_HYDROGENS)
        if self.mol is None:
            raise FFEngineError("RDKit cannot assign alternating bonds to this molecule; check its charges and rings")
        spelled = [_read_atom(text) for text in _BRACKET_ATOM.findall(explicit_smiles)]  # quicker than asking RDKit
        self.symbols, self.numbers, self.formal_charges, self.aromatic = map(list, zip(*spelled, strict=True))
        self.charge = sum(self.formal_charges)
        either_way = self.mol.GetSubstructMatches(_ANY_BOND, uniquify=False, maxMatches=ALL_MATCHES)
        self.bonds: Bonds = tuple(sorted([pair for pair in either_way if pair[0] < pair[1]]))
        self.neighbours: list[list[int]] = [[] for _ in spelled]
        for i, j in self.bonds:
            self.neighbours[i].append(j)
            self.neighbours[j].append(i)

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def smiles(self) -> str:
        return Chem.MolToSmiles(Chem.RemoveAllHs(self.mol) if max(self.numbers) > 1 else self.mol)

    @property
    def name(self) -> str:
        """The SMILES, cut short for messages."""
        return self.smiles if len(self.smiles) <= 80 else f"{self.smiles[:60]}... ({len(self)} atoms)"

    @cached_property
    def skeleton_smiles(self) -> str:
        """Elements and connections alone, in the same atom order: the same for all resonance forms."""
        return re.sub("[-=#:]", "", _BRACKET_ATOM.sub("[%s]", self.key.replace("%", "%%")) % tuple(self.symbols))

    @cached_property
    def symmetry(self) -> list[int]:
        """A number for each atom, equal for atoms that the skeleton does not tell apart."""
        return skeleton_ranks(Chem.MolFromSmiles(self.skeleton_smiles, sanitize=False), break_ties=False)

    @cached_property
    def environments(self) -> list[tuple[object, ...]]:
        """For each atom, all that the common SMARTS primitives can ask about it."""
        ring_sizes: list[tuple[int, ...]] = [()] * len(self)
        for ring in self.mol.GetRingInfo().AtomRings():
            for index in ring:
                ring_sizes[index] += (len(ring),)
        hydrogens, valences = [0] * len(self), [1] * len(self)
        for atom, number in enumerate(self.numbers):
            if number != 1:
                valences[atom] = self.mol.GetAtomWithIdx(atom).GetTotalValence()
            for other in self.neighbours[atom] if number == 1 else ():
                hydrogens[other] += 1
        columns = self.numbers, self.formal_charges, self.aromatic, ring_sizes, hydrogens, valences
        return list(zip(*columns, map(len, self.neighbours), strict=True))

    @cached_property
    def radicals(self) -> list[int]:
        """The bonded atoms with unpaired electrons."""
        return [atom.GetIdx() for atom in self.mol.GetAtomsMatchingQuery(_RADICAL)] if len(self) > 1 else []

    @cached_property
    def skeleton(self) -> tuple[str, list[int]]:
        return canonical_skeleton(self.skeleton_smiles)

    def surroundings(self, atom: int) -> str:
        """An atom in words, such as "aromatic N+ bonded to C, C, H"."""
        charge = self.formal_charges[atom]
        element = self.symbols[atom] + ("+" if charge > 0 else "-") * abs(charge)
        marks = {Chem.BondType.DOUBLE: "=", Chem.BondType.TRIPLE: "#"}
        partners = sorted(
            marks.get(self.mol.GetBondBetweenAtoms(atom, other).GetBondType(), "") + self.symbols[other]
            for other in self.neighbours[atom]
        )
        place = f"bonded to {', '.join(partners)}" if partners else "without bonds"
        return f"{'aromatic ' * self.aromatic[atom]}{element} {place}"


@dataclass(frozen=True, eq=False)
class Mixture:
    """For each distinct molecule of a structure, the input indices of its copies' atoms: [copies, atoms]."""

    groups: dict[Molecule, np.ndarray]

    @classmethod
    def of(cls, placed: Iterable[Placed]) -> Mixture:
        copies: dict[str, tuple[Molecule, list[Sequence[int]]]] = {}
        for molecule, atoms in placed:
            copies.setdefault(molecule.key, (molecule, []))[1].append(atoms)
        return cls({molecule: np.array(atoms) for molecule, atoms in copies.values()})

    @cached_property
    def n_atoms(self) -> int:
        return sum(atoms.size for atoms in self.groups.values())

    @cached_property
    def charge(self) -> int:
        return sum(molecule.charge * len(atoms) for molecule, atoms in self.groups.items())

    @cached_property
    def numbers(self) -> np.ndarray:
        return self.per_atom([molecule.numbers for molecule in self.groups])

    @cached_property
    def formula(self) -> tuple[tuple[str, int], ...]:
        """Equal for structures of the same molecules, whatever their order."""
        return tuple(sorted((molecule.key, len(atoms)) for molecule, atoms in self.groups.items()))

    @property
    def smiles(self) -> str:
        return ".".join(".".join([molecule.smiles] * len(atoms)) for molecule, atoms in self.groups.items())

    def per_atom(self, values: Sequence[Any]) -> np.ndarray:
        """Values given for the atoms of each distinct molecule, in the structure's atom order."""
        groups = list(self.groups.values())
        spread = np.concatenate([np.tile(v, len(atoms)) for v, atoms in zip(values, groups, strict=True)])
        return spread[np.argsort(np.concatenate([atoms.ravel() for atoms in groups]))]

    def mapped_smiles(self) -> str:
        """SMILES whose map numbers are the atom indices plus one."""
        pieces = []
        for molecule, copies in self.groups.items():
            template = molecule.key.replace("]", ":{}]")
            pieces += [template.format(*atoms) for atoms in copies + 1]
        return ".".join(pieces)


def bonds_of(mol: Chem.Mol) -> Iterable[tuple[tuple[int, int], Chem.Bond]]:
    """Each bond once, lower index first. Going through the atoms takes linear time; ``GetBonds`` does not."""
    for i in range(mol.GetNumAtoms()):
        for bond in mol.GetAtomWithIdx(i).GetBonds():
            if (j := bond.GetOtherAtomIdx(i)) > i:
                yield (i, j), bond


def skeleton_ranks(skeleton: Chem.Mol, break_ties: bool) -> list[int]:
    skeleton.UpdatePropertyCache(strict=False)
    return list(Chem.CanonicalRankAtoms(skeleton, breakTies=break_ties, includeChirality=False))


def canonical_skeleton(skeleton_smiles: str) -> tuple[str, list[int]]:
    """One spelling for all orders of a skeleton's atoms, and the given atom in each of its places."""
    with rdBase.BlockLogs():
        skeleton = Chem.MolFromSmiles(skeleton_smiles, sanitize=False) or Chem.Mol()
    skeleton.UpdatePropertyCache(strict=False)
    return _written(skeleton)


def _written(mol: Chem.Mol) -> tuple[str, list[int]]:
    smiles = Chem.MolToSmiles(mol, isomericSmiles=False, allHsExplicit=True)
    order = mol.GetProp("_smilesAtomOutputOrder") if smiles else ""
    return smiles, [int(index) for index in re.findall(r"\d+", order)]


def build(numbers: Sequence[int], bonds: Bonds, orders: Sequence[float] = (), charges: Sequence[int] = ()) -> Chem.Mol:
    """An unsanitised RDKit molecule of exactly these atoms. Bonds are single and atoms neutral unless stated."""
    kinds = {1: Chem.BondType.SINGLE, 1.5: Chem.BondType.AROMATIC, 2: Chem.BondType.DOUBLE, 3: Chem.BondType.TRIPLE}
    mol = Chem.RWMol()
    for number, charge in zip(numbers, charges or [0] * len(numbers), strict=True):
        atom = Chem.Atom(int(number))
        atom.SetNoImplicit(True)
        atom.SetFormalCharge(int(charge))
        mol.AddAtom(atom)
    for (i, j), order in zip(bonds, orders or [1] * len(bonds), strict=True):
        mol.AddBond(int(i), int(j), kinds.get(order, Chem.BondType.SINGLE))
    return mol


def check_size(n_atoms: int) -> None:
    if n_atoms > MAX_MOLECULE_ATOMS:
        raise FFEngineError(f"one molecule has {n_atoms:,} atoms; the limit for typing is {MAX_MOLECULE_ATOMS:,}")


@lru_cache(CACHED_MOLECULES)
def _molecule(explicit_smiles: str) -> Molecule:
    return Molecule(explicit_smiles)


def canonical(mol: Chem.Mol) -> Placed:
    """The canonical form of a connected molecule whose hydrogens are all atoms. ``mol`` is modified."""
    check_size(mol.GetNumAtoms())
    while oxide := mol.GetSubstructMatch(_DATIVE_OXIDE):  # S+-O- and S=O are one bond, spelled in two ways
        centre, oxygen = map(mol.GetAtomWithIdx, oxide)
        centre.SetFormalCharge(centre.GetFormalCharge() - 1)
        oxygen.SetFormalCharge(0)
        mol.GetBondBetweenAtoms(*oxide).SetBondType(Chem.BondType.DOUBLE)
    explicit_smiles, order = _written(mol)
    with rdBase.BlockLogs():
        molecule = _molecule(explicit_smiles)
    return molecule, order


@lru_cache(CACHED_MOLECULES)
def from_graph(numbers: tuple[int, ...], bonds: Bonds, orders: tuple[float, ...], charges: tuple[int, ...]) -> Placed:
    return canonical(sanitized(build(numbers, bonds, orders, charges)))


def sanitized(mol: Chem.Mol) -> Chem.Mol:
    try:
        with rdBase.BlockLogs():
            Chem.SanitizeMol(mol)
    except (Chem.MolSanitizeException, RuntimeError) as error:
        cause = one_line(str(error))[:120]
        raise FFEngineError(f"the structure is not chemically valid ({cause}); check its bonds and charges") from None
    return mol


def split_graph(labels: np.ndarray, bonds: np.ndarray) -> Iterable[tuple[np.ndarray, Bonds, np.ndarray]]:
    """For each label: its atoms, its bonds in indices of those atoms, and where those stand in ``bonds``."""
    atom_order, bond_order = np.argsort(labels, kind="stable"), np.argsort(labels[bonds[:, 0]], kind="stable")
    sizes = np.bincount(labels)
    check_size(sizes.max())
    atom_starts = np.concatenate([[0], np.cumsum(sizes)])
    bond_starts = np.searchsorted(labels[bonds[bond_order, 0]], np.arange(len(sizes) + 1))
    local = np.argsort(atom_order) - atom_starts[labels]
    pairs = list(map(tuple, local[bonds[bond_order]].tolist()))
    for label in range(len(sizes)):
        own = slice(*bond_starts[label : label + 2])
        yield atom_order[atom_starts[label] : atom_starts[label + 1]], tuple(pairs[own]), bond_order[own]


def mixture_from_rdkit(given: Chem.Mol, may_be_mapped: bool = True) -> Mixture:
    """Atoms count in the order of their map numbers if all have one, else as they are, with added hydrogens last."""
    if not given.GetNumAtoms():
        raise FFEngineError("there are no atoms")
    mol = Chem.Mol(given)
    mol.UpdatePropertyCache(strict=False)
    fragments = Chem.GetMolFrags(mol)
    check_size(max(map(len, fragments)))
    if len(fragments) == 1 or mol.GetNumAtoms(onlyExplicit=False) > mol.GetNumAtoms():
        mol = Chem.AddHs(sanitized(mol))
    atoms = list(map(mol.GetAtomWithIdx, range(mol.GetNumAtoms()))) if may_be_mapped or len(fragments) > 1 else []
    map_numbers = [atom.GetAtomMapNum() for atom in atoms] or [0] * mol.GetNumAtoms()
    position = input_positions(map_numbers)
    if len(fragments) == 1:
        for atom in atoms if any(map_numbers) else ():
            atom.SetAtomMapNum(0)
        molecule, order = canonical(mol)
        return Mixture({molecule: position[order][None]})
    labels = np.empty(len(atoms), dtype=int)
    for label, members in enumerate(Chem.GetMolFrags(mol)):
        labels[list(members)] = label
    table = np.array([(*pair, bond.GetBondTypeAsDouble()) for pair, bond in bonds_of(mol)]).reshape(-1, 3)
    numbers, charges = np.array([(atom.GetAtomicNum(), atom.GetFormalCharge()) for atom in atoms]).T
    placed = []
    for members, bonds, rows in split_graph(labels, table[:, :2].astype(int)):
        molecule, order = from_graph(tuple(numbers[members]), bonds, tuple(table[rows, 2]), tuple(charges[members]))
        placed.append((molecule, position[members[list(order)]]))
    return Mixture.of(placed)


def input_positions(map_numbers: list[int]) -> np.ndarray:
    """Mapped atoms come first, by number, when every atom before the added hydrogens is mapped."""
    n_mapped = sum(map(bool, map_numbers))
    if not all(map_numbers[:n_mapped]) or not n_mapped:
        return np.arange(len(map_numbers))
    number, count = Counter(map_numbers[:n_mapped]).most_common(1)[0]
    if count > 1:
        raise FFEngineError(f"the map number {number} is used {count} times; give each atom its own")
    return np.concatenate([np.argsort(np.argsort(map_numbers[:n_mapped])), np.arange(n_mapped, len(map_numbers))])


def parse_smiles(smiles: str) -> Chem.Mol | None:
    """The unsanitised molecule, or None if this is no SMILES."""
    with rdBase.BlockLogs():
        return Chem.MolFromSmiles(smiles, sanitize=False) if smiles.isascii() and "\0" not in smiles else None


@lru_cache(CACHED_MOLECULES)
def mixture_from_smiles(smiles: str) -> Mixture:
    if not smiles:
        raise FFEngineError("this entry has no SMILES; add one, or remove the row")
    return mixture_from_rdkit(*read_smiles(smiles))


def read_smiles(smiles: str) -> tuple[Chem.Mol, bool]:
    """The unsanitised molecule, and whether it has map numbers."""
    if (mol := parse_smiles(smiles)) is None:
        raise FFEngineError(f"{smiles[:80]!r} is not valid SMILES; check its brackets, ring numbers and symbols")
    mapped = bool(re.search(r":\d+\]", smiles))
    if "[H]" in smiles and not mapped:  # hydrogens go last, as if they had been left out
        mol.UpdatePropertyCache(strict=False)
        with rdBase.BlockLogs():
            mol = Chem.RemoveHs(mol, sanitize=False)
    return mol, mapped
