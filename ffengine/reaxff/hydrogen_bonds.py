"""The energy of hydrogen bonds X-H···Z."""

from types import SimpleNamespace

from torch import Tensor

from ffengine.reaxff.conventions import NN_HYDROGEN_BOND_FADE


def hydrogen_bond_energy(order: Tensor, distance: Tensor, cos: Tensor, p: SimpleNamespace) -> Tensor:
    """E = p_hb1 (1 − exp(−p_hb2 BO_XH)) exp(−p_hb3 (r_hb/r + r/r_hb − 2)) sin⁴(θ/2) (CvG eq. 18).

    r is the distance H···Z, and θ the angle at the hydrogen.
    """
    radial = (-p.p_hb3 / p.r_hb * (distance - p.r_hb).square() / distance).exp()
    return p.p_hb1 / 4 * (1 - (-p.p_hb2 * order).exp()) * radial * (1 - cos).square()


def switched_geometry(length: Tensor, distance: Tensor, cos: Tensor) -> tuple[Tensor, Tensor]:
    """I-ReaxFF's cos θ, and the weight with which it fades a hydrogen bond out over the distance X···Z.

    Its law of cosines has the ``length`` of X-H, in Å, in place of its square, and its libraries are fitted to that.
    """
    start, end = NN_HYDROGEN_BOND_FADE
    across = (length.square() + distance.square() - 2 * length * distance * cos).clamp(min=1.0).sqrt()
    x = ((end - across) / (end - start)).clamp(0.0, 1.0)
    return cos + (1 - length) / (2 * distance), x.square() * (3 - 2 * x)
