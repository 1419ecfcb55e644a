"""ANI: a perceptron for each element on symmetry functions, as in torchani."""

from __future__ import annotations

import copy
import itertools
import math
from os import PathLike
from typing import Annotated, Literal, Self

import numpy as np
import torch
from ase.units import Hartree
from pydantic import Field, FiniteFloat, model_validator
from torch import Tensor, nn

from ffengine.core.batch import Batch
from ffengine.core.compiled import to_tensor
from ffengine.core.energy import Energy, Term
from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.aev import Environment
from xnn_ml.layers.mlp import ACTIVATIONS, blank_weights, entries, normal
from xnn_ml.layers.radial import bump_cutoff, cosine_cutoff
from xnn_ml.potential import Features, NeuralPotential
from xnn_ml.settings import Cutoff, Positive, Settings, Width

Source = str | PathLike[str] | None
Grid = Annotated[tuple[FiniteFloat, ...], Field(min_length=1, max_length=64)]
Hidden = Annotated[list[Width], Field(min_length=1)]


def _grid(start: float, stop: float, count: int) -> tuple[float, ...]:
    """Rounded to float32, as torchani stores it."""
    return tuple(np.linspace(start, stop, count, endpoint=False, dtype=np.float32).tolist())


class ANISettings(Settings):
    """The default symmetry functions are ANI-2x's."""

    radial_cutoff: Cutoff = 5.1
    radial_eta: Positive = float(np.float32(19.7))
    radial_shifts: Grid = _grid(0.8, 5.1, 16)
    angular_cutoff: Cutoff = 3.5
    angular_eta: Positive = 12.5
    angular_shifts: Grid = _grid(0.8, 3.5, 8)
    zeta: Positive = float(np.float32(14.1))
    sections: Grid = _grid(math.pi / 8, 9 * math.pi / 8, 4)
    cutoff_fn: Literal["cosine", "smooth"] = "cosine"
    hidden: Hidden | dict[str, Hidden] = Field([128, 96, 64])  # for all elements, or for each
    activation: Literal["celu", "gelu"] = "gelu"
    bias: bool = True
    members: Annotated[int, Field(ge=1, le=64)] = 1

    def hidden_of(self, symbol: str) -> list[int]:
        return self.hidden[symbol] if isinstance(self.hidden, dict) else self.hidden

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.angular_cutoff > self.radial_cutoff:
            raise ValueError("angular_cutoff must not exceed radial_cutoff")
        if isinstance(self.hidden, dict) and (missing := set(self.elements) - set(self.hidden)):
            raise ValueError(f"hidden lacks {', '.join(sorted(missing))}")
        return self


class ANI(NeuralPotential[ANISettings]):
    """The mean of an ensemble. With several members, ``evaluate`` also gives ``member_energies``
    [structures, members] and their standard deviation ``energy_std``, in eV."""

    name, settings, learning_rate = "ani", ANISettings, 4e-3

    @classmethod
    def ani1x(cls, source: Source = None, member: int | None = None) -> ANI:
        """ωB97X/6-31G(d) for H, C, N and O: downloaded, or from a ``source`` that ``from_file`` reads."""
        return cls._pretrained("ani1x", source, member)

    @classmethod
    def ani1ccx(cls, source: Source = None, member: int | None = None) -> ANI:
        """CCSD(T)*/CBS for H, C, N and O."""
        return cls._pretrained("ani1ccx", source, member)

    @classmethod
    def ani2x(cls, source: Source = None, member: int | None = None) -> ANI:
        """ωB97X/6-31G(d) for H, C, N, O, S, F and Cl."""
        return cls._pretrained("ani2x", source, member)

    @classmethod
    def from_file(cls, path: str | PathLike[str], member: int | None = None) -> ANI:
        """From a torchani state dict, a NeuroChem ``.info`` file or a NeuroChem folder."""
        return cls._pretrained(None, path, member)

    @staticmethod
    def _pretrained(preset: str | None, source: Source, member: int | None) -> ANI:
        from xnn_ml.transplant.foundations import load_ani

        ensemble = load_ani(preset, source)
        return ensemble if member is None else ensemble.member(member)

    def member(self, index: int) -> ANI:
        """One network of the ensemble, as a model of its own."""
        if not isinstance(index, int | np.integer) or not 0 <= index < self.config.members:
            raise FFEngineError(f"this ANI has members 0 to {self.config.members - 1}, not {index!r}")
        with blank_weights(self.dtype):
            model = self.rebuilt(members=1)
        model.lone_atoms = copy.deepcopy(self.lone_atoms)
        shared = ("offsets", "lone_atoms.")
        state = {
            name: x if name.startswith(shared) else x[:, index : index + 1] for name, x in self.state_dict().items()
        }
        model.load_state_dict(state)
        model.is_trained, model.provenance = self.is_trained, self.provenance
        return model

    @property
    def cutoff(self) -> float:
        return self.config.radial_cutoff

    def build(self) -> None:
        config = self.config
        constants = config.model_dump(include=set(Environment._fields))
        self.environment = Environment(
            **constants, envelope=cosine_cutoff if config.cutoff_fn == "cosine" else bump_cutoff
        )
        size = self.environment.size(len(self.numbers))
        self.networks = nn.ModuleList(_Ensemble([size, *config.hidden_of(x), 1], config) for x in self.elements)

    def learning_rates(self) -> dict[str, float]:
        """The last layer gives hartrees."""
        rates = super().learning_rates()
        return {name: rates[name] / (Hartree if x.shape[2] == 1 else 1) for name, x in self.named_parameters()}

    @property
    def n_features(self) -> int:
        return self.environment.size(len(self.numbers))

    def described(self, batch: Batch) -> tuple[Energy, Features]:
        graph, columns = self.graph(batch), None
        if len(graph.present) < len(self.numbers):
            columns = to_tensor(self.environment.columns(graph.present, len(self.numbers)), graph.species)
        present = self.environment.vectors(graph, self.dtype)
        parts = zip(graph.present, present.split(graph.counts), strict=True)
        by_member = torch.cat([self.networks[species](vectors, columns) for species, vectors in parts])
        by_member = Hartree * graph.by_atom(by_member).double()
        energy = Energy({"interaction": Term(by_member.mean(1))})
        if self.config.members > 1:
            totals = batch.sum_by_structure(by_member)
            shifts = self.offsets[to_tensor(batch.numbers, totals)]
            if self.lone_atoms is not None:
                shifts = shifts + self.lone_atoms(batch)
            offsets = batch.sum_by_structure(shifts)
            energy.properties.update(member_energies=totals + offsets[:, None], energy_std=totals.std(1))

        def features() -> Tensor:
            if columns is None:
                return graph.by_atom(present)
            return graph.by_atom(present.new_zeros(len(present), self.n_features).index_copy(1, columns, present))

        return energy, features


class _Ensemble(nn.Module):
    """One element's networks. Weights are [in, members, out], and biases [1, members, out]."""

    def __init__(self, sizes: list[int], config: ANISettings):
        super().__init__()
        self._activation, shapes = config.activation, list(itertools.pairwise(sizes))
        scales = [n**-0.5 for n in sizes[:-2]] + [sizes[-2] ** -0.5 / Hartree]
        self.weights = nn.ParameterList(
            normal(n, config.members, m, scale=x) for (n, m), x in zip(shapes, scales, strict=True)
        )
        self.biases = nn.ParameterList(normal(1, config.members, m, scale=0.0) for _, m in shapes if config.bias)

    def forward(self, vectors: Tensor, columns: Tensor | None) -> Tensor:
        """[atoms, members], from the entries of the environment vectors that ``columns`` names."""
        weights, biases = entries(self.weights), entries(self.biases)
        weights[0] = weights[0] if columns is None else weights[0].index_select(0, columns)
        x, n_members = vectors, weights[0].shape[1]
        for layer, weight in enumerate(weights):
            x = ACTIVATIONS[self._activation](x) if layer else x
            if layer and n_members > 1:
                x = x.view(len(x), n_members, -1).transpose(0, 1) if layer == 1 else x
                weight = weight.transpose(0, 1)
                x = torch.baddbmm(biases[layer].transpose(0, 1), x, weight) if biases else x @ weight
            else:  # the members share their input, so that one product serves them all
                x = torch.addmm(biases[layer].flatten(1), x, weight.flatten(1)) if biases else x @ weight.flatten(1)
        return x[:, :, 0].T if n_members > 1 else x
