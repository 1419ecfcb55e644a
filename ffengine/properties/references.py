"""Reference values for molecules and elemental crystals.

Molecules are those of the G2/97 set of Curtiss, Raghavachari, Redfern and Pople, as ASE distributes it: measured
enthalpies of formation, and MP2 geometries. Lattice constants are ASE's reference states, and bulk moduli are the
measured ones of its collection ``dcdft``.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from ase import Atoms, units
from ase.collections import dcdft
from ase.data import atomic_numbers, g2, reference_states

from ffengine.core.units import KCAL_PER_MOL
from ffengine.properties.prototypes import PROTOTYPES, Phase

G2, MP2, KITTEL, MEASURED = "G2/97, measured", "G2/97, MP2", "Kittel, measured", "measured"

# eV per atom at 0 K, from Kittel's Introduction to Solid State Physics (8th edition), as matminer distributes them.
COHESIVE_ENERGIES = {
    "Li": 1.63, "Be": 3.32, "C": 7.37, "Na": 1.113, "Mg": 1.51, "Al": 3.39, "Si": 4.63, "K": 0.934, "Ca": 1.84,
    "Sc": 3.9, "Ti": 4.85, "V": 5.31, "Cr": 4.1, "Fe": 4.28, "Co": 4.39, "Ni": 4.44, "Cu": 3.49, "Zn": 1.35,
    "Ge": 3.85, "Rb": 0.852, "Sr": 1.72, "Y": 4.37, "Zr": 6.25, "Nb": 7.57, "Mo": 6.82, "Tc": 6.85, "Ru": 6.74,
    "Rh": 5.75, "Pd": 3.89, "Ag": 2.95, "Cd": 1.16, "Sn": 3.14, "Cs": 0.804, "Ba": 1.9, "La": 4.47, "Ce": 4.32,
    "Gd": 4.14, "Hf": 6.44, "Ta": 8.1, "W": 8.9, "Re": 8.03, "Os": 8.17, "Ir": 6.94, "Pt": 5.84, "Au": 3.81,
    "Tl": 1.88, "Pb": 2.03, "Th": 6.2,
}  # fmt: skip

REACTIONS = (
    "O2 -> 2 O", "H2 -> 2 H", "H2O -> OH + H", "CH4 -> CH3 + H", "C2H6 -> 2 CH3", "CO -> C + O",
    "2 H2 + O2 -> 2 H2O", "CH4 + 2 O2 -> CO2 + 2 H2O", "2 CO + O2 -> 2 CO2", "CH3CH2OH -> C2H4 + H2O",
    "C2H4 + H2 -> C2H6", "CH3CH2OH + 3 O2 -> 2 CO2 + 3 H2O",
    "N2 -> 2 N", "N2 + 3 H2 -> 2 NH3", "N2 + O2 -> 2 NO", "2 NO + O2 -> 2 NO2", "CH3NO2 -> CH3 + NO2",
    "HCN + 3 H2 -> CH4 + NH3", "H2 + F2 -> 2 HF", "CH4 + 4 F2 -> CF4 + 4 HF", "H2 + Cl2 -> 2 HCl",
    "CH3Cl -> CH3 + Cl", "2 SH2 + 3 O2 -> 2 SO2 + 2 H2O", "CH3SH -> CH3 + SH", "Si2H6 -> 2 SiH3",
    "SiH4 + 4 HF -> SiF4 + 4 H2", "Li2 + F2 -> 2 LiF", "2 PH3 -> P2 + 3 H2",
)  # fmt: skip
_G2: Mapping[str, Any] = g2.data
_STATES: Sequence[Any] = reference_states
_EXCITED = ("CH2_s1A1d", "SiH2_s3B1d")  # states that a model without spin cannot tell from the lowest


@cache
def molecule_names() -> list[str]:
    return [name for name in g2.molecule_names if name not in _EXCITED]


def molecule(name: str) -> Atoms:
    """Nudged off its symmetry, so that it cannot rest on a saddle point."""
    atoms = Atoms(_G2[name]["symbols"], _G2[name]["positions"])
    atoms.rattle(1e-4, seed=0)
    return atoms


def is_radical(name: str) -> bool:
    return any(_G2[name]["magmoms"] or ())


def atomisation_energy(name: str) -> float:
    """De in eV: the measured enthalpy of formation, less the thermal and zero-point energies. Zero for an atom."""
    if name in atomic_numbers:
        return 0.0
    found = _G2[name]
    atoms = sum(_G2[x]["enthalpy"] - _G2[x]["thermal correction"] for x in Atoms(found["symbols"]).symbols)
    return KCAL_PER_MOL * (atoms - found["enthalpy"] + found["thermal correction"] + found["ZPE"])


def terms_of(reaction: str) -> list[tuple[float, str]]:
    """Of one of ``REACTIONS``: each species with its coefficient, negative for reactants."""
    terms = []
    for sign, side in zip((-1, 1), reaction.split(" -> "), strict=True):
        for term in side.split(" + "):
            count, _, name = term.rpartition(" ")
            terms.append((sign * float(count or 1), name))
    return terms


def ground_state(symbol: str) -> str | None:
    """The element's crystal structure, if it is a simple one. Carbon's is taken as diamond, and tin's too."""
    if symbol == "Sn":
        return "diamond"
    structure = (_STATES[atomic_numbers[symbol]] or {}).get("symmetry")
    return structure if structure in PROTOTYPES and symbol in COHESIVE_ENERGIES else None


def lattice_constants(phase: Phase) -> tuple[float, float] | None:
    """The measured a and c of an element in its own structure, in Å."""
    symbol = phase.elements[0]
    state = _STATES[atomic_numbers[symbol]] or {}
    if len(phase.elements) > 1 or state.get("symmetry") != phase.prototype:
        return None
    return state["a"], state["a"] * state.get("c/a", 1.0)


def bulk_modulus(symbol: str) -> float | None:
    """In eV/Å³. Carbon's entry is that of graphite, and is left out."""
    modulus = dcdft.data[symbol].get("exp_B") if symbol in dcdft.names and symbol != "C" else None
    return modulus and modulus * units.GPa


def crystal_of(phase: Phase) -> Atoms:
    """The conventional cell, at its measured size if there is one."""
    constants = lattice_constants(phase)
    return phase.build(bond=constants and constants[0] * PROTOTYPES[phase.prototype].bond)
