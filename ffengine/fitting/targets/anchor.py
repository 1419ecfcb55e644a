"""The anchor: a fit changes what its data determines, and holds the model's other predictions where they were."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from ase import Atoms
from torch import Tensor

from ffengine.core.batch import Batch, chunks
from ffengine.core.compiled import to_array, to_tensor
from ffengine.core.potential import Potential
from ffengine.fitting.parameters.parameters import Parameters
from ffengine.fitting.targets.held_chemistry import RELAXATION, HeldChemistry
from ffengine.fitting.targets.properties import PropertyTarget
from ffengine.fitting.targets.target import MiniBatch, Target
from ffengine.properties.prototypes import scaled
from ffengine.properties.relaxation import Effort
from ffengine.properties.survey import Linearised, Minima, Point
from ffengine.runs import ranks

STRENGTH = 0.004  # a miss of one tolerance costs as much as this share of the data's loss

NETWORK_STRENGTH = 0.1  # of the mean squared miss
SOFTENS_AT = 3.0  # tolerances
NETWORK_TOLERANCE = 0.1  # eV, times the root of the number of heavy atoms
RATTLES = np.linspace(0.02, 0.16, 15)  # Å: how far the atoms move, in each copy of a structure
STRAIN = 0.03  # of a crystal's cell


class Anchor(PropertyTarget):
    """weight × STRENGTH × Σ r², where r is a held property's change over its tolerance.

    Every relaxation begins at the starting field's minimum, so the loss depends on nothing but the parameters.
    """

    def __init__(self, model: Potential, held: HeldChemistry, weight: float):
        factor = (weight * STRENGTH) ** -0.5
        super().__init__(model, [replace(each, tolerance=factor * each.sigma) for each in held.properties])
        self._starts = held.starts
        self.most_smoothing = 0

    def forget(self, smoothing: int = 0) -> None:
        super().forget()
        self._tether = RELAXATION.tether

    def _relaxation(self, x: np.ndarray) -> tuple[Effort, Minima]:
        return RELAXATION, self._starts

    def _remember(self, x: np.ndarray, point: Point, linearised: Linearised) -> None:
        pass


class NetworkAnchor(Target):
    """Holds what the network of a sum adds to the atomisation energies of small molecules, at geometries near theirs.

    The classical part has an anchor of its own, so the two together hold the sum, and the field stays one by itself.
    """

    def __init__(self, model: Potential, start: Potential | None, molecules: Sequence[Atoms], weight: float):
        """``start`` is the network as the fit found it, or None for a new one, which counted as zero."""
        self._model, self._strength = model, weight * NETWORK_STRENGTH
        self._atoms = [Atoms(symbol) for symbol in model.elements]
        rng = np.random.default_rng(0)
        self._frames = [*molecules, *(_shaken(atoms, width, rng) for width in RATTLES for atoms in molecules)]
        self._sizes = np.array([len(atoms) for atoms in self._frames])
        self._sigmas = NETWORK_TOLERANCE * np.sqrt([max((atoms.numbers > 1).sum(), 1) for atoms in self._frames])
        self._references = np.zeros(len(self._frames))
        if start is not None:
            self._references = self._bindings(start, np.arange(len(self._frames)))
        self.n_residuals = len(molecules)

    def loss(self, parameters: Parameters, x: np.ndarray) -> float:
        """At the molecules' own geometries."""
        parameters.assign(self._model, x)
        own = np.arange(self.n_residuals)
        misses = (self._bindings(self._model, own) - self._references[own]) / self._sigmas[own]
        return self._strength * float(_softened(torch.from_numpy(misses**2)).mean())

    def mini_batches(
        self, parameters: Parameters, x: np.ndarray, n_atoms: int, rng: np.random.Generator
    ) -> Iterator[MiniBatch]:
        while True:
            order = rng.permutation(len(self._frames))
            for part in chunks(self._sizes[order], n_atoms):
                yield self._mini_batch(order[part])

    def _mini_batch(self, places: np.ndarray) -> MiniBatch:
        def batch(model: Potential) -> Iterator[tuple[str, Tensor]]:
            own = places[ranks.share(self._sizes[places])]
            if len(own):
                bindings = self._binding(model, own)
                misses = (bindings - to_tensor(self._references[own], bindings)) / to_tensor(
                    self._sigmas[own], bindings
                )
                yield (
                    "the anchor",
                    self._strength * _softened(misses.square()).sum() * self._sizes.mean() / self._sizes[places].sum(),
                )

        return batch

    def _bindings(self, model: Potential, places: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            parts = chunks(self._sizes[places], model.atoms_per_batch)
            return np.concatenate([to_array(self._binding(model, places[part])) for part in parts])

    def _binding(self, model: Potential, places: np.ndarray) -> Tensor:
        """Each frame's energy less those of its lone atoms."""
        frames = [self._frames[place] for place in places]
        batch = Batch.from_atoms([*frames, *self._atoms], device=model.device)
        energies = model.interactions(batch).per_structure(batch)
        counts = np.array(
            [[(atoms.numbers == lone.numbers[0]).sum() for lone in self._atoms] for atoms in frames], float
        )
        return energies[: len(frames)] - to_tensor(counts, energies) @ energies[len(frames) :]


def _shaken(atoms: Atoms, width: float, rng: np.random.Generator) -> Atoms:
    """Its atoms move, and a cell is also squeezed or stretched."""
    atoms = scaled(atoms, 1 + STRAIN * rng.normal() if atoms.pbc.any() else 1.0)
    atoms.positions += rng.normal(scale=width, size=(len(atoms), 3))
    return atoms


def _softened(squares: Tensor) -> Tensor:
    """Pseudo-Huber: a new network can be far off on a dense crystal, which must not drown the data's gradient."""
    return 2 * SOFTENS_AT**2 * ((1 + squares / SOFTENS_AT**2).sqrt() - 1)
