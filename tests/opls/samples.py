"""Models and structures for the OPLS tests."""

import json
from functools import cache
from types import SimpleNamespace

import ase.io
import numpy as np
from ase import Atoms
from ase.units import kcal, mol
from rdkit import Chem

from ffengine.opls import OPLS, Typer
from ffengine.opls.reading import embedded
from tests.support import peer_module, shared

KCAL = kcal / mol
CAFFEINE = "Cn1cnc2c1c(=O)n(C)c(=O)n2C"
IBUPROFEN = "CC(C)Cc1ccc(cc1)C(C)C(=O)O"
TFSI = "FC(F)(F)S(=O)(=O)[N-]S(=O)(=O)C(F)(F)F"
PF6 = "F[P-](F)(F)(F)(F)F"
CARBONATE = "O=C1OCCO1"


@cache
def model(name="oplsaa"):
    return OPLS(name)


def typer(name="oplsaa"):
    return model(name).typer


@cache
def seamm_typer():
    return Typer(shared("data/frc/oplsaa.frc"))


def seamm_types(forcefield, molecule):
    configuration = SimpleNamespace(to_RDKMol=lambda: Chem.Mol(molecule.mol), n_atoms=len(molecule))
    return peer_module("seamm_ff_util").FFAssigner(forcefield).assign(configuration)


def records(name):
    return [json.loads(line) for line in shared(f"data/typing/{name}.jsonl").read_text().splitlines()]


@cache
def scans():
    found = {}
    for atoms in ase.io.read(shared("data/dft/torsions/scans.extxyz"), ":"):
        found.setdefault(atoms.info["scan"], []).append(atoms)
    return list(found.values())


@cache
def _conformer(smiles):
    if smiles == PF6:
        return Atoms("PF6", np.vstack([np.zeros(3), 1.6 * np.eye(3), -1.6 * np.eye(3)]))
    return embedded(smiles)


def conformer(smiles, noise=0.03, seed=0, bonds=False):
    """A bent conformer; its bonds are left to be perceived unless asked for."""
    atoms = _conformer(smiles).copy()
    atoms.rattle(noise, seed=seed)
    atoms.info = atoms.info if bonds else {}
    return atoms


def liquid(species, n, spacing, noise=0.02):
    """n³ randomly turned molecules, cycling through the species, wrapped into their cell."""
    rng, box = np.random.default_rng(0), Atoms(cell=[n * spacing] * 3, pbc=True)
    for index, place in enumerate(np.ndindex(n, n, n)):
        one = conformer(species[index % len(species)], noise, seed=index)
        one.euler_rotate(*rng.uniform(0, 360, 3), center="COP")
        one.translate(np.array(place) * spacing - one.positions.mean(0))
        box += one
    box.wrap()
    return box


def electrolyte():
    return liquid(["[Li+]", PF6, CARBONATE, "[Li+]", TFSI, CARBONATE, CARBONATE, CARBONATE, CARBONATE], 3, 8.0)


def energy(potential, frames):
    return potential.evaluate(frames, forces=False)["energy"].detach().numpy()
