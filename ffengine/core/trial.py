"""A model with other values in place of its parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.energy import Energy
from ffengine.core.potential import Potential


@dataclass(frozen=True)
class Trial:
    """Gradients flow to ``values``, which are named as ``model.named_parameters`` names them."""

    model: Potential
    values: Mapping[str, Tensor] = field(default_factory=dict)

    def __call__(self, batch: Batch) -> Energy:
        if not self.values:
            return self.model(batch)
        values = {name: x.to(self.model.get_parameter(name).dtype) for name, x in self.values.items()}
        return torch.func.functional_call(self.model, values, (batch,), tie_weights=False)

    def parameter(self, name: str) -> Tensor:
        return self.values[name] if name in self.values else self.model.get_parameter(name)
