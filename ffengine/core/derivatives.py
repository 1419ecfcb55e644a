"""Forces and stress, derived here for every potential."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.energy import Energy
from ffengine.parsers.errors import FFEngineError

_VOIGT_ROWS, _VOIGT_COLUMNS = [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]


@dataclass
class Prediction:
    """A potential's energy on a batch, with its derivatives where they were asked for."""

    batch: Batch
    energy: Energy
    forces: Tensor | None = None  # [atoms, 3], eV/Å
    cell_gradient: Tensor | None = None  # [structures, 3, 3], at fixed Cartesian positions

    def strain_gradient(self) -> Tensor:
        """∂E/∂ε = hᵀ ∂E/∂h − Σ r ⊗ F in eV, [structures, 6], in Voigt order xx yy zz yz xz xy."""
        if self.forces is None or self.cell_gradient is None:
            raise RuntimeError("this prediction was made without derivatives")
        batch = self.batch
        moments = batch.sum_by_structure(batch.positions[:, :, None] * self.forces[:, None, :])
        gradient = batch.cells.mT @ self.cell_gradient - moments
        return (gradient + gradient.mT)[:, _VOIGT_ROWS, _VOIGT_COLUMNS] / 2

    def stress(self) -> Tensor:
        """ASE's stress: eV/Å³, tension positive, over the volume of the cell as given."""
        volumes = torch.linalg.det(self.batch.cells).abs()
        if not (volumes > 1e-9).all():
            raise FFEngineError(
                f"{self.batch.names[int(volumes.argmin())]} has no volume, so it has no stress. "
                "Give it three cell vectors, also along open axes."
            )
        return self.strain_gradient() / volumes[:, None]


def predict(
    potential: Callable[[Batch], Energy], batch: Batch, *, derivatives: bool = True, differentiable: bool = False
) -> Prediction:
    """Evaluate a potential and take its geometric derivatives, whether or not gradients are switched on.

    A ``differentiable`` prediction keeps its graph, so a loss on its energies or forces reaches the parameters.
    """
    positions, cells = (x.detach().requires_grad_(derivatives) for x in (batch.positions, batch.cells))
    with torch.set_grad_enabled(derivatives or differentiable):
        energy = potential(replace(batch, positions=positions, cells=cells, first_order=not differentiable))
        if not derivatives:
            return Prediction(batch, energy)
        gradient, cell_gradient = torch.autograd.grad(
            energy.total(), (positions, cells), create_graph=differentiable, materialize_grads=True
        )
        return Prediction(batch, energy, -gradient, cell_gradient)
