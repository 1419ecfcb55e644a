"""One structure with all its numbers, in the form that other engines' writers take."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from ase import Atoms
from ase.geometry import find_mic, minkowski_reduce

from ffengine.opls.assignment import TypedStructure
from ffengine.opls.lookup import Parameters
from ffengine.opls.molecules import Mixture
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.model import one_line

SCALE_14 = 0.5  # of both the Lennard-Jones and the Coulomb energy of atoms three bonds apart
MAX_CUTOFF = 30.0  # Å


@dataclass(frozen=True)
class Nonbonded:
    """How periodic structures are summed. Molecules have no cutoff."""

    cutoff: float = 10.0  # Å
    ewald_tolerance: float = 1e-5
    tail_correction: bool = True
    geometric: bool = True  # whether σ mixes as a geometric mean, or as an arithmetic one

    def __post_init__(self) -> None:
        if not 3 <= self.cutoff <= MAX_CUTOFF:
            raise FFEngineError(f"the cutoff must be between 3 and {MAX_CUTOFF:g} Å, got {self.cutoff}")
        if not 1e-10 <= self.ewald_tolerance <= 1e-2:
            raise FFEngineError(f"ewald_tolerance must be between 1e-10 and 0.01, got {self.ewald_tolerance}")


def whole_shifts(atoms: Atoms, mixture: Mixture) -> np.ndarray:
    """The whole cell vectors, [atoms, 3], that bring each atom to the first of its molecule, bond by bond."""
    parent = np.arange(len(atoms))
    for molecule, copies in mixture.groups.items():
        parent[copies] = copies[:, [min([atom, *others]) for atom, others in enumerate(molecule.neighbours)]]
    vectors = atoms.positions - atoms.positions[parent]
    nearest = find_mic(vectors, atoms.cell, atoms.pbc)[0]
    shifts = np.rint((nearest - vectors) @ np.linalg.pinv(atoms.cell.array * atoms.pbc[:, None]))
    while (parent != parent[parent]).any():
        shifts, parent = shifts + shifts[parent], parent[parent]
    return shifts


@dataclass(frozen=True, eq=False)
class System:
    atoms: Atoms
    typed: TypedStructure
    nonbonded: Nonbonded
    library: str

    @property
    def periodic(self) -> bool:
        return bool(self.atoms.pbc.any())

    @property
    def reach(self) -> float:
        """The cutoff in Å; for a molecule, one that no pair comes near."""
        extent = np.linalg.norm(np.ptp(self.atoms.positions, axis=0))
        return self.nonbonded.cutoff if self.periodic else math.ceil(2 * extent + 20)

    @property
    def molecule_of(self) -> np.ndarray:
        """Each atom's molecule, numbered from 0 in the order of their first atoms."""
        first = np.zeros(len(self.atoms), int)
        for copies in self.typed.mixture.groups.values():
            first[copies] = copies.min(axis=1, keepdims=True)
        return np.unique(first, return_inverse=True)[1]

    @property
    def lennard_jones(self) -> np.ndarray:
        """σ in Å and ε in eV of each atom, [2, atoms]."""
        rows = [np.array([row.values for row in a.lennard_jones]) for a in self.typed.assignments]
        return np.array([self.typed.mixture.per_atom([own[:, column] for own in rows]) for column in (0, 1)])

    def interactions(self, family: str) -> Iterator[tuple[list[int], Parameters, float]]:
        """The atoms, row and weight of every interaction."""
        for assignment, copies in self.typed.groups:
            for atoms, row, weight in assignment.evaluated(family):
                yield from ((own, row, weight) for own in copies[:, atoms].tolist())

    def notes(self) -> list[str]:
        """Lines for the head of an input file: where the parameters come from, and which are estimated."""
        lines = [f"OPLS parameters from {self.library}, written by ffengine. Status: {self.typed.status}."]
        if self.typed.gaps:
            lines += ["Estimated values (atoms count from 0, in the order of the input structure):", *self.typed.gaps]
        return [one_line(line).encode("ascii", "replace").decode() for line in lines]

    def boxed(self, least_width: float) -> System:
        """With whole molecules, in a reduced lower-triangular cell repeated to be wider than this."""
        atoms, mixture = self.atoms, self.typed.mixture
        if not self.periodic:
            return self
        if not atoms.pbc.all():
            raise FFEngineError("LAMMPS and GROMACS have no Ewald sum for a wire; add vacuum and set pbc=True")
        positions = atoms.positions + whole_shifts(atoms, mixture) @ atoms.cell.array
        cell, rotation = _lower_triangular(atoms.cell.array)
        repeats = [math.floor(least_width / width) + 1 for width in np.diag(cell)]
        boxed = Atoms(atoms.numbers, positions @ rotation, masses=atoms.get_masses(), cell=cell, pbc=True).repeat(
            repeats
        )
        boxed.cell = _sheared(boxed.cell.array)
        starts = len(atoms) * np.arange(math.prod(repeats))[:, None, None]
        groups = {m: (copies + starts).reshape(-1, len(m)) for m, copies in mixture.groups.items()}
        boxed.info = {"mapped_smiles": Mixture(groups).mapped_smiles()}
        return replace(self, atoms=boxed, typed=replace(self.typed, mixture=Mixture(groups)))


def numbers(*values: float) -> str:
    """Values as an input file takes them."""
    return " ".join(f"{value:.15g}" for value in values)


def _lower_triangular(cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not np.triu(cell, 1).any() and (np.diag(cell) > 0).all():
        return _sheared(cell), np.eye(3)
    cell = np.array(minkowski_reduce(cell)[0])
    rotation, upper = np.linalg.qr((cell * np.sign(np.linalg.det(cell))).T)
    signs = np.sign(np.diag(upper))
    return _sheared(upper.T * signs), rotation * signs


def _sheared(cell: np.ndarray) -> np.ndarray:
    """The same lattice with every tilt at most half an edge."""
    cell = cell.copy()
    for row, axis in ((2, 1), (2, 0), (1, 0)):
        cell[row] -= cell[axis] * round(cell[row, axis] / cell[axis, axis])
    return cell
