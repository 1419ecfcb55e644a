"""Smooth particle-mesh sums: charges are spread with B-splines, convolved by FFT, and the potential is read back.

Torch does this to any order of derivative and on any device. When only forces and stress are wanted on the CPU,
compiled loops do the spreading and reading with the same spline polynomials.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from ffengine.core.compiled import to_array, to_tensor
from ffengine.core.derivatives import with_gradients
from ffengine.core.splines import ORDER, SPLINE
from ffengine.core.threads import Team, summed

_LEAST_CHARGES, _LEAST_MESH = 500, 200_000  # that are worth a thread


def spacing(alpha: float, tolerance: float) -> float:
    """The mesh spacing in Å at which the forces in a molecular liquid have about this relative error.

    A mesh coarser than 0.4/α would save no time.
    """
    return min(2.0 * tolerance ** (1 / ORDER), 0.4) / alpha


class Mesh:
    def __init__(self, least_counts: Iterable[float]):
        from scipy.fft import next_fast_len  # slow to load, and molecules need none of it

        self.shape = shape = tuple(next_fast_len(int(count), real=True) for count in least_counts)
        waves = [np.fft.fftfreq(count, 1 / count) for count in shape]
        waves[2] = np.abs(waves[2][: shape[2] // 2 + 1])
        self._waves = np.meshgrid(*waves, indexing="ij", sparse=True)
        phases = (
            np.exp(2j * np.pi * w[..., None] * np.arange(ORDER) / n) for w, n in zip(self._waves, shape, strict=True)
        )
        x, y, z = (np.abs(phase @ SPLINE[:, 0]) ** 2 for phase in phases)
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
        compiled: bool,
    ) -> Tensor:
        """½ q_i Σ_k transform(k²) S(k) exp(−ik·r_i) per atom, where k² = m·metric·m for whole m ≠ 0."""
        scaled = fractions * to_tensor(np.array(self.shape, float), fractions)
        if compiled:
            return self._compiled(scaled, charges, metric, transform)
        corner = scaled.detach().floor()
        offset, weights = (scaled - corner)[..., None], scaled.new_zeros(())
        for coefficients in to_tensor(SPLINE, scaled).T.flip(0):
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
        import scipy.fft

        from ffengine.core.mesh_kernels import OVERHANG, convolve, folded, read, spread

        if self._last is None or self._last[0] != to_array(metric).tobytes():
            with torch.enable_grad():
                squares = self._squares(metric.detach()).requires_grad_()
                influence = transform(squares) * torch.from_numpy(self._deconvolution)
                slopes = to_array(torch.autograd.grad(influence.sum(), squares)[0]) * self._multiplicity
            self._last = to_array(metric).tobytes(), to_array(influence), slopes
        _, influence_values, slopes = self._last
        points, q, found = to_array(scaled), to_array(charges), np.empty((len(charges), 4))
        workers = min(torch.get_num_threads(), 1 + math.prod(self.shape) // _LEAST_MESH)
        with Team(len(q), _LEAST_CHARGES) as n_parts:
            densities = np.zeros((n_parts or 1, *self.shape[:2], self.shape[2] + OVERHANG))
            spread(n_parts, (points, q, densities))
            spectrum = scipy.fft.rfftn(folded(summed(densities)), workers=workers)
            by_metric = convolve(spectrum, influence_values, slopes, *(wave.ravel() for wave in self._waves))
            potential = scipy.fft.irfftn(spectrum, self.shape, norm="forward", overwrite_x=True, workers=workers)
            read(n_parts, (points, q, np.concatenate([potential, potential[:, :, :OVERHANG]], axis=2), found))
        return with_gradients(found[:, 3] / 2, (scaled, found[:, :3]), (metric, by_metric))
