"""Compute ``cho.extxyz``, the demo's training set, with PySCF: ``python libraries/demo/compute.py``.

Small C/H/O molecules from ASE's G2 collection, displaced at random and pulled apart along one bond,
labelled with PBE/def2-SVP energies and forces. Bond scans are spin-unrestricted, so bonds break into radicals.
"""

from collections.abc import Iterator
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.neighborlist import build_neighbor_list, natural_cutoffs
from pyscf import dft, gto
from scipy.sparse.csgraph import connected_components

DISPLACED_FRAMES = {"H2O": 20, "CH4": 20, "H2CO": 24, "CH3OH": 32, "C2H4": 24, "C2H6": 24, "HCOOH": 24, "CH3CHO": 24}
DISPLACEMENT_RANGE = (0.02, 0.07)  # Å, standard deviation of each coordinate
SCANNED_BONDS = {"H2": ["HH"], "H2O": ["OH"], "CH4": ["CH"], "CH3OH": ["CO", "OH"], "C2H6": ["CC"]}
STRETCHES = (-0.15, -0.07, 0.0, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 1.2, 1.6, 2.0)  # Å


def displaced(name: str, count: int, rng: np.random.Generator) -> Iterator[Atoms]:
    for width in np.linspace(*DISPLACEMENT_RANGE, count):
        atoms = molecule(name)
        atoms.positions += rng.normal(scale=width, size=(len(atoms), 3))
        atoms.info["config_type"] = name
        yield atoms


def scanned(name: str, bond: str) -> Iterator[tuple[Atoms, np.ndarray]]:
    """Rigid stretches of the first bond between two elements, each with a mask of the atoms that move."""
    start = molecule(name)
    neighbours = build_neighbor_list(start, natural_cutoffs(start, 1.2), skin=0, self_interaction=False, bothways=True)
    bonds = neighbours.get_connectivity_matrix(sparse=False)
    i, j = next((i, j) for i, j in np.argwhere(bonds) if start[i].symbol + start[j].symbol == bond)
    bonds[i, j] = bonds[j, i] = 0
    fragment = connected_components(bonds)[1]
    moving = fragment == fragment[j]
    for stretch in STRETCHES:
        atoms = start.copy()
        atoms.set_distance(i, j, stretch, fix=0, mask=list(moving), add=True)
        atoms.info["config_type"] = f"{name}_{bond}_scan"
        yield atoms, moving


def label(atoms: Atoms, spin_down_fragment: np.ndarray | None = None) -> Atoms:
    mol = gto.M(atom=list(zip(atoms.symbols, atoms.positions, strict=True)), basis="def2-svp", verbose=0)
    method = (dft.RKS if spin_down_fragment is None else dft.UKS)(mol, xc="pbe").density_fit()
    method.max_cycle = 200
    guess = dft.RKS(mol).get_init_guess()
    if spin_down_fragment is not None:  # opposite spin densities on the two fragments break the symmetry
        sign = np.where(spin_down_fragment, -1.0, 1.0)[[orbital[0] for orbital in mol.ao_labels(fmt=False)]]
        polarisation = 0.25 * (sign[:, None] + sign[None, :]) / 2
        guess = np.array([guess * (0.5 + polarisation), guess * (0.5 - polarisation)])
    energy = method.kernel(guess)
    if not method.converged:
        raise RuntimeError(f"the SCF of {atoms.info['config_type']} did not converge")
    gradients = method.nuc_grad_method()
    gradients.grid_response = True
    forces = -gradients.kernel() * units.Hartree / units.Bohr
    atoms.calc = SinglePointCalculator(atoms, energy=energy * units.Hartree, forces=forces)
    return atoms


def main() -> None:
    rng = np.random.default_rng(2027)
    frames = [label(*frame) for name, bonds in SCANNED_BONDS.items() for bond in bonds for frame in scanned(name, bond)]
    frames += [label(atoms) for name, count in DISPLACED_FRAMES.items() for atoms in displaced(name, count, rng)]
    ase.io.write(Path(__file__).with_name("cho.extxyz"), frames)


if __name__ == "__main__":
    main()
