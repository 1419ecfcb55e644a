"""Small molecules and radicals of any elements, made from their valences."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, covalent_radii
from rdkit import Chem, rdBase
from rdkit.Chem import rdDistGeom

VALENCES = {
    "H": 1, "B": 3, "C": 4, "N": 3, "O": 2, "F": 1, "Si": 4, "P": 3, "S": 2, "Cl": 1, "Ge": 4, "As": 3, "Se": 2,
    "Br": 1, "Te": 2, "I": 1,
}  # fmt: skip
_METAL_VALENCES = dict.fromkeys(["Li", "Na", "K", "Rb", "Cs", "Ag", "Au"], 1) | {"Al": 3, "Ga": 3, "In": 3, "Ti": 4}
_NOBLE_GASES = ("He", "Ne", "Ar", "Kr", "Xe", "Rn")
_MULTIPLY_BONDED = ("C", "N", "O", "S")
_DONORS = ("N", "O")

# Beyond three heavy atoms: branches, rings, conjugation, and crowded centres. A is any element that can take the place.
_SKELETONS = (
    "CCCCC", "CC(C)(C)C", "CC=CC", "C=CC=CC", "CC(C)=CC", "CC#CCC", "CC1CC1", "CC1=CC1", "CC1CCC1", "C1CCCC1",
    "C1=CCC=C1", "C1CCCCC1", "CC1=CC=CC=C1", "CC12CC1C2", "C=C[CH2]", "CC[CH]C", "CC[C](C)C", "[C]1=CC=CC=C1",
    "CC(C)(C)A", "CCACC", "ACCA", "CCC(C)=A", "C=CC=A", "CC1CA1", "C1CCAC1", "CC1=CC=CA1", "AC1=CC=CC=C1",
    "C1=CC=AC=C1C", "CCC(=A)A", "CC(=A)AC", "CC(=A)C=A", "AC(A)(A)A", "CAAC", "CC(A)C", "CC(A)=C", "CCC#A",
)  # fmt: skip
# Those that the usual valences do not give.
_OTHERS = (
    "[O][O][O]", "C[O][O]", "CC[C]=O", "[O][C]=O", "CC[N]([O])=O", "O[N]([O])=O", "CN(C)[N]([O])=O", "N=[N]=[N]",
    "[N]=[N]=O", "O=[S]=O", "O=[S](=O)=O", "O[S](=O)(=O)O", "CC[S](C)=O", "O=[P](O)(O)O", "O[Si](O)(O)O", "OB(O)O",
    "[BH3][NH3]", "O[Si](O)(O)O[Si](O)(O)O", "CC(=O)NC",
)  # fmt: skip


class Species(NamedTuple):
    """Heavy atoms with their bonds, and the number of hydrogens on each."""

    symbols: tuple[str, ...]
    bonds: tuple[tuple[int, int, int], ...]  # two atoms, and the order
    hydrogens: tuple[int, ...]

    @property
    def elements(self) -> set[str]:
        return {*self.symbols, "H"} if any(self.hydrogens) else set(self.symbols)

    @property
    def n_atoms(self) -> int:
        return len(self.symbols) + sum(self.hydrogens)

    @property
    def is_saturated(self) -> bool:
        return self == _saturated(self.symbols, self.bonds)

    def less_hydrogen(self, atom: int, count: int = 1) -> Species:
        return self._replace(hydrogens=tuple(n - count * (i == atom) for i, n in enumerate(self.hydrogens)))

    def molecule(self) -> Chem.Mol:
        """Hydrogens come last."""
        mol = Chem.RWMol()
        owners = np.repeat(np.arange(len(self.symbols)), self.hydrogens).tolist()
        for symbol in (*self.symbols, *("H" for _ in owners)):
            atom = Chem.Atom(symbol)
            atom.SetNoImplicit(True)
            mol.AddAtom(atom)
        to_hydrogens = ((owner, place, 1) for place, owner in enumerate(owners, len(self.symbols)))
        for first, second, order in (*self.bonds, *to_hydrogens):
            mol.AddBond(first, second, Chem.BondType.values[order])
        mol.UpdatePropertyCache(strict=False)
        for atom in mol.GetAtoms():  # RDKit wants a charge on an atom with more bonds than usual
            surplus = atom.GetTotalValence() - valence(atom.GetSymbol())
            if surplus > 0 and atom.GetSymbol() in ("B", "N", "O"):
                atom.SetFormalCharge(-surplus if atom.GetSymbol() == "B" else surplus)
        mol.UpdatePropertyCache(strict=False)
        steps = Chem.SanitizeFlags
        Chem.SanitizeMol(
            mol, steps.SANITIZE_SYMMRINGS | steps.SANITIZE_SETCONJUGATION | steps.SANITIZE_SETHYBRIDIZATION
        )
        return mol


def valence(symbol: str) -> int:
    if symbol in _NOBLE_GASES:
        return 0
    return VALENCES.get(symbol) or _METAL_VALENCES.get(symbol, 2)


def is_metal(symbol: str) -> bool:
    return symbol not in VALENCES and symbol not in _NOBLE_GASES


@cache
def smiles_of(species: Species) -> str:
    return Chem.MolToSmiles(Chem.RemoveHs(species.molecule(), sanitize=False), allHsExplicit=True)


@cache
def geometry_of(species: Species) -> Atoms | None:
    """A rough one, without symmetry. It is shared, so copy it before moving it."""
    mol = species.molecule()
    symbols = [atom.GetSymbol() for atom in mol.GetAtoms()]
    radii = covalent_radii[[atomic_numbers[symbol] for symbol in symbols]]
    if len(symbols) == 2:
        return Atoms(symbols, [[0, 0, 0], [0, 0, max(radii.sum(), 0.75)]])
    try:
        with rdBase.BlockLogs():
            if rdDistGeom.EmbedMolecule(mol, randomSeed=1) < 0:
                return None
    except Chem.MolSanitizeException:
        return None
    atoms = Atoms(symbols, mol.GetConformer().GetPositions())
    atoms.rattle(0.01, seed=0)
    return atoms


def small_species(elements: Collection[str]) -> list[Species]:
    """Molecules and radicals of these elements, from the simplest on. Without hydrogen, they are bare clusters."""
    heavy = [symbol for symbol in elements if symbol != "H" and valence(symbol)]
    found = [*_of_one(heavy), *_of_two(heavy), *_of_three(heavy), *_larger(heavy)]
    if "H" in elements:
        found.insert(0, Species(("H",), (), (1,)))
    else:
        found = [each._replace(hydrogens=(0,) * len(each.symbols)) for each in found if len(each.symbols) <= 3]
    distinct: dict[object, Species] = {}
    for each in found:
        if each.n_atoms > 1 and each.elements <= set(elements):
            single = each._replace(bonds=tuple((first, second, 1) for first, second, _ in each.bonds))
            distinct.setdefault(smiles_of(single), each)
    return list(distinct.values())


def _saturated(symbols: tuple[str, ...], bonds: tuple[tuple[int, int, int], ...]) -> Species | None:
    """With hydrogens up to each atom's valence, or None if the bonds exceed one."""
    free = [valence(symbol) for symbol in symbols]
    for first, second, order in bonds:
        free[first] -= order
        free[second] -= order
        if order > 1 and not {symbols[first], symbols[second]} & set(_MULTIPLY_BONDED):
            return None
    return Species(symbols, bonds, tuple(free)) if min(free) >= 0 else None


def _of_one(heavy: list[str]) -> Iterator[Species]:
    for symbol in heavy:
        for count in range(valence(symbol), 0, -1):
            yield Species((symbol,), (), (count,))


def _of_two(heavy: list[str]) -> Iterator[Species]:
    for pair in itertools.combinations_with_replacement(heavy, 2):
        for order in (1, 2, 3):
            whole = _saturated(pair, ((0, 1, order),))
            if whole is not None:
                yield whole
                yield from (whole.less_hydrogen(atom) for atom in (0, 1) if whole.hydrogens[atom])
        yield Species(pair, ((0, 1, 1),), (0, 0))
        metals = [is_metal(symbol) for symbol in pair]
        if any(metals) and not all(metals):  # a bare metal atom with a ligand, or with a whole molecule
            ligand = pair[metals.index(False)]
            for count in range(valence(ligand) - 1, valence(ligand) + (ligand in _DONORS)):
                yield Species(pair, ((0, 1, 1),), (0, count) if metals[0] else (count, 0))


def _of_three(heavy: list[str]) -> Iterator[Species]:
    for centre in heavy:
        for first, last in itertools.combinations_with_replacement(heavy, 2):
            for orders in ((1, 1), (2, 1), (1, 2), (2, 2), (3, 1), (1, 3)):
                whole = _saturated((first, centre, last), ((0, 1, orders[0]), (1, 2, orders[1])))
                if whole is not None:
                    yield whole
            if first == last and is_metal(centre):
                yield Species((first, centre, last), ((0, 1, 1), (1, 2, 1)), (0, 0, 0))


def _larger(heavy: list[str]) -> Iterator[Species]:
    nonmetals = [symbol for symbol in heavy if not is_metal(symbol) and symbol != "C"]
    for skeleton in _SKELETONS:
        for symbol in nonmetals if "A" in skeleton else ["C"]:
            yield from _from_smiles(skeleton.replace("A", "*"), symbol)
    for smiles in _OTHERS:
        yield from _from_smiles(smiles, "")


def _from_smiles(smiles: str, wildcard: str) -> Iterator[Species]:
    """An atom in brackets has the hydrogens that it states. Nothing, if another's valence is exceeded."""
    mol = Chem.MolFromSmiles(smiles, sanitize=False)
    symbols = tuple(atom.GetSymbol() if atom.GetAtomicNum() else wildcard for atom in mol.GetAtoms())
    bonds = tuple((x.GetBeginAtomIdx(), x.GetEndAtomIdx(), int(x.GetBondTypeAsDouble())) for x in mol.GetBonds())
    hydrogens = []
    for atom, symbol in zip(mol.GetAtoms(), symbols, strict=True):
        bonded = sum(order for *ends, order in bonds if atom.GetIdx() in ends)
        is_stated = atom.GetNoImplicit() and atom.GetAtomicNum()
        hydrogens.append(atom.GetNumExplicitHs() if is_stated else valence(symbol) - bonded)
    if min(hydrogens) >= 0:
        yield Species(symbols, bonds, tuple(hydrogens))
