"""The B-spline with which a charge is spread on a mesh."""

import math

import numpy as np
from numpy.polynomial import Polynomial

ORDER = 6  # mesh points that a charge reaches along each axis


def _spline_piece(start: int) -> np.ndarray:
    """The cardinal B-spline M(start + t) for t in [0, 1], as coefficients of the powers of t."""
    terms = ((-1) ** k * math.comb(ORDER, k) * Polynomial([start - k, 1]) ** (ORDER - 1) for k in range(start + 1))
    return np.asarray(sum(terms, Polynomial([0])).coef, float) / math.factorial(ORDER - 1)


SPLINE = np.array([_spline_piece(ORDER - 1 - point) for point in range(ORDER)])  # [points, powers]
