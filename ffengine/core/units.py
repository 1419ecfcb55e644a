"""Conversions to eV, Å and e."""

from ase import units

KCAL_PER_MOL: float = units.kcal / units.mol
