"""Fitting a sum of models, part by part and in rounds: each learns what the others leave, the classical ones first."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import atomic_numbers

from ffengine.core.potential import Potential
from ffengine.core.table_potential import TablePotential
from ffengine.fitting.baseline import Baseline
from ffengine.fitting.checkpoint import digest_of
from ffengine.fitting.config import FitConfig, Weights
from ffengine.fitting.dataset import Dataset
from ffengine.fitting.descent import FREE_SETTINGS, Say
from ffengine.fitting.neural import NeuralResult, NeuralStudy
from ffengine.fitting.neural_training import FINE_TUNING
from ffengine.fitting.result import Change, FitResult
from ffengine.fitting.scoring import CHARGE_LABELS, Errors, predicts_charges, usable_weights
from ffengine.fitting.stages import Stages
from ffengine.fitting.study import Study, errors_with_best_offsets, read_and_split
from ffengine.fitting.targets import Chunks
from ffengine.fitting.training import Record
from ffengine.hybrid import Sum
from ffengine.hybrid.composite import name_of
from ffengine.parsers.errors import FFEngineError
from xnn_ml.potential import NeuralPotential

TIME_WEIGHTS = {"classical": 1.0, "network": 2.5}  # of a turn; what one leaves unused goes to the later ones
LATER_PRIOR = 0.2  # of the prior; after the first turn it pulls towards the last one, and so only slows the fit
SETTINGS_OF = {"classical": ("optimizer", "starts", "workers", "prior", "free", "fixed"), "network": ("neural",)}


@dataclass
class SumResult(NeuralResult):
    stages: list[FitResult] = field(default_factory=list)  # the turns of the parts, in order

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def remarks(self) -> list[str]:
        return list(dict.fromkeys(remark for stage in self.stages for remark in stage.remarks))

    @cached_property
    def changes(self) -> list[Change]:
        """From each entry's first value to its last."""
        merged: dict[tuple[str, ...], Change] = {}
        for stage in self.stages:
            for change in stage.changes:
                key = (stage.name, change.table, change.row, change.column)
                merged[key] = replace(change, start=merged.get(key, change).start)
        return sorted(merged.values(), key=lambda change: -abs(change.value - change.start) / change.scale)

    @property
    def metrics(self) -> dict[str, Any]:
        stages = [{"part": stage.name, **stage.metrics} for stage in self.stages]
        return super().metrics | {
            "optimizer": " and ".join(dict.fromkeys(x["optimizer"] for x in stages)),
            "stages": stages,
        }


def fit_sum(
    model: Sum, data: Any, validation: Any, config: FitConfig, folder: Path | None, resume: bool, say: Say
) -> SumResult:
    parts, order = list(model.parts), _places_to_train(model, config)
    training, held_out = read_and_split(parts[order[0]], data, validation, config)
    dataset = training + held_out
    say(f"Read {dataset}\nTraining on {len(training)} frames, validating on {len(held_out)}")
    settings = config.model_dump_json(exclude=FREE_SETTINGS - {"train"})
    stages = Stages(folder, resume, digest_of(f"{settings} {model.name} {dataset.digest()}", model), say)
    before = _errors(_started(model, parts), dataset, len(training), config) if _started(model, parts) else None
    results: list[FitResult] = []
    time_left, new = config.max_time, [_is_new(part) for part in parts]
    n_parts, order = len(order), order * (config.rounds if len(order) > 1 else 1)
    for number, place in enumerate(order, 1):
        part, kind, later = parts[place], kind_of(parts[place]), [kind_of(parts[other]) for other in order[number:]]
        say(f"Fitting {name_of(part)}, turn {number} of {len(order)}")
        share = TIME_WEIGHTS[kind] / sum(TIME_WEIGHTS[each] for each in (kind, *later))
        beneath = _started(model, parts[:place] + parts[place + 1 :])
        own = _settings_for(config, kind, beneath, _started(model, parts[:place]), dataset)
        own = own if number <= n_parts else _continued(own, new[place])
        own = own.model_copy(update={"max_time": time_left and share * time_left})
        study_class = Study if kind == "classical" else NeuralStudy
        study, over = (
            partial(study_class, part, training=training, validation=held_out, beneath=beneath),
            stages.is_over(number),
        )
        results.append(stages.run(number, part, own, study))
        parts[place] = results[-1].model
        if time_left and not over:
            time_left -= min(results[-1].history[-1].seconds, share * time_left)
    fitted: Any = copy.deepcopy(model.with_parts(parts))
    last = results[-1]
    after, weights = _errors(fitted, dataset, len(training), config), sum(len(x.selection) for x in results[:n_parts])
    selection: Any = range(weights)
    outcome = _history(results), last.stop_reason, before or results[0].before, after
    return SumResult(fitted, last.study, selection, last.optimizer, *outcome, stages=results)


def kind_of(part: object) -> str:
    """Empty for what is held as it is: a part without parameters, or one made of others."""
    if isinstance(part, TablePotential):
        return "classical"
    return "network" if isinstance(part, NeuralPotential) and (_is_new(part) or list(part.parameters())) else ""


def _is_new(part: Potential) -> bool:
    """A network with no weights yet, or random ones, counts as zero until its turn."""
    return (
        isinstance(part, NeuralPotential)
        and not part.is_trained
        and (not part.elements or bool(list(part.parameters())))
    )


def _started(model: Sum, parts: list[Potential]) -> Sum | None:
    ready = [part for part in parts if not _is_new(part)]
    return model.with_parts(ready) if ready else None


def _places_to_train(model: Sum, config: FitConfig) -> list[int]:
    kinds = [kind_of(part) for part in model.parts]
    trained = [kind for kind in SETTINGS_OF if kind in kinds and config.train in ("all", kind)]
    if not trained:
        raise FFEngineError(f"{model.name} has no {'' if config.train == 'all' else config.train + ' '}part to train")
    for kind in SETTINGS_OF.keys() - trained:
        for name in config.model_fields_set & {*SETTINGS_OF[kind]}:
            raise FFEngineError(f"{name} applies to a {kind} part, and none is being trained; leave it out")
    if "network" not in trained and any(map(_is_new, model.parts)):
        raise FFEngineError(f"the network of {model.name} is not trained yet, so it cannot be held; use train='all'")
    return [place for kind in trained for place, own in enumerate(kinds) if own == kind]


def _settings_for(config: FitConfig, kind: str, beneath: Sum | None, earlier: Sum | None, data: Dataset) -> FitConfig:
    """A sum's charges are those of its first part with any, and given offsets are those of the whole."""
    own = config.without(*(name for other in SETTINGS_OF.keys() - {kind} for name in SETTINGS_OF[other]))
    values = config.weights.model_dump()
    if earlier is not None and data.labels & {*CHARGE_LABELS} and predicts_charges(earlier, data):
        values |= dict.fromkeys(CHARGE_LABELS, 0.0)
    others = [] if beneath is None else [part for part in beneath.modules() if isinstance(part, Potential)]
    offsets = {
        symbol: offset - sum(float(part.offsets[atomic_numbers[symbol]]) for part in others)
        for symbol, offset in config.offsets.items()
    }
    given = config.weights.model_fields_set & {"energy"}  # or a network could put its own default in its place
    return own.model_copy(update={"weights": Weights.model_construct(given, **values), "offsets": offsets})


def _continued(config: FitConfig, was_new: bool) -> FitConfig:
    """For a part's later turns, in which a network that began at random is not yet being fine-tuned."""
    rate = config.neural.learning_rate / (FINE_TUNING if was_new else 1)
    neural = config.neural.model_copy(update={"architecture": {}, "learning_rate": rate})
    return config.without("starts").model_copy(
        update={"neural": neural, "weights": config.weights, "prior": LATER_PRIOR * config.prior}
    )


def _errors(model: Any, dataset: Dataset, n_training: int, config: FitConfig) -> dict[str, Errors]:
    weights, places = usable_weights(model, dataset, config.weights)[0], np.arange(len(dataset))
    orders = {"training": places[:n_training], "validation": places[n_training:]}
    chunks = {part: Chunks(dataset, order, weights, model, keep=False) for part, order in orders.items() if len(order)}
    return errors_with_best_offsets(model, chunks, Baseline(model, dataset, held=config.offsets))


def _history(results: list[FitResult]) -> list[Record]:
    history = list(results[0].history)
    for result in results[1:]:
        began = history[-1].seconds
        history += [record._replace(seconds=began + record.seconds) for record in result.history[1:]]
    return history
