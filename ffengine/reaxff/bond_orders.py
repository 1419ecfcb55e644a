"""Bond orders, and what they add up to at each atom."""

from __future__ import annotations

from dataclasses import dataclass
from types import SimpleNamespace

import torch
from torch import Tensor

from ffengine.core.geometry import add_at, take
from ffengine.reaxff.conventions import NEGLIGIBLE_ORDER
from ffengine.reaxff.functions import bounded_exp, order_switch, product


@dataclass
class Bonds:
    """Corrected bond orders, one per bond."""

    atoms: Tensor  # [2, bonds]
    per_atom: Tensor  # anything with one entry per atom
    order: Tensor
    sigma: Tensor
    pi: Tensor
    pipi: Tensor

    def sum_at_atoms(self, values: Tensor) -> Tensor:
        """Add each bond's value to both of its atoms; ``values`` of shape [2, bonds] give each end its own."""
        return add_at(values, self.atoms, self.per_atom)


@dataclass
class Coordination:
    """Sums over each atom's bonds."""

    total: Tensor  # Σ BO
    excess: Tensor  # Δ = Σ BO − Val
    angle_excess: Tensor  # Σ BO − Val_angle
    lone_pairs: Tensor  # n_lp
    short_of_pairs: Tensor  # whether Δe mod 2 is under ``pair_window``, so that lone pairs bend angles


def uncorrected_orders(distance: Tensor, p: SimpleNamespace) -> Tensor:
    """BO′ = exp(p_bo1 (r/r_σ)^p_bo2) and its π and ππ analogues, stacked (CvG eq. 2)."""
    decay, power = torch.stack([p.p_bo1, p.p_bo3, p.p_bo5]), torch.stack([p.p_bo2, p.p_bo4, p.p_bo6])
    log_radius = torch.stack([p.log_r_sigma, p.log_r_pi, p.log_r_pipi])
    height = torch.stack([p.height_sigma, p.height_pi, p.height_pipi])
    return height * (decay * bounded_exp(power * (distance.log() - log_radius))).clamp(-40.0, 40.0).exp()


def cut_off(exponentials: Tensor, p: SimpleNamespace) -> Tensor:
    """LAMMPS's cutoff: it is taken from the σ part, and pairs whose whole order is under it get zero."""
    sigma, pi, pipi = exponentials.unbind()
    return torch.stack([sigma - p.order_cutoff, pi, pipi]) * (sigma + pi + pipi - p.order_cutoff >= 0)


def switch_off(exponentials: Tensor, p: SimpleNamespace) -> Tensor:
    """I-ReaxFF's cutoff: it is taken from the σ part, and each part is switched off by itself."""
    sigma, pi, pipi = exponentials.unbind()
    return torch.stack([sigma - p.order_cutoff, pi, pipi]) * order_switch(exponentials, p.order_cutoff)


def corrected_orders(
    parts: Tensor, bonded: Tensor, p: SimpleNamespace, atom: SimpleNamespace, total: Tensor | None = None
) -> Tensor:
    """BO = BO′ f1 f4 f5 with its σ, π and ππ parts, stacked; BO_π = BO′_π f1² f4 f5 (CvG eq. 3, 4).

    ``total`` is each atom's Σ BO′, by default that over these bonds.
    """
    order, (_, pi, pipi) = parts.sum(0), parts.unbind()
    total = add_at(order, bonded, atom.valency) if total is None else total
    shortfall = atom.valency - total
    per_atom = [bounded_exp(atom.p_boc1 * shortfall), bounded_exp(atom.p_boc2 * shortfall), total - atom.valency_boc]
    exp_boc1, exp_boc2, excess_boc = (take(values, bonded) for values in per_atom)

    f3 = -exp_boc2.mean(0).log() * p.correct_overcoordination / p.p_boc2
    valency_and_f2 = take(atom.valency, bonded) + exp_boc1.sum(0)
    f1 = (valency_and_f2 / (valency_and_f2 + f3)).mean(0)
    f4_f5 = product((p.p_boc3 * (p.p_boc4 * order.square() - excess_boc) - p.p_boc5).sigmoid())

    factor = f1 * f4_f5
    pi_factor = factor * (1 + p.correct_pi_twice * (f1 - 1))
    order, pi, pipi = order * factor, pi * pi_factor, pipi * pi_factor
    orders = torch.stack([order, order - pi - pipi, pi, pipi])
    return orders * (orders > NEGLIGIBLE_ORDER)


def coordination(bonds: Bonds, atom: SimpleNamespace) -> Coordination:
    """n_lp = exp(−p_lp1 (2 + Δe − 2 int(Δe/2))²) − int(Δe/2), with Δe = Σ BO − Val_e (CvG eq. 7, 8).

    An element with ``surplus_ignored`` takes int(Δe/2) as zero where it is positive.
    """
    total = bonds.sum_at_atoms(bonds.order)
    electron_excess = total - atom.valency_e
    whole_pairs = (electron_excess.detach() / 2).trunc()
    whole_pairs = whole_pairs - atom.surplus_ignored * whole_pairs.relu()
    remainder = electron_excess - 2 * whole_pairs
    lone_pairs = (-atom.p_lp1 * (remainder + 2).square()).exp() - whole_pairs
    return Coordination(
        total, total - atom.valency, total - atom.valency_angle, lone_pairs, remainder < atom.pair_window
    )
