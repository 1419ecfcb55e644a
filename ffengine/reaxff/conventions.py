"""Thresholds and rounded constants that no parameter file states. The values are LAMMPS's defaults."""

from ffengine.core.units import KCAL_PER_MOL

BOND_RANGE = 5.0  # Å
HYDROGEN_BOND_RANGE = 7.5  # Å
NEGLIGIBLE_ORDER = 1e-10
ANGLE_MIN_ORDER = 1e-3  # of each bond of an angle or torsion, and of the product of a torsion's three
ANGLE_MIN_PRODUCT = 1e-5
HYDROGEN_BOND_MIN_ORDER = 1e-2
SWITCHED_OFF = 1e-3  # flags, and the prefactors p_val1 and k_c2 in kcal/mol, count as zero up to here
LIGHT_MASS = 21.0  # u; only lighter elements have lone pairs that change their coordination
CARBON_OXYGEN_MASSES = (12.0, 15.999)  # triple bonds are stabilised between atoms of exactly these masses
HYDROGEN_ROLE, ACCEPTOR_ROLE = 1, 2

PI = 3.14159265
CHARGE_COUPLING = 14.4  # eV Å/e², in the charge equations
COULOMB_CONSTANT = 332.06371 * KCAL_PER_MOL  # eV Å/e², in the energy
ELECTRON_VOLT = 23.02 * KCAL_PER_MOL  # what one eV of polarisation energy counts as
