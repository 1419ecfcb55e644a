"""Thresholds and rounded constants that no parameter file states. The values are LAMMPS's defaults.

Libraries in the ReaxFF-nn format follow I-ReaxFF, whose constants are at the end.
"""

from typing import NamedTuple

from ffengine.core.units import KCAL_PER_MOL

BOND_RANGE = 5.0  # Å
HYDROGEN_BOND_RANGE = 7.5  # Å
NEGLIGIBLE_ORDER = 1e-10
SWITCHED_OFF = 1e-3  # flags, and the prefactors p_val1 and k_c2 in kcal/mol, count as zero up to here
LIGHT_MASS = 21.0  # u; only lighter elements have lone pairs that change their coordination
CARBON_OXYGEN_MASSES = (12.0, 15.999)  # triple bonds are stabilised between atoms of exactly these masses
HYDROGEN_ROLE, ACCEPTOR_ROLE = 1, 2

PI = 3.14159265
CHARGE_COUPLING = 14.4  # eV Å/e², in the charge equations


class Thresholds(NamedTuple):
    """The bond orders under which an interaction does not exist."""

    angle: float  # of each bond of an angle or torsion
    angle_product: float
    torsion_product: float
    hydrogen_bond: float


class ChargeConstants(NamedTuple):
    coupling: float  # eV Å/e², in the charge equations
    coulomb: float  # eV Å/e², in the energy
    electron_volt: float  # what one eV of polarisation energy counts as


LAMMPS_THRESHOLDS = Thresholds(1e-3, 1e-5, 1e-3, 1e-2)
LAMMPS_CHARGES = ChargeConstants(CHARGE_COUPLING, 332.06371 * KCAL_PER_MOL, 23.02 * KCAL_PER_MOL)

NN_CHARGES = ChargeConstants(14.3997584, 14.3997584, 1.0)
NN_SWITCHED_OFF = 1e-4
NN_SWITCH_GUARD = 1e-7  # added to the cube of a switch's width, which makes a narrow switch a step
NN_LEAST_BOND_ORDER = 1e-7  # with less, a bond has no energy
NN_HYDROGEN_BOND_FADE = (6.75, HYDROGEN_BOND_RANGE)  # Å, between donor and acceptor
