"""Equivariant maps that act on each atom alone: mixing of channels, and nonlinearities."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from xnn_ml.layers.constants import EMPTY, HasConstants
from xnn_ml.layers.graph import Graph
from xnn_ml.layers.irreps import SCALAR, Irrep, Irreps
from xnn_ml.layers.mlp import ACTIVATIONS, normal, normalised


class Linear(HasConstants):
    """Mixes the channels of equal irreps, scaled by 1/√fan-in. The flat weight has a block [in, attributes, out] for
    each such input and output, as in e3nn."""

    def __init__(self, inputs: Irreps, outputs: Irreps, n_attributes: int = 1):
        super().__init__()
        self.inputs, self.outputs = inputs, outputs
        self._paths = [(i, o) for i, (_, a) in enumerate(inputs) for o, (_, b) in enumerate(outputs) if a == b]
        self._shapes = [(inputs[i][0], n_attributes, outputs[o][0]) for i, o in self._paths]
        self._sizes = [math.prod(shape) for shape in self._shapes]
        self._fan_in = [n_attributes * sum(n for n, a in inputs if a == b) for _, b in outputs]
        self.weight = normal(sum(self._sizes))

    def forward(self, features: Sequence[Tensor], scale: float = 1.0) -> list[Tensor]:
        blocks = zip(self._paths, self.weight.split(self._sizes), self._shapes, strict=True)
        parts = [
            features[i].contiguous() @ (block.view(n, -1) * (scale / self._fan_in[o] ** 0.5))
            for (i, o), block, (n, *_) in blocks
        ]
        return self._summed(parts, features[0])

    def _summed(self, parts: Sequence[Tensor], like: Tensor) -> list[Tensor]:
        sums: dict[int, Tensor] = {}
        for (_, o), part in zip(self._paths, parts, strict=True):
            sums[o] = sums[o] + part if o in sums else part
        return [sums[o] if o in sums else like.new_zeros(len(like), b.dim, n) for o, (n, b) in enumerate(self.outputs)]

    def constants(self) -> dict[str, Tensor]:
        mask = [
            torch.full((n * b.dim,), float(fan > 0)) for (n, b), fan in zip(self.outputs, self._fan_in, strict=True)
        ]
        return {"bias": EMPTY, "output_mask": torch.cat(mask)}


class SpeciesLinear(Linear):
    """A linear map for each species. With ``attributes`` [species, n], each is a mixture of n maps."""

    def forward(self, features: Sequence[Tensor], graph: Graph, attributes: Tensor | None = None) -> list[Tensor]:  # type: ignore[override]
        parts = []
        for (i, o), block, shape in zip(self._paths, self.weight.split(self._sizes), self._shapes, strict=True):
            table = block.view(shape)
            maps = table[:, graph.present] if attributes is None else attributes[graph.present] @ table
            pairs = zip(
                features[i].contiguous().split(graph.counts), (maps / self._fan_in[o] ** 0.5).unbind(1), strict=True
            )
            parts.append(torch.cat([rows @ matrix for rows, matrix in pairs]))
        return self._summed(parts, features[0])

    def constants(self) -> dict[str, Tensor]:
        return {"output_mask": super().constants()["output_mask"]}


class Gate(HasConstants):
    """Activates scalars, and multiplies each other channel by an activated scalar of its own.

    ``scalars`` and ``gates`` name the activations for even ("e") and odd ("o") parity. As in e3nn.
    """

    def __init__(self, irreps: Irreps, scalars: Mapping[str, str], gates: Mapping[str, str]):
        super().__init__()
        self._scalars = [(n, a, scalars[str(a)[-1]]) for n, a in irreps if a.degree == 0]
        self._gated, self._gate_activation = [(n, a) for n, a in irreps if a.degree > 0], gates["e"]
        self._n_gates, widths = sum(n for n, _ in self._gated), {a: n for n, a in irreps}
        widths[SCALAR] += self._n_gates
        self.inputs: Irreps = [(widths[a], a) for a in sorted(widths)]
        activated = [(n, SCALAR if activation == "abs" else a) for n, a, activation in self._scalars]
        self.outputs: Irreps = activated + self._gated

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        given: dict[Irrep, Tensor] = {a: x for (_, a), x in zip(self.inputs, features, strict=True)}
        given[SCALAR], gates = given[SCALAR].split([given[SCALAR].shape[2] - self._n_gates, self._n_gates], 2)
        factors = normalised(self._gate_activation, gates).split([n for n, _ in self._gated], 2) if self._gated else ()
        gated = [given[a] * factor for (_, a), factor in zip(self._gated, factors, strict=True)]
        return [normalised(activation, given[a]) for _, a, activation in self._scalars] + gated

    def constants(self) -> dict[str, Tensor]:
        return {"mul.weight": EMPTY, "mul.output_mask": torch.ones(sum(n * a.dim for n, a in self._gated))}


class NormActivation(HasConstants):
    """x σ(|x|)/|x| in each channel."""

    def __init__(self, irreps: Irreps, activation: str):
        super().__init__()
        self.inputs = self.outputs = sorted(irreps, key=lambda entry: entry[1].degree > 0)
        self._activation = activation

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        norms = [x.square().sum(1, keepdim=True).clamp(min=1e-16).sqrt() for x in features]
        return [x * (ACTIVATIONS[self._activation](norm) / norm) for x, norm in zip(features, norms, strict=True)]

    def constants(self) -> dict[str, Tensor]:
        sizes = {"norm.tp": sum(n for n, _ in self.inputs), "scalar_multiplier": sum(n * a.dim for n, a in self.inputs)}
        masks = {f"{name}.output_mask": torch.ones(size) for name, size in sizes.items()}
        return masks | {f"{name}.weight": EMPTY for name in sizes}


def added(first: Sequence[Tensor], second: Sequence[Tensor]) -> list[Tensor]:
    return [a + b for a, b in zip(first, second, strict=True)]
