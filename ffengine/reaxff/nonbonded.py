"""Van der Waals and electrostatic energies, which act between all pairs, bonded or not."""

from types import SimpleNamespace
from typing import NamedTuple

from torch import Tensor

from ffengine.core.charge_transfer import SoftBonds
from ffengine.core.geometry import share_among, take
from ffengine.reaxff.conventions import ChargeConstants


class VanDerWaalsForm(NamedTuple):
    shielded: bool
    inner_wall: bool
    low_gradient: bool = False
    tapered: bool = True  # if not, a network of the distance takes the taper's place


def taper(distance: Tensor, p: SimpleNamespace) -> Tensor:
    """Tap = 1 − 35x⁴ + 84x⁵ − 70x⁶ + 20x⁷, where x runs from 0 to 1 between the taper radii (CvG eq. 21, 22)."""
    x = (distance - p.taper_lower) / (p.taper_upper - p.taper_lower)
    return 1 + x**4 * (((20 * x - 70) * x + 84) * x - 35)


def van_der_waals(distance: Tensor, p: SimpleNamespace, form: VanDerWaalsForm) -> Tensor:
    """E = D (e^(α s) − 2 e^(α s/2)) with s = 1 − f13 / (2 r_vdw), before tapering (CvG eq. 23).

    Shielded, f13 = (r^p_vdw1 + γ_w^−p_vdw1)^(1/p_vdw1); otherwise f13 = r.
    An inner wall adds e_core exp(a_core (1 − r/r_core)), and low-gradient dispersion −C_lg / (r⁶ + R_lg⁶).
    """
    f13 = (((p.p_vdw1 * distance.log()).exp() + p.vdw_shield).log() / p.p_vdw1).exp() if form.shielded else distance
    root = (p.alpha / 2 * (1 - f13 / (2 * p.r_vdw))).exp()
    energy = p.d_vdw * root * (root - 2)
    if form.inner_wall:
        energy = energy + p.e_core * (p.a_core * (1 - distance / p.r_core)).exp()
    return energy - p.c_lg / (distance**6 + p.lg_shield) if form.low_gradient else energy


def pair_formula(distance: Tensor, p: SimpleNamespace, form: VanDerWaalsForm) -> tuple[Tensor, Tensor]:
    """The tapered van der Waals energy, and the coupling of charges, 14.4 Tap / (r³ + γ⁻³)^⅓ in eV/e² (CvG eq. 24)."""
    tapered = taper(distance, p)
    inverse_distance = ((distance**3 + p.coulomb_shield).log() / -3).exp()
    energy = van_der_waals(distance, p, form)
    return tapered * energy if form.tapered else energy, p.charge_coupling * tapered * inverse_distance


def coulomb_energy(charges: Tensor, potential: Tensor, constants: ChargeConstants) -> Tensor:
    """E = ½ q φ per atom, rescaled from the charge equations' Coulomb constant to the energy's."""
    return constants.coulomb / constants.coupling / 2 * charges * potential


def polarization_energy(charges: Tensor, chi: Tensor, eta: Tensor, constants: ChargeConstants) -> Tensor:
    """E = χ q + η q² per atom; the file's η is half the hardness of the charge equations."""
    return constants.electron_volt * (chi + eta * charges) * charges


def softness(distance: Tensor, p: SimpleNamespace) -> Tensor:
    """X = Λ d³ (1 − d)⁶ in e²/eV, where d = r / r_cut is under 1: how easily ACKS2 moves charge within a pair."""
    d = distance / p.softness_cutoff
    return p.bond_softness * d**3 * (1 - d).relu() ** 6


def transfer_energies(
    moved: Tensor, potential: Tensor, bonds: SoftBonds, constants: ChargeConstants
) -> tuple[Tensor, Tensor]:
    """ACKS2's kinetic energy per atom, Σ u Δq − ½ Σ X (u_i − u_j)², as these two parts; Δq is the ``moved`` charge."""
    first, second = take(potential, bonds.atoms).unbind()
    per_bond = -constants.electron_volt / 2 * bonds.softness * (first - second).square()
    return constants.electron_volt * potential * moved, share_among(per_bond, bonds.atoms, potential)
