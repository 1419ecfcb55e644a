"""The coefficients of a ReaxFF-nn library: I-ReaxFF's mixing rules, cutoffs and switches, and the networks."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ffengine.core.compiled import to_tensor
from ffengine.core.table_potential import Coefficients, TablePotential
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.nn_library import NetworkLibrary
from ffengine.reaxff import conventions
from ffengine.reaxff.field import Columns, Field, any_copy, mix, outer
from ffengine.reaxff.layout import Layout
from ffengine.reaxff.networks import Networks
from ffengine.reaxff.nonbonded import VanDerWaalsForm


class NetworkField(Field):
    charge_constants = conventions.NN_CHARGES

    def __init__(self, model: TablePotential, layout: Layout, cutoff: float, dtype: torch.dtype):
        library = model.library
        assert isinstance(library, NetworkLibrary)
        if library.unsupported:
            raise FFEngineError(
                f"{library.path} uses {library.unsupported}, which ffengine does not evaluate. Fit the library again "
                "with another function, or use another."
            )
        self.functions = library.functions
        self.networks = {name: Networks(model.tables[name], shape) for name, shape in library.shapes.items()}
        self._cutoffs = model.columns("cutoffs", layout.bonds.ravel())
        orders = model.columns("thresholds", np.zeros(1, int))
        angle, hydrogen_bond = (float(any_copy(column)[0]) for column in orders.values())
        self.thresholds = conventions.Thresholds(angle, 0.0, 0.0, hydrogen_bond)
        super().__init__(model, layout, cutoff, dtype)

    @cached_property
    def bond_ranges(self) -> np.ndarray:
        """A bond ends at its pair's cutoff, or where its σ order falls to the cutoff of orders."""
        p = {name: any_copy(column) for name, column in self.bond_order_columns.items()}
        with np.errstate(all="ignore"):
            decays = np.log(p["order_cutoff"] / (1 + p["order_cutoff"])) / p["p_bo1"]
            faded = np.exp(p["log_r_sigma"]) * decays ** (1 / p["p_bo2"])
        return np.fmin(self.bond_limits, faded.reshape(self.n_kinds, self.n_kinds))

    @cached_property
    def bond_limits(self) -> np.ndarray:
        return any_copy(self._cutoffs["bond"]).reshape(self.n_kinds, self.n_kinds)

    @cached_property
    def angle_ranges(self) -> np.ndarray:
        """By kind of pair: the length up to which a bond counts in angles, torsions and hydrogen bonds."""
        return any_copy(self._cutoffs["angle"])

    @cached_property
    def hydrogen_bond_ranges(self) -> np.ndarray:
        """The range applies between donor and acceptor, so the hydrogen may be further by the length of its bond."""
        to_donors = self.angle_ranges.reshape(self.n_kinds, self.n_kinds, 1)
        reach = ((conventions.HYDROGEN_BOND_RANGE + to_donors) * (self.hydrogen_bond_rows > 0)).max(axis=0)
        return np.minimum(np.maximum(reach, reach.T), self.cutoff)

    @cached_property
    def bond_depths(self) -> Coefficients:
        return Coefficients({"de_sigma": self._de_sigma}, self.dtype)

    def _tabulated_formula(self, distance: Tensor, kind: Tensor) -> tuple[Tensor, Tensor]:
        energy, coupling = super()._tabulated_formula(distance, kind)
        if taper := self.networks.get("van_der_waals_network"):
            rows = self.layout.bonds.ravel()[kind.expand(distance.shape).flatten().numpy()].clip(0)
            energy = energy * taper(distance.view(1, -1), rows).view(distance.shape)
        return energy, coupling

    def _van_der_waals_form(self, model: TablePotential) -> VanDerWaalsForm:
        return VanDerWaalsForm(shielded=True, inner_wall=False, tapered="van_der_waals_network" not in self.networks)

    def _mix(self, atoms: Columns, off_diagonal: Columns) -> Columns:
        """A like pair has its element's values, and any other its own row, whatever their signs."""
        like = to_tensor(np.eye(self.n_kinds, dtype=bool).ravel(), atoms["mass"])
        own = {name: torch.where(like, outer(atoms[name], torch.add) / 2, x) for name, x in off_diagonal.items()}
        return mix(atoms, {}) | own

    def _present(self, atoms: Columns, mixed: Columns, radius: str) -> Tensor:
        return mixed[radius] > 0

    def _correction_flags(self, bonds: Columns) -> tuple[Tensor, Tensor, Tensor]:
        f1, f4_f5 = (bonds[flag] >= conventions.NN_SWITCHED_OFF for flag in ("correct_overcoordination", "correct_13"))
        return f1, f4_f5, f4_f5

    def _apply_conventions(self, tables: dict[str, Columns]) -> None:
        atoms, bonds, angles, torsions = (tables[name] for name in ("atoms", "bonds", "angles", "torsions"))
        one = torch.ones_like(atoms["valency"])
        atoms |= {"light": one, "surplus_ignored": one, "pair_window": one * np.inf}
        self._de_sigma, zero = bonds["de_sigma"], torch.zeros_like(bonds["de_sigma"])
        replaced = ("de_sigma", "de_pi", "de_pipi") if self.functions.energy else ()
        bonds |= dict.fromkeys(("p_trip1", "k_c2", *replaced), zero)
        angles["plateau"] = angles["p_val1"]
        torsions["conjugation_floor"] = (-torsions["p_cot2"] * (self.thresholds.angle - 1.5) ** 2).exp()

        heavy = np.array(self.layout.symbols) != "H"
        self.angle_rows *= heavy[:, None, None] & self._has_energy(angles, "p_val1 p_pen1 p_coa1")[self.angle_rows]
        self.torsion_rows *= np.outer(heavy, heavy)[:, :, None]
        self.hydrogen_bond_rows *= self._has_energy(tables["hydrogen_bonds"], "p_hb1")[self.hydrogen_bond_rows]
