"""One evaluation of ReaxFF: find the interactions, and pass them with their coefficients through the stages."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.charge_transfer import SoftBonds, reference_charges
from ffengine.core.compiled import to_array, to_tensor
from ffengine.core.energy import Term
from ffengine.core.neighbours import Neighbours
from ffengine.core.pair_sums import Equilibration, PairSource, pair_sums
from ffengine.core.table_potential import Coefficients, Rows
from ffengine.reaxff import lists, nonbonded, stages
from ffengine.reaxff.conventions import LIGHT_MASS
from ffengine.reaxff.field import Field


class Evaluation:
    """Holds the bond orders of a batch, from which the terms follow."""

    def __init__(self, batch: Batch, field: Field, kinds: np.ndarray):
        self._batch, self._field, self._kinds = batch, field, kinds
        self._neighbours = Neighbours.of(batch, field.cutoff)
        self._sites = self._neighbours.sites(batch)
        self._points = self._sites.T
        every_atom = np.arange(batch.n_atoms)
        self._atom_rows = self._rows(field.atoms, kinds, every_atom)
        self._chi, self._eta = vars(self._rows(field.charges, kinds, every_atom).gather()).values()

        self._bond_sites = self._neighbours.select(batch, self._sites, kinds, field.bond_ranges, field.bond_limits)
        self._bonded = self._neighbours.atom[self._bond_sites]
        self._bond_kinds = self._pair_kinds(self._bonded)
        self.bonded = self._tensor(self._bonded)
        self._lengths: Tensor | None = None  # of the bonds, where switches need them
        self._directions, self.orders = self._bond_orders(self._points)

    def bonded_terms(self, lammps_forces: bool) -> dict[str, Term]:
        field, neighbours = self._field, self._neighbours
        sizes = self._batch.cache.setdefault(lists.Search, {})
        search = lists.Search(self._bonded, self._listed_orders(), self._kinds, sizes, field.thresholds)
        angles, torsions = search.angles_and_torsions(
            field.angle_rows, field.torsion_rows, self._bond_sites, to_array(self._sites)
        )
        ranges = field.hydrogen_bond_ranges
        hydrogen_bonds = search.hydrogen_bonds(
            field.hydrogen_bond_rows,
            self._bond_sites,
            neighbours.atom,
            lambda: neighbours.select(self._batch, self._sites, self._kinds, ranges, ranges),
        )
        stray_derivative = lammps_forces and (field.masses > LIGHT_MASS).any()
        energies = stages.bonded_energies(
            self._points,
            self._directions,
            self.orders,
            self._bond_orders(self._points.detach())[1] if stray_derivative else None,
            self._lengths,
            self._atom_rows,
            stages.Interactions(self.bonded, self._rows(field.bonds, self._bond_kinds, self._bonded[0])),
            self._interactions(field.angles, angles),
            self._interactions(field.torsions, torsions),
            self._interactions(field.hydrogen_bonds, hydrogen_bonds),
            summed=self._batch.first_order,
        )
        return dict(zip(stages.BONDED_TERMS, map(Term, energies.unbind()), strict=True))

    def nonbonded_terms(self, charge_model: str, charge_response: bool) -> tuple[dict[str, Term], Tensor]:
        """The terms, and the charges."""
        field, constants = self._field, self._field.charge_constants
        source = PairSource(self._pair_energies, lambda: field.pair_tables, self._kinds)
        bonds = solved = self._soft_bonds(self._points) if charge_model == "acks2" else None
        if bonds and not charge_response and not self._batch.first_order:  # the tabulated route holds them itself
            solved = self._soft_bonds(self._points.detach())
        equilibration = Equilibration(self._chi, 2 * self._eta, charge_response, solved)
        sums = pair_sums(
            self._batch, self._neighbours, self._sites, source, None if charge_model == "none" else equilibration
        )
        coulomb = nonbonded.coulomb_energy(sums.charges, sums.potential, constants)
        polarization = nonbonded.polarization_energy(sums.charges, self._chi, self._eta, constants)
        if bonds and sums.transfer_potential is not None:
            moved = sums.charges - reference_charges(self._batch)
            at_atoms, along_bonds = nonbonded.transfer_energies(moved, sums.transfer_potential, bonds, constants)
            polarization, coulomb = polarization + at_atoms, coulomb + along_bonds  # as LAMMPS books them
        return {
            "van_der_waals": sums.energy,
            "coulomb": Term(coulomb),
            "polarization": Term(polarization),
        }, sums.charges

    def _listed_orders(self) -> np.ndarray:
        """The bond orders that decide which interactions exist."""
        return to_array(self.orders[0])

    def _pair_energies(self, points: Tensor, sites: Tensor, atoms: np.ndarray) -> tuple[Tensor, Tensor]:
        rows = self._rows(self._field.pairs, self._pair_kinds(atoms), atoms[0])
        return stages.pair_energies(points, sites, rows, self._field.van_der_waals)

    def _soft_bonds(self, points: Tensor) -> SoftBonds:
        ranges = self._field.softness_ranges
        limits = np.minimum(np.ceil(ranges), self._field.cutoff)
        sites = self._neighbours.select(self._batch, self._sites, self._kinds, ranges, limits)
        atoms = self._neighbours.atom[sites]
        rows = self._rows(self._field.softness, self._pair_kinds(atoms), atoms[0])
        return SoftBonds(self._tensor(atoms), stages.pair_softness(points, self._tensor(sites), rows))

    def _bond_orders(self, points: Tensor) -> tuple[Tensor, Tensor]:
        rows = self._rows(self._field.bond_orders, self._bond_kinds, self._bonded[0])
        return stages.bond_orders(points, self._tensor(self._bond_sites), self.bonded, rows, self._atom_rows)

    def _pair_kinds(self, pairs: np.ndarray) -> np.ndarray:
        return self._kinds[pairs[0]] * self._field.n_kinds + self._kinds[pairs[1]]

    def _interactions(self, table: Coefficients, found: np.ndarray) -> stages.Interactions:
        return stages.Interactions(self._tensor(found.T), self._rows(table, found[:, -1], found[:, -2]))

    def _rows(self, table: Coefficients, kinds: np.ndarray, atoms: np.ndarray) -> Rows:
        """Each interaction's coefficients, from the copy of the structure that ``atoms`` lie in."""
        structures = self._batch.structure[self._tensor(atoms)] if table.n_copies > 1 else None
        return table.rows(self._tensor(kinds), structures)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return to_tensor(array, self._sites)
