"""The graph equivariant transformer layer of BAMBOO."""

from __future__ import annotations

from typing import Literal

import torch
from torch import Tensor, nn

from xnn_ml.layers.contraction import Form
from xnn_ml.layers.graph import Graph


class EquivariantAttention(nn.Module):
    """Updates of scalars x [nodes, D] and vectors V [nodes, 3, D] from the messages

        mᵢ = Σⱼ σ(qᵢ·kⱼ) f(r) vⱼ eᵢⱼ,    Mᵢ = Σⱼ vⱼ eᵢⱼ uᵢⱼ.

    With o the projection of m, U that of V, and s = U¹·U², the first layer gives (o, M), a middle one
    (s o² + o³, U³ o¹ + M), and the last s o¹ + o².
    """

    def __init__(self, dim: int, n_heads: int, activation: nn.Module, place: Literal["first", "middle", "last"]):
        super().__init__()
        self._n_heads, self._place, self.activation = n_heads, place, activation
        n_blocks, entries = {"first": 1, "middle": 3, "last": 2}[place], range(size := dim // n_heads)
        self.qkv_proj = nn.Linear(dim, 3 * dim, dtype=torch.float64)
        self.output_proj = nn.Linear(dim, n_blocks * dim, dtype=torch.float64)
        if place != "first":
            self.vec_proj = nn.Linear(dim, n_blocks * dim, bias=False, dtype=torch.float64)
        self.layer_norm = nn.LayerNorm(dim, dtype=torch.float64)
        # The heads are the channels of these contractions, and the entries of a head their components.
        self._scores = Form.of_products([(k, k, 0) for k in entries])
        self._scalar_message = Form.of_products([(0, k, k, k) for k in entries])
        self._vector_message = Form.of_products([(axis, k, k, axis * size + k) for axis in range(3) for k in entries])

    def forward(
        self, x: Tensor, vectors: Tensor | None, edges: tuple[Tensor, Tensor, Tensor], graph: Graph
    ) -> tuple[Tensor, Tensor | None]:
        """``edges`` is e [pairs, D/heads, heads], f [edges, 1, 1] and u [edges, 3]."""
        (features, envelope, directions), dim = edges, x.shape[1]
        query, key, value = self.qkv_proj(self.layer_norm(x)).unflatten(1, (self._n_heads, 3, -1)).permute(2, 0, 3, 1)
        scores = self._scores((query, key), (graph.centre, graph.neighbour, None), (len(envelope), 1, self._n_heads))
        rows = None, graph.neighbour, graph.pair, graph.centre
        message = self._scalar_message((self.activation(scores) * envelope, value, features), rows, value.shape)
        o = self.output_proj(message.mT.flatten(1)).split(dim, 1)
        if self._place != "first":
            u = self.vec_proj(vectors).split(dim, 2)
            change = (u[0] * u[1]).sum(1) * o[-2] + o[-1]
            if self._place == "last":
                return change, None
        message = self._vector_message((directions, value, features), rows, (len(x), 3 * value.shape[1], self._n_heads))
        message = message.unflatten(1, (3, -1)).mT.flatten(2)
        return (o[0], message) if self._place == "first" else (change, u[2] * o[0][:, None] + message)
