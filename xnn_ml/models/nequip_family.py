"""What NequIP and Allegro share: cutoffs by pair of elements, the radial basis, scales, and the ZBL term."""

from __future__ import annotations

import math
from typing import Literal, Self, TypeVar

import torch
from pydantic import model_validator
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.energy import Energy, Term
from xnn_ml.layers import radial
from xnn_ml.layers.graph import Graph
from xnn_ml.potential import Features, NeuralPotential, float64
from xnn_ml.settings import Cutoff, Positive, Power, Settings, Width

MLP_GAIN = math.sqrt(2)
ZBL_COULOMB = {"metal": 14.399645, "real": 332.06371}  # as in LAMMPS's unit systems


class FamilySettings(Settings):
    r_max: Cutoff = 5.0
    per_edge_type_cutoff: dict[str, Cutoff | dict[str, Cutoff]] | None = None  # by centre, then by neighbour
    num_bessels: Width = 8
    polynomial_cutoff_p: Power = 6
    avg_num_neighbors: Positive | dict[str, Positive] | None = None  # from the data
    zbl: Literal["metal", "real"] | None = None
    zbl_cutoff_p: Power = 6

    def cutoffs(self) -> list[list[float]]:
        """[centre, neighbour]"""
        rows = [(self.per_edge_type_cutoff or {}).get(symbol, self.r_max) for symbol in self.elements]
        return [[row.get(x, self.r_max) if isinstance(row, dict) else row for x in self.elements] for row in rows]

    @model_validator(mode="after")
    def _known_elements(self) -> Self:
        if not self.elements:
            return self
        if isinstance(self.avg_num_neighbors, dict) and set(self.avg_num_neighbors) != set(self.elements):
            raise ValueError(f"avg_num_neighbors needs an entry for each of {', '.join(self.elements)}")
        table = self.per_edge_type_cutoff or {}
        named = set(table).union(*(row for row in table.values() if isinstance(row, dict)))
        if not named <= set(self.elements) or max(map(max, self.cutoffs())) > self.r_max:
            raise ValueError("per_edge_type_cutoff must name only the model's elements, and not exceed r_max")
        return self


Config = TypeVar("Config", bound=FamilySettings)


class Family(NeuralPotential[Config]):
    """Terms: ``interaction``, and ``repulsion`` with ``zbl``. Subclasses implement ``node_energies``."""

    inverse_cutoff: Tensor  # one, or [centre × neighbour]
    frequencies: Tensor  # [1, functions], in half waves per cutoff
    neighbour_norm: Tensor  # [species]
    scales: Tensor

    @property
    def cutoff(self) -> float:
        return self.config.r_max

    def build(self) -> None:
        config = self.config
        cutoffs = float64(config.r_max) if config.per_edge_type_cutoff is None else float64(config.cutoffs()).flatten()
        mean = config.avg_num_neighbors or 10.0
        means = [mean[symbol] if isinstance(mean, dict) else mean for symbol in self.elements]
        self.register_buffer("inverse_cutoff", 1 / cutoffs)
        self.register_buffer("frequencies", float64([range(1, config.num_bessels + 1)]))
        self.register_buffer("neighbour_norm", float64(means).rsqrt(), persistent=False)
        self.register_buffer("scales", float64([1] * len(means)))

    def node_energies(self, graph: Graph, reduced: Tensor) -> tuple[Tensor, Features]:
        """The nodes' energies and features. ``reduced`` is the length of each pair over its cutoff."""
        raise NotImplementedError

    def graph(self, batch: Batch) -> Graph:
        graph = super().graph(batch)
        return graph if self.config.per_edge_type_cutoff is None else graph.directed()

    def described(self, batch: Batch) -> tuple[Energy, Features]:
        graph = self.graph(batch)
        inverse = self.inverse_cutoff[self.pair_types(graph)] if self.inverse_cutoff.dim() else self.inverse_cutoff
        reduced = graph.lengths * inverse
        energies, features = self.node_energies(graph, reduced)
        terms = {"interaction": self.scales[graph.species] * energies}
        if self.config.zbl:
            terms["repulsion"] = graph.sum_over_pairs(self._repulsion(graph, reduced)) * (
                ZBL_COULOMB[self.config.zbl] / 2
            )
        energy = Energy({name: Term(graph.by_atom(values)) for name, values in terms.items()})
        return energy, lambda: graph.by_atom(features())

    def pair_types(self, graph: Graph) -> Tensor:
        centre, neighbour = graph.species[graph.ends]
        return centre * len(self.numbers) + neighbour

    def bessel(self, reduced: Tensor, unit: float = math.pi) -> Tensor:
        """sin(nπx)/(πx) times the envelope, in float64; ``unit`` is what the stored frequencies lack."""
        envelope = radial.polynomial_cutoff(reduced, self.config.polynomial_cutoff_p) / math.pi
        return radial.bessel_basis(reduced, unit * self.frequencies) * envelope[:, None]

    def node_norms(self, graph: Graph) -> Tensor:
        """1/√(mean number of neighbours), [nodes, 1, 1]"""
        return self.neighbour_norm.to(self.dtype)[graph.species, None, None]

    def _repulsion(self, graph: Graph, reduced: Tensor) -> Tensor:
        """With the constants of LAMMPS's ``pair_style zbl``, in e²/Å."""
        numbers = reduced.new_tensor(self.numbers)[graph.species][graph.ends]
        weights, rates = reduced.new_tensor([[0.02817, 0.28022, 0.50986, 0.18175], [0.20162, 0.4029, 0.94229, 3.1998]])
        energy = radial.screened_repulsion(graph.lengths, numbers, 0.4685, 0.23, weights, rates)
        return torch.mul(energy, radial.polynomial_cutoff(reduced, self.config.zbl_cutoff_p))
