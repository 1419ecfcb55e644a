"""CACE: the Cartesian atomic cluster expansion (Cheng, npj Comput. Mater. 2024)."""

from __future__ import annotations

import math
from typing import Annotated, Any, Literal, NamedTuple, Self

import torch
from pydantic import BaseModel, ConfigDict, Field, model_validator
from torch import Tensor, nn

from ffengine.core.batch import Batch
from ffengine.core.energy import Energy, Term
from xnn_ml.layers.cartesian import Invariants, monomials, powers_up_to
from xnn_ml.layers.contraction import Form
from xnn_ml.layers.graph import Graph
from xnn_ml.layers.mlp import Readout, by_fan_in, dense, normal
from xnn_ml.layers.radial import bessel_basis, cosine_cutoff, polynomial_cutoff
from xnn_ml.potential import Features, NeuralPotential, float64
from xnn_ml.settings import MAX_WIDTH, Cutoff, Degree, Depth, Positive, Power, Settings, Width

LENGTH_GUARD = 1e-9  # Å, which upstream adds to a length before dividing by it


class ReadoutSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    n_hidden: Annotated[list[Width], Field(max_length=16)] = [32, 16]
    add_linear_nn: bool = True


class CACESettings(Settings):
    cutoff: Cutoff = 5.0
    n_atom_basis: Width = 2
    embed_receiver_nodes: bool = True
    n_rbf: Width = 8
    n_radial_basis: Width = 8
    cutoff_fn: Literal["polynomial", "cosine"] = "polynomial"
    p: Power = 6
    max_l: Degree = 3
    max_nu: Annotated[int, Field(ge=1, le=4)] = 3
    num_message_passing: Depth = 1
    type_message_passing: list[Literal["M", "Ar", "Bchi"]] = Field(default=["M", "Ar", "Bchi"])
    avg_num_neighbors: Positive | None = None  # from the data
    readout: ReadoutSettings = Field(default_factory=ReadoutSettings)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if max(self.n_rbf, self.n_radial_basis) * self.n_atom_basis**2 > MAX_WIDTH:
            raise ValueError(f"the number of radial functions times n_atom_basis² must not exceed {MAX_WIDTH}")
        if self.num_message_passing and not self.type_message_passing:
            raise ValueError("message passing needs at least one of M, Ar and Bchi in type_message_passing")
        return self


class Edges(NamedTuple):
    graph: Graph
    lengths: Tensor  # [pairs]
    envelope: Tensor  # [pairs, 1]
    radial: Tensor  # [pairs, 1, functions × codes], times the envelope and repeated for each code
    angular: Tensor  # [edges, monomials]
    sender: Tensor  # [nodes, 1, functions × codes], repeated for each function
    receiver: Tensor  # [nodes, 1, channels]
    mixing: Tensor  # [monomials, functions × codes, channels]


class CACE(NeuralPotential[CACESettings]):
    """Its one term is ``interaction``. A and B features are [nodes, components, channels], where a channel is a mixed
    radial function, a sender's code and a receiver's code."""

    name, settings, learning_rate = "cace", CACESettings, 0.08
    prefactor: Tensor
    degrees: Tensor  # of the monomials
    steps: Any  # of message passing

    @property
    def cutoff(self) -> float:
        return self.config.cutoff

    @property
    def n_features(self) -> int:
        return self._n_channels * self.invariants.count * (len(self.steps) + 1)

    def build(self) -> None:
        config, n_codes = self.config, self.config.n_atom_basis
        self._n_channels, self._neighbours = config.n_radial_basis * n_codes**2, config.avg_num_neighbors or 10.0
        self.sender = normal(len(self.numbers), n_codes)
        self.receiver = normal(len(self.numbers), n_codes) if config.embed_receiver_nodes else None
        self.frequencies = nn.Parameter(float64(range(1, config.n_rbf + 1)) * math.pi / config.cutoff)
        self.register_buffer("prefactor", float64(math.sqrt(2 / config.cutoff)))
        self._mixing_scale = 3 / math.sqrt(config.n_rbf * self._neighbours)
        self.mixing = normal(
            config.max_l + 1, config.n_rbf, config.n_radial_basis, n_codes**2, scale=self._mixing_scale
        )
        degrees = [sum(powers) for powers in powers_up_to(config.max_l)]
        self.register_buffer("degrees", torch.tensor(degrees), persistent=False)
        self.invariants = Invariants(config.max_l, config.max_nu)
        self.steps = nn.ModuleList(_Step(config, self.invariants.count) for _ in range(config.num_message_passing))
        self.readout = Readout([self.n_features, *config.readout.n_hidden, 1], config.readout.add_linear_nn, gain=0.3)
        self._basis = Form.of_products([(m, 0, 0, m) for m in range(len(degrees))])
        self._relay = Form.of_products([(0, degree, m, m) for m, degree in enumerate(degrees)])

    def learning_rates(self) -> dict[str, float]:
        rate = self.learning_rate
        return by_fan_in(self, rate) | {"frequencies": rate / 30, "mixing": rate * self._mixing_scale}

    def described(self, batch: Batch) -> tuple[Energy, Features]:
        graph = self.graph(batch)
        edges = self.edges(graph)
        descriptors = [self.descriptor(a := self.mixed(self.summed(edges, edges.sender), edges))]
        for step in self.steps:
            descriptors.append(self.descriptor(a := self._passed(step, a, descriptors[-1], edges)))
        x = graph.by_atom(torch.stack(descriptors, 2).flatten(1))
        return Energy({"interaction": Term(self.readout(x)[:, 0])}), lambda: x

    def edges(self, graph: Graph) -> Edges:
        config, n_codes, lengths = self.config, self.config.n_atom_basis, graph.lengths
        reduced = lengths / config.cutoff
        envelope = cosine_cutoff(reduced) if config.cutoff_fn == "cosine" else polynomial_cutoff(reduced, config.p)
        shortening = (lengths / (lengths + LENGTH_GUARD)).index_select(0, graph.pair)
        angular = monomials(-shortening * graph.directions, config.max_l).T.to(self.dtype).contiguous()
        lengths, envelope = lengths.to(self.dtype), envelope.to(self.dtype)[:, None]
        radial = bessel_basis(lengths, self.frequencies) * (self.prefactor.to(self.dtype) * envelope)
        # Each code of the sender is mixed on its own, so the matrix is diagonal in it.
        same_code = torch.eye(n_codes, dtype=self.dtype, device=self.device)[:, None, :, None]
        mixing = (self.mixing.unflatten(3, (n_codes, n_codes))[:, :, None] * same_code).flatten(3).flatten(1, 2)
        receiver = self.sender if self.receiver is None else self.receiver
        return Edges(
            graph,
            lengths,
            envelope,
            radial.repeat_interleave(n_codes, 1)[:, None],
            angular,
            self.sender.repeat(1, config.n_rbf).index_select(0, graph.species)[:, None],
            receiver.repeat(1, config.n_radial_basis * n_codes).index_select(0, graph.species)[:, None],
            mixing.index_select(0, self.degrees),
        )

    def summed(self, edges: Edges, sender: Tensor) -> Tensor:
        """Σ Rₖ f Y θ over each node's edges. The receiver's code is the same for them all, so it comes later."""
        graph, shape = edges.graph, (edges.graph.n_nodes, len(self.degrees), sender.shape[2])
        rows = None, graph.pair, graph.neighbour, graph.centre
        return self._basis((edges.angular, edges.radial, sender), rows, shape)

    def mixed(self, summed: Tensor, edges: Edges) -> Tensor:
        return (summed.transpose(0, 1) @ edges.mixing).transpose(0, 1).contiguous() * edges.receiver

    def descriptor(self, a: Tensor) -> Tensor:
        """B, flattened in the order of radial function, invariant and pair of codes."""
        return self.invariants(a).unflatten(2, (self.config.n_radial_basis, -1)).transpose(1, 2).flatten(1)

    def _passed(self, step: _Step, a: Tensor, descriptor: Tensor, edges: Edges) -> Tensor:
        """μA + (κ Σ f exp(−ιr) A + Mix Σ h χ)/√neighbours: the parts M, Ar and Bchi."""
        graph, kinds, norm, parts = edges.graph, self.config.type_message_passing, self._neighbours**-0.5, []
        if "M" in kinds:
            parts.append(step.memory_coef.flatten(1)[self.degrees] * a)
        if "Ar" in kinds:
            decays = (-edges.lengths[:, None] @ step.invr0.flatten()[None]).exp_().unflatten(1, (len(step.invr0), -1))
            rows = graph.pair, graph.pair, graph.neighbour, graph.centre
            relayed = self._relay((edges.envelope, decays, a), rows, a.shape)
            parts.append(norm * step.prefactor.flatten(1)[self.degrees] * relayed)
        if "Bchi" in kinds:
            gates = norm * step.hnet(descriptor)
            parts.append(self.mixed(self.summed(edges, edges.sender * gates[:, None]), edges))
        return sum(parts[1:], parts[0])


class _Step(nn.Module):
    """The weights of one step of message passing. Tables are [degrees, radial functions, pairs of codes]."""

    def __init__(self, config: CACESettings, n_invariants: int):
        super().__init__()
        shape = config.max_l + 1, config.n_radial_basis, config.n_atom_basis**2
        if "M" in config.type_message_passing:
            self.memory_coef = nn.Parameter(torch.full(shape, 0.25, dtype=torch.float64))
        if "Ar" in config.type_message_passing:
            self.prefactor = normal(*shape)
            self.invr0 = nn.Parameter((0.5 + torch.rand(shape, dtype=torch.float64)) * 2 / config.cutoff)
        if "Bchi" in config.type_message_passing:
            self.hnet = dense(n_invariants * shape[1] * shape[2], 1)
