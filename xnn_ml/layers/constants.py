"""Layers whose upstream counterparts store constants beside their weights."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

EMPTY = torch.zeros(0, dtype=torch.float64)


class HasConstants(nn.Module):
    def constants(self) -> dict[str, Tensor]:
        """What upstream stores for this layer, by the name it has there."""
        raise NotImplementedError

    def adopt(self, constants: Mapping[str, Tensor]) -> None:
        """Use those of a checkpoint's constants that bear on the result: their signs and rounding vary."""
