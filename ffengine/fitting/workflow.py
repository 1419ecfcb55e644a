"""The whole of a fit: from a model and data to a result."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from ffengine.core.table_potential import TablePotential
from ffengine.fitting import checkpoint
from ffengine.fitting.config import FitConfig
from ffengine.fitting.dataset import Dataset, Source, read_dataset
from ffengine.fitting.direct import Direct
from ffengine.fitting.optimizers import OPTIMIZERS
from ffengine.fitting.result import RESULT_FILES, FitResult, describe
from ffengine.fitting.scoring import Errors
from ffengine.fitting.study import Study
from ffengine.fitting.training import Training
from ffengine.parsers.errors import FFEngineError

# A force field's errors are systematic, so more residuals than this do not make more evidence against the prior.
INDEPENDENT_RESIDUALS = 2000


def fit(
    model: TablePotential,
    data: Source | Dataset,
    config: FitConfig | str | PathLike[str] | None = None,
    *,
    validation: Source | Dataset | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> FitResult:
    """Fit a copy of the model to data; the model itself is left as it is.

    ``config`` is a ``FitConfig`` or a TOML file, and ``settings`` such as ``max_time=20`` replace its values.
    With ``out``, the results go to that folder, and the same fit run again resumes from its checkpoint there.
    """
    config = FitConfig.of(config, settings)
    folder = None if out is None else Path(out)
    resume = folder is not None and not overwrite and _holds_checkpoint(folder)
    say: Callable[[object], None] = (lambda text: print(text, file=sys.stderr, flush=True)) if progress else id  # type: ignore[assignment]
    with torch.inference_mode(False), torch.enable_grad():
        study = Study(model, config, *_read(model, data, validation, config, say))
        say(f"Training on {study.n_training} frames, validating on {len(study.dataset) - study.n_training}")
        remarks = model.remarks(study.dataset.structures)
        for remark in remarks:
            say(remark)
        before = study.errors(study.start)
        before["training"].warn_of_wrong_units()
        study.check_offsets(before["training"])
        selection, problem = study.problem()
        prior_weight = config.prior / min(problem.n_residuals, INDEPENDENT_RESIDUALS)
        linear = study.labels == {"energy"} and all(entry.range.linear for entry in selection.entries)
        method = Direct if linear and config.optimizer == "lm" else OPTIMIZERS[config.optimizer]
        optimizer = method(problem, selection.lower, selection.upper, prior_weight)
        training = Training(optimizer, config, folder, study.fingerprint(), resume)
        say(f"{len(selection)} free parameters" + f"; resuming after step {training.n_steps}" * resume)
        fitted = copy.deepcopy(study.start)

        def errors_now() -> dict[str, Errors]:
            selection.assign(fitted, optimizer.x)
            return study.errors(fitted)

        def report() -> None:
            if progress:
                part, errors = list(errors_now().items())[-1]
                say(f"step {training.n_steps:4d} {training.history[-1].seconds:7.1f} s  {part}: {describe(errors)}")

        stop_reason = training.run(report)
        fitted.offsets.copy_(study.start.offsets)
        after = errors_now()
    say(f"Stopped after {training.n_steps} steps: {stop_reason}")
    result = FitResult(
        fitted.to(model.dtype), selection, optimizer, config, training.history, stop_reason, before, after, remarks
    )
    fitted.provenance = result.provenance()
    if folder is not None:
        result.save(folder)
    return result


def _holds_checkpoint(folder: Path) -> bool:
    if (folder / checkpoint.FILE_NAME).exists():
        return True
    if taken := [name for name in RESULT_FILES if (folder / name).exists()]:
        raise FFEngineError(
            f"{folder} already holds {', '.join(taken)}. Choose another folder, or use --overwrite (overwrite=True)."
        )
    return False


def _read(
    model: TablePotential, data: Any, validation: Any, config: FitConfig, say: Callable[[object], None]
) -> tuple[Dataset, Dataset]:
    if not isinstance(model, TablePotential):
        raise FFEngineError(f"fit takes a model, such as ffengine.load(name), not a {type(model).__name__}")
    dataset = read_dataset(data, **config.data.model_dump())
    say(f"Read {dataset}")
    present = {label for frame in dataset for label in frame.labels}
    for label in config.weights.model_fields_set - present:
        if getattr(config.weights, label):
            raise FFEngineError(f"{label} is given a weight, but no frame has it. The data has {', '.join(present)}.")
    if not any(getattr(config.weights, label) * frame.weight for frame in dataset for label in frame.labels):
        raise FFEngineError(
            f"every label of the data ({', '.join(present)}) has zero weight, so there is nothing to fit"
        )
    if validation is not None:
        return dataset, read_dataset(validation, **config.data.model_dump())
    return dataset.split(config.validation_fraction, config.seed, model.energy_groups(dataset.structures))
