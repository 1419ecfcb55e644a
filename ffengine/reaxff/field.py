"""From a library's tables to the coefficients of each term: mixing rules, overrides and switches."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ffengine.core.compiled import to_array, to_tensor
from ffengine.core.pair_tables import tabulate
from ffengine.core.table_potential import Coefficients, TablePotential
from ffengine.core.units import KCAL_PER_MOL
from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from ffengine.reaxff import conventions
from ffengine.reaxff.bond_orders import uncorrected_orders
from ffengine.reaxff.layout import Layout
from ffengine.reaxff.nonbonded import VanDerWaalsForm, pair_formula

Columns = dict[str, Tensor]  # each [copies, kinds]

_COMPONENTS = {"sigma": ("p_bo1", "p_bo2"), "pi": ("p_bo3", "p_bo4"), "pipi": ("p_bo5", "p_bo6")}
_SCREEN_STEP = 0.02  # Å
_SMALL = 1e-6  # stands in for the zeros that dummy elements have where the formulas divide
_ZERO_PREFACTOR = conventions.SWITCHED_OFF * KCAL_PER_MOL


class Field:
    """The coefficients for one set of elements. The kind of a pair is ``first kind × n_kinds + second kind``."""

    def __init__(self, model: TablePotential, layout: Layout, cutoff: float, dtype: torch.dtype):
        self.layout, self.n_kinds, self.cutoff = layout, len(layout.symbols), cutoff
        self.dtype, self.device = dtype, model.device
        general, atoms = model.columns("general", np.zeros(1, int)), model.columns("atoms", layout.atoms)
        bonds = model.columns("bonds", layout.bonds.ravel())
        mixed = _mix(atoms, model.columns("off_diagonal", layout.off_diagonal.ravel()))

        def rows_in_use(table: str, rows: np.ndarray) -> tuple[Columns, np.ndarray]:
            """The rows that occur, after a row of zeros, and the look-up array renumbered to match."""
            used, renumbered = np.unique(np.append(rows, -1), return_inverse=True)
            return model.columns(table, used), renumbered[:-1].reshape(rows.shape)

        angles, angle_rows = rows_in_use("angles", layout.angles)
        torsions, torsion_rows = rows_in_use("torsions", layout.torsions)
        hydrogen_bonds, hydrogen_bond_rows = rows_in_use("hydrogen_bonds", layout.hydrogen_bonds)
        # Rows that can give no energy, nor a gradient to a parameter, become row 0, and are never listed.
        self.angle_rows = angle_rows * (_any_copy(angles["p_val1"].abs()) > _ZERO_PREFACTOR)[angle_rows]
        heights = np.sum([_any_copy(torsions[name].abs()) for name in ("v1", "v2", "v3", "p_cot1")], axis=0)
        self.torsion_rows = torsion_rows * ((heights > 0) | torsions["v1"].requires_grad)[torsion_rows]
        role = _any_copy(atoms["hbond_role"]).astype(int)
        polar, hydrogen = role == conventions.ACCEPTOR_ROLE, role == conventions.HYDROGEN_ROLE
        defined = (_any_copy(hydrogen_bonds["r_hb"]) > 0)[hydrogen_bond_rows]
        self.hydrogen_bond_rows = hydrogen_bond_rows * (defined & polar[:, None, None] & hydrogen[:, None] & polar)
        self.masses, self.van_der_waals = _any_copy(atoms["mass"]), _van_der_waals_form(model, layout)

        self._bond_order_columns = _bond_order_columns(general, atoms, bonds, mixed)
        self._pair_columns = _pair_columns(general, mixed, self.van_der_waals)
        self.atoms = Coefficients(_atom_columns(general, atoms), dtype)
        self.charges = Coefficients(_pick(atoms, "chi eta"), dtype)
        self.bond_orders = Coefficients(self._bond_order_columns, dtype)
        self.bonds = Coefficients(_bond_energy_columns(general, bonds, layout.symbols, self.masses), dtype)
        self.angles = Coefficients(_pick(general, "p_val6 p_pen2 p_coa3 p_coa4") | angles, dtype)
        self.torsions = Coefficients(_pick(general, "p_tor2 p_tor3 p_tor4 p_cot2") | torsions, dtype)
        self.hydrogen_bonds = Coefficients(hydrogen_bonds, dtype)
        self.pairs = Coefficients(self._pair_columns, dtype)

    @cached_property
    def bond_ranges(self) -> np.ndarray:
        """[kinds, kinds]: a distance, in Å, beyond which a pair's bond order is under the cutoff."""
        reach = min(conventions.BOND_RANGE, self.cutoff)
        distances = torch.arange(1, math.ceil(reach / _SCREEN_STEP) + 1, device=self.device).double() * _SCREEN_STEP
        with torch.no_grad():
            kinds = torch.arange(self.n_kinds**2, device=self.device)[:, None]
            p = Coefficients({name: x[:1] for name, x in self._bond_order_columns.items()}, torch.float64).take(kinds)
            bonded = uncorrected_orders(distances, p).sum(0) >= p.order_cutoff
        ranges = to_array((bonded * distances).amax(1)) + _SCREEN_STEP
        return np.minimum(ranges, reach).reshape(self.n_kinds, self.n_kinds)

    @cached_property
    def hydrogen_bond_ranges(self) -> np.ndarray:
        """[kinds, kinds]: the range between a hydrogen and an acceptor, and zero for other pairs."""
        possible = self.hydrogen_bond_rows.any(axis=0)
        return (possible | possible.T) * min(conventions.HYDROGEN_BOND_RANGE, self.cutoff)

    @cached_property
    def pair_tables(self) -> np.ndarray:
        coefficients = Coefficients(
            {name: x[:1].detach().cpu() for name, x in self._pair_columns.items()}, torch.float64
        )
        kinds = np.arange(self.n_kinds**2).reshape(self.n_kinds, self.n_kinds)
        return tabulate(
            lambda distance, kind: pair_formula(distance, coefficients.take(kind), self.van_der_waals),
            np.minimum(kinds, kinds.T),
            self.cutoff,
        )


def _any_copy(column: Tensor) -> np.ndarray:
    """A column's values; the copies of a table are all equal."""
    return to_array(column[0])


def _pick(columns: Columns, names: str) -> Columns:
    return {name: columns[name] for name in names.split()}


def _outer(column: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """A per-element column as a per-pair one, combined over the two elements."""
    return combine(column[:, :, None], column[:, None, :]).flatten(1)


def _mix(atoms: Columns, off_diagonal: Columns) -> Columns:
    """Geometric means, but arithmetic ones of the bond radii. A positive off-diagonal value replaces the mean."""
    names = ("p_boc3", "p_boc4", "p_boc5", "d_vdw", "r_vdw", "alpha", "gamma_w", "gamma", "r_core", "e_core", "a_core")
    products = _outer(torch.cat([atoms[name] for name in names]), torch.mul)
    means = torch.where(products == 0, 1.0, products).sqrt() * (products != 0)
    mixed = dict(zip(names, means.chunk(len(names)), strict=True))
    mixed |= {f"r_{component}": _outer(atoms[f"r_{component}"], torch.add) / 2 for component in _COMPONENTS}
    return mixed | {name: torch.where(value > 0, value, mixed[name]) for name, value in off_diagonal.items()}


def _bond_order_columns(general: Columns, atoms: Columns, bonds: Columns, mixed: Columns) -> Columns:
    cutoff = general["bond_order_cutoff"] / 100
    columns = {"order_cutoff": cutoff, "p_boc2": general["p_boc2"], "p_boc4": mixed["p_boc4"]}
    for component, (decay, power) in _COMPONENTS.items():
        present = _outer(atoms[f"r_{component}"], torch.minimum) > 0
        columns[f"height_{component}"] = present * (1 + cutoff * (component == "sigma"))
        columns[f"log_r_{component}"] = torch.where(present, mixed[f"r_{component}"], 1.0).log()
        columns[decay], columns[power] = bonds[decay] * present, bonds[power] * present
    corrected = bonds["correct_13"] >= conventions.SWITCHED_OFF
    columns["p_boc3"] = mixed["p_boc3"] * corrected
    columns["p_boc5"] = torch.where(corrected, mixed["p_boc5"], -40.0)  # these two make f4 = f5 = 1
    columns["correct_overcoordination"] = (bonds["correct_overcoordination"] >= conventions.SWITCHED_OFF).double()
    return columns


def _bond_energy_columns(general: Columns, bonds: Columns, symbols: list[str], masses: np.ndarray) -> Columns:
    carbon_mass, oxygen_mass = (masses == mass for mass in conventions.CARBON_OXYGEN_MASSES)
    stabilised = np.outer(carbon_mass, oxygen_mass) | (int(_any_copy(general["triple_bond_flag"])[0]) == 2)
    carbon, k_c2 = np.array(symbols) == "C", general["k_c2"]
    return {
        **_pick(bonds, "de_sigma de_pi de_pipi p_be1 p_be2 p_ovun1"),
        **_pick(general, "p_trip2 p_trip3 p_trip4"),
        "p_trip1": general["p_trip1"] * to_tensor((stabilised | stabilised.T).ravel(), k_c2),
        "k_c2": k_c2 * (k_c2 > _ZERO_PREFACTOR) * to_tensor(np.outer(carbon, carbon).ravel(), k_c2),
    }


def _atom_columns(general: Columns, atoms: Columns) -> Columns:
    mass = atoms["mass"]
    return {
        **_pick(general, "p_boc1 p_boc2 p_lp1 p_ovun3 p_ovun4 p_ovun6 p_ovun7 p_ovun8 p_val8 p_val9 p_val10"),
        **_pick(general, "p_pen3 p_pen4 p_coa2"),
        **_pick(atoms, "valency valency_e valency_angle p_lp2 p_ovun2 p_ovun5 p_val3 p_val5"),
        "valency_boc": torch.where(mass < conventions.LIGHT_MASS, atoms["valency_angle"], atoms["valency_boc"]),
        "light": (mass <= conventions.LIGHT_MASS).double(),
    }


def _van_der_waals_form(model: TablePotential, layout: Layout) -> VanDerWaalsForm:
    """The library's first element decides the form for all."""
    atoms, table = model.columns("atoms", np.append(0, layout.atoms)), model.loaded["atoms"]
    gamma_w, r_core, a_core = (_any_copy(atoms[name]) for name in ("gamma_w", "r_core", "a_core"))
    form, *others = map(VanDerWaalsForm, (gamma_w > 0.5).tolist(), ((r_core > 0.01) & (a_core > 0.01)).tolist())
    first = table.keys[0][0]
    if not any(form):
        raise FFEngineError(
            f"{table.sources[0]}: {first} has neither van der Waals shielding (gamma_w > 0.5) nor an inner wall"
        )
    if differing := [symbol for symbol, other in zip(layout.symbols, others, strict=True) if other != form]:
        warnings.warn(
            f"The library mixes van der Waals forms: that of {', '.join(differing)} differs from that of its first "
            f"element, {first} (shielding {'on' if form.shielded else 'off'}, inner wall "
            f"{'on' if form.inner_wall else 'off'}). As in LAMMPS, the form of {first} applies to every pair.",
            FFEngineWarning,
            stacklevel=1,
        )
    return form


def _pair_columns(general: Columns, mixed: Columns, form: VanDerWaalsForm) -> Columns:
    columns = _pick(general, "taper_lower taper_upper") | _pick(mixed, "d_vdw alpha")
    columns["r_vdw"] = mixed["r_vdw"].clamp(min=_SMALL)
    columns["coulomb_shield"] = mixed["gamma"].clamp(min=_SMALL) ** -3
    if form.shielded:
        columns |= {"p_vdw1": general["p_vdw1"], "vdw_shield": mixed["gamma_w"].clamp(min=_SMALL) ** -general["p_vdw1"]}
    if form.inner_wall:
        walled = mixed["r_core"] > 0
        columns |= {"r_core": torch.where(walled, mixed["r_core"], 1.0), "e_core": mixed["e_core"] * walled}
        columns["a_core"] = mixed["a_core"]
    return columns
