"""Energies of valence angles. Quantities of an angle's two bonds are stacked, [2, angles]."""

from types import SimpleNamespace
from typing import NamedTuple

from torch import Tensor

from ffengine.reaxff.bond_orders import Bonds, Coordination
from ffengine.reaxff.conventions import PI
from ffengine.reaxff.functions import bounded_exp, coordination_switch, product


class Centre(NamedTuple):
    """What an angle's energies need of its central atom."""

    opening: Tensor  # 1 − exp(−p_val10 (2 − SBO2)): 0 makes the angle straight, 1 bends it by theta0
    angle_excess: Tensor
    f9: Tensor
    coalition_switch: Tensor
    p_val3: Tensor
    p_val5: Tensor


def centre_factors(bonds: Bonds, saturating: Tensor, state: Coordination, atom: SimpleNamespace) -> Centre:
    """Per atom. SBO = Σ(BO_π + BO_ππ) − (1 − Π exp(−BO⁸))(Δangle + p_val8 n_lp) (CvG eq. 13d-g, 14b, 15).

    SBO2 rises from 0 to 2 as SBO^p_val9 up to SBO = 1, and as 2 − (2 − SBO)^p_val9 beyond.
    The product is over the ``saturating`` orders.
    """
    saturation = 1 - bounded_exp(-bonds.sum_at_atoms(saturating**8))
    vacancies = state.angle_excess + atom.p_val8 * state.short_of_pairs * state.lone_pairs
    past_middle = bonds.sum_at_atoms(bonds.pi + bonds.pipi) - saturation * vacancies - 1
    side = 2 * (past_middle > 0) - 1
    from_end = (atom.p_val9 * (1 - side * past_middle).clamp(min=1e-18).log()).exp()
    opening = 1 - (-atom.p_val10 * (side * from_end + (1 - side))).exp()
    f9 = coordination_switch(-atom.p_pen3 * state.excess, atom.p_pen4 * state.excess)
    coalition_switch = (atom.p_coa2 * (atom.valency_boc - state.total)).sigmoid()
    return Centre(opening, state.angle_excess, f9, coalition_switch, atom.p_val3, atom.p_val5)


def valence_energy(angle: Tensor, orders: Tensor, centre: Centre, p: SimpleNamespace) -> Tensor:
    """E = f7(BO_ij) f7(BO_jk) f8(Δ_j) p_val1 (1 − exp(−p_val2 (θ0 − θ)²)) (CvG eq. 13a-c); θ in radians.

    f7 = 1 − exp(−p_val3 BO^p_val4). The ``plateau`` is the first p_val1, which LAMMPS drops if it is negative.
    """
    f7 = product(1 - (-centre.p_val3 * (p.p_val4 * orders.log()).exp()).exp())
    switch = coordination_switch(p.p_val6 * centre.angle_excess, -p.p_val7 * centre.angle_excess)
    f8 = centre.p_val5 - (centre.p_val5 - 1) * switch
    strain = PI - p.theta0 * (PI / 180) * centre.opening - angle
    return f7 * f8 * (p.plateau - p.p_val1 * (-p.p_val2 * strain.square()).exp())


def penalty_energy(orders: Tensor, centre: Centre, p: SimpleNamespace) -> Tensor:
    """E = p_pen1 f9(Δ_j) exp(−p_pen2 Σ (BO − 2)²), for two double bonds at one atom (CvG eq. 14a)."""
    return p.p_pen1 * centre.f9 * (-p.p_pen2 * (orders - 2).square().sum(0)).exp()


def coalition_energy(orders: Tensor, end_totals: Tensor, centre: Centre, p: SimpleNamespace) -> Tensor:
    """E = p_coa1 / (1 + exp(p_coa2 Δ_j)) exp(−Σ [p_coa3 (ΣBO_end − BO)² + p_coa4 (BO − 1.5)²]) (CvG eq. 15)."""
    exponent = -p.p_coa3 * (end_totals - orders).square() - p.p_coa4 * (orders - 1.5).square()
    return p.p_coa1 * centre.coalition_switch * exponent.sum(0).exp()
