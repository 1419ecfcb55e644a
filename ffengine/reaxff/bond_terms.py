"""Energies of bonds and of each atom's coordination."""

from types import SimpleNamespace

from torch import Tensor

from ffengine.core.geometry import take
from ffengine.reaxff.bond_orders import Bonds, Coordination
from ffengine.reaxff.conventions import NEGLIGIBLE_ORDER
from ffengine.reaxff.functions import bounded_exp


def bond_energy(bonds: Bonds, p: SimpleNamespace) -> Tensor:
    """E = −De_σ BO_σ exp(p_be1 (1 − BO_σ^p_be2)) − De_π BO_π − De_ππ BO_ππ (CvG eq. 6)."""
    power = (p.p_be2 * bonds.sigma.clamp(min=NEGLIGIBLE_ORDER).log()).exp()
    return -p.de_sigma * bonds.sigma * (p.p_be1 * (1 - power)).exp() - p.de_pi * bonds.pi - p.de_pipi * bonds.pipi


def triple_bond_energy(bonds: Bonds, state: Coordination, p: SimpleNamespace) -> Tensor:
    """E = p_trip1 exp(−p_trip2 (BO − 2.5)²) Σ_ends exp(−p_trip4 (ΣBO − BO)) / (1 + 25 exp(p_trip3 (Δi + Δj))).

    CvG eq. 20, for bond orders of 1 and more.
    """
    terminal = (p.p_trip4 * (bonds.order - take(state.total, bonds.atoms))).exp().sum(0)
    crowding = 1 + 25 * bounded_exp(p.p_trip3 * take(state.excess, bonds.atoms).sum(0))
    return (bonds.order >= 1) * p.p_trip1 * (-p.p_trip2 * (bonds.order - 2.5).square()).exp() * terminal / crowding


def c2_energy(bonds: Bonds, state: Coordination, p: SimpleNamespace) -> Tensor:
    """E = Σ k_c2 (BO − Δ − 0.04 Δ⁴ − 3)² over a carbon's C-C bonds, where the bracket is positive (CvG eq. 19)."""
    threshold = take(state.excess + 0.04 * state.excess**4 + 3, bonds.atoms)
    return bonds.sum_at_atoms(p.k_c2 * (bonds.order - threshold).relu().square())


def coordination_energies(
    bonds: Bonds, state: Coordination, p: SimpleNamespace, atom: SimpleNamespace, held: Coordination | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Lone-pair, over- and under-coordination energies per atom (CvG eq. 9 to 12).

    With Δlp = (Val_e − Val)/2 − n_lp, S = Σ_j (Δ_j − Δlp_j)(BO_π + BO_ππ)
    and Δc = Δ − Δlp / (1 + p_ovun3 e^(p_ovun4 S)):
    E_lp = p_lp2 Δlp / (1 + e^(−75 Δlp))
    E_over = Σ_j p_ovun1 De_σ BO · Δc / (Δc + Val) / (1 + e^(p_ovun2 Δc))
    E_under = −p_ovun5 (1 − e^(p_ovun6 Δc)) / (1 + e^(−p_ovun2 Δc)) / (1 + p_ovun7 e^(p_ovun8 S))
    Δlp counts as zero in S and Δc if it is a heavy element's, and in the whole S of a heavy element.

    LAMMPS nonetheless differentiates a heavy partner's Δlp in S. Passing ``held``, the same state with the atoms held
    still, adds that derivative to the forces and leaves the energy as it is.
    """
    missing_pairs = (atom.valency_e - atom.valency) / 2 - state.lone_pairs
    lone_pair = atom.p_lp2 * missing_pairs * (75 * missing_pairs).sigmoid()

    missing_pairs = missing_pairs * atom.light
    as_partner = (
        missing_pairs if held is None else missing_pairs + (1 - atom.light) * (held.lone_pairs - state.lone_pairs)
    )
    partners = bonds.atoms.flip(0)
    partner_excess = take(state.excess, partners) - take(atom.light, bonds.atoms) * take(as_partner, partners)
    conjugation = bonds.sum_at_atoms(partner_excess * (bonds.pi + bonds.pipi))
    excess = state.excess - missing_pairs / (1 + atom.p_ovun3 * bounded_exp(atom.p_ovun4 * conjugation))
    steepened = atom.p_ovun2 * excess

    strength = bonds.sum_at_atoms(p.over_strength * bonds.order)
    over = strength * excess / (excess + (atom.valency + 1e-8)) * (-steepened).sigmoid()
    damping = 1 + atom.p_ovun7 * bounded_exp(atom.p_ovun8 * conjugation)
    under = atom.p_ovun5 * (bounded_exp(atom.p_ovun6 * excess) - 1) * steepened.sigmoid() / damping
    return lone_pair, over, under
