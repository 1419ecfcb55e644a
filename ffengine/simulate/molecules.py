"""Bonds and molecules of a frame."""

from __future__ import annotations

from collections import Counter

import numpy as np
import torch
from ase import Atoms
from ase.data import chemical_symbols, covalent_radii
from ase.formula import Formula

from ffengine.core.batch import Batch
from ffengine.core.neighbours import Neighbours
from ffengine.simulate.working import NAME, Model, clusters, has_bond_orders

LEAST_BOND_ORDER = 0.3  # as in LAMMPS's fix reaxff/species
BOND_STRETCH = 1.3  # times the sum of the covalent radii


def species(atoms: Atoms, model: Model = None) -> dict[str, int]:
    """How many molecules of each formula there are. Bonds follow from the model's bond orders if it has any, and
    else from distances."""
    out = {}
    if has_bond_orders(model):
        with torch.no_grad():
            out = model.evaluate(atoms, forces=False)
    if "bonds" in out:
        bonds = out["bonds"][out["bond_orders"] > LEAST_BOND_ORDER].numpy(force=True)
    else:
        bonds = bonds_by_distance(atoms)
    labels, (numbers, kinds) = clusters(len(atoms), bonds), np.unique(atoms.numbers, return_inverse=True)
    compositions = np.zeros((labels.max() + 1, len(numbers)), int)
    np.add.at(compositions, (labels, kinds), 1)
    return {
        Formula.from_dict({chemical_symbols[z]: n for z, n in zip(numbers, row, strict=True) if n}).format(
            "hill"
        ): count
        for row, count in Counter(map(tuple, compositions.tolist())).most_common()
    }


def bonds_by_distance(atoms: Atoms) -> np.ndarray:
    """[bonds, 2], through the cell's faces too."""
    batch, (numbers, kinds) = Batch.from_atoms([atoms], [NAME]), np.unique(atoms.numbers, return_inverse=True)
    cutoffs = BOND_STRETCH * np.add.outer(covalent_radii[numbers], covalent_radii[numbers])
    neighbours = Neighbours(batch, cutoffs.max())
    return neighbours.atom[neighbours.select(batch, neighbours.sites(batch), kinds, cutoffs)].T
