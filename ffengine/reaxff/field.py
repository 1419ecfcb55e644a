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
    """The coefficients for one set of elements. The kind of a pair is ``first kind × n_kinds + second kind``.

    The private methods hold what is particular to LAMMPS.
    """

    thresholds, charge_constants = conventions.LAMMPS_THRESHOLDS, conventions.LAMMPS_CHARGES

    def __init__(self, model: TablePotential, layout: Layout, cutoff: float, dtype: torch.dtype):
        self.layout, self.n_kinds, self.cutoff = layout, len(layout.symbols), cutoff
        self.dtype, self.device = dtype, model.device
        general, atoms = model.columns("general", np.zeros(1, int)), model.columns("atoms", layout.atoms)
        bonds = model.columns("bonds", layout.bonds.ravel())
        self.mixed = mixed = self._mix(atoms, model.columns("off_diagonal", layout.off_diagonal.ravel()))
        self.masses, self.van_der_waals = any_copy(atoms["mass"]), self._van_der_waals_form(model)

        # Rows that can give no energy, nor a gradient to a parameter, become row 0, and are never listed.
        angles, self.angle_rows = _rows_in_use(model, "angles", layout.angles)
        torsions, self.torsion_rows = _rows_in_use(model, "torsions", layout.torsions)
        hydrogen_bonds, self.hydrogen_bond_rows = _rows_in_use(model, "hydrogen_bonds", layout.hydrogen_bonds)
        self.torsion_rows *= self._has_energy(torsions, "v1 v2 v3 p_cot1")[self.torsion_rows]
        role = any_copy(atoms["hbond_role"]).astype(int)
        polar, hydrogen = role == conventions.ACCEPTOR_ROLE, role == conventions.HYDROGEN_ROLE
        defined = (any_copy(hydrogen_bonds["r_hb"]) > 0)[self.hydrogen_bond_rows]
        self.hydrogen_bond_rows *= defined & polar[:, None, None] & hydrogen[:, None] & polar

        one = torch.ones_like(general["p_vdw1"])
        least = {"angle_order": one * self.thresholds.angle, "hydrogen_bond_order": one * self.thresholds.hydrogen_bond}
        tables = {
            "atoms": _atom_columns(general, atoms),
            "bonds": _bond_energy_columns(general, bonds, layout.symbols, self.masses) | least,
            "angles": _pick(general, "p_val6 p_pen2 p_coa3 p_coa4") | angles,
            "torsions": _pick(general, "p_tor2 p_tor3 p_tor4 p_cot2") | torsions,
            "hydrogen_bonds": hydrogen_bonds,
        }
        self._apply_conventions(tables)
        self.atoms, self.bonds, self.angles, self.torsions, self.hydrogen_bonds = (
            Coefficients(columns, dtype) for columns in tables.values()
        )
        self.bond_order_columns = self._order_columns(general, atoms, bonds, mixed)
        self._pair_columns = _pair_columns(general, mixed, self.van_der_waals)
        self._pair_columns["charge_coupling"] = one * self.charge_constants.coupling
        if self.van_der_waals.low_gradient:
            self._pair_columns |= _low_gradient_columns(model, layout, general)
        self._softness_columns = _pick(general, "bond_softness") | _pick(mixed, "softness_cutoff")
        self.charges = Coefficients(_pick(atoms, "chi eta"), dtype)
        self.bond_orders = Coefficients(self.bond_order_columns, dtype)
        self.pairs = Coefficients(self._pair_columns, dtype)

    @cached_property
    def bond_limits(self) -> np.ndarray:
        """[kinds, kinds]: a bound on ``bond_ranges`` that no fit changes."""
        return np.full((self.n_kinds, self.n_kinds), min(conventions.BOND_RANGE, self.cutoff))

    @cached_property
    def softness(self) -> Coefficients:
        return Coefficients(self._softness_columns, self.dtype)

    @cached_property
    def softness_ranges(self) -> np.ndarray:
        """[kinds, kinds]: how far ACKS2 moves charge, in Å."""
        return any_copy(self._softness_columns["softness_cutoff"].clamp(0, self.cutoff)).reshape(self.n_kinds, -1)

    @cached_property
    def bond_ranges(self) -> np.ndarray:
        """[kinds, kinds]: a distance, in Å, beyond which a pair's bond order is under the cutoff."""
        reach = min(conventions.BOND_RANGE, self.cutoff)
        distances = torch.arange(1, math.ceil(reach / _SCREEN_STEP) + 1, device=self.device).double() * _SCREEN_STEP
        with torch.no_grad():
            kinds = torch.arange(self.n_kinds**2, device=self.device)[:, None]
            p = Coefficients({name: x[:1] for name, x in self.bond_order_columns.items()}, torch.float64).take(kinds)
            bonded = uncorrected_orders(distances, p).sum(0) >= p.order_cutoff
        ranges = to_array((bonded * distances).amax(1)) + _SCREEN_STEP
        return np.minimum(ranges, reach).reshape(self.n_kinds, self.n_kinds)

    @cached_property
    def hydrogen_bond_ranges(self) -> np.ndarray:
        """[kinds, kinds]: the range between a hydrogen and an acceptor, and zero for other pairs."""
        possible = self.hydrogen_bond_rows.any(axis=0)
        return np.where(possible | possible.T, min(conventions.HYDROGEN_BOND_RANGE, self.cutoff), 0.0)

    @cached_property
    def pair_tables(self) -> np.ndarray:
        kinds = np.arange(self.n_kinds**2).reshape(self.n_kinds, self.n_kinds)
        return tabulate(self._tabulated_formula, np.minimum(kinds, kinds.T), self.cutoff)

    def _tabulated_formula(self, distance: Tensor, kind: Tensor) -> tuple[Tensor, Tensor]:
        columns = {name: x[:1].detach().cpu() for name, x in self._pair_columns.items()}
        return pair_formula(distance, Coefficients(columns, torch.float64).take(kind), self.van_der_waals)

    @staticmethod
    def _has_energy(table: Columns, prefactors: str) -> np.ndarray:
        columns = _pick(table, prefactors).values()
        return np.any([(any_copy(column) != 0) | column.requires_grad for column in columns], axis=0)

    def _van_der_waals_form(self, model: TablePotential) -> VanDerWaalsForm:
        return _form_of_first_element(model, self.layout)

    def _mix(self, atoms: Columns, off_diagonal: Columns) -> Columns:
        return mix(atoms, off_diagonal)

    def _present(self, atoms: Columns, mixed: Columns, radius: str) -> Tensor:
        """Which pairs have the part of a bond with this radius."""
        return outer(atoms[radius], torch.minimum) > 0

    def _correction_flags(self, bonds: Columns) -> tuple[Tensor, Tensor, Tensor]:
        """Which pairs' orders get the factor f1, which f4 f5, and whose π orders get f1 twice."""
        f1, f4_f5 = (bonds[flag] >= conventions.SWITCHED_OFF for flag in ("correct_overcoordination", "correct_13"))
        return f1, f4_f5, f1

    def _apply_conventions(self, tables: dict[str, Columns]) -> None:
        atoms, angles = tables["atoms"], tables["angles"]
        mass, zero = atoms["mass"], torch.zeros_like(atoms["mass"])
        atoms["valency_boc"] = torch.where(mass < conventions.LIGHT_MASS, atoms["valency_angle"], atoms["valency_boc"])
        atoms |= {"light": (mass <= conventions.LIGHT_MASS).double(), "surplus_ignored": zero, "pair_window": zero}
        angles["plateau"] = angles["p_val1"].relu()
        self.angle_rows *= (any_copy(angles["p_val1"].abs()) > _ZERO_PREFACTOR)[self.angle_rows]

    def _order_columns(self, general: Columns, atoms: Columns, bonds: Columns, mixed: Columns) -> Columns:
        cutoff = general["bond_order_cutoff"] / 100
        columns = {"order_cutoff": cutoff, "p_boc2": general["p_boc2"], "p_boc4": mixed["p_boc4"]}
        for component, (decay, power) in _COMPONENTS.items():
            present = self._present(atoms, mixed, f"r_{component}")
            columns[f"height_{component}"] = present * (1 + cutoff * (component == "sigma"))
            columns[f"log_r_{component}"] = torch.where(present, mixed[f"r_{component}"], 1.0).log()
            columns[decay], columns[power] = bonds[decay] * present, bonds[power] * present
        f1, f4_f5, twice = self._correction_flags(bonds)
        columns["p_boc3"] = mixed["p_boc3"] * f4_f5
        columns["p_boc5"] = torch.where(f4_f5, mixed["p_boc5"], -40.0)  # these two make f4 = f5 = 1
        return columns | {"correct_overcoordination": f1.double(), "correct_pi_twice": twice.double()}


def _rows_in_use(model: TablePotential, table: str, rows: np.ndarray) -> tuple[Columns, np.ndarray]:
    """The rows that occur, after a row of zeros, and the look-up array renumbered to match."""
    used, renumbered = np.unique(np.append(rows, -1), return_inverse=True)
    return model.columns(table, used), renumbered[:-1].reshape(rows.shape)


def any_copy(column: Tensor) -> np.ndarray:
    """A column's values; the copies of a table are all equal."""
    return to_array(column[0])


def _pick(columns: Columns, names: str) -> Columns:
    return {name: columns[name] for name in names.split()}


def outer(column: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """A per-element column as a per-pair one, combined over the two elements."""
    return combine(column[:, :, None], column[:, None, :]).flatten(1)


def _root(products: Tensor) -> Tensor:
    """A square root whose derivative at zero is finite."""
    return torch.where(products == 0, 1.0, products).sqrt() * (products != 0)


def mix(atoms: Columns, off_diagonal: Columns) -> Columns:
    """Geometric means, but arithmetic ones of the bond radii. A positive off-diagonal value replaces the mean."""
    names = ("p_boc3", "p_boc4", "p_boc5", "d_vdw", "r_vdw", "alpha", "gamma_w", "gamma", "r_core", "e_core", "a_core")
    products = outer(torch.cat([atoms[name] for name in names]), torch.mul)
    mixed = dict(zip(names, _root(products).chunk(len(names)), strict=True))
    mixed |= {name: outer(atoms[name], torch.add) / 2 for name in ("r_sigma", "r_pi", "r_pipi", "softness_cutoff")}
    return mixed | {name: torch.where(value > 0, value, mixed[name]) for name, value in off_diagonal.items()}


def _bond_energy_columns(general: Columns, bonds: Columns, symbols: list[str], masses: np.ndarray) -> Columns:
    carbon_mass, oxygen_mass = (masses == mass for mass in conventions.CARBON_OXYGEN_MASSES)
    stabilised = np.outer(carbon_mass, oxygen_mass) | (int(any_copy(general["triple_bond_flag"])[0]) == 2)
    carbon, k_c2 = np.array(symbols) == "C", general["k_c2"]
    return {
        **_pick(bonds, "de_sigma de_pi de_pipi p_be1 p_be2"),
        "over_strength": bonds["p_ovun1"] * bonds["de_sigma"],
        **_pick(general, "p_trip2 p_trip3 p_trip4"),
        "p_trip1": general["p_trip1"] * to_tensor((stabilised | stabilised.T).ravel(), k_c2),
        "k_c2": k_c2 * (k_c2 > _ZERO_PREFACTOR) * to_tensor(np.outer(carbon, carbon).ravel(), k_c2),
    }


def _atom_columns(general: Columns, atoms: Columns) -> Columns:
    return {
        **_pick(general, "p_boc1 p_boc2 p_lp1 p_ovun3 p_ovun4 p_ovun6 p_ovun7 p_ovun8 p_val8 p_val9 p_val10"),
        **_pick(general, "p_pen3 p_pen4 p_coa2"),
        **_pick(atoms, "mass valency valency_e valency_angle valency_boc p_lp2 p_ovun2 p_ovun5 p_val3 p_val5"),
    }


def _form_of_first_element(model: TablePotential, layout: Layout) -> VanDerWaalsForm:
    """The library's first element decides the form for all."""
    atoms, table = model.columns("atoms", np.append(0, layout.atoms)), model.loaded["atoms"]
    gamma_w, r_core, a_core = (any_copy(atoms[name]) for name in ("gamma_w", "r_core", "a_core"))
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
    if layout.low_gradient_atoms is not None and not form.inner_wall:
        raise FFEngineError(
            f"{table.sources[0]}: the library has low-gradient dispersion, but {first} has no inner wall, without "
            "which LAMMPS leaves the dispersion out. Give r_core and a_core over 0.01; e_core may be zero."
        )
    return form._replace(low_gradient=layout.low_gradient_atoms is not None)


def _low_gradient_columns(model: TablePotential, layout: Layout, general: Columns) -> Columns:
    """Geometric means; a pair's own coefficient replaces the mean unless it is negative."""
    assert layout.low_gradient_atoms is not None
    atoms, rows = model.columns("low_gradient_atoms", layout.low_gradient_atoms), layout.low_gradient_pairs.ravel()
    stated = model.columns("low_gradient_pairs", rows)["c_lg"]
    mean = _root(outer(atoms["c_lg"], torch.mul))
    return {
        "c_lg": torch.where(to_tensor(rows >= 0, stated) & (stated >= 0), stated, mean),
        "lg_shield": (2 * general["lg_scale"]) ** 6 * outer(atoms["r_lg"], torch.mul) ** 3,
    }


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
