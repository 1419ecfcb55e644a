"""The fused parts of an evaluation: they gather each formula's inputs and sum its energies onto atoms."""

from __future__ import annotations

import torch
from torch import Tensor

from ffengine.core.ewald import COULOMB
from ffengine.core.fusion import fused
from ffengine.core.geometry import Angles, angles_between, dot, separations, share_among, take
from ffengine.opls import terms
from ffengine.opls.field import Interactions
from ffengine.opls.system import SCALE_14

SHORT_RANGE_TERMS = ("bond", "angle", "torsion", "improper", "van_der_waals", "coulomb")


def _directions(points: Tensor, chain: Tensor, dtype: torch.dtype) -> list[Tensor]:
    """Unit vectors along the links of chains of atoms."""
    links = (separations(points, chain[start : start + 2], dtype) for start in range(len(chain) - 1))
    return [vectors / lengths for vectors, lengths in links]


def angles_of(points: Tensor, chain: Tensor, dtype: torch.dtype) -> Angles:
    inward, outward = _directions(points, chain, dtype)
    return angles_between(-inward, outward)


def _dihedral_cosines(points: Tensor, chain: Tensor, dtype: torch.dtype) -> Tensor:
    first, axis, last = _directions(points, chain, dtype)
    return dot(angles_between(first, axis).normal, angles_between(axis, last).normal)


def pair_parameters(atoms: Tensor, pairs: Tensor, geometric: bool) -> tuple[Tensor, Tensor, Tensor]:
    """σ, ε and the product of the charges."""
    first, second = take(atoms, pairs).unbind(1)
    return terms.mixed_sigma(first[0], second[0], geometric), first[1] * second[1], first[2] * second[2]


def _unscreened(points: Tensor, atoms: Tensor, pairs: Tensor, geometric: bool) -> list[Tensor]:
    distance = separations(points, pairs, atoms.dtype)[1]
    sigma, epsilon, charges = pair_parameters(atoms, pairs, geometric)
    energies = terms.lennard_jones(distance, sigma, epsilon), COULOMB * charges / distance
    return [share_among(energy, pairs, atoms[0]) for energy in energies]


@fused
def pair_energies(points: Tensor, atoms: Tensor, pairs: Tensor, geometric: bool) -> Tensor:
    """The full Lennard-Jones and Coulomb energies of the pairs, per atom: [2, atoms]."""
    return torch.stack(_unscreened(points, atoms, pairs, geometric))


@fused
def short_range_energies(
    points: Tensor,
    atoms: Tensor,
    bonds: Interactions,
    angles: Interactions,
    torsions: Interactions,
    impropers: Interactions,
    pairs_14: Tensor,
    geometric: bool,
) -> Tensor:
    """``SHORT_RANGE_TERMS`` per atom, [terms, atoms]; the last two are those of the 1-4 pairs."""
    dtype = atoms.dtype
    energies = (
        terms.quadratic_bond(separations(points, bonds.atoms, dtype)[1], bonds.rows.gather()),
        terms.quadratic_angle(angles_of(points, angles.atoms, dtype), angles.rows.gather()),
        terms.torsion_opls(_dihedral_cosines(points, torsions.atoms, dtype), torsions.rows.gather()),
        terms.improper_opls(_dihedral_cosines(points, impropers.atoms, dtype), impropers.rows.gather())
        * impropers.weights,
    )
    lists = (bonds, angles, torsions, impropers)
    bonded = [share_among(energy, listed.atoms, atoms[0]) for energy, listed in zip(energies, lists, strict=True)]
    return torch.stack([*bonded, *(SCALE_14 * energy for energy in _unscreened(points, atoms, pairs_14, geometric))])
