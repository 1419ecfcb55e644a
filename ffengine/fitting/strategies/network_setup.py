"""Where the fit of a network differs from a force field's."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from ase.data import atomic_numbers

from ffengine.core.potential import Potential
from ffengine.fitting.config import FitConfig
from ffengine.fitting.data.chunks import Chunks
from ffengine.fitting.data.dataset import Dataset
from ffengine.fitting.data.fit_data import FitData
from ffengine.fitting.data.frames import Amendment
from ffengine.fitting.data.remainder import Remainder
from ffengine.fitting.optimize.network_adam import FINE_TUNING, NetworkAdam
from ffengine.fitting.optimize.optimizers import Optimizer
from ffengine.fitting.parameters.parameters import Parameters
from ffengine.fitting.parameters.selection import Place
from ffengine.fitting.parameters.weights import Weights
from ffengine.fitting.strategies.setup import MakeAnchor, Setup
from ffengine.fitting.targets.frame_errors import FrameErrors, with_best_offsets
from ffengine.fitting.targets.frames import FramesTarget
from ffengine.fitting.targets.objective import Objective
from ffengine.fitting.targets.residuals import Residuals
from ffengine.parsers.errors import FFEngineError
from xnn_ml.layers.lone_atoms import LoneAtoms, bonded_reach
from xnn_ml.potential import NeuralPotential

MONITORED_ATOMS = 3000  # of the validation frames, evaluated after each round
OTHER_RATE = 1e-3  # Adam's, for the parameters of a module that states none
LARGEST_BINDING = 15.0  # eV per atom


def new_network(model: Potential, config: FitConfig) -> Potential:
    """Refuses the settings of force fields, and gives a network without weights its architecture and seed."""
    other_optimizer = config.optimizer != "adam" and "optimizer" in config.model_fields_set
    if config.free or config.fixed or config.starts > 1 or other_optimizer:
        raise FFEngineError("a network trains all its weights with adam; leave out optimizer, starts, free and fixed")
    if isinstance(model, NeuralPotential) and not model.elements:
        return model.rebuilt(**{"seed": model.seed + config.seed, **config.neural.architecture})
    if config.neural.architecture:
        raise FFEngineError("this network already has its architecture; leave out neural.architecture")
    return model


def learning_rates(model: Potential, names: Iterable[str], config: FitConfig) -> dict[str, float]:
    rates = dict.fromkeys(names, OTHER_RATE)
    if isinstance(model, NeuralPotential):
        own = model.learning_rates()
        rates = {name: own[name] * (FINE_TUNING if model.is_trained else 1) for name in rates}
    return {name: config.neural.learning_rate * rate for name, rate in rates.items()}


class NetworkSetup(Setup):
    """For any model with too many parameters for Gauss-Newton steps.

    A network trains with the offsets that suit its bonded atoms, which is the easiest for it. What lone atoms in the
    data, or given offsets, say of the free atoms is then put into a term that is constant over the training frames.
    """

    keeps_batches = False

    def __init__(self, model: Potential, config: FitConfig, data: FitData, beneath: Potential | None = None):
        model = new_network(model, config)
        self._is_network = isinstance(model, NeuralPotential)
        self._free_atoms: dict[str, float] = {}
        if isinstance(model, NeuralPotential):
            if model.energy_weight is not None and "energy" not in (given := config.weights.model_fields_set):
                weights = config.weights.model_construct(
                    given, **dict(config.weights) | {"energy": model.energy_weight}
                )
                config = config.model_copy(update={"weights": weights})
            if data.training.frames:
                model = model.without_lone_atoms()
        super().__init__(model, config.model_copy(update={"optimizer": "adam"}), data, beneath)
        self._monitored: Chunks | None = None
        if data.training.frames:
            chunks = list(self.chunks.values())[-1]
            order = self._rng.permutation(chunks.order)
            sizes = chunks.dataset.sizes[order]
            order = order[np.cumsum(sizes) - sizes < MONITORED_ATOMS]
            self._monitored = Chunks(chunks.dataset, order, self.config.weights, self.start)
            self._training[0] = FramesTarget(self.start, self.chunks["training"], self.baseline, 4 * len(order))

    def check_start(self, errors: Residuals) -> None:
        """Random weights say nothing about the data's units."""
        if isinstance(errors, FrameErrors) and self._beneath is None:
            if isinstance(self.start, NeuralPotential) and self.start.is_trained:
                errors.warn_of_wrong_units()
            self._check_binding(errors)

    def parameters(self, as_format_1: bool = False) -> Parameters:
        return Weights(self.start, None if self._is_network else self._trainable)

    def optimizer(self, make_anchor: MakeAnchor | None, moved: Mapping[Place, float]) -> Optimizer:
        config, parameters = self.config, self.parameters()
        assert isinstance(parameters, Weights)
        trial, walker = (copy.deepcopy(self.start).to(getattr(torch, config.neural.precision)) for _ in range(2))
        anchor = make_anchor(copy.deepcopy(trial)) if make_anchor else None
        monitored = list(self._training)
        if self._monitored is not None:
            monitored[0] = FramesTarget(trial, self._monitored, self.baseline)
        return NetworkAdam(
            Objective(parameters, self._training, anchor),
            Objective(parameters, monitored, anchor),
            walker,
            learning_rates(self.start, parameters.shapes, config),
            config.neural.batch_atoms,
            config.max_time,
            before_round=None if self._is_network else self._renew_offsets,
        )

    def watched(self, model: Potential) -> dict[str, Residuals]:
        """A sample of the frames, without what other offsets would remove."""
        if self._monitored is None:
            return {}
        errors = FrameErrors.of(model, self._monitored)
        errors.shift(self.baseline, errors.best_shifts(self.baseline))
        return {f"{list(self.chunks)[-1]} sample": errors}

    def finish(self, model: Potential) -> dict[str, Residuals]:
        errors = self.errors(model)
        free_atoms = self._free_atoms | self.config.offsets
        if free_atoms and isinstance(model, NeuralPotential):
            bonded = [frame.atoms for frame in self.data.training.frames.sample(2000) if not frame.outline.is_lone_atom]
            model.set_lone_atoms(free_atoms, LoneAtoms(bonded_reach(bonded)))
        return errors

    def _renew_offsets(self, model: Potential) -> None:
        """A network has biases that take up a change in the zero of energy, and another potential has none."""
        if "training" in self.chunks:
            with_best_offsets(model, {"training": FrameErrors.of(model, self.chunks["training"])}, self.baseline)

    def _held_offsets(self) -> dict[str, float]:
        return {} if self._is_network else self.config.offsets

    def _frames(self) -> Dataset:
        """Without the lone atoms' energies, which are kept for the end."""
        frames = self.data.frames
        outlines = frames.outlines[: len(self.data.training.frames)]
        lone = [place for place, x in enumerate(outlines) if x.is_lone_atom and "energy" in x.labels and not x.zero]
        if not self._is_network or not lone or len(lone) == len(outlines):
            return super()._frames()
        self._free_atoms = {x.atoms.symbols[0]: x.labels["energy"].item() for x in super()._frames().take(lone)}
        frames = frames.amended(dict.fromkeys(lone, Amendment(left_out=("energy", "forces", "stress"))))
        return frames if self._beneath is None else Remainder(frames.frames, self._beneath)

    def _check_binding(self, errors: FrameErrors) -> None:
        """No atom gains more than a few eV by bonding, so offsets that imply more are on another zero."""
        free_atoms, dataset = self._free_atoms | self.config.offsets, errors.dataset
        if "energy" not in errors.labels:
            return
        energies, known = errors.labels["energy"], {atomic_numbers[symbol]: x for symbol, x in free_atoms.items()}
        bindings = [
            (sum(known[number] for number in outline.formula) - energy) / outline.n_atoms
            for frame, energy in zip(energies.frame[:1000], energies.reference, strict=False)
            if not (outline := dataset.outlines[frame]).zero and known.keys() >= set(outline.formula)
        ]
        if bindings and abs(np.median(bindings)) > LARGEST_BINDING:
            raise FFEngineError(
                f"with the given offsets, energies are off by {abs(np.median(bindings)):.3g} eV per atom. Offsets are "
                "the energies of lone atoms in eV, at the data's level of theory; leave them out to have them fitted."
            )
