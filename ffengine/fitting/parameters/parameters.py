"""What a fit may change, as optimisers and targets see it."""

from __future__ import annotations

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ffengine.core.potential import Potential


class Parameters(Protocol):
    """Some of a model's parameters as functions of one vector of variables, x."""

    start: np.ndarray  # x of the starting model, brought within the bounds
    lower: np.ndarray
    upper: np.ndarray
    per_structure: bool  # whether ``values`` also takes [structures, variables], to give each structure its own copy

    def values(self, x: Tensor) -> dict[str, Tensor]:
        """The parameters at x, differentiably, under their names in ``model.named_parameters``."""

    def locate(self, model: Potential) -> np.ndarray:
        """The x that comes nearest to this model's parameters."""

    def describe(self) -> str:
        """Equal for two objects if x means the same to both."""

    def __len__(self) -> int:
        return len(self.start)

    def assign(self, model: Potential, x: np.ndarray) -> None:
        with torch.no_grad():
            for name, values in self.values(torch.as_tensor(x, device=model.device)).items():
                model.get_parameter(name).copy_(values)
