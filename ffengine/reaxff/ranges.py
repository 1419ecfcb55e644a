"""Where a fit may take each ReaxFF parameter. The bounds span the published fields, with some room."""

from __future__ import annotations

import numpy as np

from ffengine.core.table_potential import Range
from ffengine.core.units import KCAL_PER_MOL
from ffengine.parsers.nn_parameters import NAMES
from ffengine.parsers.reaxff import LEAST_ACKS2_SOFTNESS
from ffengine.parsers.tables import ParameterTable
from ffengine.reaxff import conventions

_TINY = 1e-4

# column: (lower bound, upper bound, scale), with energies in kcal/mol as the literature has them
_RANGES: dict[str, dict[str, tuple[float, float, float]]] = {
    "general": {
        "p_boc1": (10, 100, 10), "p_boc2": (2, 16, 2), "p_lp1": (4, 40, 3), "p_vdw1": (1.1, 2.2, 0.1),
        "p_ovun3": (1, 100, 15), "p_ovun4": (0.1, 10, 1), "p_ovun6": (0.3, 4, 0.3), "p_ovun7": (1, 25, 3),
        "p_ovun8": (1, 20, 3), "p_val6": (1, 50, 8), "p_val8": (0.1, 5, 0.5), "p_val9": (1, 3, 0.3),
        "p_val10": (0.5, 5, 0.5), "p_pen2": (1, 12, 2), "p_pen3": (0.05, 3, 0.3), "p_pen4": (0.5, 8, 1),
        "p_tor2": (1, 12, 1.5), "p_tor3": (1, 15, 2), "p_tor4": (0.5, 8, 1), "p_cot2": (1, 5, 0.5),
        "p_coa2": (1, 40, 5), "p_coa3": (0.5, 6, 1), "p_coa4": (1, 6, 0.7), "p_trip1": (-120, 0, 15),
        "p_trip2": (1, 10, 1), "p_trip3": (1, 10, 1), "p_trip4": (0.5, 5, 0.5), "k_c2": (1, 120, 15),
        "bond_softness": (100, 1500, 80), "lg_scale": (0.7, 1.4, 0.05),
    },
    "atoms": {
        "r_sigma": (0.4, 3.5, 0.1), "r_pi": (0.7, 3, 0.1), "r_pipi": (0.7, 3, 0.1), "r_vdw": (1, 3, 0.15),
        "d_vdw": (0.005, 0.8, 0.04), "alpha": (7, 15, 0.8), "gamma_w": (1, 50, 2), "gamma": (0.2, 1.2, 0.1),
        "chi": (-5, 12, 0.7), "eta": (4, 15, 1), "p_lp2": (0, 50, 5), "p_ovun2": (-25, -1, 2),
        "p_ovun5": (0, 100, 15), "p_boc3": (0.3, 60, 4), "p_boc4": (0.3, 60, 4), "p_boc5": (0.01, 25, 2),
        "p_val3": (1, 8, 0.7), "p_val5": (1, 6, 0.5), "r_core": (0.3, 3, 0.2), "e_core": (0.001, 2, 0.05),
        "a_core": (5, 20, 1), "softness_cutoff": (0.5, 6, 0.3),
    },
    "bonds": {
        "de_sigma": (10, 300, 20), "de_pi": (0, 250, 20), "de_pipi": (0, 250, 20), "p_be1": (-1, 1, 0.3),
        "p_be2": (0.2, 15, 1.5), "p_ovun1": (0.01, 1.5, 0.2), "p_bo1": (-0.4, -0.01, 0.03), "p_bo2": (4, 12, 1),
        "p_bo3": (-0.7, -0.03, 0.07), "p_bo4": (4, 25, 2), "p_bo5": (-0.7, -0.03, 0.1), "p_bo6": (6, 50, 4),
    },
    "off_diagonal": {
        "d_vdw": (0.005, 0.8, 0.04), "r_vdw": (1, 3, 0.15), "alpha": (7, 15, 0.8), "r_sigma": (0.6, 3.5, 0.1),
        "r_pi": (0.7, 3, 0.1), "r_pipi": (0.7, 3, 0.1),
    },
    "angles": {
        "theta0": (0, 110, 8), "p_val1": (0.01, 100, 12), "p_val2": (0.1, 10, 1.5), "p_val4": (1, 5, 0.5),
        "p_val7": (0, 6, 0.8), "p_pen1": (-60, 100, 15), "p_coa1": (-50, 10, 8),
    },
    "torsions": {
        "v1": (-10, 10, 1), "v2": (-50, 200, 20), "v3": (-5, 5, 0.5), "p_tor1": (-12, -1, 1.5), "p_cot1": (-8, 0, 1),
    },
    "hydrogen_bonds": {"r_hb": (1.4, 3, 0.2), "p_hb1": (-15, 0, 1.5), "p_hb2": (0.5, 6, 0.7), "p_hb3": (1, 30, 4)},
    "low_gradient_atoms": {"c_lg": (0, 3000, 100), "r_lg": (1, 3, 0.1)},
    "low_gradient_pairs": {"c_lg": (0, 3000, 100)},
}  # fmt: skip

# In ReaxFF-nn these shape the networks' inputs and scale their output, so they are not physical quantities.
_NN_RANGES = {
    "de_sigma": (10, 1000, 40), "p_bo1": (-0.6, -0.01, 0.03), "p_bo2": (3, 15, 1), "p_bo3": (-1, -0.01, 0.07),
    "p_bo4": (3, 30, 2), "p_bo5": (-1, -0.01, 0.1), "p_bo6": (3, 50, 4), "r_pi": (0.3, 3, 0.1), "r_pipi": (0.3, 3, 0.1),
    "p_ovun1": (0, 1.5, 0.1), "p_ovun2": (-25, -0.3, 2),
}  # fmt: skip

# These stay near their start: a fit to bonds and angles would trade away the contacts between molecules.
_VAN_DER_WAALS = ("r_vdw", "d_vdw", "alpha")
_VALENCIES = ("valency", "valency_e", "valency_angle", "valency_boc")
_WEIGHT = Range(-np.inf, np.inf, 2.3)

# At or below these values an entry is a switch (absent, off, or "use the mixing rule"), so no fit may cross them.
_SWITCHES = {
    "general": {"k_c2": conventions.SWITCHED_OFF * KCAL_PER_MOL, "bond_softness": LEAST_ACKS2_SOFTNESS},
    "atoms": {"softness_cutoff": 0.0, "gamma_w": 0.5, "r_core": 0.01, "a_core": 0.01}
    | dict.fromkeys(["r_sigma", "r_pi", "r_pipi", "r_vdw", "d_vdw", "alpha", "gamma", "eta", "e_core"], 0.0)
    | dict.fromkeys(["p_boc3", "p_boc4", "p_boc5"], 0.0),
    "off_diagonal": dict.fromkeys(_RANGES["off_diagonal"], 0.0),
    "angles": {"p_val1": conventions.SWITCHED_OFF * KCAL_PER_MOL},
    "hydrogen_bonds": {"r_hb": 0.0},
    "low_gradient_atoms": {"c_lg": 0.0, "r_lg": 0.0},
    "low_gradient_pairs": {"c_lg": 0.0},
}

# The prefactors of terms that jump where a bond order or a count of lone pairs crosses a threshold.
_STEPPED_TERMS = (("p_lp2",), ("p_trip1",), ("p_coa1",), ("p_cot1",), ("v1", "v2", "v3"), ("p_hb1",))
# The jumps of those terms grow as these widths fall, or as p_tor2 rises, so by default they move only the other way.
# So does p_lp2 of an element without lone pairs, for which the term is nothing but a step.
_STEP_WIDTHS = ("p_trip2", "p_coa4", "p_cot2", "p_pen2")


def of_row(name: str, table: ParameterTable, row: np.ndarray, held: set[str], is_nn: bool) -> dict[str, Range | str]:
    """The ``held`` columns move only if the user names them."""
    if name.endswith("_network"):
        return dict.fromkeys(table.columns, _WEIGHT)
    values = dict(zip(table.columns, row, strict=True))
    ranges: dict[str, Range | str] = {}
    for (column, value), unit in zip(values.items(), table.units, strict=True):
        switch = _SWITCHES.get(name, {}).get(column, -np.inf)
        if column == "valency_boc" and not is_nn and values["mass"] < conventions.LIGHT_MASS:
            ranges[column] = "for elements lighter than 21 u it is replaced by valency_angle"
        elif is_nn and column not in NAMES.get(name, ()):
            ranges[column] = "it is a cutoff, or ReaxFF-nn does not have it"
        elif column in _VALENCIES:
            ranges[column] = Range(1, 12, 0.3, default=False, limits=(_TINY, np.inf))
        elif column not in _RANGES.get(name, ()):
            ranges[column] = "it is a flag, a cutoff, a mass or unused"
        else:
            in_kcal = unit.startswith("eV") and column not in ("chi", "eta")
            lower, upper, scale = np.array(
                _NN_RANGES[column] if is_nn and column in _NN_RANGES else _RANGES[name][column]
            ) * (KCAL_PER_MOL if in_kcal else 1.0)
            if column in ("eta", "gamma"):
                lower, upper = _stable_bounds(column, lower, upper, values["eta"], values["gamma"])
            if column in _VAN_DER_WAALS:
                lower, upper = max(lower, value - 2 * scale), min(upper, value + 2 * scale)
            if column in _STEP_WIDTHS:
                lower, upper = value, max(upper, value)
            if column == "p_tor2" or (column == "p_lp2" and value and values["valency_e"] <= values["valency"]):
                lower, upper = min(lower, value), value
            if column == "p_val1" and value < -switch:  # negative values are a different form of the term
                ranges[column] = Range(-upper, -lower, scale, limits=(-np.inf, -switch - _TINY))
            elif value <= switch:
                ranges[column] = f"at {value:g} it is a switch (absent, off, or 'use the mixing rule')"
            else:
                limits = min(switch + _TINY, value), np.inf
                steps = _is_off_and_has_steps(column, values)
                ranges[column] = Range(lower, upper, scale, column not in held, limits=limits, steps=steps)
    return ranges


def _is_off_and_has_steps(column: str, row: dict[str, float]) -> bool:
    return any(column in term and not any(row[prefactor] for prefactor in term) for term in _STEPPED_TERMS)


def _stable_bounds(column: str, lower: float, upper: float, eta: float, gamma: float) -> tuple[float, float]:
    """Keep an element's hardness, 2η, above its coupling at zero distance, 14.4 γ, or else close atoms exchange charge
    without limit. η and γ each get half of the room that the starting values leave."""
    room = np.sqrt(max(2 * eta / (conventions.CHARGE_COUPLING * max(gamma, _TINY)), 1.0))
    return (max(lower, eta / room), upper) if column == "eta" else (lower, min(upper, gamma * room))
