"""Compiled loops that spread charges on a mesh, convolve it, and read it back."""

import numpy as np

from ffengine.core import quads
from ffengine.core.compiled import kernel
from ffengine.core.splines import ORDER, SPLINE
from ffengine.core.threads import InParts

_LINE = 8  # points along z that are taken at once, as two quads; those past ORDER have no weight
_POWERS = np.pad(SPLINE.T, ((0, 0), (0, _LINE - ORDER))).copy()
_AT_ONCE = 64  # charges, whose stencils stay in the first cache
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
def _stencils(points: np.ndarray, first: int, end: int, mesh: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For some charges: the weights of the mesh points that each reaches, [charges, axes, _LINE]; their derivatives;
    and two rows, along x and y, that add up to the place in the flat mesh of the first point along z."""
    weights, slopes = np.empty((end - first, 3, _LINE)), np.empty((end - first, 3, _LINE))
    lines, (n_x, n_y, pitch) = np.empty((end - first, 2, ORDER), np.int64), mesh.shape
    for k in range(end - first):
        for axis in range(3):
            offset = points[first + k, axis] - np.floor(points[first + k, axis])
            for half in range(2):
                value, slope = quads.load(_POWERS, 2 * (ORDER - 1) + half), (0.0, 0.0, 0.0, 0.0)
                for power in range(ORDER - 2, -1, -1):
                    slope = quads.add(quads.multiply(slope, offset), value)
                    value = quads.add(quads.multiply(value, offset), quads.load(_POWERS, 2 * power + half))
                quads.store(weights, 6 * k + 2 * axis + half, value)
                quads.store(slopes, 6 * k + 2 * axis + half, slope)
        x, y = _wrapped(points[first + k, 0], n_x), _wrapped(points[first + k, 1], n_y)
        z = _wrapped(points[first + k, 2], pitch - OVERHANG)
        for step in range(ORDER):
            lines[k, 0, step], lines[k, 1, step] = x * n_y * pitch, y * pitch + z
            x, y = x + 1 if x + 1 < n_x else 0, y + 1 if y + 1 < n_y else 0
    return weights, slopes, lines


@kernel
def _wrapped(coordinate: float, count: int) -> int:
    corner = np.floor(coordinate)
    return min(max(int(corner - count * np.floor((corner + 0.5) / count)), 0), count - 1)


@InParts
@kernel
def spread(part: int, n_parts: int, points: np.ndarray, charges: np.ndarray, densities: np.ndarray) -> None:
    density, end = densities[part], len(points) * (part + 1) // n_parts
    for first in range(len(points) * part // n_parts, end, _AT_ONCE):
        weights, _, lines = _stencils(points, first, min(first + _AT_ONCE, end), density)
        for k in range(len(lines)):
            near, far = quads.load(weights, 6 * k + 4), quads.load(weights, 6 * k + 5)
            for a in range(ORDER):
                share, start = charges[first + k] * weights[k, 0, a], lines[k, 0, a]
                for b in range(ORDER):
                    at, weight = start + lines[k, 1, b], share * weights[k, 1, b]
                    for place, line in ((at, near), (at + 4, far)):
                        added = quads.multiply(line, weight)
                        quads.store_at(density, place, quads.add(quads.load_at(density, place), added))


@InParts
@kernel
def read(
    part: int, n_parts: int, points: np.ndarray, charges: np.ndarray, potential: np.ndarray, result: np.ndarray
) -> None:
    """The gradient and the value of each charge's energy in the potential: [points, 4]."""
    zero, end = (0.0, 0.0, 0.0, 0.0), len(points) * (part + 1) // n_parts
    for first in range(len(points) * part // n_parts, end, _AT_ONCE):
        weights, slopes, lines = _stencils(points, first, min(first + _AT_ONCE, end), potential)
        for k in range(len(lines)):
            total = zero
            for half in range(2):
                value = by_x = by_y = zero
                for a in range(ORDER):
                    plane = plane_by_y = zero
                    for b in range(ORDER):
                        line = quads.load_at(potential, lines[k, 0, a] + lines[k, 1, b] + 4 * half)
                        plane = quads.add(plane, quads.multiply(line, weights[k, 1, b]))
                        plane_by_y = quads.add(plane_by_y, quads.multiply(line, slopes[k, 1, b]))
                    value = quads.add(value, quads.multiply(plane, weights[k, 0, a]))
                    by_x = quads.add(by_x, quads.multiply(plane, slopes[k, 0, a]))
                    by_y = quads.add(by_y, quads.multiply(plane_by_y, weights[k, 0, a]))
                along, slope = quads.load(weights, 6 * k + 4 + half), quads.load(slopes, 6 * k + 4 + half)
                total = quads.add(total, (_dot(by_x, along), _dot(by_y, along), _dot(value, slope), _dot(value, along)))
            quads.store(result, first + k, quads.multiply(total, charges[first + k]))


@kernel
def _dot(a: tuple[float, ...], b: tuple[float, ...]) -> float:
    terms = quads.multiply(a, b)
    return terms[0] + terms[1] + terms[2] + terms[3]
