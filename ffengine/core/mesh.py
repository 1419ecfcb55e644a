"""Smooth particle-mesh sums: charges are spread with B-splines, convolved by FFT, and the potential is read back.

Torch does this to any order of derivative and on any device. When only forces and stress are wanted on the CPU,
compiled loops do the spreading and reading with the same spline polynomials.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import scipy.fft
import torch
from numpy.polynomial import Polynomial
from torch import Tensor

from ffengine.core.compiled import kernel, to_array, to_tensor

ORDER = 6  # mesh points that a charge reaches along each axis


def _spline_piece(start: int) -> np.ndarray:
    """The cardinal B-spline M(start + t) for t in [0, 1], as coefficients of the powers of t."""
    terms = ((-1) ** k * math.comb(ORDER, k) * Polynomial([start - k, 1]) ** (ORDER - 1) for k in range(start + 1))
    return np.asarray(sum(terms, Polynomial([0])).coef, float) / math.factorial(ORDER - 1)


_SPLINE = np.array([_spline_piece(ORDER - 1 - point) for point in range(ORDER)])  # [points, powers]


def spacing(alpha: float, tolerance: float) -> float:
    """The mesh spacing in Å at which the forces in a molecular liquid have about this relative error."""
    return 2.0 * tolerance ** (1 / ORDER) / alpha


class Mesh:
    def __init__(self, shape: tuple[int, ...]):
        self.shape = shape
        waves = [np.fft.fftfreq(count, 1 / count) for count in shape]
        waves[2] = np.abs(waves[2][: shape[2] // 2 + 1])
        self._waves = np.meshgrid(*waves, indexing="ij", sparse=True)
        phases = (
            np.exp(2j * np.pi * w[..., None] * np.arange(ORDER) / n) for w, n in zip(self._waves, shape, strict=True)
        )
        x, y, z = (np.abs(phase @ _SPLINE[:, 0]) ** 2 for phase in phases)
        self._deconvolution = 1 / (x * y * z)
        self._deconvolution[0, 0, 0] = 0
        self._multiplicity = np.where((self._waves[2] == 0) | (2 * self._waves[2] == shape[2]), 1.0, 2.0)
        self._last: tuple[bytes, np.ndarray, np.ndarray] | None = None

    def energies(
        self,
        fractions: Tensor,
        charges: Tensor,
        metric: Tensor,
        transform: Callable[[Tensor], Tensor],
        first_order: bool,
    ) -> Tensor:
        """½ q_i Σ_k transform(k²) S(k) exp(−ik·r_i) per atom, where k² = m·metric·m for whole m ≠ 0."""
        scaled = fractions * fractions.new_tensor(self.shape)
        if first_order and scaled.is_cpu and not charges.requires_grad:
            return self._compiled(scaled, charges, metric, transform)
        corner = scaled.detach().floor()
        offset, weights = (scaled - corner)[..., None], scaled.new_zeros(())
        for coefficients in to_tensor(_SPLINE, scaled).T.flip(0):
            weights = weights * offset + coefficients
        x, y, z = (
            (corner.long()[:, axis, None] + torch.arange(ORDER, device=scaled.device)) % self.shape[axis]
            for axis in range(3)
        )
        points = (
            (x[:, :, None, None] * self.shape[1] + y[:, None, :, None]) * self.shape[2] + z[:, None, None, :]
        ).flatten(1)
        weights = torch.einsum("na,nb,nc->nabc", *weights.unbind(1)).flatten(1)
        density = scaled.new_zeros(math.prod(self.shape)).index_add(
            0, points.flatten(), (charges[:, None] * weights).flatten()
        )
        spectrum = torch.fft.rfftn(density.view(self.shape)) * (
            transform(self._squares(metric)) * to_tensor(self._deconvolution, metric)
        )
        potential = torch.fft.irfftn(spectrum, self.shape, norm="forward").flatten()
        return charges * (potential[points] * weights).sum(1) / 2

    def _squares(self, metric: Tensor) -> Tensor:
        """k² of every wave; that of the zero wave, which has no weight, is replaced by one."""
        x, y, z = (to_tensor(wave, metric) for wave in self._waves)
        plane = metric[0, 0] * x * x + 2 * metric[0, 1] * x * y + metric[1, 1] * y * y
        squares = plane + z * (2 * (metric[0, 2] * x + metric[1, 2] * y) + metric[2, 2] * z)
        return squares.masked_fill(to_tensor(self._deconvolution == 0, metric), 1.0)

    def _compiled(
        self, scaled: Tensor, charges: Tensor, metric: Tensor, transform: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The values, plus terms that are zero but carry the first derivatives of their sum."""
        if self._last is None or self._last[0] != to_array(metric).tobytes():
            with torch.enable_grad():
                squares = self._squares(metric.detach()).requires_grad_()
                influence = transform(squares) * torch.from_numpy(self._deconvolution)
                slopes = to_array(torch.autograd.grad(influence.sum(), squares)[0]) * self._multiplicity
            self._last = to_array(metric).tobytes(), to_array(influence), slopes
        _, influence_values, slopes = self._last
        points, q = to_array(scaled), to_array(charges)
        spectrum = scipy.fft.rfftn(_spread(points, q, self.shape), workers=torch.get_num_threads())
        by_metric = _convolve(spectrum, influence_values, slopes, *(wave.ravel() for wave in self._waves))
        potential = scipy.fft.irfftn(
            spectrum, self.shape, norm="forward", overwrite_x=True, workers=torch.get_num_threads()
        )
        read = torch.from_numpy(_read(points, potential) * q[:, None])
        through_cell = ((metric - metric.detach()) * torch.from_numpy(by_metric)).sum() / len(q)
        return read[:, 3] / 2 + ((scaled - scaled.detach()) * read[:, :3]).sum(1) + through_cell


@kernel
def _convolve(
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
    point: np.ndarray, shape: tuple[int, ...], places: np.ndarray, weights: np.ndarray, slopes: np.ndarray
) -> None:
    """Fill in the mesh points that a charge reaches along each axis, their weights, and the weights' derivatives."""
    for axis in range(3):
        corner = math.floor(point[axis])
        offset, place = point[axis] - corner, corner % shape[axis]
        for step in range(ORDER):
            value, slope = _SPLINE[step, ORDER - 1], 0.0
            for power in range(ORDER - 2, -1, -1):
                value, slope = value * offset + _SPLINE[step, power], slope * offset + value
            places[axis, step], weights[axis, step], slopes[axis, step] = place, value, slope
            place = place + 1 if place + 1 < shape[axis] else 0


@kernel
def _spread(points: np.ndarray, charges: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    density = np.zeros(shape)
    places, weights, slopes = np.empty((3, ORDER), np.uint64), np.empty((3, ORDER)), np.empty((3, ORDER))
    for atom in range(len(points)):
        _stencil(points[atom], shape, places, weights, slopes)
        for a in range(ORDER):
            for b in range(ORDER):
                x, y, weight = places[0, a], places[1, b], charges[atom] * weights[0, a] * weights[1, b]
                for c in range(ORDER):
                    density[x, y, places[2, c]] += weight * weights[2, c]
    return density


@kernel
def _read(points: np.ndarray, potential: np.ndarray) -> np.ndarray:
    """The gradient and the value of the potential at each point: [points, 4]."""
    result = np.empty((len(points), 4))
    places, weights, slopes = np.empty((3, ORDER), np.uint64), np.empty((3, ORDER)), np.empty((3, ORDER))
    for atom in range(len(points)):
        _stencil(points[atom], potential.shape, places, weights, slopes)
        by_x = by_y = by_z = value = 0.0
        for a in range(ORDER):
            for b in range(ORDER):
                x, y, line, line_slope = places[0, a], places[1, b], 0.0, 0.0
                for c in range(ORDER):
                    line += potential[x, y, places[2, c]] * weights[2, c]
                    line_slope += potential[x, y, places[2, c]] * slopes[2, c]
                by_x += slopes[0, a] * weights[1, b] * line
                by_y += weights[0, a] * slopes[1, b] * line
                by_z += weights[0, a] * weights[1, b] * line_slope
                value += weights[0, a] * weights[1, b] * line
        result[atom, 0], result[atom, 1], result[atom, 2], result[atom, 3] = by_x, by_y, by_z, value
    return result
