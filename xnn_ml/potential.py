"""The base class of neural potentials."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from os import PathLike
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import torch
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols
from torch import Tensor

from ffengine.core.batch import Batch
from ffengine.core.energy import Energy, Term
from ffengine.core.potential import Potential
from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from xnn_ml.layers.graph import Graph, pairs_within
from xnn_ml.layers.lone_atoms import LoneAtoms
from xnn_ml.settings import Settings

Config = TypeVar("Config", bound=Settings)

Features = Callable[[], Tensor]  # computes them when called

SAMPLED_FRAMES = 100  # for the mean number of neighbours


class NeuralPotential(Potential, Generic[Config]):
    """A network for some ``elements``, with random weights. Without elements, it takes those of the data it is fitted
    to. Weights do not require gradients until ``requires_grad_()`` is called, and buffers stay float64.

    Subclasses implement ``build``, ``cutoff``, and either ``interactions`` or, for ``LatentEwald`` to work on
    them, ``described`` and ``n_features``.
    """

    name: ClassVar[str]  # in saved files
    settings: type[Config]
    learning_rate: ClassVar[float] = 0.02  # Adam's, for weights of unit variance
    energy_weight: ClassVar[float | None] = None  # in a fit's loss, if not the usual and the settings give none
    uses_total_charge = False
    atoms_per_batch = 500  # an atom takes a thousand times the memory that it does in a classical model

    def __init__(self, elements: Sequence[str | int] = (), *, seed: int = 0, **hyper: Any):
        super().__init__()
        self.config = self.settings.checked({"elements": elements, **hyper}, type(self).__name__)
        self.numbers = [atomic_numbers[symbol] for symbol in self.config.elements]
        self._species_of_number = np.full(len(chemical_symbols), -1)
        self._species_of_number[self.numbers] = np.arange(len(self.numbers))
        self.seed, self.is_trained, self.provenance = seed, False, ""
        # Of a transplanted model: upstream's tensors that are no weights, and its names where they are not the usual.
        self.upstream_constants: dict[str, Tensor] = {}
        self.upstream_names: dict[str, str] = {}
        self.lone_atoms: LoneAtoms | None = None  # after a fit that knew the energies of free atoms
        if self.numbers:
            with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
                torch.default_generator.manual_seed(seed)
                self.build()
        self.requires_grad_(False)

    def build(self) -> None:
        raise NotImplementedError

    @property
    def cutoff(self) -> float:
        """The reach of one layer, Å."""
        raise NotImplementedError

    def described(self, batch: Batch) -> tuple[Energy, Features]:
        """The energy, and invariant features of the atoms in the batch's order, [atoms, n_features]."""
        raise NotImplementedError

    @property
    def n_features(self) -> int:
        raise FFEngineError(f"{type(self).__name__} has no features of atoms to predict charges from")

    def interactions(self, batch: Batch) -> Energy:
        return self.described(batch)[0]

    def forward(self, batch: Batch) -> Energy:
        energy = super().forward(batch)
        if self.lone_atoms is not None:
            energy.terms["binding"] = Term(self.lone_atoms(batch))
        return energy

    def set_lone_atoms(self, energies: Mapping[str, float], term: LoneAtoms) -> None:
        """Make these the offsets, and the energies of free atoms. Those of bonded atoms stay as they are."""
        symbols = [symbol for symbol in energies if symbol in self.elements]
        numbers, term = [atomic_numbers[symbol] for symbol in symbols], term.to(self.device)
        if not symbols:
            return
        batch = Batch.from_atoms([Atoms(symbol) for symbol in symbols], device=self.device)
        wanted = self.offsets.new_tensor([energies[symbol] for symbol in symbols])
        with torch.no_grad():
            term.lone[numbers] = -self.interactions(batch).per_structure(batch)
        term.bonded[numbers] = self.offsets[numbers] - wanted
        self.offsets[numbers] = wanted
        self.lone_atoms = term

    def without_lone_atoms(self) -> Self:
        """The model with the same energies for bonded atoms, from its offsets and its network alone."""
        if self.lone_atoms is None:
            return self
        model = copy.deepcopy(self)
        model.offsets += self.lone_atoms.bonded
        model.lone_atoms = None
        return model

    @property
    def elements(self) -> list[str]:  # type: ignore[override]
        return self.config.elements

    def graph(self, batch: Batch) -> Graph:
        """The batch's nodes and edges."""
        species = self.species(batch)
        if not self.uses_total_charge and batch.total_charge.any():
            warnings.warn(
                f"{type(self).__name__} does not see total charges: a charged structure gets the energy of the neutral "
                "one. BAMBOO and PhysNet take them into account.",
                FFEngineWarning,
                stacklevel=2,
            )
        return Graph.of(batch, species, self.cutoff)

    def species(self, batch: Batch) -> np.ndarray:
        """The place of each atom's element in ``elements``. Those that the model lacks are refused."""
        if not self.numbers:
            raise FFEngineError(f"this {type(self).__name__} has no weights yet; fit it to data, or load a trained one")
        species = self._species_of_number.take(batch.numbers, mode="clip")
        if (atom := int(species.argmin())) >= 0 and species[atom] < 0:
            raise FFEngineError(
                f"{batch.locate(atom)} is {chemical_symbols[batch.numbers[atom]]}, but this {type(self).__name__} "
                f"knows only {', '.join(self.elements)}. Use a model that covers it, or train a new one."
            )
        return species

    def prepared(self, frames: Sequence[Atoms], labels: Collection[str] = ()) -> Self:
        """This model or, if it has no elements yet, one made for these frames."""
        if self.numbers:
            return self
        found: dict[str, Any] = {"elements": np.unique(np.concatenate([atoms.numbers for atoms in frames]))}
        if getattr(self.config, "avg_num_neighbors", 0) is None:
            batch = Batch.from_atoms(frames[:: -(-len(frames) // SAMPLED_FRAMES)])
            found["avg_num_neighbors"] = max(2 * len(pairs_within(batch, self.cutoff)[2]) / batch.n_atoms, 1.0)
        return self.rebuilt(**found)

    def settled(self) -> Self:
        """The model as a fit hands it back."""
        self.is_trained = True
        return self

    def rebuilt(self, **changes: Any) -> Self:
        """A model with new random weights, and these settings changed."""
        return type(self)(**{"seed": self.seed, **self.config.model_dump(), **changes}).to(self.device, self.dtype)

    def learning_rates(self) -> dict[str, float]:
        """A step size for each parameter that training moves."""
        return {name: self.learning_rate for name, _ in self.named_parameters()}

    def save(self, path: str | PathLike[str]) -> None:
        """Write a ``.safetensors`` file that ``ffengine.load`` opens."""
        from xnn_ml import storage

        storage.save(self, path)

    def to_upstream(self) -> dict[str, Tensor]:
        """A state dict for the upstream code, in the layout this model came from, or else the current release's."""
        from xnn_ml.transplant import layout_of

        if self.lone_atoms is not None:
            message = "The upstream model has no term for free atoms: its energies are the same only for bonded ones."
            warnings.warn(message, FFEngineWarning, stacklevel=2)
        return layout_of(self).export(self.without_lone_atoms())

    def upstream_hyper(self) -> dict[str, Any]:
        """The hyper-parameters with which the upstream code builds this architecture."""
        from xnn_ml.transplant import layout_of

        return layout_of(self).hyper(self.without_lone_atoms())

    def _float64_tensors(self) -> list[Tensor]:
        return list(self.buffers())


def float64(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)
