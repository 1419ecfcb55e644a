"""Whole tensors as the variables of a fit: a network's weights, or the parameters of any other potential."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from ffengine.core.compiled import to_array, to_tensor
from ffengine.core.potential import Potential
from ffengine.fitting.parameters.parameters import Parameters

RELATIVE_SCALE = 0.25  # a plausible change of a parameter, over its size


class Weights(Parameters):
    """The variables are the weights themselves."""

    per_structure = False

    def __init__(self, model: Potential, names: Collection[str] | None = None):
        """By default, every parameter is free."""
        self.shapes = {name: x.shape for name, x in model.named_parameters() if names is None or name in names}
        self.start = self._flat(model)
        self.lower = np.broadcast_to(-np.inf, len(self.start))
        self.upper = np.broadcast_to(np.inf, len(self.start))

    def values(self, x: Tensor) -> dict[str, Tensor]:
        parts = x.split([shape.numel() for shape in self.shapes.values()])
        named = zip(self.shapes.items(), parts, strict=True)
        return {name: part.view(shape) for (name, shape), part in named}

    def locate(self, model: Potential) -> np.ndarray:
        return self._flat(model)

    def describe(self) -> str:
        return f"{type(self).__name__} {self.shapes}"

    def _flat(self, model: Potential) -> np.ndarray:
        return to_array(torch.cat([model.get_parameter(name).detach().flatten() for name in self.shapes]))


class ScaledWeights(Weights):
    """For the few parameters of a formula: each is its start plus a scale times a variable."""

    def __init__(self, model: Potential, names: Collection[str] | None = None):
        super().__init__(model, names)
        self.origin = self.start
        self.scales = np.where(self.origin != 0, RELATIVE_SCALE * np.abs(self.origin), 1.0)
        self.start = np.zeros_like(self.origin)

    def values(self, x: Tensor) -> dict[str, Tensor]:
        return super().values(to_tensor(self.origin, x) + to_tensor(self.scales, x) * x)

    def locate(self, model: Potential) -> np.ndarray:
        return (self._flat(model) - self.origin) / self.scales
