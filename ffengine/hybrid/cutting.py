"""Cutting a region out of one structure: its atoms, the bonds that are cut, and the capped molecule that remains."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from ase import Atoms
from rdkit import Chem, rdBase

from ffengine.opls import molecules as graphs
from ffengine.opls.molecules import ALL_MATCHES, Mixture
from ffengine.opls.perception import find_bonds, mixture_of
from ffengine.parsers.errors import FFEngineError

BONDS_KEY = "covalent_bonds"  # in a structure's info: pairs of atoms, flattened


@dataclass(frozen=True)
class Choice:
    """The atoms of a region, in any structure."""

    atoms: list[int] | str
    molecules: list[int | str]

    @classmethod
    def of(cls, atoms: Any, molecules: Any) -> Choice:
        if atoms is None and molecules is None:
            raise FFEngineError("a Region needs atoms (indices or a SMARTS pattern) or molecules (indices or SMILES)")
        if isinstance(atoms, str):
            _pattern(atoms)
        else:
            given = np.asarray(list(atoms) if isinstance(atoms, set | range) else [] if atoms is None else atoms)
            given = np.flatnonzero(given) if given.dtype == bool else given.ravel()
            if given.size and (given.dtype.kind not in "iu" or given.min() < 0):
                raise FFEngineError(f"a region's atoms are indices counted from 0, or a SMARTS pattern; got {atoms!r}")
            atoms = sorted(set(given.tolist()))
        listed = [molecules] if isinstance(molecules, str | Integral) else [] if molecules is None else list(molecules)
        if not all(isinstance(each, str) or (isinstance(each, Integral) and int(each) >= 0) for each in listed):
            raise FFEngineError(f"a region's molecules are indices counted from 0, or SMILES; got {molecules!r}")
        return cls(atoms, [each if isinstance(each, str) else int(each) for each in listed])

    @property
    def needs_molecules(self) -> bool:
        return isinstance(self.atoms, str) or bool(self.molecules)

    def mask(self, n_atoms: int, mixture: Mixture | None) -> np.ndarray:
        inside = np.zeros(n_atoms, bool)
        if not isinstance(self.atoms, str):
            if self.atoms and self.atoms[-1] >= n_atoms:
                raise FFEngineError(f"the region has atom {self.atoms[-1]}, but there are {n_atoms}, counted from 0")
            inside[self.atoms] = True
        if mixture is not None:
            for chosen in (*self._matches(mixture), *self._whole(mixture)):
                inside[chosen] = True
        return inside

    def _matches(self, mixture: Mixture) -> Iterator[np.ndarray]:
        """Every match, with the hydrogens of its atoms."""
        if not isinstance(self.atoms, str):
            return
        pattern, found = _pattern(self.atoms), False
        for molecule, copies in mixture.groups.items():
            matched = {
                atom for each in molecule.mol.GetSubstructMatches(pattern, maxMatches=ALL_MATCHES) for atom in each
            }
            matched |= {
                other for atom in matched for other in molecule.neighbours[atom] if molecule.numbers[other] == 1
            }
            found |= bool(matched)
            yield copies[:, sorted(matched)].astype(int)
        if not found:
            raise FFEngineError(f"the region's pattern {self.atoms} matches no atom")

    def _whole(self, mixture: Mixture) -> Iterator[np.ndarray]:
        """Molecules count in the order of their first atoms."""
        ordered = (
            sorted((own for copies in mixture.groups.values() for own in copies), key=min) if self.molecules else []
        )
        by_skeleton = {(molecule.skeleton[0], molecule.charge): molecule for molecule in mixture.groups}
        for wanted in self.molecules:
            if isinstance(wanted, int):
                if wanted >= len(ordered):
                    raise FFEngineError(f"the region has molecule {wanted}, but there are {len(ordered)}, from 0")
                yield ordered[wanted]
                continue
            for kind in graphs.mixture_from_smiles(wanted).groups:
                if (key := (kind.skeleton[0], kind.charge)) not in by_skeleton:
                    present = ", ".join(molecule.name for molecule in list(mixture.groups)[:5])
                    raise FFEngineError(f"the region's molecule {kind.name} is not among those present: {present}")
                yield from (copies for m, copies in mixture.groups.items() if (m.skeleton[0], m.charge) == key)


def _pattern(smarts: str) -> Chem.Mol:
    with rdBase.BlockLogs():
        pattern = Chem.MolFromSmarts(smarts) if smarts.isascii() else None
    if pattern is None or not pattern.GetNumAtoms():
        raise FFEngineError(f"{smarts[:80]!r} is not a valid SMARTS pattern; check its brackets and symbols")
    return pattern


@dataclass(frozen=True)
class Cut:
    inside: np.ndarray  # [region atoms], ascending
    links: np.ndarray  # [cut bonds, 2]: the atom inside, and the one outside
    capped: Atoms  # the region, then a hydrogen for each link; its positions are not kept up to date


def cut(atoms: Atoms, choice: Choice, typed: bool, total_charge: float, charge: float | None) -> Cut:
    """``typed`` says that the structure must consist of known molecules; otherwise distances may give its bonds."""
    known = typed or choice.needs_molecules or "mapped_smiles" in atoms.info
    mixture = mixture_of(atoms) if known else None
    mask = choice.mask(len(atoms), mixture)
    if mixture is None:
        bonds = covalent_bonds(atoms)
        orders, charges = np.ones(len(bonds)), np.zeros(len(atoms), int)
    else:
        bonds, orders = _bonds_of(mixture)
        charges = mixture.per_atom([molecule.formal_charges for molecule in mixture.groups])
    inside, crossing = np.flatnonzero(mask), mask[bonds].sum(axis=1) == 1
    links = np.where(mask[bonds[crossing, :1]], bonds[crossing], bonds[crossing, ::-1])
    _check_links(atoms, links, orders[crossing])
    capped = Atoms(
        np.concatenate([atoms.numbers[inside], np.ones(len(links), int)]),
        np.vstack([atoms.positions[inside], atoms.positions[links].mean(axis=1)]),
        cell=atoms.cell,
        pbc=atoms.pbc,
    )
    if mixture is None:
        if charge is None and total_charge and 0 < len(inside) < len(atoms):
            raise FFEngineError("it is charged, so say how much of that is in the region: Region(..., charge=...)")
        capped.info["total_charge"] = total_charge if charge is None else charge
    elif len(inside):
        capped.info["total_charge"] = int(charges[inside].sum())
        if charge not in (None, capped.info["total_charge"]):
            raise FFEngineError(f"the region's formal charges sum to {charges[inside].sum()}, not to {charge:g}")
        kept, place = mask[bonds].all(axis=1), np.cumsum(mask) - 1
        pairs = [*place[bonds[kept]].tolist(), *((place[i], len(inside) + k) for k, i in enumerate(links[:, 0]))]
        caps = [[*orders[kept], *[1] * len(links)], [*charges[inside], *[0] * len(links)]]
        capped.info["mapped_smiles"] = _smiles(capped.numbers.tolist(), pairs, *caps)
    return Cut(inside, links, capped)


def covalent_bonds(atoms: Atoms) -> np.ndarray:
    return np.reshape(atoms.info[BONDS_KEY], (-1, 2)) if BONDS_KEY in atoms.info else find_bonds(atoms)


def _bonds_of(mixture: Mixture) -> tuple[np.ndarray, np.ndarray]:
    bonds, orders = [], []
    for molecule, copies in mixture.groups.items():
        bonds.append(copies[:, np.array(molecule.bonds, int).reshape(-1, 2)].reshape(-1, 2))
        own = [molecule.mol.GetBondBetweenAtoms(*pair).GetBondTypeAsDouble() for pair in molecule.bonds]
        orders.append(np.tile(own, len(copies)))
    return np.concatenate(bonds), np.concatenate(orders)


def _smiles(numbers: Sequence[int], bonds: Sequence[Any], orders: Sequence[float], charges: Sequence[int]) -> str:
    mol = graphs.sanitized(graphs.build(numbers, tuple(bonds), orders, charges))
    return graphs.mixture_from_rdkit(mol).mapped_smiles()


def _check_links(atoms: Atoms, links: np.ndarray, orders: np.ndarray) -> None:
    """A hydrogen can stand in only for a single bond to a heavy atom, and needs room."""
    shared = np.bincount(links[:, 1], minlength=len(atoms))[links[:, 1]] > 1
    for faulty, fault, remedy in (
        (orders != 1, "a double, triple or aromatic bond, which no hydrogen can cap", "Cut a single bond"),
        (atoms.numbers[links[:, 0]] == 1, "a hydrogen from its atom", "Add that atom to the region"),
        (shared, "several bonds of one outer atom, whose caps would collide", "Add that atom to the region"),
    ):
        for inner, outer in links[faulty][:1]:
            raise FFEngineError(f"between atoms {inner} and {outer}, the region cuts {fault}. {remedy}.")
