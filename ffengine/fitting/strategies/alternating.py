"""Fitting a sum of models, part by part and in rounds: each learns what the others leave, the classical ones first."""

from __future__ import annotations

import copy
from dataclasses import replace

from ase.data import atomic_numbers

from ffengine.core.potential import Potential
from ffengine.fitting.config import FitConfig, Weights
from ffengine.fitting.data.dataset import Dataset
from ffengine.fitting.optimize.loop import Record
from ffengine.fitting.optimize.network_adam import FINE_TUNING
from ffengine.fitting.results.result import FitResult
from ffengine.fitting.strategies.anchoring import anchor_for
from ffengine.fitting.strategies.job import Job
from ffengine.fitting.strategies.setup import Setup
from ffengine.fitting.strategies.single import is_new, kind_of
from ffengine.fitting.strategies.stages import Stages
from ffengine.fitting.targets.frame_errors import CHARGE_LABELS, predicts_charges
from ffengine.fitting.targets.residuals import Residuals
from ffengine.hybrid import Sum
from ffengine.hybrid.composite import name_of
from ffengine.parsers.errors import FFEngineError

TIME_WEIGHTS = {"classical": 1.0, "network": 2.5}  # of a turn; what one leaves unused goes to the later ones
LATER_PRIOR = 0.2  # of the prior; after the first turn it pulls towards the last one, and so only slows the fit
SETTINGS_OF = {"classical": ("optimizer", "starts", "workers", "prior", "free", "fixed"), "network": ("neural",)}


def fit_sum(model: Sum, job: Job) -> FitResult:
    """Each part is anchored where the fit found it, in all its turns."""
    config, parts = job.config, list(model.parts)
    order, stages, start = _places_to_train(model, config), Stages(model, job), started(model, parts)
    before = None if start is None else _errors(copy.deepcopy(start), job)
    anchors = {place: anchor_for(parts[place], job, parts[:place] + parts[place + 1 :]) for place in order}
    results: list[FitResult] = []
    time_left, were_new, n_parts = config.max_time, [is_new(part) for part in parts], len(order)
    if n_parts > 1:
        order = order * config.rounds
    for number, place in enumerate(order, 1):
        part, kind, later = parts[place], kind_of(parts[place]), [kind_of(parts[other]) for other in order[number:]]
        job.say(f"Fitting {name_of(part)}, turn {number} of {len(order)}")
        share = TIME_WEIGHTS[kind] / sum(TIME_WEIGHTS[each] for each in (kind, *later))
        beneath = started(model, parts[:place] + parts[place + 1 :])
        own = _settings_for(config, kind, beneath, started(model, parts[:place]), job.data.frames)
        if number > n_parts:
            own = _continued(own, were_new[place])
        own = own.model_copy(update={"max_time": time_left and share * time_left})
        over = stages.is_over(number)
        results.append(stages.run(number, part, replace(job, config=own), anchors[place], beneath))
        parts[place] = results[-1].model
        if time_left and not over:
            time_left -= min(results[-1].history[-1].seconds, share * time_left)
    fitted = copy.deepcopy(model.with_parts(parts))
    return replace(
        results[-1],
        model=fitted,
        start=start,
        config=config,
        n_parameters=sum(result.n_parameters for result in results[:n_parts]),
        history=_history(results),
        before=before or results[0].before,
        after=_errors(fitted, job),
        notes=[note for result in results for note in result.notes],
        stages=results,
    )


def first_part(model: Sum, config: FitConfig) -> Potential:
    """The one that has the first turn."""
    return model.parts[_places_to_train(model, config)[0]]


def started(model: Sum, parts: list[Potential]) -> Sum | None:
    """A new network counts as zero until its turn."""
    ready = [part for part in parts if not is_new(part)]
    return model.with_parts(ready) if ready else None


def _places_to_train(model: Sum, config: FitConfig) -> list[int]:
    kinds = [kind_of(part) for part in model.parts]
    trained = [kind for kind in SETTINGS_OF if kind in kinds and config.train in ("all", kind)]
    if not trained:
        raise FFEngineError(f"{model.name} has no {'' if config.train == 'all' else config.train + ' '}part to train")
    for kind in SETTINGS_OF.keys() - trained:
        for name in config.model_fields_set & {*SETTINGS_OF[kind]}:
            raise FFEngineError(f"{name} applies to a {kind} part, and none is being trained; leave it out")
    if "network" not in trained and any(map(is_new, model.parts)):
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


def _errors(model: Sum, job: Job) -> dict[str, Residuals]:
    """Of the whole sum, whose own offsets take up what its parts' leave. Given offsets are in those parts already."""
    return Setup(model, job.config, job.data).errors(model)


def _history(results: list[FitResult]) -> list[Record]:
    history = list(results[0].history)
    for result in results[1:]:
        began = history[-1].seconds
        history += [record._replace(seconds=began + record.seconds) for record in result.history[1:]]
    return history
