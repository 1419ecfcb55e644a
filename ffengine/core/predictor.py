"""First guesses for the iterative solvers, from the solutions at earlier geometries."""

import numpy as np

from ffengine.core.compiled import kernel


class Predictor:
    """Guesses each solution from the last ones, as the mix of them that best reproduces the new positions.

    For equal time steps this is a high-order extrapolation; after an optimiser's uneven steps it still holds.
    """

    DEPTH = 5

    def __init__(self, n_atoms: int):
        self._positions, self._count, self._mix = np.zeros((self.DEPTH, 3 * n_atoms)), 0, np.zeros(self.DEPTH)
        self._solutions: dict[str, np.ndarray] = {}

    def move_to(self, positions: np.ndarray) -> None:
        _remember(self._positions, self._count, positions.ravel(), self._mix)
        self._count += 1

    def guess(self, name: str) -> np.ndarray | None:
        return np.einsum("k,kn", self._mix, self._solutions[name]) if name in self._solutions else None

    def record(self, name: str, solution: np.ndarray) -> None:
        if name not in self._solutions:
            self._solutions[name] = np.tile(solution, (self.DEPTH, 1))
        self._solutions[name][(self._count - 1) % self.DEPTH] = solution


@kernel
def _remember(earlier: np.ndarray, count: int, positions: np.ndarray, mix: np.ndarray) -> None:
    """Find the ``mix`` of the earlier positions, summing to one, that is nearest these; then store them."""
    known = min(count, len(earlier))
    overlaps, trace = np.empty((known, known)), 0.0
    for a in range(known):
        for b in range(a + 1):
            total = 0.0
            for k in range(len(positions)):
                total += (earlier[a, k] - positions[k]) * (earlier[b, k] - positions[k])
            overlaps[a, b] = overlaps[b, a] = total
        trace += overlaps[a, a]
    for a in range(known):
        overlaps[a, a], mix[a] = overlaps[a, a] + 1e-11 * trace + 1e-20, 1.0  # or solver noise grows
    for a in range(known):  # Gauss-Jordan: the matrix is positive definite
        for b in range(known):
            factor = (b != a) * overlaps[b, a] / overlaps[a, a]
            mix[b] -= factor * mix[a]
            for c in range(known):
                overlaps[b, c] -= factor * overlaps[a, c]
    total = 0.0
    for a in range(known):
        mix[a] /= overlaps[a, a]
        total += mix[a]
    for a in range(known):
        mix[a] /= total
    for k in range(len(positions)):
        earlier[count % len(earlier), k] = positions[k]
