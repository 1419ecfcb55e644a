"""The energy of hydrogen bonds X-H···Z."""

from types import SimpleNamespace

from torch import Tensor


def hydrogen_bond_energy(order: Tensor, distance: Tensor, cos: Tensor, p: SimpleNamespace) -> Tensor:
    """E = p_hb1 (1 − exp(−p_hb2 BO_XH)) exp(−p_hb3 (r_hb/r + r/r_hb − 2)) sin⁴(θ/2) (CvG eq. 18).

    r is the distance H···Z, and θ the angle at the hydrogen.
    """
    radial = (-p.p_hb3 / p.r_hb * (distance - p.r_hb).square() / distance).exp()
    return p.p_hb1 / 4 * (1 - (-p.p_hb2 * order).exp()) * radial * (1 - cos).square()
