"""From the data as it was given to the data that a fit uses: looked over, mended and split."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from ffengine.core.potential import Potential
from ffengine.fitting.config import FitConfig
from ffengine.fitting.data import screening
from ffengine.fitting.data.dataset import Dataset
from ffengine.fitting.data.evidence import Evidence
from ffengine.fitting.data.fit_data import FitData
from ffengine.fitting.data.references import References
from ffengine.fitting.data.splitting import first_alike, set_aside
from ffengine.fitting.optimize.checkpoint import Checkpoint
from ffengine.fitting.targets.baseline import energy_groups
from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from ffengine.runs import ranks


def prepare(
    grouping: Potential,
    witness: Potential | None,
    given: References,
    held_out: References,
    config: FitConfig,
    stored: Checkpoint | None,
) -> FitData:
    """``grouping`` says which energies compare, and ``witness`` is the starting model, if it knows anything yet.

    A resumed fit keeps the split that it had.
    """
    _check_weights(given, config)
    as_read = given.frames + held_out.frames
    if not as_read:
        return FitData(given, held_out)
    frames, remarks = screening.with_heads(screening.with_config_types(as_read, config.config_types))
    frames, on_lone_atoms = screening.with_one_lone_atom_each(frames)
    remarks += on_lone_atoms
    frames, evidence, repairs = _screened(frames, witness, config)
    n_given = len(given.frames)
    aside = np.arange(len(frames)) >= n_given
    if held_out.frames:
        seen = _also_in_training(frames, evidence, n_given)
        if seen.any():
            remarks.append(f"{seen.sum()} validation frames are also training frames, and do not validate.")
    else:
        seen = np.zeros(len(frames), bool)
        if stored is not None and "fit:aside" in stored.state:
            aside[stored.state["fit:aside"].clip(0, n_given - 1)] = True
        elif not held_out:
            aside = _split(grouping, frames, evidence, config, is_old=stored is not None)
    repeats = n_given - len(np.unique(first_alike(evidence)[:n_given]))
    if repeats > 0.05 * n_given:
        remarks.append(
            f"{repeats} of the {n_given} frames repeat another's geometry. Repeats stay on one side of the split."
        )
    training, validation = replace(given, frames=frames[~aside]), replace(held_out, frames=frames[aside & ~seen])
    places = np.flatnonzero(aside[:n_given])
    return FitData(training, validation, remarks, places, as_read[~aside] + as_read[aside], repairs)


def _screened(frames: Dataset, witness: Potential | None, config: FitConfig) -> screening.Screened:
    if not config.screen:
        return screening.Screened(frames, Evidence.of(frames, None, with_pairs=False), [])
    screened = ranks.checked(lambda: screening.screen(frames, witness))
    for repair in screened.repairs:
        warnings.warn(repair, FFEngineWarning, stacklevel=2)
    return screened


def _split(model: Potential, frames: Dataset, evidence: Evidence, config: FitConfig, is_old: bool) -> np.ndarray:
    """A checkpoint of format 1 does not state its split, which was drawn frame by frame."""
    groups: list[Hashable] = energy_groups(model, frames) or [outline.formula for outline in frames.outlines]
    if is_old:
        return set_aside(config.validation_fraction, config.seed, groups)
    groups = [(group, outline.zero) for group, outline in zip(groups, frames.outlines, strict=True)]
    aside = set_aside(config.validation_fraction, config.seed, groups, evidence)
    return aside & [bool(outline.labels) and not outline.is_lone_atom for outline in frames.outlines]


def _also_in_training(frames: Dataset, evidence: Evidence, n_training: int) -> np.ndarray:
    """The validation frames that have a training frame's geometry and labels."""
    labels = np.nan_to_num(np.column_stack([evidence.energy, evidence.force_size])).round(5) + 0.0
    keys = list(zip(first_alike(evidence).tolist(), map(bytes, labels), strict=True))
    trained = set(keys[:n_training])
    seen = np.array([place >= n_training and key in trained for place, key in enumerate(keys)])
    if seen[n_training:].all():
        name = screening.frames_named(frames, np.flatnonzero(seen))
        raise FFEngineError(
            f"{name}: every validation frame is also a training frame, so their errors would say nothing of unseen "
            "ones. Give other frames, or leave out --validation (validation=) to have a tenth of the data set aside."
        )
    return seen


def _check_weights(given: References, config: FitConfig) -> None:
    frames = given.frames
    if not frames:
        if unused := {"weights", "offsets", "validation_fraction", "config_types"} & config.model_fields_set:
            raise FFEngineError(
                f"{unused.pop()} applies to frames; the lines of a table or trainset.in carry their own weights"
            )
        return
    present = ", ".join(sorted(frames.labels))
    for label in config.weights.model_fields_set - frames.labels:
        if getattr(config.weights, label):
            raise FFEngineError(f"{label} is given a weight, but no frame has it. The data has {present}.")
    if not any(getattr(config.weights, label) * x.weight(label) for x in set(frames.outlines) for label in x.labels):
        raise FFEngineError(f"the data's labels ({present}) all have zero weight, so there is nothing to fit")
