"""Allegro's tensor product of an edge's features with the environment of its centre."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from xnn_ml.layers.constants import HasConstants
from xnn_ml.layers.contraction import Form
from xnn_ml.layers.graph import Graph
from xnn_ml.layers.irreps import Irrep, slices, starts, wigner_3j
from xnn_ml.layers.mlp import normal


class EdgeProduct(HasConstants):
    """V′[k, c] = Σ_path w[c, path] Σₐᵦ C[path, a, b, k] V[a, c] A[b, c], on tensors [rows, components, channels]."""

    def __init__(
        self, edge: Sequence[Irrep], node: Sequence[Irrep], outputs: Sequence[Irrep], channels: int, by_channel: bool
    ):
        super().__init__()
        blocks = [list(zip(irreps, slices(irreps), strict=True)) for irreps in (edge, node, outputs)]
        paths = [(a, b, k) for k in blocks[2] for a in blocks[0] for b in blocks[1] if k[0] in a[0].times(b[0])]
        self._coupling = np.zeros((len(paths), starts(edge)[-1], starts(node)[-1], starts(outputs)[-1]))
        for path, ((x, rows), (y, columns), (z, layers)) in enumerate(paths):
            self._coupling[path, rows, columns, layers] = wigner_3j(x.degree, y.degree, z.degree) * math.sqrt(z.dim)
        _, a, b, _ = np.nonzero(self._coupling)
        self._is_diagonal = self._coupling.shape[1] == self._coupling.shape[2] and bool((a == b).all())
        self.weights = normal(*[channels] * by_channel, *[len(paths)] * (len(paths) > 1))
        self.adopt({})

    def forward(self, features: Tensor, environment: Tensor, graph: Graph) -> Tensor:
        n_paths, channels = len(self._coupling), features.shape[2]
        weights = self.weights.view(-1, n_paths).T.expand(1, n_paths, channels)
        rows = torch.zeros_like(graph.centre), None, graph.centre, None
        return self._form((weights, features, environment), rows, (len(features), self._coupling.shape[3], channels))

    def constants(self) -> dict[str, Tensor]:
        coupling = np.einsum("paak->pak", self._coupling) if self._is_diagonal else self._coupling
        return {"w3j": torch.tensor(coupling).squeeze(0)}

    def adopt(self, constants: Mapping[str, Tensor]) -> None:
        if "w3j" in constants:
            stored = constants["w3j"].double().numpy()
            target = np.einsum("paak->pak", self._coupling) if self._is_diagonal else self._coupling
            target[...] = stored.reshape(target.shape)
        self._form = Form(self._coupling[np.nonzero(self._coupling)], np.argwhere(self._coupling))
