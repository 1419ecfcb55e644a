"""The reference data of DFT-D3 (Grimme et al., J. Chem. Phys. 132, 154104), in atomic units, by atomic number."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from ffengine.parsers.errors import FFEngineError

LAST_ELEMENT = 103

# The radii and ⟨r⁴⟩/⟨r²⟩ factors of the original program, which rounds them to single precision. PhysNet uses these.
_FIRST_RADII = [
    0.0, 0.80628306, 1.159032, 3.0235617, 2.3684566, 1.9401187, 1.889726, 1.7889405, 1.5873698, 1.6125661, 1.6881553,
    3.5274885, 3.1495433, 2.8471873, 2.62042, 2.771598, 2.5700274, 2.4944384, 2.4188492, 4.434557, 3.8802373,
    3.3511143, 3.0739543, 3.048758, 2.771598, 2.6960092, 2.62042, 2.5196347, 2.4944384, 2.544831, 2.7464018, 2.821991,
    2.7464018, 2.89758, 2.771598, 2.8723836, 2.9479725, 4.7621093, 4.20779, 3.7038631, 3.5022922, 3.325918, 3.124347,
    2.89758, 2.8471873, 2.8471873, 2.7212055, 2.89758, 3.0991507, 3.2251322, 3.1747396, 3.1747396, 3.0991507,
    3.325918, 3.3007212, 5.266036, 4.434557, 4.081808, 3.7038631, 3.9810228, 3.9558265, 3.93063, 3.9054337, 3.8046484,
    3.8298447, 3.8046484, 3.779452, 3.7542558, 3.7542558, 3.7290595, 3.855041, 3.6786668, 3.4518995, 3.3007212,
    3.0991507, 2.9731688, 2.9227762, 2.7967944, 2.821991, 2.8471873, 3.325918, 3.2755249, 3.2755249, 3.4267032,
    3.3007212, 3.4770958, 3.577881, 5.0644655, 4.560539, 4.20779, 3.9810228, 3.8298447, 3.855041, 3.8802373,
    3.9054337,
]  # fmt: skip
_FIRST_MOMENTS = [
    0.0, 2.007349, 1.5663713, 5.0198693, 3.8537903, 3.644466, 3.1049283, 2.7117524, 2.5936167, 2.3882525, 2.2152252,
    6.5858555, 5.46296, 5.652167, 4.882849, 4.2972755, 4.041089, 3.7293236, 3.4467728, 7.9776278, 7.0762396,
    6.6084404, 6.287914, 6.077287, 5.546431, 5.8049116, 5.584156, 5.4137454, 5.284972, 5.2259283, 5.098171, 6.1214967,
    5.5408373, 5.066969, 4.870051, 4.5908966, 4.311763, 9.554617, 8.673961, 7.972102, 7.434399, 6.5871186, 6.195362,
    6.015173, 5.816234, 5.657104, 5.526407, 5.442633, 5.582854, 7.020819, 6.4681554, 5.980891, 5.8168664, 5.5332184,
    5.2547703, 11.022045, 10.1567955, 9.351678, 9.069261, 8.972411, 8.9009285, 8.859848, 8.8173685, 8.793177,
    7.8996964, 8.805884, 8.424392, 8.542892, 8.475834, 8.450909, 8.473393, 7.8352566, 8.207028, 7.7055907, 7.32756,
    7.0388737, 6.6897874, 6.0545006, 5.8875203, 5.706615, 5.784507, 7.797807, 7.2644386, 6.78152, 6.6788316, 6.390243,
    6.0952797, 11.791561, 11.109977, 9.513778, 8.67197, 8.771407, 8.654027, 8.539235, 8.850247,
]  # fmt: skip


class Tables(NamedTuple):
    c6: np.ndarray  # [elements, elements, references, references]
    coordination: np.ndarray  # [elements, references], negative where an element has no more references
    radii: np.ndarray  # covalent, times 4/3
    moments: np.ndarray  # C₈ = 3 C₆ times those of both atoms


@cache
def tables(rounded: bool) -> Tables:
    """From the tad-dftd3 package. ``rounded`` takes the radii and moments of the original program, up to plutonium."""
    from tad_dftd3.data import R4R2
    from tad_dftd3.reference import Reference
    from tad_mctc.data.radii import COV_D3

    reference = Reference(dtype=torch.float64, device=torch.device("cpu"))
    radii, moments = (table(dtype=torch.float64).numpy(force=True) for table in (COV_D3, R4R2))
    if rounded:
        radii, moments = (np.array(table, np.float32).astype(float) for table in (_FIRST_RADII, _FIRST_MOMENTS))
    return Tables(reference.c6.numpy(), reference.cn.numpy(), radii, moments)


def damping_of(functional: str) -> dict[str, float]:
    """The published Becke-Johnson parameters s6, s8, a1 and a2 of a density functional."""
    from tad_dftd3.param import get_functional_params

    try:
        found = get_functional_params(functional, "bj", dtype=torch.float64)
    except (KeyError, ValueError):
        raise FFEngineError(
            f"D3(BJ) has no parameters for the functional {functional!r}. "
            "Name one such as pbe, pbe0, b3lyp or r2scan, or give s6, s8, a1 and a2."
        ) from None
    return {name: float(found[name]) for name in ("s6", "s8", "a1", "a2")}
