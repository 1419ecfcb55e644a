"""NequIP: equivariant convolutions with gates, as in the package nequip."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator
from torch import Tensor, nn

from xnn_ml.layers.convolution import Convolution
from xnn_ml.layers.graph import Graph
from xnn_ml.layers.irreps import SCALAR, Irrep, Irreps, harmonic_irreps, parse_irreps, products, spherical_harmonics
from xnn_ml.layers.linear import Gate, Linear, NormActivation, SpeciesLinear, added
from xnn_ml.layers.mlp import GAINS, MLP, Activation, NormalisedActivation, normal
from xnn_ml.models.nequip_family import MLP_GAIN, Family, FamilySettings
from xnn_ml.potential import Features
from xnn_ml.settings import Degree, Depth, IrrepsText, Layers, Width


class ByParity(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
    e: NormalisedActivation = "silu"
    o: Literal["tanh", "abs"] = "tanh"


class NequIPSettings(FamilySettings):
    num_layers: Layers = 4
    l_max: Degree = 1
    parity: bool = True  # also features of parity (−1)ˡ⁺¹
    num_features: Width | list[Width] = 32  # for each l
    feature_irreps_hidden: list[IrrepsText] | None = None  # of each layer, in place of the four above
    irreps_edge_sh: IrrepsText | None = None
    type_embed_num_features: Width | None = None
    radial_mlp_depth: Depth | list[Depth] = 1
    radial_mlp_width: Width | list[Width] = 128
    readout_mlp_hidden_layers_depth: Depth = 0
    readout_mlp_hidden_layers_width: Width | None = None
    readout_mlp_nonlinearity: Activation | None = "silu"
    convnet_sc: bool = True
    convnet_resnet: bool = False
    learnable_shift: bool = False  # the first layer has the self-connection too
    convnet_nonlinearity_type: Literal["gate", "norm"] = "gate"
    convnet_nonlinearity_scalars: ByParity = ByParity()
    convnet_nonlinearity_gates: ByParity = ByParity()

    @property
    def harmonics(self) -> list[Irrep]:
        return [x for _, x in parse_irreps(self.irreps_edge_sh)] if self.irreps_edge_sh else harmonic_irreps(self.l_max)

    @property
    def hidden(self) -> list[Irreps]:
        if self.feature_irreps_hidden:
            return [parse_irreps(text) for text in self.feature_irreps_hidden]
        widths = self.num_features if isinstance(self.num_features, list) else [self.num_features] * (self.l_max + 1)
        irreps = [(n, Irrep(k, p)) for k, n in enumerate(widths) for p in ((1, -1) if self.parity else ((-1) ** k,))]
        return [irreps] * (self.num_layers - 1) + [irreps[:1]]

    def radial_hidden(self, layer: int) -> list[int]:
        depth, width = (x[layer] if isinstance(x, list) else x for x in (self.radial_mlp_depth, self.radial_mlp_width))
        return [width] * depth

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if isinstance(self.num_features, list) and len(self.num_features) != self.l_max + 1:
            raise ValueError("num_features needs one entry for each l from 0 to l_max")
        if any(
            isinstance(x, list) and len(x) != len(self.hidden) for x in (self.radial_mlp_depth, self.radial_mlp_width)
        ):
            raise ValueError("radial_mlp_depth and radial_mlp_width need one entry for each layer")
        if any(SCALAR not in [irrep for _, irrep in irreps] for irreps in self.hidden) or SCALAR not in self.harmonics:
            raise ValueError("the harmonics and the features of every layer must include 0e")
        return self


class NequIP(Family[NequIPSettings]):
    """The architecture of nequip 0.7 and later."""

    name, settings = "nequip", NequIPSettings

    def build(self) -> None:
        super().build()
        config = self.config
        width = config.type_embed_num_features or config.hidden[0][0][0]
        self.embedding = normal(len(self.numbers), width)
        outputs = self._build_layers(width, width, lambda sizes: MLP(sizes, "silu", MLP_GAIN), older_signs=False)
        n_scalars = sum(n for n, irrep in outputs if irrep == SCALAR)
        hidden = [config.readout_mlp_hidden_layers_width or n_scalars] * config.readout_mlp_hidden_layers_depth
        self.readout = MLP([n_scalars, *hidden, 1], config.readout_mlp_nonlinearity, MLP_GAIN)

    @property
    def n_features(self) -> int:
        return next(n for n, irrep in self._last_irreps if irrep == SCALAR)

    def node_energies(self, graph: Graph, reduced: Tensor) -> tuple[Tensor, Features]:
        basis = self.bessel(reduced) * (2 * math.pi / self.cutoff**2)
        scalars = self._convolved(self.embedding, self.embedding, basis, graph)[self._scalars][:, 0]
        return self.readout(scalars)[:, 0], lambda: scalars

    def _build_layers(
        self, width: int, n_attributes: int, mlp: Callable[[list[int]], MLP], older_signs: bool
    ) -> Irreps:
        self.layers, irreps = nn.ModuleList(), [(width, SCALAR)]
        for place in range(len(self.config.hidden)):
            self.layers.append(layer := _Layer(self.config, place, irreps, n_attributes, mlp, older_signs))
            irreps = layer.nonlinearity.outputs
        self._last_irreps, self._scalars = irreps, [irrep for _, irrep in irreps].index(SCALAR)
        return irreps

    def _convolved(self, embedding: Tensor, attributes: Tensor | None, basis: Tensor, graph: Graph) -> list[Tensor]:
        harmonics = spherical_harmonics(graph.directions, max(self.config.harmonics).degree, self.dtype)
        features, basis, norms = (
            [embedding.index_select(0, graph.species)[:, None]],
            basis.to(self.dtype),
            self.node_norms(graph),
        )
        for layer in self.layers:
            features = layer(features, attributes, harmonics, basis, norms, graph)
        return features


class OlderSettings(NequIPSettings):
    conv_to_output_hidden_irreps_out: IrrepsText = "16x0e"


class OlderNequIP(NequIP):
    """The architecture of nequip 0.6: the same layers, with one-hot attributes and other normalisations."""

    name, settings = "nequip-0.6", OlderSettings
    config: OlderSettings

    def build(self) -> None:
        Family.build(self)
        config, activation = self.config, self.config.convnet_nonlinearity_scalars.e
        width, n_species = config.type_embed_num_features or config.hidden[0][0][0], len(self.numbers)
        self.frequencies *= math.pi
        self.chemical_embedding = Linear([(n_species, SCALAR)], [(width, SCALAR)])
        outputs = self._build_layers(width, n_species, lambda sizes: MLP(sizes, activation, GAINS[activation]), True)
        self.to_hidden = Linear(outputs, parse_irreps(config.conv_to_output_hidden_irreps_out))
        self.to_energy = Linear(self.to_hidden.outputs, [(1, SCALAR)])

    def node_energies(self, graph: Graph, reduced: Tensor) -> tuple[Tensor, Features]:
        basis = self.bessel(reduced, unit=1.0) * (2 * math.pi / self.cutoff**2)
        embedding = self.chemical_embedding.weight.view(len(self.numbers), -1) / math.sqrt(len(self.numbers))
        features = self._convolved(embedding, None, basis, graph)
        return self.to_energy(self.to_hidden(features))[0][:, 0, 0], lambda: features[self._scalars][:, 0]


class _Layer(nn.Module):
    def __init__(
        self,
        config: NequIPSettings,
        place: int,
        inputs: Irreps,
        n_attributes: int,
        mlp: Callable[[list[int]], MLP],
        older_signs: bool,
    ):
        super().__init__()
        reachable = products([irrep for _, irrep in inputs], config.harmonics)
        hidden = [(n, irrep) for n, irrep in config.hidden[place] if irrep in reachable]
        scalars, gates = config.convnet_nonlinearity_scalars, config.convnet_nonlinearity_gates
        self.nonlinearity = (
            Gate(hidden, scalars.model_dump(), gates.model_dump())
            if config.convnet_nonlinearity_type == "gate"
            else NormActivation(hidden, scalars.e)
        )
        outputs, connected = self.nonlinearity.inputs, place > 0 or config.learnable_shift
        self.linear_1 = Linear(inputs, inputs)
        wanted = [irrep for _, irrep in outputs]
        self.convolution = Convolution(inputs, config.harmonics, wanted, sorted_weights=False, older_signs=older_signs)
        self.radial = mlp([config.num_bessels, *config.radial_hidden(place), self.convolution.n_weights])
        self.linear_2 = Linear(self.convolution.outputs, outputs)
        self.sc = SpeciesLinear(inputs, outputs, n_attributes) if config.convnet_sc and connected else None
        unchanged = sorted(hidden, key=lambda entry: entry[1].degree > 0) == inputs
        self.is_residual = config.convnet_resnet and connected and unchanged

    def forward(
        self,
        features: Sequence[Tensor],
        attributes: Tensor | None,
        harmonics: Tensor,
        basis: Tensor,
        norms: Tensor,
        graph: Graph,
    ) -> list[Tensor]:
        sent = [x * norms for x in self.linear_1(features)]
        updated = self.linear_2(self.convolution(sent, harmonics, self.radial.factors(basis), graph))
        if self.sc is not None:
            updated = added(updated, self.sc(features, graph, attributes))
        updated = self.nonlinearity(updated)
        return added(updated, features) if self.is_residual else updated
