"""PhysNet: energies and charges from a modular message-passing network (Unke and Meuwly, JCTC 2019)."""

from __future__ import annotations

import math
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, FiniteFloat, model_validator
from torch import Tensor, nn

from ffengine.core.batch import Batch
from ffengine.core.compiled import to_tensor
from ffengine.core.energy import Energy, Term
from ffengine.core.geometry import take
from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.dispersion import Dispersion
from xnn_ml.layers.electrostatics import coulomb_sum, ewald_for, with_total
from xnn_ml.layers.graph import Graph, pairs_within
from xnn_ml.layers.mlp import ShiftedSoftplus, by_fan_in, dense, exact_softplus, normal
from xnn_ml.layers.radial import gaussian_basis, smooth_step
from xnn_ml.potential import Features, NeuralPotential, float64
from xnn_ml.settings import Cutoff, Depth, Layers, Settings, Width

COULOMB, BOHR, HARTREE = 2 * 7.199822675975274, 0.52917726, 27.21138505  # upstream's values, in eV and Å
TABLE_ROWS = 95
FIRST_DAMPING = {"s6": 1.0, "s8": 0.9171, "a1": 0.3385, "a2": 2.883}
_activation = ShiftedSoftplus().forward


class PhysNetSettings(Settings):
    F: Width = 64
    K: Width = 64
    sr_cut: Cutoff = 5.0
    lr_cut: Cutoff | None = None  # None: all pairs of a molecule, and the Ewald sum in a cell
    num_blocks: Layers = 3
    num_residual_atomic: Depth = 1
    num_residual_interaction: Depth = 1
    num_residual_output: Depth = 1
    s6: FiniteFloat | None = None  # None: learned
    s8: FiniteFloat | None = None
    a1: FiniteFloat | None = None
    a2: FiniteFloat | None = None
    use_electrostatic: bool = True
    use_dispersion: bool = True
    activation: Literal["shifted_softplus"] = "shifted_softplus"
    ewald_tolerance: Annotated[float, Field(ge=1e-14, le=0.01)] = 1e-6

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.lr_cut is not None and self.lr_cut < self.sr_cut:
            raise ValueError("lr_cut must not be less than sr_cut")
        return self


class PhysNet(NeuralPotential[PhysNetSettings]):
    """Terms: ``energy_nn``, ``energy_elec`` and ``energy_disp``. The charges sum to each structure's total."""

    name, settings, learning_rate, uses_total_charge = "physnet", PhysNetSettings, 0.08, True
    Escale: Tensor  # by atomic number; upstream's Eshift is ``offsets``
    Qscale: Tensor
    Qshift: Tensor

    @property
    def cutoff(self) -> float:
        return self.config.sr_cut

    @property
    def n_features(self) -> int:
        return self.config.F

    def build(self) -> None:
        config, floor = self.config, math.exp(-self.config.sr_cut)
        if not 0 < min(self.numbers) <= max(self.numbers) < TABLE_ROWS:
            raise FFEngineError("PhysNet takes the elements H to Pu")
        self.embeddings = normal(TABLE_ROWS, config.F)
        self.centers = nn.Parameter(_before_softplus(torch.linspace(1, floor, config.K, dtype=torch.float64)))
        self.widths = nn.Parameter(_before_softplus(float64([(config.K / (2 * (1 - floor))) ** 2] * config.K)))
        for name, value in FIRST_DAMPING.items():
            if (fixed := getattr(config, name)) is None:
                self.register_parameter(name, nn.Parameter(_before_softplus(float64(value))))
            else:
                self.register_buffer(name, float64(fixed), persistent=False)
        for name, value in {"Escale": 1.0, "Qscale": 0.1, "Qshift": 0.0}.items():
            self.register_parameter(name, nn.Parameter(float64([value] * TABLE_ROWS)))
        self.interaction_block = nn.ModuleList(_Block(config) for _ in range(config.num_blocks))
        self.output_block = nn.ModuleList(_Output(config) for _ in range(config.num_blocks))
        reach = {} if config.lr_cut is None else dict.fromkeys(["cutoff", "coordination_cutoff"], config.lr_cut / BOHR)
        self.dispersion = Dispersion(BOHR, **reach, shifted=bool(reach), whole_molecules=not reach, rounded_tables=True)

    def learning_rates(self) -> dict[str, float]:
        rates = by_fan_in(self, self.learning_rate)
        slow = [name for name in rates if name != "embeddings" and not name.endswith(("weight", "bias"))]
        return rates | dict.fromkeys(slow, self.learning_rate / 40)

    def described(self, batch: Batch) -> tuple[Energy, Features]:
        graph, numbers = self.graph(batch), to_tensor(batch.numbers, batch.positions).long()
        x, outputs = self.modules_outputs(graph)
        energies, raw = graph.by_atom(outputs.sum(0)).double().unbind(1)
        charges = with_total(batch, self.Qscale[numbers] * raw + self.Qshift[numbers], batch.total_charge)
        terms = {"energy_nn": Term(self.Escale[numbers] * energies)}
        if self.config.use_electrostatic:
            terms["energy_elec"] = Term(COULOMB * self._electrostatics(batch, charges))
        if self.config.use_dispersion:
            terms["energy_disp"] = Term(HARTREE * self.dispersion.energies(batch, self._damping()))
        return Energy(terms, charges=charges), lambda: graph.by_atom(x)

    def modules_outputs(self, graph: Graph) -> tuple[Tensor, Tensor]:
        """The nodes' last features, and each module's share of their energies and charges, [modules, nodes, 2]."""
        basis, outputs = self.radial_basis(graph.lengths.to(self.dtype)), []
        x = self.embeddings[self.numbers].index_select(0, graph.species)
        for block, output in zip(self.interaction_block, self.output_block, strict=True):
            outputs.append(output(x := block(x, basis, graph)))
        return x, torch.stack(outputs)

    def nonhierarchicality(self, batch: Batch) -> Tensor:
        """Upstream's training penalty on modules that contribute more than the one before them."""
        squares = self.modules_outputs(self.graph(batch))[1].square()
        return (squares[1:] / (squares[1:] + squares[:-1] + 1e-7)).mean((1, 2)).sum()

    def radial_basis(self, lengths: Tensor) -> Tensor:
        """(1 − Φ(r/r_c)) exp(−β(exp(−r) − μ)²)"""
        gaussians = gaussian_basis(torch.exp(-lengths), exact_softplus(self.centers), exact_softplus(self.widths))
        return smooth_step(1 - lengths / self.cutoff)[:, None] * gaussians

    def _damping(self) -> Tensor:
        stored = {name: getattr(self, name).double() for name in FIRST_DAMPING}
        return torch.stack([exact_softplus(x) if getattr(self.config, k) is None else x for k, x in stored.items()])

    def _electrostatics(self, batch: Batch, charges: Tensor) -> Tensor:
        if self.config.lr_cut is None:
            ewald = ewald_for(batch, self.cutoff / 2, self.config.ewald_tolerance)
            return coulomb_sum(batch, charges, self._shielded_inverse, ewald)
        atoms, _, lengths = pairs_within(batch, self.config.lr_cut)
        pairs = to_tensor(atoms, charges)
        return Term(torch.mul(*take(charges, pairs)) * self._shielded_inverse(lengths), pairs).per_atom(batch.n_atoms)

    def _shielded_inverse(self, lengths: Tensor) -> Tensor:
        """(1 − w) ψ(√(r² + 1)) + w ψ(r), with w = Φ(2r/r_c), and ψ(s) = 1/s or, cut at R, 1/s + s/R² − 2/R."""
        end = self.config.lr_cut
        near, far = (1 / s + s / end**2 - 2 / end if end else 1 / s for s in ((lengths.square() + 1).sqrt(), lengths))
        return torch.lerp(near, far, smooth_step(2 / self.cutoff * lengths))


def _before_softplus(x: Tensor) -> Tensor:
    return x + torch.log(-torch.expm1(-x))


class _Residual(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.dense, self.residual = dense(width, width), dense(width, width, 0.5)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.residual(_activation(self.dense(_activation(x))))


def _residuals(width: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(_Residual(width) for _ in range(count)))


class _Interaction(nn.Module):
    """x ← u ⊙ x + dense(σ(m)), from the message mᵢ = σ(denseᵢ σ(xᵢ)) + Σⱼ G g(rᵢⱼ) ⊙ σ(denseⱼ σ(xⱼ))."""

    def __init__(self, config: PhysNetSettings):
        super().__init__()
        self.k2f = dense(config.K, config.F, bias=False)
        self.dense_i, self.dense_j, self.dense = (dense(config.F, config.F) for _ in range(3))
        self.residual_layer = _residuals(config.F, config.num_residual_interaction)
        self.u = nn.Parameter(float64([1.0] * config.F))

    def forward(self, x: Tensor, basis: Tensor, graph: Graph) -> Tensor:
        active = _activation(x)
        message = _activation(self.dense_i(active)) + graph.convolve(self.k2f(basis), _activation(self.dense_j(active)))
        return self.u * x + self.dense(_activation(self.residual_layer(message)))


class _Block(nn.Module):
    def __init__(self, config: PhysNetSettings):
        super().__init__()
        self.interaction_layer = _Interaction(config)
        self.residual_layer = _residuals(config.F, config.num_residual_atomic)

    def forward(self, x: Tensor, basis: Tensor, graph: Graph) -> Tensor:
        return self.residual_layer(self.interaction_layer(x, basis, graph))


class _Output(nn.Module):
    def __init__(self, config: PhysNetSettings):
        super().__init__()
        self.residual_layer = _residuals(config.F, config.num_residual_output)
        self.dense_layer = dense(config.F, 2, 0.5, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.dense_layer(_activation(self.residual_layer(x)))
