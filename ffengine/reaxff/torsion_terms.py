"""Energies of torsions i-j-k-l. Their three bond orders are stacked, [3, torsions]."""

from types import SimpleNamespace

from torch import Tensor

from ffengine.reaxff.functions import coordination_switch, product


def torsion_energy(
    cos: Tensor, sines: Tensor, orders: Tensor, central_pi: Tensor, angle_excess: Tensor, p: SimpleNamespace
) -> Tensor:
    """E = ½ f10 sinθ1 sinθ2 [V1 (1 + cos ω) + V2 exp(p_tor1 (2 − BO_π − f11)²)(1 − cos 2ω) + V3 (1 + cos 3ω)].

    CvG eq. 16. f10 = Π (1 − exp(−p_tor2 BO)); f11 depends on ``angle_excess``, Δ_j + Δ_k.
    """
    f10 = product(1 - (-p.p_tor2 * orders).exp())
    f11 = coordination_switch(-p.p_tor3 * angle_excess, p.p_tor4 * angle_excess)
    twofold = p.v2 * (p.p_tor1 * (central_pi + f11 - 2).square()).exp()
    # 1 − cos 2ω = 2 (1 + c)(1 − c) and 1 + cos 3ω = (1 + c)(2c − 1)², with c = cos ω
    series = (1 + cos) * (p.v1 / 2 + twofold * (1 - cos) + 2 * p.v3 * (cos - 0.5).square())
    return f10 * sines * series


def conjugation_energy(cos: Tensor, sines: Tensor, orders: Tensor, p: SimpleNamespace) -> Tensor:
    """E = p_cot1 Π exp(−p_cot2 (BO − 1.5)²) [1 + (cos² ω − 1) sinθ1 sinθ2] (CvG eq. 17).

    A ``conjugation_floor``, where there is one, is taken from each factor.
    """
    strains, floor = (orders - 1.5).square(), getattr(p, "conjugation_floor", None)
    f12 = (-p.p_cot2 * strains.sum(0)).exp() if floor is None else product((-p.p_cot2 * strains).exp() - floor)
    return p.p_cot1 * f12 * (1 + (cos.square() - 1) * sines)
