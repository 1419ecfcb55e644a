"""MACE: message passing with many-body messages, as in mace-torch."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import torch
from ase.data import covalent_radii
from pydantic import Field, model_validator
from torch import Tensor, nn

from ffengine.core.batch import Batch
from ffengine.core.energy import Energy, Term
from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers import radial
from xnn_ml.layers.convolution import Convolution
from xnn_ml.layers.graph import Graph
from xnn_ml.layers.irreps import SCALAR, Irrep, Irreps, harmonic_irreps, parse_irreps, spherical_harmonics
from xnn_ml.layers.linear import Linear, SpeciesLinear, added
from xnn_ml.layers.mlp import GAINS, MLP, NormalisedActivation, normalised
from xnn_ml.layers.symmetric import SymmetricContraction
from xnn_ml.potential import Features, NeuralPotential, float64
from xnn_ml.settings import Cutoff, Degree, IrrepsText, Layers, Positive, Power, Settings, Width

Block = Literal[
    "RealAgnosticInteractionBlock",
    "RealAgnosticResidualInteractionBlock",
    "RealAgnosticDensityInteractionBlock",
    "RealAgnosticDensityResidualInteractionBlock",
]
Correlation = Annotated[int, Field(ge=1, le=4)]
MAX_MONOMIALS = 2**17  # (components of the messages) ^ correlation

_TRANSFORMS: dict[str, tuple[Any, dict[str, float]]] = {
    "Agnesi": (radial.agnesi_transform, {"q": 0.9183, "p": 4.5791, "a": 1.0805}),
    "Soft": (radial.soft_transform, {"alpha": 4.0}),
    "OlderSoft": (radial.older_soft_transform, {"a": 0.2, "b": 3.0}),
}


class MACESettings(Settings):
    r_max: Cutoff = 5.0
    hidden_irreps: IrrepsText = "32x0e+32x1o"
    max_ell: Degree = 2
    correlation: Correlation | list[Correlation] = 3
    num_interactions: Layers = 2
    interaction_cls_first: Block = "RealAgnosticInteractionBlock"
    interaction_cls: Block = "RealAgnosticResidualInteractionBlock"
    avg_num_neighbors: Positive | None = None  # from the data
    num_bessel: Width = 8
    num_polynomial_cutoff: Power = 5
    radial_type: Literal["bessel", "gaussian", "chebyshev"] = "bessel"
    radial_MLP: list[Width] = Field([64, 64, 64])
    distance_transform: Literal["None", "Agnesi", "Soft", "OlderSoft"] = "None"
    apply_cutoff: bool = True  # to the basis; otherwise to the radial weights
    pair_repulsion: bool = False
    MLP_irreps: IrrepsText = "16x0e"  # of each head
    gate: NormalisedActivation | None = "silu"
    edge_irreps: IrrepsText | None = None
    use_edge_irreps_first: bool = False
    use_so3: bool = False
    use_agnostic_product: bool = False
    use_last_readout_only: bool = False
    keep_last_layer_irreps: bool = False
    heads: list[str] = Field(["Default"], min_length=1)
    head: Annotated[int, Field(ge=0)] = 0  # the one in use

    @property
    def correlations(self) -> list[int]:
        return self.correlation if isinstance(self.correlation, list) else [self.correlation] * self.num_interactions

    def message_irreps(self, layer: int) -> list[Irrep]:
        if layer and Irrep(0, -1) in [irrep for _, irrep in parse_irreps(self.hidden_irreps)]:
            return [Irrep(degree, parity) for degree in range(self.max_ell + 1) for parity in (-1, 1)]
        return harmonic_irreps(self.max_ell, 1 if self.use_so3 else -1)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        hidden = parse_irreps(self.hidden_irreps)
        if hidden[0][1] != SCALAR or len({channels for channels, _ in hidden}) > 1:
            raise ValueError("hidden_irreps must start with 0e and have equal channels, as in '32x0e+32x1o'")
        if [irrep for _, irrep in parse_irreps(self.MLP_irreps)] != [SCALAR]:
            raise ValueError("MLP_irreps must be scalars, as in '16x0e'")
        if len(self.correlations) != self.num_interactions or self.head >= len(self.heads):
            raise ValueError("correlation needs one entry for each interaction, and head must be a place in heads")
        sizes = (sum(x.dim for x in self.message_irreps(k)) ** order for k, order in enumerate(self.correlations))
        if max(sizes) > MAX_MONOMIALS:
            raise ValueError(f"the product basis has over {MAX_MONOMIALS} monomials; lower max_ell or correlation")
        return self


class MACE(NeuralPotential[MACESettings]):
    """Terms: ``interaction``, and ``repulsion`` with ``pair_repulsion``."""

    name, settings = "mace", MACESettings
    atomic_energies: Tensor  # [heads, species]; ``offsets`` holds those of the head in use
    scale: Tensor  # [heads]
    shift: Tensor

    @classmethod
    def from_foundation(cls, source: Any = "mace-mp-0", head: str | int | None = None) -> MACE:
        """A model from an alias such as ``mace-mp-0-medium`` or ``mace-off23-small``, a URL, a ``.model`` file, or a
        loaded mace-torch module. Downloads and files are converted once, and cached."""
        from xnn_ml.transplant.foundations import load_foundation

        return load_foundation(source).with_head(head, copied=False)

    @property
    def cutoff(self) -> float:
        return self.config.r_max

    def build(self) -> None:
        config, n_heads = self.config, len(self.config.heads)
        hidden = parse_irreps(config.hidden_irreps)
        self.embedding = Linear([(len(self.numbers), SCALAR)], hidden[:1])
        self.basis = _RadialBasis(config)
        self.repulsion = _Repulsion() if config.pair_repulsion else None
        self.layers, self.readouts = nn.ModuleList(), nn.ModuleList()
        for layer in range(config.num_interactions):
            is_last = layer == config.num_interactions - 1
            outputs = hidden[:1] if is_last and not config.keep_last_layer_irreps else hidden
            self.layers.append(_Layer(config, layer, hidden if layer else hidden[:1], outputs))
            if is_last or not config.use_last_readout_only:
                self.readouts.append(_Readout(config, outputs, nonlinear=is_last and layer > 0))
        self.register_buffer("atomic_energies", float64([[0] * len(self.numbers)] * n_heads))
        self.register_buffer("scale", float64([1] * n_heads))
        self.register_buffer("shift", float64([0] * n_heads))

    @property
    def n_features(self) -> int:
        return len(self.layers) * parse_irreps(self.config.hidden_irreps)[0][0]

    def described(self, batch: Batch) -> tuple[Energy, Features]:
        graph, head = self.graph(batch), self.config.head
        numbers = graph.species.new_tensor(self.numbers)[graph.species][graph.ends]
        features = self.features(graph, numbers)
        energies = [readout(x, head) for readout, x in zip(self.readouts[::-1], features[::-1], strict=False)]
        terms = {"interaction": self.scale[head] * torch.stack(energies).sum(0).double() + self.shift[head]}
        if self.repulsion is not None:
            pairs = self.repulsion(graph.lengths, numbers, self.config.num_polynomial_cutoff)
            terms["repulsion"] = self.scale[head] / 2 * graph.sum_over_pairs(pairs)
        energy = Energy({name: Term(graph.by_atom(values)) for name, values in terms.items()})
        return energy, lambda: graph.by_atom(torch.cat([x[0][:, 0] for x in features], 1))

    def features(self, graph: Graph, numbers: Tensor) -> list[list[Tensor]]:
        """The nodes' features after each layer. ``numbers`` has the atomic numbers of the pairs."""
        basis, envelope = (values.to(self.dtype) for values in self.basis(graph.lengths, numbers))
        harmonics = spherical_harmonics(-graph.directions, self.config.max_ell, self.dtype)
        table = self.embedding.weight.view(len(self.numbers), 1, -1)
        features = [[table.index_select(0, graph.species) / math.sqrt(len(table))]]
        for layer in self.layers:
            features.append(
                layer(features[-1], harmonics, basis, None if self.config.apply_cutoff else envelope, graph)
            )
        return features[1:]

    def with_head(self, head: str | int | None, copied: bool = True) -> MACE:
        """This model predicting with one of its heads, by name or place. None is the only or the default one."""
        heads = self.config.heads
        defaults = [name for name in heads if len(heads) == 1 or name.lower() == "default"]
        head = defaults[0] if head is None and defaults else head
        if head not in heads and head not in range(len(heads)):
            problem = "has several heads" if head is None else f"has no head {head!r}"
            raise FFEngineError(f"this MACE {problem}; choose one of {', '.join(heads)} with head=")
        model = copy.deepcopy(self) if copied else self
        if head not in (self.config.head, heads[self.config.head]):  # the term for lone atoms belongs to one head
            model = model.without_lone_atoms()
        model.atomic_energies[model.config.head] = model.offsets[model.numbers]
        model.config = model.config.model_copy(update={"head": heads.index(head) if isinstance(head, str) else head})
        model.offsets[model.numbers] = model.atomic_energies[model.config.head]
        return model


class _Constants(nn.Module):
    """Float64 buffers that a checkpoint may overwrite."""

    def __init__(self, **values: Any):
        super().__init__()
        for name, value in values.items():
            self.register_buffer(name, float64(value))

    def __getitem__(self, name: str) -> Tensor:
        return self.get_buffer(name)


class _RadialBasis(nn.Module):
    def __init__(self, config: MACESettings):
        super().__init__()
        self._config, steps, cutoff = config, range(config.num_bessel), config.r_max
        constants: dict[str, dict[str, Any]] = {
            "bessel": {"bessel_weights": [math.pi / cutoff * (n + 1) for n in steps], "prefactor": (2 / cutoff) ** 0.5},
            "gaussian": {"gaussian_weights": [cutoff * n / max(steps[-1], 1) for n in steps]},
            "chebyshev": {},
        }
        self.functions = _Constants(**constants[config.radial_type])
        if config.distance_transform != "None":
            self.transform = _Constants(covalent_radii=covalent_radii, **_TRANSFORMS[config.distance_transform][1])

    def forward(self, lengths: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor]:
        config = self._config
        envelope = radial.polynomial_cutoff(lengths / config.r_max, config.num_polynomial_cutoff)[:, None]
        if config.distance_transform != "None":
            function, names = _TRANSFORMS[config.distance_transform]
            bond = self.transform["covalent_radii"][numbers].sum(0)
            lengths = function(lengths, bond, *(self.transform[name] for name in names))
        if config.radial_type == "bessel":
            basis = self.functions["prefactor"] * radial.bessel_basis(lengths, self.functions["bessel_weights"])
        elif config.radial_type == "gaussian":
            sharpness = 0.5 * ((config.num_bessel - 1) / config.r_max) ** 2
            basis = radial.gaussian_basis(lengths, self.functions["gaussian_weights"], sharpness)
        else:
            basis = radial.chebyshev_basis(lengths, config.num_bessel)
        return basis * envelope if config.apply_cutoff else basis, envelope


class _Repulsion(_Constants):
    """ZBL with mace-torch's constants, in eV, switched off at the sum of the covalent radii."""

    def __init__(self) -> None:
        weights = [0.1818, 0.5099, 0.2802, 0.02817]
        super().__init__(c=weights, covalent_radii=covalent_radii, a_exp=0.3, a_prefactor=0.4543)

    def forward(self, lengths: Tensor, numbers: Tensor, power: float) -> Tensor:
        rates, scale = lengths.new_tensor([3.2, 0.9423, 0.4028, 0.2016]), 0.529 * self["a_prefactor"]
        energy = 14.3996 * radial.screened_repulsion(lengths, numbers.double(), scale, self["a_exp"], self["c"], rates)
        return energy * radial.polynomial_cutoff(lengths / self["covalent_radii"][numbers].sum(0), power)


class _Layer(nn.Module):
    """An interaction, which sums two-body messages A, then the product that raises them to many-body ones."""

    avg_num_neighbors: Tensor

    def __init__(self, config: MACESettings, layer: int, inputs: Irreps, outputs: Irreps):
        super().__init__()
        block, n_species = config.interaction_cls if layer else config.interaction_cls_first, len(config.elements)
        channels, wanted = inputs[0][0], config.message_irreps(layer)
        messages, sent = [(channels, irrep) for irrep in wanted], inputs
        if config.edge_irreps and (layer or config.use_edge_irreps_first):
            sent = [entry for entry in parse_irreps(config.edge_irreps) if layer or entry[1] == SCALAR]
        self.linear_up = Linear(inputs, sent)
        self.convolution = Convolution(sent, config.message_irreps(0), wanted, sorted_weights=True, older_signs=True)
        self.radial = MLP([config.num_bessel, *config.radial_MLP, self.convolution.n_weights], "silu", GAINS["silu"])
        self.linear = Linear(self.convolution.outputs, messages)
        self.density = MLP([config.num_bessel, 1], None, 1.0) if "Density" in block else None
        self.is_residual = "Residual" in block
        self.skip = SpeciesLinear(*((inputs, outputs) if self.is_residual else (messages, messages)), n_species)
        n_kinds, irreps = 1 if config.use_agnostic_product else n_species, [irrep for _, irrep in outputs]
        self.product = SymmetricContraction(wanted, irreps, channels, config.correlations[layer], n_kinds)
        self.product_linear = Linear(outputs, outputs)
        self.register_buffer("avg_num_neighbors", float64(config.avg_num_neighbors or 10.0))

    def forward(
        self, features: Sequence[Tensor], harmonics: Tensor, basis: Tensor, envelope: Tensor | None, graph: Graph
    ) -> list[Tensor]:
        hidden, matrix = self.radial.factors(basis)
        weights = hidden if envelope is None else hidden * envelope, matrix
        messages, norm = self.convolution(self.linear_up(features), harmonics, weights, graph), self.avg_num_neighbors
        if self.density is not None:
            density = self.density(basis).square().tanh()
            norm = 1 + graph.sum_over_pairs((density if envelope is None else density * envelope)[:, 0])[:, None, None]
        messages = [message / norm for message in self.linear(messages)]
        if not self.is_residual:
            return self.product_linear(self.product(self.skip(messages, graph), graph))
        return added(self.product_linear(self.product(messages, graph)), self.skip(features, graph))


class _Readout(nn.Module):
    """Each head has its own share of the hidden layer."""

    def __init__(self, config: MACESettings, inputs: Irreps, nonlinear: bool):
        super().__init__()
        self._gate, self._n_heads = config.gate, len(config.heads)
        hidden, outputs = [(parse_irreps(config.MLP_irreps)[0][0] * self._n_heads, SCALAR)], [(self._n_heads, SCALAR)]
        self.linear_1 = Linear(inputs, hidden) if nonlinear else None
        self.linear = Linear(hidden if nonlinear else inputs, outputs)

    def forward(self, features: Sequence[Tensor], head: int) -> Tensor:
        if self.linear_1 is not None:
            hidden = normalised(self._gate, self.linear_1(features)[0])
            if self._n_heads > 1:
                width = hidden.shape[2]
                hidden = hidden * (torch.arange(width, device=hidden.device) * self._n_heads // width == head)
            features = [hidden]
        return self.linear(features)[0][:, 0, head]
