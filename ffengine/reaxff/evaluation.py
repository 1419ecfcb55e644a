"""One evaluation of ReaxFF: find the interactions, gather their inputs, and call the formulas."""

from __future__ import annotations

from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.compiled import to_array, to_tensor
from ffengine.core.energy import Term
from ffengine.core.geometry import Angles, angles_between, dot, separations, take
from ffengine.core.neighbours import Neighbours
from ffengine.core.pair_sums import Equilibration, PairSums, direct_sums, tabulated_sums
from ffengine.core.table_potential import Coefficients
from ffengine.reaxff import angle_terms, bond_terms, lists, nonbonded, torsion_terms
from ffengine.reaxff.bond_orders import coordination, corrected_orders
from ffengine.reaxff.conventions import ANGLE_MIN_ORDER, BOND_RANGE, LIGHT_MASS
from ffengine.reaxff.field import Field
from ffengine.reaxff.functions import product
from ffengine.reaxff.hydrogen_bonds import hydrogen_bond_energy


class Evaluation:
    """Holds the bond orders of a batch, from which each family of terms follows."""

    def __init__(self, batch: Batch, field: Field, kinds: np.ndarray):
        self.batch, self.field, self.kinds = batch, field, kinds
        self.neighbours = Neighbours.of(batch, field.cutoff)
        self.sites = self.neighbours.sites(batch)
        self.atom = self._coefficients(field.atoms, kinds, np.arange(batch.n_atoms))

        limits = np.full_like(field.bond_ranges, min(BOND_RANGE, field.cutoff))
        self.bond_sites = self.neighbours.select(batch, self.sites, kinds, field.bond_ranges, limits)
        self.bonded = self.neighbours.atom[self.bond_sites]
        self.bond_kinds = self._pair_kinds(self.bonded)
        self.bond = self._coefficients(field.bonds, self.bond_kinds, self.bonded[0])
        self.vectors, self.lengths = separations(self.sites, self._tensor(self.bond_sites), field.dtype)
        directions = self.vectors / self.lengths
        self.arms = torch.cat([directions, -directions], dim=1)

        self.bonds = corrected_orders(self.lengths, self._tensor(self.bonded), self.bond, self.atom)
        self.orders = to_array(self.bonds.order)
        self.state = coordination(self.bonds, self.atom)

    def bond_terms(self, lammps_forces: bool) -> dict[str, Term]:
        bonds, state, field = self.bonds, self.state, self.field
        energies = bond_terms.bond_energy(bonds, self.bond)
        held = None
        if lammps_forces and (field.layout.masses > LIGHT_MASS).any():
            held = coordination(corrected_orders(self.lengths.detach(), bonds.atoms, self.bond, self.atom), self.atom)
        lone_pair, over, under = bond_terms.coordination_energies(bonds, state, self.bond, self.atom, held)
        triple = field.stabilised_pairs[self.bond_kinds] & (self.orders >= bond_terms.TRIPLE_BOND_MIN_ORDER)
        if triple.any():
            chosen, ends, p = self._multiple_bonds(triple)
            order, total, excess = take(bonds.order, chosen), take(state.total, ends), take(state.excess, ends)
            energies = energies.index_add(0, chosen, bond_terms.triple_bond_energy(order, total, excess, p))
        carbon = field.carbon_pairs[self.bond_kinds] & (self.orders > bond_terms.C2_MIN_ORDER)
        if carbon.any():
            chosen, ends, p = self._multiple_bonds(carbon)
            correction = bond_terms.c2_energy(take(bonds.order, chosen), take(state.excess, ends), p)
            lone_pair = lone_pair.index_add(0, ends.view(-1), correction.view(-1))
        return {
            "bond": Term(energies, bonds.atoms),
            "lone_pair": Term(lone_pair),
            "over_coordination": Term(over),
            "under_coordination": Term(under),
        }

    def angle_and_torsion_terms(self) -> dict[str, Term]:
        field, layout = self.field, self.field.layout
        angles, torsions = lists.angles_and_torsions(
            self.bonded.ravel(),
            self.orders,
            to_array(self.vectors),
            self.kinds,
            layout.angles,
            field.no_angle_row,
            layout.torsions,
        )
        arms, bonds, ends, centres, _ = self._tensor(angles).split([2, 2, 2, 1, 1])
        p = self._coefficients(field.angles, angles[7], angles[6])
        geometry = angles_between(*take(self.arms, arms).unbind(1))
        # The floor only matters in float32, where an order just above the threshold can round onto it.
        excess_orders = torch.threshold(self.bonds.order - ANGLE_MIN_ORDER, 1e-20, 1e-20)
        orders = take(excess_orders, bonds)
        per_atom = angle_terms.centre_factors(self.bonds, self.state, self.atom)
        centre = angle_terms.Centre(*(take(values, centres[0]) for values in per_atom))
        angle = torch.atan2(geometry.sin, geometry.cos)
        return {
            "angle": Term(angle_terms.valence_energy(angle, orders, centre, p), centres),
            "penalty": Term(angle_terms.penalty_energy(orders, centre, p), centres),
            "coalition": Term(angle_terms.coalition_energy(orders, take(self.state.total, ends), centre, p), centres),
            **self._torsion_terms(torsions, geometry, excess_orders),
        }

    def _torsion_terms(self, torsions: np.ndarray, geometry: Angles, excess_orders: Tensor) -> dict[str, Term]:
        if not torsions.size:
            return {"torsion": self._nothing(), "conjugation": self._nothing()}
        angles, bonds, centres, _, sign = self._tensor(torsions).split([2, 3, 2, 1, 1])
        p = self._coefficients(self.field.torsions, torsions[7], torsions[5])
        cos = dot(*take(geometry.normal, angles).unbind(1)) * sign[0]
        sines, orders = product(take(geometry.sin, angles)), take(excess_orders, bonds)
        central_pi, angle_excess = take(self.bonds.pi, bonds[1]), take(self.state.angle_excess, centres).sum(0)
        return {
            "torsion": Term(torsion_terms.torsion_energy(cos, sines, orders, central_pi, angle_excess, p), centres),
            "conjugation": Term(torsion_terms.conjugation_energy(cos, sines, orders, p), centres),
        }

    def hydrogen_bond_term(self) -> Term:
        field, origin, rows = self.field, self.bonded.ravel(), self.field.hydrogen_bond_rows
        arms = lists.donor_arms(origin, self.orders, self.kinds, rows)
        if not arms.size:
            return self._nothing()
        arms, starts = lists.arms_by_atom(arms, origin, self.batch.n_atoms)
        ranges = field.hydrogen_bond_ranges
        pairs = self.neighbours.select(self.batch, self.sites, self.kinds, ranges, ranges)
        found = lists.hydrogen_bonds(arms, starts, self.bond_sites, pairs, self.neighbours.atom, self.kinds, rows)
        site_pairs, donors, hydrogens, _ = self._tensor(found).split([2, 1, 1, 1])
        arm = self._tensor(arms[found[2]])
        vectors, distance = separations(self.sites, site_pairs, field.dtype)
        cos = dot(vectors, take(self.arms, arm)) / distance
        order = take(self.bonds.order.repeat(2), arm)
        p = self._coefficients(field.hydrogen_bonds, found[4], found[3])
        return Term(hydrogen_bond_energy(order, distance, cos, p), hydrogens)

    def pair_sums(self, equilibrate: bool, charge_response: bool) -> PairSums:
        batch, field = self.batch, self.field
        equilibration = Equilibration(self.atom.chi, 2 * self.atom.eta, charge_response) if equilibrate else None
        if batch.first_order and self.sites.is_cpu:
            return tabulated_sums(batch, self.neighbours, self.sites, field.pair_tables, self.kinds, equilibration)

        def formula(distance: Tensor, pairs: np.ndarray) -> tuple[Tensor, Tensor]:
            p = self._coefficients(field.pairs, self._pair_kinds(pairs), pairs[0])
            return nonbonded.pair_formula(distance, p, field.layout)

        return direct_sums(batch, self.neighbours, self.sites, formula, equilibration, field.dtype)

    def _pair_kinds(self, pairs: np.ndarray) -> np.ndarray:
        return self.kinds[pairs[0]] * self.field.n_kinds + self.kinds[pairs[1]]

    def _multiple_bonds(self, mask: np.ndarray) -> tuple[Tensor, Tensor, SimpleNamespace]:
        chosen = np.flatnonzero(mask)
        ends = self.bonded.take(chosen, axis=1)
        p = self._coefficients(self.field.multiple_bonds, np.zeros_like(chosen), ends[0])
        return self._tensor(chosen), self._tensor(ends), p

    def _coefficients(self, table: Coefficients, kinds: np.ndarray, atoms: np.ndarray) -> SimpleNamespace:
        """Each interaction's coefficients, from the copy of the structure that ``atoms`` lie in."""
        structures = self.batch.structure[self._tensor(atoms)] if table.n_copies > 1 else None
        return table.take(self._tensor(kinds), structures)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return to_tensor(array, self.sites)

    def _nothing(self) -> Term:
        return Term(self.vectors.new_zeros(self.batch.n_atoms))
