"""The fused parts of an evaluation: they gather each formula's inputs and sum its energies onto atoms.

Bond orders come first, because they decide which angles, torsions and hydrogen bonds exist.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import NamedTuple

import torch
from torch import Tensor

from ffengine.core.fusion import fused
from ffengine.core.geometry import Angles, add_at, angles_between, dot, separations, share_among, take
from ffengine.core.table_potential import Rows
from ffengine.reaxff import angle_terms, bond_terms, torsion_terms
from ffengine.reaxff.bond_orders import (
    Bonds,
    Coordination,
    coordination,
    corrected_orders,
    cut_off,
    switch_off,
    uncorrected_orders,
)
from ffengine.reaxff.functions import order_switch, product
from ffengine.reaxff.hydrogen_bonds import hydrogen_bond_energy, switched_geometry
from ffengine.reaxff.nonbonded import VanDerWaalsForm, pair_formula, softness

BONDED_TERMS = (
    "bond", "lone_pair", "over_coordination", "under_coordination", "angle", "penalty", "coalition", "torsion",
    "conjugation", "hydrogen_bond",
)  # fmt: skip


class Interactions(NamedTuple):
    fields: Tensor  # [k, n] integers, as in ``lists``
    rows: Rows


class Arms(NamedTuple):
    """The bonds as angles, torsions and hydrogen bonds see them. The last three are for I-ReaxFF's switches."""

    orders: Tensor  # less the threshold of angles
    weights: Tensor | None = None
    donor_weights: Tensor | None = None
    lengths: Tensor | None = None

    @classmethod
    def of(cls, bonds: Bonds, lengths: Tensor | None, p: SimpleNamespace) -> Arms:
        # For listed bonds the floor matters only in float32, where an order can round onto the threshold.
        orders = (bonds.order - p.angle_order).clamp(min=1e-20)
        if lengths is None:
            return cls(orders)
        weights, donor_weights = (order_switch(bonds.order, x) for x in (p.angle_order, p.hydrogen_bond_order))
        return cls(orders, weights, donor_weights, lengths)

    def weigh(self, energy: Tensor, chosen: Tensor) -> Tensor:
        return energy if self.weights is None else energy * product(take(self.weights, chosen))


@fused
def bond_orders(points: Tensor, sites: Tensor, atoms: Tensor, bond: Rows, atom: Rows) -> tuple[Tensor, Tensor]:
    """Unit vectors [3, bonds] and orders [4, bonds] of the bonds between ``sites``, which stand for ``atoms``."""
    vectors, lengths = separations(points, sites, bond.matrix.dtype)
    p = bond.gather()
    return vectors / lengths, corrected_orders(cut_off(uncorrected_orders(lengths, p), p), atoms, p, atom.gather())


@fused
def switched_orders(points: Tensor, sites: Tensor, bond: Rows) -> tuple[Tensor, Tensor, Tensor]:
    """Unit vectors, lengths, and the three uncorrected orders, as I-ReaxFF cuts them off."""
    vectors, lengths = separations(points, sites, bond.matrix.dtype)
    p = bond.gather()
    return vectors / lengths, lengths, switch_off(uncorrected_orders(lengths, p), p)


@fused
def classical_correction(parts: Tensor, atoms: Tensor, bond: Rows, atom: Rows) -> Tensor:
    return corrected_orders(parts, atoms, bond.gather(), atom.gather())


@fused
def bonded_energies(
    points: Tensor,
    directions: Tensor,
    orders: Tensor,
    held_orders: Tensor | None,
    lengths: Tensor | None,
    atom_rows: Rows,
    bond_list: Interactions,
    angles: Interactions,
    torsions: Interactions,
    hydrogen_bonds: Interactions,
) -> Tensor:
    """``BONDED_TERMS`` per atom, [terms, atoms]. With the bonds' ``lengths``, thresholds are I-ReaxFF's switches."""
    atom, p = atom_rows.gather(), bond_list.rows.gather()
    bonds = Bonds(bond_list.fields, atom.valency, *orders.unbind())
    state, arms = coordination(bonds, atom), Arms.of(bonds, lengths, p)
    held = None if held_orders is None else coordination(Bonds(bonds.atoms, atom.valency, *held_orders.unbind()), atom)
    bond = bond_terms.bond_energy(bonds, p) + bond_terms.triple_bond_energy(bonds, state, p)
    lone_pair, over, under = bond_terms.coordination_energies(bonds, state, p, atom, held)
    first_arm, second_arm = take(directions, angles.fields[:2]).unbind(1)
    geometry = angles_between(first_arm, second_arm * angles.fields[2])
    return torch.stack(
        [
            bonds.sum_at_atoms(bond / 2),
            lone_pair + bond_terms.c2_energy(bonds, state, p),
            over,
            under,
            *_angle_energies(angles, geometry, bonds, arms, state, atom),
            *_torsion_energies(torsions, geometry, bonds, arms, state),
            _hydrogen_bond_energies(hydrogen_bonds, points, directions, bonds, arms),
        ]
    )


def _angle_energies(
    angles: Interactions, geometry: Angles, bonds: Bonds, arms: Arms, state: Coordination, atom: SimpleNamespace
) -> list[Tensor]:
    orders, ends, centres = take(arms.orders, angles.fields[:2]), angles.fields[3:5], angles.fields[5]
    factors = angle_terms.centre_factors(bonds, bonds.order if arms.weights is None else arms.orders, state, atom)
    centre = angle_terms.Centre(*(take(values, centres) for values in factors))
    p = angles.rows.gather()
    energies = (
        angle_terms.valence_energy(geometry.sin.atan2(geometry.cos), orders, centre, p),
        angle_terms.penalty_energy(orders, centre, p),
        angle_terms.coalition_energy(orders, take(state.total, ends), centre, p),
    )
    return [add_at(arms.weigh(energy, angles.fields[:2]), centres, bonds.per_atom) for energy in energies]


def _torsion_energies(
    torsions: Interactions, geometry: Angles, bonds: Bonds, arms: Arms, state: Coordination
) -> list[Tensor]:
    fields, p = torsions.fields, torsions.rows.gather()
    angles, sign, chain, centres = fields[:2], fields[2], fields[3:6], fields[6:8]
    cos = dot(*take(geometry.normal, angles).unbind(1)) * sign
    sines, orders = product(take(geometry.sin, angles)), take(arms.orders, chain)
    angle_excess = take(state.angle_excess, centres).sum(0)
    energies = (
        torsion_terms.torsion_energy(cos, sines, orders, take(bonds.pi, chain[1]), angle_excess, p),
        torsion_terms.conjugation_energy(cos, sines, orders, p),
    )
    return [share_among(arms.weigh(energy, chain), centres, bonds.per_atom) for energy in energies]


def _hydrogen_bond_energies(
    hydrogen_bonds: Interactions, points: Tensor, directions: Tensor, bonds: Bonds, arms: Arms
) -> Tensor:
    fields, p = hydrogen_bonds.fields, hydrogen_bonds.rows.gather()
    sites, sign, donor_bond, hydrogens = fields[:2], fields[2], fields[3], fields[4]
    vectors, distance = separations(points, sites, directions.dtype)
    cos = dot(vectors, take(directions, donor_bond)) * sign / distance
    weight: Tensor | float = 1.0
    if arms.lengths is not None and arms.donor_weights is not None:
        cos, fade = switched_geometry(take(arms.lengths, donor_bond), distance, cos)
        weight = fade * take(arms.donor_weights, donor_bond)
    energy = weight * hydrogen_bond_energy(take(bonds.order, donor_bond), distance, cos, p)
    return add_at(energy, hydrogens, bonds.per_atom)


@fused
def pair_energies(points: Tensor, sites: Tensor, pair: Rows, form: VanDerWaalsForm) -> tuple[Tensor, Tensor]:
    """The van der Waals energy and the charge coupling of each pair of ``sites``."""
    return pair_formula(separations(points, sites, pair.matrix.dtype)[1], pair.gather(), form)


@fused
def pair_softness(points: Tensor, sites: Tensor, pair: Rows) -> Tensor:
    return softness(separations(points, sites, pair.matrix.dtype)[1], pair.gather())
