"""Small fits that several test modules share."""

import ase.build
import numpy as np

import ffengine
from ffengine.properties.references import REACTIONS
from tests.structures import labelled_by, rattled

OFFSETS = {"H": -13.6, "C": -1029.5, "O": -2041.2}
BONDS = [{"table": "bonds", "rows": ["H O", "C O"], "columns": ["de_sigma", "p_be1", "p_bo1"]}]
TINY = {"architecture": {"hidden": [8], "members": 1}, "batch_atoms": 24, "precision": "float64", "learning_rate": 3}

# Electronic energies in kcal/mol, from the atomisation energies of the W4-11 set.
W4_11 = dict(zip(REACTIONS, [121, 110, 126, 113, 97, 260, -126, -194, -140, 14, -40, -306], strict=False))


def atomisation_energy(model, name):
    molecule = ffengine.relax(model, ase.build.molecule(name), progress=False)
    atoms = model.evaluate([ase.Atoms(symbol) for symbol in molecule.symbols])["energy"].sum().item()
    return atoms - molecule.get_potential_energy()


def fit(model, data, **settings):
    """With the default anchor."""
    return ffengine.fit(ffengine.load(model) if isinstance(model, str) else model, data, progress=False, **settings)


def free_fit(model, data, **settings):
    return fit(model, data, anchor=0, **settings)


def molecules(count=24, seed=0, width=0.06):
    """Water and methanol, labelled by another field than the one that the tests fit."""
    frames = [rattled(("H2O", "CH3OH")[index % 2], width, seed + index) for index in range(count)]
    return labelled_by(ffengine.load("CHOFe_FeOH_2010"), frames, offsets=OFFSETS)


def values(model):
    return np.concatenate([x.numpy(force=True).ravel() for x in (*model.parameters(), model.offsets)])
