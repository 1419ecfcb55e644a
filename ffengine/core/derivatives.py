"""Forces and stress, derived here for every potential."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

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
    potential: Callable[[Batch], Energy],
    batch: Batch,
    *,
    derivatives: bool = True,
    stress: bool = True,
    differentiable: bool = False,
) -> Prediction:
    """Evaluate a potential and take its geometric derivatives, whether or not gradients are switched on.

    A ``differentiable`` prediction keeps its graph, so a loss on its energies or forces reaches the parameters.
    """
    positions = batch.positions.detach().requires_grad_(derivatives)
    cells = batch.cells.detach().requires_grad_(derivatives and stress)
    with torch.set_grad_enabled(derivatives or differentiable):
        energy = potential(batch.with_fields(positions=positions, cells=cells, first_order=not differentiable))
        if not derivatives:
            return Prediction(batch, energy)
        total = _Unsummed.apply(*[term.values for term in energy.terms.values()])
        gradient, *cell_gradient = torch.autograd.grad(
            total, (positions, cells) if stress else positions, create_graph=differentiable, materialize_grads=True
        )
        return Prediction(batch, energy, -gradient, *cell_gradient)


class _Unsummed(torch.autograd.Function):
    """Zero, with the gradient of the sum of all terms. Torch would start its threads for the sum itself."""

    @staticmethod
    def forward(ctx: Any, *terms: Tensor) -> Tensor:
        ctx.lengths = [len(term) for term in terms]
        return terms[0].new_zeros((), dtype=torch.float64)

    @staticmethod
    def backward(ctx: Any, weight: Tensor) -> Any:
        spread = {length: weight.expand(length) for length in set(ctx.lengths)}
        return tuple([spread[length] for length in ctx.lengths])


def with_gradients(values: np.ndarray, *gradients: tuple[Tensor, np.ndarray]) -> Tensor:
    """Energies from a compiled loop, given the gradient of their sum by each tensor that they depend on.

    This is all that a ``first_order`` batch asks for, so the values must enter the total with equal weights.
    """
    return _KnownGradients.apply(values, [gradient for _, gradient in gradients], *(tensor for tensor, _ in gradients))


class _KnownGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: np.ndarray, gradients: list[np.ndarray], *inputs: Tensor) -> Tensor:
        ctx.gradients = gradients
        return torch.from_numpy(values)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, weights: Tensor) -> Any:
        weight, most = weights.numpy().min(), weights.numpy().max()
        if weight != most:
            raise RuntimeError("a first_order batch gives the gradient of the whole energy only")
        return None, None, *[torch.from_numpy(weight * gradient) for gradient in ctx.gradients]
