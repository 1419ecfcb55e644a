"""BAMBOO: a graph equivariant transformer with predicted charges, as in bytedance/bamboo."""

from __future__ import annotations

import math
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from ffengine.core.batch import Batch
from ffengine.core.compiled import to_tensor
from ffengine.core.energy import Energy, Term
from ffengine.core.ewald import Ewald
from ffengine.core.units import KCAL_PER_MOL
from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.attention import EquivariantAttention
from xnn_ml.layers.electrostatics import coulomb_sum, with_total
from xnn_ml.layers.graph import Graph, pairs_within
from xnn_ml.layers.mlp import normal, perceptron
from xnn_ml.layers.radial import cosine_cutoff, gaussian_basis
from xnn_ml.potential import Features, NeuralPotential, float64
from xnn_ml.settings import Cutoff, Layers, Positive, Settings, Width

COULOMB = 332.06349451357806  # kcal/mol Å/e², upstream's value
SOFTPLUS_THRESHOLD = 20.0
Nonlinearity = Literal["SiLU", "GELU", "Tanh", "Mish", "ELU", "ReLU", "Softplus"]  # torch.nn's
Rows = Annotated[int, Field(ge=0, le=119)]  # of a table that is read by atomic number


class BAMBOOSettings(Settings):
    dim: Width = 64
    num_heads: Width = 16
    n_layers: Annotated[Layers, Field(ge=2)] = 3
    rcut: Cutoff = 5.0
    num_rbf: Width = 32
    charge_ub: Positive = 2.0
    charge_mlp_layers: Layers = 2
    energy_mlp_layers: Layers = 2
    mlp_activation: Nonlinearity = "SiLU"
    gnn_activation: Nonlinearity = "SiLU"
    coul_damping_beta: Positive = 18.7
    coul_damping_r0: Positive = 2.2
    dispersion: bool = False
    disp_cutoff: Cutoff = 10.0
    ewald_cutoff: Cutoff = 9.0
    ewald_tolerance: Annotated[float, Field(ge=1e-14, le=0.01)] = 1e-6
    embedding_rows: Rows = 87
    dispersion_rows: Rows = 87
    prior_rows: Rows = 0  # the published checkpoint starts charges and electronegativities from tables

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.dim % self.num_heads or self.dim < 2:
            raise ValueError("dim must be a multiple of num_heads, and at least 2")
        return self


class BAMBOO(NeuralPotential[BAMBOOSettings]):
    """Terms: ``energy_nn``, ``energy_elec`` (Coulomb and electronegativity) and, with ``dispersion``,
    ``energy_disp``. The networks work in kcal/mol, and forces include the response of the charges."""

    name, settings, learning_rate, uses_total_charge = "bamboo", BAMBOOSettings, 5e-3, True
    c6: Tensor  # [rows, 1], like the other tables
    r0: Tensor
    charge_prior: Tensor
    electronegativity_prior: Tensor

    @property
    def cutoff(self) -> float:
        return self.config.rcut

    def build(self) -> None:
        config, dim, floor = self.config, self.config.dim, math.exp(-self.config.rcut)
        if max(self.numbers) >= min(config.embedding_rows, config.prior_rows or math.inf):
            raise FFEngineError(
                f"BAMBOO's tables have no row for atomic number {max(self.numbers)}; raise embedding_rows"
            )
        self.embedding = normal(config.embedding_rows, dim)
        self.means = nn.Parameter(torch.linspace(floor, 1, config.num_rbf, dtype=torch.float64))
        self.betas = nn.Parameter(float64([(2 * (1 - floor) / config.num_rbf) ** -2] * config.num_rbf))
        self.edge_weight = normal(dim, config.num_rbf, scale=config.num_rbf**-0.5)
        self.activation = getattr(nn, config.gnn_activation)()
        places: list[Literal["first", "middle", "last"]] = ["first", *["middle"] * (config.n_layers - 2), "last"]  # type: ignore[list-item]
        self.layers = nn.ModuleList(EquivariantAttention(dim, config.num_heads, self.activation, x) for x in places)
        self.energy_mlp, self.charge_mlp, self.electronegativity_mlp, self.hardness_mlp = (
            perceptron([dim, *[dim // 2] * depth, 1], getattr(nn, config.mlp_activation))
            for depth in (config.energy_mlp_layers, *[config.charge_mlp_layers] * 3)
        )
        self.energy_mlp[-1].get_parameter("weight").data /= KCAL_PER_MOL
        tables = dict.fromkeys(["c6", "r0"], config.dispersion_rows)
        tables |= dict.fromkeys(
            ["charge_prior", "electronegativity_prior"] * (config.prior_rows > 0), config.prior_rows
        )
        for name, rows in tables.items():
            self.register_buffer(name, torch.zeros(rows, 1, dtype=torch.float64))
        # The damping is exactly 1/r past the threshold of its softplus, and the real-space sum must reach that far.
        reach = config.coul_damping_r0 * (1 + SOFTPLUS_THRESHOLD / config.coul_damping_beta)
        self.ewald = Ewald(max(config.ewald_cutoff, reach), config.ewald_tolerance)

    def learning_rates(self) -> dict[str, float]:
        rates = super().learning_rates()
        rates[f"energy_mlp.{len(self.energy_mlp) - 1}.weight"] /= KCAL_PER_MOL
        return rates | {"means": self.learning_rate / 30}

    @property
    def n_features(self) -> int:
        return self.config.dim

    def described(self, batch: Batch) -> tuple[Energy, Features]:
        graph, numbers = self.graph(batch), to_tensor(batch.numbers, batch.positions).long()
        x = graph.by_atom(self.features(graph))
        charges = self._charges(batch, self.charge_mlp(x)[:, 0].double(), numbers)
        coulomb = COULOMB * coulomb_sum(batch, charges, self._damped_inverse, self.ewald)
        parts = {
            "energy_nn": self.energy_mlp(x)[:, 0].double(),
            "energy_elec": coulomb + self._own_energy(charges, numbers),
        }
        if self.config.dispersion:
            parts["energy_disp"] = self._dispersion(batch, numbers)
        parts = {name: KCAL_PER_MOL * values for name, values in parts.items()}
        totals = {name: batch.sum_by_structure(values) for name, values in parts.items()}
        terms = {name: Term(values) for name, values in parts.items()}
        return Energy(terms, charges=charges, properties=totals), lambda: x

    def features(self, graph: Graph) -> Tensor:
        """The scalars of the nodes after the last layer, [nodes, dim]."""
        envelope, basis = self.radial_basis(graph.lengths.to(self.dtype))
        by_head = self.edge_weight.unflatten(0, (self.config.num_heads, -1)).transpose(0, 1)
        features = self.activation(basis @ by_head.flatten(0, 1).T).unflatten(1, by_head.shape[:2])
        edges = features, envelope.index_select(0, graph.pair)[:, None, None], -graph.directions.T.to(self.dtype)
        x, vectors = self.embedding[self.numbers].index_select(0, graph.species), None
        for layer in self.layers:
            change, turn = layer(x, vectors, edges, graph)
            x, vectors = x + change, turn if vectors is None or turn is None else vectors + turn
        return x

    def radial_basis(self, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The envelope f, and f(r) exp(−β(exp(−5r/r_c) − μ)²)."""
        reduced = lengths / self.cutoff
        envelope = cosine_cutoff(reduced)
        return envelope, envelope[:, None] * gaussian_basis(torch.exp(-5 * reduced), self.means, self.betas)

    def _charges(self, batch: Batch, raw: Tensor, numbers: Tensor) -> Tensor:
        """B tanh(t/B), plus an equal share of what is missing from the total charge."""
        raw = raw + self.charge_prior[numbers, 0] if self.config.prior_rows else raw
        return with_total(batch, self.config.charge_ub * torch.tanh(raw / self.config.charge_ub), batch.total_charge)

    def _own_energy(self, charges: Tensor, numbers: Tensor) -> Tensor:
        """χ²q + η²q², with χ and η functions of the element."""
        chi, eta = (mlp(self.embedding)[numbers, 0].double() for mlp in (self.electronegativity_mlp, self.hardness_mlp))
        chi = chi + self.electronegativity_prior[numbers, 0].sqrt() if self.config.prior_rows else chi
        return chi.square() * charges + (eta * charges).square()

    def _damped_inverse(self, lengths: Tensor) -> Tensor:
        """1/(ρ(1 + softplus(r/ρ − 1))), which levels off below ρ."""
        radius, beta = self.config.coul_damping_r0, self.config.coul_damping_beta
        return 1 / (radius * (1 + nn.functional.softplus(lengths / radius - 1, beta, SOFTPLUS_THRESHOLD)))

    def _dispersion(self, batch: Batch, numbers: Tensor) -> Tensor:
        """D3-CSO: −C₆(0.85 + 0.82/(1 + exp(r − 2.5R₀)))/(r⁶ + 4.5⁶) + C₆/R⁶ for pairs within R."""
        if batch.numbers.max() >= len(self.c6) or not self.c6.any():
            raise FFEngineError("dispersion needs the C6 tables of upstream's weights, and a row for every element")
        atoms, _, lengths = pairs_within(batch, self.config.disp_cutoff)
        pairs = to_tensor(atoms, lengths)
        c6, r0 = self.c6[numbers, 0][pairs].prod(0).sqrt(), self.r0[numbers, 0][pairs].mean(0)
        damped = (0.85 + 0.82 * torch.sigmoid(2.5 * r0 - lengths)) / (lengths**6 + 4.5**6)
        return Term(c6 * (self.config.disp_cutoff**-6 - damped), pairs).per_atom(batch.n_atoms)
