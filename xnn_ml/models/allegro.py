"""Allegro: a strictly local network on edges, as in nequip-allegro."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from ffengine.core.batch import Batch
from xnn_ml.layers import radial
from xnn_ml.layers.contraction import Form
from xnn_ml.layers.edge_product import EdgeProduct
from xnn_ml.layers.graph import Graph
from xnn_ml.layers.irreps import SCALAR, Irrep, harmonic_irreps, products, spherical_harmonics
from xnn_ml.layers.mlp import MLP, Activation, normal
from xnn_ml.models.nequip_family import MLP_GAIN, Family, FamilySettings
from xnn_ml.potential import Features, float64
from xnn_ml.settings import Degree, Depth, Layers, Width


class AllegroSettings(FamilySettings):
    l_max: Degree = 2
    parity: bool = True
    num_layers: Layers = 2
    num_scalar_features: Width = 64
    num_tensor_features: Width = 16
    radial_chemical_embed: Literal["bessel", "spline"] = "bessel"
    radial_chemical_embed_dim: Width | None = None
    num_splines: Width = 16
    spline_span: Width = 12
    scalar_embed_mlp_hidden_layers_depth: Depth = 1
    scalar_embed_mlp_hidden_layers_width: Width | None = 64
    scalar_embed_mlp_nonlinearity: Activation | None = "silu"
    allegro_mlp_hidden_layers_depth: Depth = 1
    allegro_mlp_hidden_layers_width: Width | None = 64
    allegro_mlp_nonlinearity: Activation | None = "silu"
    readout_mlp_hidden_layers_depth: Depth = 1
    readout_mlp_hidden_layers_width: Width | None = 32
    readout_mlp_nonlinearity: Activation | None = "silu"
    tp_path_channel_coupling: bool = True
    weight_individual_irreps: bool = True
    forward_normalize: bool = True

    @property
    def embedding_width(self) -> int:
        return self.radial_chemical_embed_dim or self.num_scalar_features

    def mlp(self, role: str, n_inputs: int, n_outputs: int) -> MLP:
        depth, width = (getattr(self, f"{role}_mlp_hidden_layers_{size}") for size in ("depth", "width"))
        sizes = [n_inputs, *[width or self.num_scalar_features] * depth, n_outputs]
        return MLP(sizes, getattr(self, f"{role}_mlp_nonlinearity"), MLP_GAIN, not self.forward_normalize)

    def tensor_irreps(self) -> list[list[Irrep]]:
        """Before and after each layer: what the harmonics can reach, and can still lead to a scalar."""
        harmonics = harmonic_irreps(self.l_max)
        allowed = [Irrep(k, p) for k in range(self.l_max + 1) for p in (1, -1)] if self.parity else harmonics
        irreps = [harmonics]
        for _ in range(self.num_layers - 1):
            irreps.append([irrep for irrep in allowed if irrep in products(irreps[-1], harmonics)])
        irreps.append([SCALAR])
        for layer in reversed(range(self.num_layers)):
            irreps[layer] = [x for x in irreps[layer] if products([x], harmonics) & set(irreps[layer + 1])]
        return irreps

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.radial_chemical_embed == "bessel" and self.embedding_width % 2:
            raise ValueError("radial_chemical_embed_dim, or else num_scalar_features, must be even")
        return self


class Allegro(Family[AllegroSettings]):
    """The architecture of nequip-allegro 0.8. Each edge has scalar features, which every layer adds to, and tensor
    features, which every layer multiplies by a weighted sum of the harmonics around the edge's centre."""

    name, settings, learning_rate = "allegro", AllegroSettings, 0.04
    lower: Tensor  # where each spline starts
    latents: Any  # perceptrons

    def build(self) -> None:
        super().build()
        config, n_species, width = self.config, len(self.numbers), self.config.embedding_width
        n_scalars, channels, by_outputs = (
            config.num_scalar_features,
            config.num_tensor_features,
            not config.forward_normalize,
        )
        if config.radial_chemical_embed == "bessel":
            self.centre_embedding, self.neighbour_embedding = (normal(n_species, width // 2) for _ in range(2))
            self.basis_linear = MLP([config.num_bessels, width], None, 1.0, by_outputs)
        else:
            self.splines = normal(n_species**2, width * config.num_splines, scale=config.spline_span**-0.5)
            self.register_buffer(
                "lower", (float64(range(config.num_splines)) - config.spline_span) / config.num_splines
            )
        self.two_body = config.mlp("scalar_embed", width, n_scalars)
        n_weights = channels * (config.l_max + 1 if config.weight_individual_irreps else 1)
        self.tensor_embedding = MLP([n_scalars, channels * (config.l_max + 1)], None, 1.0, by_outputs)
        self.projection = MLP([n_scalars, n_scalars + n_weights], None, 1.0)
        self.products, self.latents, irreps = nn.ModuleList(), nn.ModuleList(), config.tensor_irreps()
        for layer in range(1, config.num_layers + 1):
            self.products.append(
                EdgeProduct(irreps[layer - 1], irreps[0], irreps[layer], channels, config.tp_path_channel_coupling)
            )
            n_outputs = n_scalars + n_weights * (layer < config.num_layers)
            self.latents.append(config.mlp("allegro", n_scalars * layer + channels, n_outputs))
        self.readout = config.mlp("readout", n_scalars * (config.num_layers + 1), 1)
        degrees = [irrep.degree for irrep in irreps[0] for _ in range(irrep.dim)]
        self._by_degree = Form.of_products([(degree, m, m) for m, degree in enumerate(degrees)])
        self._by_channel = Form.of_products([(0, m, m) for m in range(len(degrees))])

    def graph(self, batch: Batch) -> Graph:
        return super().graph(batch).directed()

    @property
    def n_features(self) -> int:
        return self.config.num_scalar_features

    def node_energies(self, graph: Graph, reduced: Tensor) -> tuple[Tensor, Features]:
        n_scalars, norms = self.config.num_scalar_features, self.node_norms(graph)
        harmonics = spherical_harmonics(graph.directions, self.config.l_max, self.dtype)
        hidden, to_two_body = self.two_body.factors(self._embedded(graph, reduced))
        tensors = self._weighted(harmonics, hidden, to_two_body @ self.tensor_embedding.matrices()[0])
        matrix, scalars = to_two_body @ self.projection.matrices()[0], []
        for product, latent in zip(self.products, self.latents, strict=True):
            scalars.append(hidden @ matrix[:, :n_scalars])
            environment = self._weighted(harmonics, hidden, matrix[:, n_scalars:], graph) * norms
            tensors = product(tensors, environment, graph)
            hidden, matrix = latent.factors(torch.cat([*scalars, tensors[:, 0]], 1))
        last, scale = hidden @ matrix, norms[:, 0] / math.sqrt(2)
        energies = self.readout(torch.cat([*scalars, last], 1))[:, 0]
        return graph.sum_over_pairs(energies) * scale[:, 0], lambda: graph.sum_over_pairs(last) * scale

    def _embedded(self, graph: Graph, reduced: Tensor) -> Tensor:
        """Length and elements of each edge, [edges, embedding_width]."""
        config, types, n_species = self.config, self.pair_types(graph), len(self.numbers)
        if config.radial_chemical_embed == "spline":
            basis = radial.raised_cosine_basis(reduced, self.lower, (config.spline_span + 1) / config.num_splines)
            table = self.splines.view(n_species**2, -1, config.num_splines).mT
        else:
            basis = self.bessel(reduced)
            halves = (
                self.centre_embedding.repeat_interleave(n_species, 0),
                self.neighbour_embedding.repeat(n_species, 1),
            )
            table = torch.cat(halves, 1)[:, None] * self.basis_linear.matrices()[0]
        form = _mixture(basis.shape[1])
        return form((table, basis.to(self.dtype)), (types, None, None), (len(types), 1, table.shape[2]))[:, 0]

    def _weighted(self, harmonics: Tensor, hidden: Tensor, matrix: Tensor, summed_over: Graph | None = None) -> Tensor:
        """The harmonics times weights ``hidden @ matrix`` for each channel and degree, per edge or summed by centre."""
        channels = self.config.num_tensor_features
        weights = (hidden @ matrix.unflatten(1, (channels, -1)).mT.flatten(1)).unflatten(1, (-1, channels))
        form = self._by_degree if weights.shape[1] > 1 else self._by_channel
        rows, count = (None, len(weights)) if summed_over is None else (summed_over.centre, summed_over.n_nodes)
        return form((weights, harmonics), (None, None, rows), (count, harmonics.shape[1], channels))


@cache
def _mixture(count: int) -> Form:
    return Form.of_products([(k, k, 0) for k in range(count)])
