"""Compiled loops that spread charges on a mesh, convolve it, and read it back."""

import math

import numpy as np

from ffengine.core import quads
from ffengine.core.compiled import kernel
from ffengine.core.splines import ORDER, SPLINE
from ffengine.core.threads import InParts

_LINE = 8  # points along z that are taken at once, as two quads; those past ORDER have no weight
_POWERS = np.pad(SPLINE.T, ((0, 0), (0, _LINE - ORDER))).copy()
OVERHANG = _LINE - 1  # the meshes repeat this many points along z, so that a charge's line of points never wraps


def folded(density: np.ndarray) -> np.ndarray:
    density[:, :, :OVERHANG] += density[:, :, -OVERHANG:]
    return density[:, :, :-OVERHANG]


@kernel
def convolve(
    spectrum: np.ndarray, influence: np.ndarray, slopes: np.ndarray, x: np.ndarray, y: np.ndarray, z: np.ndarray
) -> np.ndarray:
    """Multiply the spectrum by the influence function, and return the energy's derivative by the metric."""
    moments = np.zeros((3, 3))
    for a in range(len(x)):
        for b in range(len(y)):
            total = first = second = 0.0
            for c in range(len(z)):
                value = spectrum[a, b, c]
                weight = slopes[a, b, c] * (value.real**2 + value.imag**2) / 2
                total, first, second = total + weight, first + weight * z[c], second + weight * z[c] ** 2
                spectrum[a, b, c] = value * influence[a, b, c]
            moments[0, 0] += total * x[a] ** 2
            moments[1, 1] += total * y[b] ** 2
            moments[2, 2] += second
            moments[0, 1] += 2 * total * x[a] * y[b]
            moments[0, 2] += 2 * first * x[a]
            moments[1, 2] += 2 * first * y[b]
    return moments


@kernel
def _stencil(
    points: np.ndarray, atom: int, mesh: np.ndarray, lines: np.ndarray, weights: np.ndarray, slopes: np.ndarray
) -> None:
    """Fill in the weights of the mesh points that a charge reaches along each axis, their derivatives, and ``lines``,
    whose two rows add up to the place in the flat mesh of the first point along z."""
    for axis in range(3):
        corner = math.floor(points[atom, axis])
        offset = points[atom, axis] - corner
        for step in range(_LINE):
            value, slope = _POWERS[ORDER - 1, step], 0.0
            for power in range(ORDER - 2, -1, -1):
                value, slope = value * offset + _POWERS[power, step], slope * offset + value
            weights[axis, step], slopes[axis, step] = value, slope
    n_x, n_y, pitch = mesh.shape
    x, y = math.floor(points[atom, 0]) % n_x, math.floor(points[atom, 1]) % n_y
    z = math.floor(points[atom, 2]) % (pitch - OVERHANG)
    for step in range(ORDER):
        lines[0, step], lines[1, step] = x * n_y * pitch, y * pitch + z
        x, y = x + 1 if x + 1 < n_x else 0, y + 1 if y + 1 < n_y else 0


@InParts
@kernel
def spread(part: int, n_parts: int, points: np.ndarray, charges: np.ndarray, densities: np.ndarray) -> None:
    lines, weights, slopes = np.empty((2, ORDER), np.int64), np.empty((3, _LINE)), np.empty((3, _LINE))
    density = densities[part]
    for atom in range(len(points) * part // n_parts, len(points) * (part + 1) // n_parts):
        _stencil(points, atom, density, lines, weights, slopes)
        near, far = quads.load(weights, 4), quads.load(weights, 5)
        for a in range(ORDER):
            share, start = charges[atom] * weights[0, a], lines[0, a]
            for b in range(ORDER):
                at, weight = start + lines[1, b], share * weights[1, b]
                quads.store_at(density, at, quads.add(quads.load_at(density, at), quads.multiply(near, weight)))
                quads.store_at(density, at + 4, quads.add(quads.load_at(density, at + 4), quads.multiply(far, weight)))


@InParts
@kernel
def read(
    part: int, n_parts: int, points: np.ndarray, charges: np.ndarray, potential: np.ndarray, result: np.ndarray
) -> None:
    """The gradient and the value of each charge's energy in the potential: [points, 4]."""
    lines, weights, slopes = np.empty((2, ORDER), np.int64), np.empty((3, _LINE)), np.empty((3, _LINE))
    zero = (0.0, 0.0, 0.0, 0.0)
    for atom in range(len(points) * part // n_parts, len(points) * (part + 1) // n_parts):
        _stencil(points, atom, potential, lines, weights, slopes)
        result[atom] = 0.0
        for half in range(2):
            value = by_x = by_y = zero
            for a in range(ORDER):
                plane = plane_by_y = zero
                for b in range(ORDER):
                    line = quads.load_at(potential, lines[0, a] + lines[1, b] + 4 * half)
                    plane = quads.add(plane, quads.multiply(line, weights[1, b]))
                    plane_by_y = quads.add(plane_by_y, quads.multiply(line, slopes[1, b]))
                value = quads.add(value, quads.multiply(plane, weights[0, a]))
                by_x = quads.add(by_x, quads.multiply(plane, slopes[0, a]))
                by_y = quads.add(by_y, quads.multiply(plane_by_y, weights[0, a]))
            along, slope = quads.load(weights, 4 + half), quads.load(slopes, 4 + half)
            for column, (line, factor) in enumerate(((by_x, along), (by_y, along), (value, slope), (value, along))):
                terms = quads.multiply(line, factor)
                result[atom, column] += charges[atom] * (terms[0] + terms[1] + terms[2] + terms[3])
