"""The fused parts of an evaluation: they gather each formula's inputs and sum its energies onto atoms."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ffengine.core.ewald import COULOMB, Ewald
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


class PairFormula(NamedTuple):
    """The Lennard-Jones and Coulomb energies of two atoms, given their rows of ``Field.atoms``."""

    geometric: bool
    ewald: Ewald | None = None  # if given, only the real-space part of the Coulomb energy

    def __call__(self, distance: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        sigma = terms.mixed_sigma(first[0], second[0], self.geometric)
        coupling = COULOMB / distance if self.ewald is None else self.ewald.screened(distance)
        return terms.lennard_jones(distance, sigma, first[1] * second[1]), first[2] * second[2] * coupling


def _pair_energies(points: Tensor, sites: Tensor, atoms: Tensor, pairs: Tensor, formula: PairFormula) -> list[Tensor]:
    energies = formula(separations(points, sites, atoms.dtype)[1], *take(atoms, pairs).unbind(1))
    return [share_among(energy, pairs, atoms[0]) for energy in energies]


@fused
def pair_energies(points: Tensor, sites: Tensor, atoms: Tensor, pairs: Tensor, formula: PairFormula) -> Tensor:
    """The energies per atom, [2, atoms], of ``pairs`` of atoms that lie at these ``sites``."""
    return torch.stack(_pair_energies(points, sites, atoms, pairs, formula))


@fused
def excluded_energies(points: Tensor, charges: Tensor, pairs: Tensor, ewald: Ewald) -> Tensor:
    """Per atom, what takes these pairs out of the long-range part of the Ewald sum."""
    first, second = take(charges, pairs).unbind()
    return share_among(-first * second * ewald.smooth(separations(points, pairs, charges.dtype)[1]), pairs, charges)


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
    scaled = _pair_energies(points, pairs_14, atoms, pairs_14, PairFormula(geometric))
    return torch.stack([*bonded, *(SCALE_14 * energy for energy in scaled)])
