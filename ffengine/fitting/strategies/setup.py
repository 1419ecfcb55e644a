"""One model's part of a fit, made ready: where it starts, what it is compared with, and what may change."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping

import joblib
import numpy as np
from ase.data import atomic_numbers

from ffengine.core.potential import Potential
from ffengine.core.table_potential import TablePotential
from ffengine.fitting.config import FitConfig
from ffengine.fitting.data.chunks import Chunks
from ffengine.fitting.data.dataset import Dataset
from ffengine.fitting.data.fit_data import FitData
from ffengine.fitting.data.property_set import PropertySet
from ffengine.fitting.data.references import References
from ffengine.fitting.data.remainder import Remainder
from ffengine.fitting.data.trainset import Trainset
from ffengine.fitting.optimize.direct import Direct
from ffengine.fitting.optimize.multistart import MultiStart
from ffengine.fitting.optimize.optimizers import OPTIMIZERS, Optimizer
from ffengine.fitting.parameters.parameters import Parameters
from ffengine.fitting.parameters.params_file import select_listed
from ffengine.fitting.parameters.selection import Place, Selection, select
from ffengine.fitting.parameters.weights import ScaledWeights
from ffengine.fitting.targets.baseline import Baseline
from ffengine.fitting.targets.frame_errors import FrameErrors, usable_weights, with_best_offsets
from ffengine.fitting.targets.frames import FramesTarget
from ffengine.fitting.targets.objective import Objective
from ffengine.fitting.targets.properties import PropertyTarget
from ffengine.fitting.targets.residuals import Residuals
from ffengine.fitting.targets.target import Target
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.params import Parameter, read_params, renumbered
from ffengine.reaxff import ReaxFF
from ffengine.runs import ranks

MAX_OFFSET_MISMATCH = 3.0  # eV per atom
STATED_EVIDENCE = 50  # against the prior, the shortest table of stated values counts as this many residuals
DEFAULT_STARTS, ENDLESS_STARTS = 12, 10_000  # for a trainset.in, without and with a time limit

COMPENSATING = {
    "atoms": ("p_ovun2", "p_ovun5"),
    "bonds": ("de_sigma", "de_pi", "de_pipi", "p_be1", "p_ovun1", "p_bo1"),
}

MakeAnchor = Callable[[Potential], Target]  # for a copy of the model to work on


class Setup:
    """For a model with few enough parameters to be fitted by Gauss-Newton steps.

    ``targets`` holds the frames, and each file of properties, under the names that the result gives their errors.
    """

    keeps_batches = True

    def __init__(self, model: Potential, config: FitConfig, data: FitData, beneath: Potential | None = None):
        """``beneath`` is the rest of a sum: this model is fitted to what that leaves."""
        self.data, self.config, self._beneath = data, config, beneath
        self.extra_files: dict[str, str] = {}
        self._rng = np.random.default_rng(config.seed)
        self._trainable = [name for name, values in model.named_parameters() if values.requires_grad] or None
        training = data.training
        self.labels = {label for label in training.frames.labels if getattr(config.weights, label)}
        self.labels |= {label for each in training.sets for label in each.labels}
        structures = References(data.frames, [*training.sets, *data.validation.sets]).structures
        self.start = copy.deepcopy(model.prepared(structures, self.labels)).double().requires_grad_(False)
        self.remarks = model.remarks(structures) + [note for each in training.sets for note in each.left_out]
        self.targets: dict[str, Target] = {}
        self._training: list[Target] = []
        self._influence: dict[str, np.ndarray] | None = None
        if data.frames:
            self._add_frames()
        elif isinstance(self.start, TablePotential):
            self.start.offsets.zero_()  # they belong to another field's energies, and nothing here can renew them
        self._add_sets(training.sets, "training")
        self._add_sets(data.validation.sets, "validation")
        self._listed = self._read_params()

    def errors(self, model: Potential) -> dict[str, Residuals]:
        """Also sets the model's offsets to those that suit the training frames best."""
        errors = {name: target.errors(model) for name, target in self.targets.items()}
        if self.data.training.frames:
            with_best_offsets(
                model, {name: x for name, x in errors.items() if isinstance(x, FrameErrors)}, self.baseline
            )
        return errors

    def check_start(self, errors: Residuals) -> None:
        """Look at the starting model's errors for signs of wrong units."""
        if self._beneath is not None or not isinstance(errors, FrameErrors):
            return
        errors.warn_of_wrong_units()
        if self.config.offsets and "energy" in errors.labels:
            mismatch = np.median(np.abs(errors.errors_per_atom()))
            if mismatch > MAX_OFFSET_MISMATCH:
                raise FFEngineError(
                    f"with the given offsets, energies are off by {mismatch:.3g} eV per atom. Offsets are the energies "
                    "of lone atoms in eV, at the data's level of theory; leave them out to have them fitted."
                )

    def parameters(self, as_format_1: bool = False) -> Parameters:
        """What the data depends on, unless the settings or a params file say otherwise.

        A checkpoint of format 1 holds variables of the selection that its release made.
        """
        model, config, elements = self.start, self.config, set(self.data.training.elements)
        if not isinstance(model, TablePotential):
            if config.free or config.fixed:
                raise FFEngineError(
                    "free and fixed name a library's entries; use requires_grad on this model's parameters"
                )
            return ScaledWeights(model, self._trainable)
        if self._listed:
            selection, remarks = select_listed(
                model, self._listed, elements, "heat_of_formation" in self.labels, config.fixed
            )
            self.remarks += [remark for remark in remarks if remark not in self.remarks]
            return selection
        if self._influence is None:
            found = [target.influence(self._rng) for target in self._training]
            self._influence = {name: np.sum([each[name] for each in found], axis=0) for name in model.tables}
        if as_format_1 or not (config.anchor and self.data.is_broad and isinstance(model, ReaxFF)):
            return select(model, self._influence, elements, config.free, config.fixed, with_steps=as_format_1)
        shown = select(model, self._influence, set(model.elements), config.free, config.fixed)
        if isinstance(frames := self._training[0], FramesTarget):
            frames.n_variables = len(shown)
        if config.free:
            return shown
        influence = {name: np.maximum(values, _compensating(model, name)) for name, values in self._influence.items()}
        return select(model, influence, set(model.elements), config.free, config.fixed)

    def optimizer(self, make_anchor: MakeAnchor | None, moved: Mapping[Place, float]) -> Optimizer:
        """``moved`` are entries that must be free, because an earlier run of this fit has changed them."""
        config, parameters = self.config, self.parameters()
        if isinstance(parameters, Selection):
            parameters = parameters.including(moved, set(self.data.training.elements))
        objective = Objective(parameters, self._training, make_anchor(self.start) if make_anchor else None)
        is_linear = isinstance(parameters, Selection) and all(entry.range.linear for entry in parameters.entries)
        method = OPTIMIZERS[config.optimizer]
        if is_linear and config.optimizer == "lm" and self.labels == {"energy"} and not self.data.training.sets:
            method = Direct
        evidence = max(objective.n_independent, STATED_EVIDENCE if self.data.training.sets else 0)
        local = method(objective, config.prior / evidence)
        if config.starts == 1 and not self._is_trainset_alone:
            return local
        workers = config.workers or (ranks.size() if ranks.size() > 1 else joblib.cpu_count())
        return MultiStart(local, config.starts, workers)

    def watched(self, model: Potential) -> dict[str, Residuals]:
        """The errors that are cheap enough to show while the fit runs: those of the frames."""
        if not self.data.training.frames:
            return {}
        errors = {name: x.errors(model) for name, x in self.targets.items() if isinstance(x, FramesTarget)}
        with_best_offsets(model, errors, self.baseline)
        return dict(errors)

    def finish(self, model: Potential) -> dict[str, Residuals]:
        """Bring the fitted model to its last state, and give its errors."""
        return self.errors(model)

    @property
    def _is_trainset_alone(self) -> bool:
        sets = self.data.training.sets
        return not self.data.training.frames and all(isinstance(each, Trainset) for each in sets)

    def _held_offsets(self) -> dict[str, float]:
        return self.config.offsets

    def _frames(self) -> Dataset:
        """As this model is compared with them."""
        return self.data.frames if self._beneath is None else Remainder(self.data.frames.frames, self._beneath)

    def _add_frames(self) -> None:
        data, dataset = self.data, self._frames()
        weights, left_out = usable_weights(self.start, data.frames, self.config.weights)
        self.config = self.config.model_copy(update={"weights": weights})
        self.remarks += left_out
        for symbol, offset in self._held_offsets().items():
            self.start.offsets[atomic_numbers[symbol]] = offset
        self.baseline = Baseline(self.start, dataset, held=self._held_offsets())
        n_training = len(data.training.frames)
        orders = {"training": self._rng.permutation(n_training), "validation": np.arange(n_training, len(dataset))}
        self.chunks: dict[str, Chunks] = {}
        for part, order in orders.items():
            if len(order):
                pinned = self.baseline.elements if part == "training" else ()
                chunks = Chunks(dataset, order, weights, self.start, keep=self.keeps_batches, pinned=pinned)
                if not chunks.labels:
                    raise FFEngineError(f"no {part} frame has a label with a weight, so there is nothing to fit")
                self.chunks[part] = chunks
                self.targets[part] = FramesTarget(self.start, chunks, self.baseline)
        if n_training:
            self._training.append(self.targets["training"])

    def _add_sets(self, sets: Iterable[PropertySet], part: str) -> None:
        for each in sets:
            name = part
            if name in self.targets:
                name = each.path.name if part == "training" else f"{part} {each.path.name}"
            if name in self.targets:
                name = f"{part} {each.path}"
            if name in self.targets:
                raise FFEngineError(f"{each.path} is given twice")
            self.targets[name] = PropertyTarget(self.start, each.properties, self._beneath)
            if part == "training":
                self._training.append(self.targets[name])

    def _read_params(self) -> list[Parameter]:
        """With a params file, its bounds are the prior, as in other programs."""
        model, config = self.start, self.config
        paths = [x.params for x in self.data.training.sets if isinstance(x, Trainset) and x.params is not None]
        listed = []
        if paths and not config.free and isinstance(model, TablePotential) and model.library.form == "reaxff":
            if len(set(paths)) > 1:
                raise FFEngineError(f"both {paths[0]} and {paths[1]} name free parameters; keep one params file")
            listed = read_params(paths[0], model.library, model.loaded)
            self.remarks.append(f"The free parameters are those of {paths[0]}.")
            self.extra_files["params"] = renumbered(listed, model.loaded)
        defaults: dict[str, float] = {"prior": 0.0} if listed else {}
        if self._is_trainset_alone and self._beneath is None and isinstance(model, TablePotential):
            defaults["starts"] = DEFAULT_STARTS if config.max_time is None else ENDLESS_STARTS
        self.config = config.model_copy(update={x: v for x, v in defaults.items() if x not in config.model_fields_set})
        return listed


def _compensating(model: TablePotential, table: str) -> np.ndarray:
    """One for each entry that the anchor may use to undo what a change of shared parameters does to other bonds."""
    loaded = model.loaded[table]
    rows = ["X" not in key for key in loaded.keys]
    return np.outer(rows, np.isin(loaded.columns, COMPENSATING.get(table, ()))) * (loaded.values != 0)
