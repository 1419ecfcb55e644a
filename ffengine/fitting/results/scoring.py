"""A model's errors on any mix of data."""

from __future__ import annotations

from typing import Any

import numpy as np
from ase.data import atomic_numbers

from ffengine.core.potential import Potential
from ffengine.fitting.config import FitConfig
from ffengine.fitting.data import screening
from ffengine.fitting.data.chunks import Chunks
from ffengine.fitting.data.dataset import Dataset
from ffengine.fitting.data.references import Data, References
from ffengine.fitting.targets.baseline import Baseline
from ffengine.fitting.targets.frame_errors import FrameErrors, usable_weights
from ffengine.fitting.targets.properties import PropertyTarget
from ffengine.fitting.targets.residuals import Residuals
from ffengine.parsers.errors import FFEngineError
from ffengine.runs.computing import computing


def score(
    model: Potential, data: Data, config: FitConfig | None = None, *, refit_offsets: bool = False, lines: bool = False
) -> dict[str, Any]:
    """The loss, and the RMSE and MAE of each label, such as ``energy_rmse`` and ``force_rmse``.

    Energies of frames are compared using the model's offsets. Those it lacks, or all with ``refit_offsets``, are fitted
    to this data first, and listed under ``fitted_offsets``. A table or a ``trainset.in`` gives its own loss, and
    ``unconverged``. Beside frames or another such file, its scores stand under its name in ``files``.
    With ``lines``, ``targets`` lists each value beside its reference.
    """
    config = config or FitConfig()
    given = References.read(data, config.data)
    scored: list[tuple[str, Residuals, dict[str, Any]]] = []
    with computing():
        if given.frames:
            scored.append(("frames", *_score_frames(model, given.frames, config, refit_offsets)))
        for each in given.sets:
            errors = PropertyTarget(model, each.properties).errors(model)
            counts = {"lines": len(each.properties), "lines_left_out": len(each.left_out)}
            scored.append((str(each.path), errors, counts | errors.metrics() | {"unconverged": errors.unconverged}))
    scores = scored[0][2]
    if len(scored) > 1:
        scores["files"] = {name: own for name, _, own in scored[1:]}
    if lines:
        scores["targets"] = [line._asdict() for _, errors, _ in scored for line in errors.lines()]
    return scores


def _score_frames(
    model: Potential, dataset: Dataset, config: FitConfig, refit_offsets: bool
) -> tuple[FrameErrors, dict[str, Any]]:
    dataset = screening.with_heads(screening.with_config_types(dataset, config.config_types))[0]
    dataset = screening.with_one_lone_atom_each(dataset)[0]
    held = [symbol for symbol in dataset.elements if model.offsets[atomic_numbers[symbol]] and not refit_offsets]
    baseline, weights = Baseline(model, dataset, held), usable_weights(model, dataset, config.weights)[0]
    chunks = Chunks(dataset, np.arange(len(dataset)), weights, model, keep=False, pinned=baseline.elements)
    errors = FrameErrors.of(model, chunks)
    if not errors.labels:
        labels = ", ".join(sorted(dataset.labels))
        raise FFEngineError(f"none of the data's labels ({labels}) can be scored with a weight")
    shifts = errors.best_shifts(baseline)
    errors.shift(baseline, shifts)
    errors.warn_of_wrong_units()
    fitted = {
        symbol: float(model.offsets[atomic_numbers[symbol]] - shift)
        for symbol, shift in zip(baseline.elements, shifts, strict=False)
        if "energy" in errors.labels
    }
    scores: dict[str, Any] = {"frames": len(dataset), **errors.metrics(), "fitted_offsets": fitted}
    if types := errors.by_config_type():
        scores["config_types"] = types
    return errors, scores
