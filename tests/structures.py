"""Small structures and labelled data that several test modules use."""

import ase.build
import numpy as np
from ase.calculators.singlepoint import SinglePointCalculator


def rattled(atoms, width=0.05, seed=0):
    atoms = (ase.build.molecule(atoms) if isinstance(atoms, str) else atoms).copy()
    atoms.rattle(width, seed=seed)
    return atoms


def wet_crystal(seed=0):
    """Formic acid and water in a triclinic cell, hydrogen-bonded to each other and to their own images."""
    atoms, water = ase.build.molecule("HCOOH"), ase.build.molecule("H2O")
    water.translate([1.2, 0.6, 2.7])
    atoms += water
    atoms.set_cell([[5.2, 0, 0], [0.7, 4.6, 0], [-0.4, 0.5, 5.5]])
    atoms.pbc = True
    return rattled(atoms, seed=seed)


def labelled_by(model, frames, labels=("energy", "forces"), offsets=None):
    """Copies of the frames with a model's own predictions as their reference values."""
    result = []
    for atoms in frames:
        out, atoms = model.evaluate(atoms, stress="stress" in labels), atoms.copy()
        values = {name: out[name].numpy() if name in ("forces", "charges") else out[name].numpy()[0] for name in labels}
        if offsets:
            values["energy"] += np.sum([offsets[symbol] for symbol in atoms.symbols])
        atoms.calc = SinglePointCalculator(atoms, **values)
        result.append(atoms)
    return result
