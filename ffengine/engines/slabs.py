"""Slabs for engines whose Ewald sums are three-dimensional.

The slab is turned into the xy plane and given vacuum along z. Each engine then adds the dipole correction of Yeh and
Berkowitz, J. Chem. Phys. 111, 3155 (1999), E = 2π M_z² / V, as the model does.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from ase import Atoms

from ffengine.opls.perception import periodic_basis
from ffengine.opls.system import System
from ffengine.parsers.errors import FFEngineError


def is_slab(system: System) -> bool:
    return bool(system.atoms.pbc.sum() == 2)


def boxed_slab(system: System, least_width: float) -> System:
    """As ``System.boxed``, with z open. The third cell vector spans the slab and its vacuum."""
    atoms, settings = system.atoms, system.nonbonded
    if system.typed.mixture.charge:
        raise FFEngineError("a charged slab has no finite energy; add counter-ions")
    a, b = periodic_basis(atoms.cell.array, atoms.pbc)[atoms.pbc]
    normal = np.cross(a, b)
    axes = np.array([vector / np.linalg.norm(vector) for vector in (a, np.cross(normal, a), normal)])
    positions, cell = atoms.positions @ axes.T, np.tril(np.array([a, b, normal]) @ axes.T * [[1], [1], [0]])
    # The field of a neutral layer decays over its period; and there should be room for molecules to evaporate.
    thickness, decay = np.ptp(positions[:, 2]), np.linalg.norm([a, b], axis=1).max() / (2 * math.pi)
    gap = max(2 * thickness, least_width + 2 * settings.cutoff, -decay * math.log(settings.ewald_tolerance))
    cell[2, 2] = thickness + gap
    positions[:, 2] += gap / 2 - positions[:, 2].min()
    padded = Atoms(atoms.numbers, positions, masses=atoms.get_masses(), cell=cell, pbc=True)
    boxed = replace(system, atoms=padded, nonbonded=replace(settings, tail_correction=False)).boxed(least_width)
    boxed.atoms.pbc[2] = False
    return boxed
