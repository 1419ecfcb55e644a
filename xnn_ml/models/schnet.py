"""SchNet: continuous-filter convolutions (Schütt et al., J. Chem. Phys. 2018), with SchNetPack's cosine cutoff."""

from __future__ import annotations

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from ffengine.core.batch import Batch
from ffengine.core.energy import Energy, Term
from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.graph import Graph
from xnn_ml.layers.mlp import ShiftedSoftplus, by_fan_in, dense, normal
from xnn_ml.layers.radial import cosine_cutoff, gaussian_basis
from xnn_ml.potential import Features, NeuralPotential, float64
from xnn_ml.settings import Cutoff, Layers, Settings, Width

_activation = ShiftedSoftplus().forward


class SchNetSettings(Settings):
    cutoff: Cutoff = 5.0
    n_atom_basis: Annotated[Width, Field(ge=2)] = 64
    n_filters: Width | None = None  # as many as n_atom_basis
    n_interactions: Layers = 3
    n_rbf: Annotated[Width, Field(ge=2)] = 20
    output_activation: Literal["ssp", "silu"] = "ssp"  # the papers', or SchNetPack's default
    max_z: Annotated[int, Field(ge=2, le=119)] = 100  # rows of the embedding


class SchNet(NeuralPotential[SchNetSettings]):
    """Its one term is ``interaction``."""

    name, settings, learning_rate = "schnet", SchNetSettings, 0.06
    centres: Tensor
    widths: Tensor

    @property
    def cutoff(self) -> float:
        return self.config.cutoff

    @property
    def n_features(self) -> int:
        return self.config.n_atom_basis

    def build(self) -> None:
        config, width = self.config, self.config.n_atom_basis
        if max(self.numbers) >= config.max_z:
            raise FFEngineError(f"SchNet's embedding has no row for atomic number {max(self.numbers)}; raise max_z")
        self.embedding = normal(config.max_z, width)
        self.register_buffer("centres", torch.linspace(0, config.cutoff, config.n_rbf, dtype=torch.float64))
        self.register_buffer("widths", float64([config.cutoff / (config.n_rbf - 1)] * config.n_rbf))
        self.blocks = nn.ModuleList(_Interaction(config) for _ in range(config.n_interactions))
        self.outnet = nn.ModuleList([dense(width, width // 2), dense(width // 2, 1)])

    def learning_rates(self) -> dict[str, float]:
        return by_fan_in(self, self.learning_rate)

    def described(self, batch: Batch) -> tuple[Energy, Features]:
        graph = self.graph(batch)
        lengths, sharpness = graph.lengths.to(self.dtype), (0.5 / self.widths.square()).to(self.dtype)
        basis, envelope = (
            gaussian_basis(lengths, self.centres.to(self.dtype), sharpness),
            cosine_cutoff(lengths / self.cutoff),
        )
        x = self.embedding[self.numbers].index_select(0, graph.species)
        for block in self.blocks:
            x = x + block(x, basis, envelope, graph)
        activation = _activation if self.config.output_activation == "ssp" else nn.functional.silu
        energies = self.outnet[1](activation(self.outnet[0](x)))[:, 0]
        return Energy({"interaction": Term(graph.by_atom(energies))}), lambda: graph.by_atom(x)


class _Interaction(nn.Module):
    """vᵢ = dense σ(dense Σⱼ (W xⱼ) ⊙ filter(e(rᵢⱼ)) f(rᵢⱼ)), where the filter is a network of two layers."""

    def __init__(self, config: SchNetSettings):
        super().__init__()
        width, filters = config.n_atom_basis, config.n_filters or config.n_atom_basis
        self.in2f = dense(width, filters, bias=False)
        self.f2out = nn.ModuleList([dense(filters, width), dense(width, width)])
        self.filter_network = nn.ModuleList([dense(config.n_rbf, filters, 2.0), dense(filters, filters)])

    def forward(self, x: Tensor, basis: Tensor, envelope: Tensor, graph: Graph) -> Tensor:
        filters = self.filter_network[1](_activation(self.filter_network[0](basis))) * envelope[:, None]
        return self.f2out[1](_activation(self.f2out[0](graph.convolve(filters, self.in2f(x)))))
