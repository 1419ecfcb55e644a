"""The energy of each kind of .frc section, in eV: geometry and gathered parameters in, one value per interaction out.

The forms are OPLS-AA's, with the factors that SEAMM's oplsaa.frc states above each table.
"""

import math
from types import SimpleNamespace

from torch import Tensor

from ffengine.core.geometry import Angles


def quadratic_bond(length: Tensor, p: SimpleNamespace) -> Tensor:
    """E = K2 (r − R0)²"""
    return p.K2 * (length - p.R0).square()


def angle_in_radians(angle: Angles) -> Tensor:
    return angle.sin.atan2(angle.cos)


def quadratic_angle(angle: Angles, p: SimpleNamespace) -> Tensor:
    """E = K2 (θ − θ0)², with K2 per radian² and θ0 in degrees.

    At a straight angle θ is held at π; 2 (1 + cos θ), which is (π − θ)² there, supplies the curvature.
    """
    straight = (angle.sin < 1e-30) * (angle.cos < 0.0)
    return p.K2 * ((angle_in_radians(angle) - p.Theta0 * (math.pi / 180)).square() + straight * 2 * (1 + angle.cos))


def torsion_opls(cos: Tensor, p: SimpleNamespace) -> Tensor:
    """E = ½ [V1 (1 + cos φ) + V2 (1 − cos 2φ) + V3 (1 + cos 3φ) + V4 (1 − cos 4φ)], with φ = 0 for cis."""
    cos2 = 2 * cos.square() - 1
    cos3, cos4 = (2 * cos2 - 1) * cos, 2 * cos2.square() - 1
    return (p.V1 * (1 + cos) + p.V2 * (1 - cos2) + p.V3 * (1 + cos3) + p.V4 * (1 - cos4)) / 2


def improper_opls(cos: Tensor, p: SimpleNamespace) -> Tensor:
    """E = ½ V2 (1 − cos 2φ) for the dihedral whose third atom is the centre."""
    return p.V2 * (1 - cos.square())


def mixed_sigma(first: Tensor, second: Tensor, geometric: bool) -> Tensor:
    """From each atom's share, which is √σ for the geometric rule and σ/2 for the arithmetic one."""
    return first * second if geometric else first + second


def lennard_jones(distance: Tensor, sigma: Tensor, epsilon: Tensor) -> Tensor:
    """E = 4ε [(σ/r)¹² − (σ/r)⁶]"""
    sixth = (sigma / distance) ** 6
    return 4 * epsilon * sixth * (sixth - 1)


def lennard_jones_tail(cutoff: float, sigma: Tensor, epsilon: Tensor) -> Tensor:
    """∫ E 4πr² dr beyond the cutoff, in eV Å³: what an even spread of partners adds per unit density."""
    sixth = (sigma / cutoff) ** 6
    return 16 * math.pi * epsilon * cutoff**3 * sixth * (sixth / 9 - 1 / 3)
