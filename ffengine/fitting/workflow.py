"""The whole of a fit: from a model and data to a result."""

from __future__ import annotations

import copy
import hashlib
import sys
from collections.abc import Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch

from ffengine.core.potential import Potential
from ffengine.core.table_potential import TablePotential
from ffengine.fitting import checkpoint
from ffengine.fitting.config import FitConfig
from ffengine.fitting.dataset import Dataset, Source
from ffengine.fitting.direct import Direct
from ffengine.fitting.multistart import MultiStart
from ffengine.fitting.neural import NeuralResult, NeuralStudy
from ffengine.fitting.neural_training import NeuralAdam
from ffengine.fitting.optimizers import OPTIMIZERS, Optimizer
from ffengine.fitting.problem import Problem, independent_residuals
from ffengine.fitting.residuals import Residuals
from ffengine.fitting.result import RESULT_FILES, FitResult
from ffengine.fitting.selection import Selection
from ffengine.fitting.study import Study, read_and_split
from ffengine.fitting.training import Training
from ffengine.fitting.trainset.data import Trainset, as_trainset, is_trainset
from ffengine.fitting.trainset.study import TrainsetStudy
from ffengine.parsers.errors import FFEngineError
from xnn_ml.potential import NeuralPotential

FEWEST_FRAMES_TO_JUDGE = 50  # validation frames
OVERFITTED = 1.03  # times the lowest validation loss seen


def fit(
    model: Potential,
    data: Source | Dataset | Trainset,
    config: FitConfig | str | PathLike[str] | None = None,
    *,
    validation: Source | Dataset | Trainset | None = None,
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
    if getattr(model, "predicts_property", False):
        fit_property = import_module("ffengine.fitting.property_fit").fit_property
        return fit_property(model, data, config, validation=validation, out=out, overwrite=overwrite, progress=progress)
    if config.target is not None:
        raise FFEngineError(
            f"target={config.target!r} is for a model that predicts a property, such as Crystalformer. This one is "
            "fitted to energies and forces; name their keys with energy_key and forces_key."
        )
    folder = None if out is None else Path(out)
    resume = folder is not None and not overwrite and _holds_checkpoint(folder)

    def say(*lines: str) -> None:
        if progress and lines:
            print(*lines, sep="\n", file=sys.stderr, flush=True)

    with torch.inference_mode(False), torch.enable_grad():
        study = _study(model, data, validation, config)
        say(f"Read {study.summary}")
        before = study.errors(study.start)
        study.check(before["training"])
        selection, problem = study.problem()
        optimizer = _optimizer(study, selection, problem)
        training = Training(optimizer, study.config, folder, _fingerprint(study, optimizer), resume)
        say(*study.remarks, f"{len(selection)} free parameters" + f"; resuming after step {training.n_steps}" * resume)
        fitted = copy.deepcopy(study.start)

        def errors_now() -> Mapping[str, Residuals]:
            selection.assign(fitted, optimizer.x)
            fitted.offsets.copy_(study.start.offsets)
            return study.errors(fitted)

        validated: list[tuple[float, int, np.ndarray]] = []  # validation loss, step, x

        def report() -> None:
            seconds, loss, _ = training.history[-1]
            shown = getattr(study, "latest", "")
            if study.cheap_errors:
                part, errors = list(errors_now().items())[-1]
                shown = f"  {part}: {errors.describe()}"
                if part == "validation" and len(errors.frames) >= FEWEST_FRAMES_TO_JUDGE:
                    validated.append((errors.metrics()["loss"], training.n_steps, optimizer.x))
            say(f"step {training.n_steps:4d} {seconds:7.1f} s  loss {loss:.5g}{shown}")

        stop_reason, after = training.run(report), errors_now()
        if validated:
            least, step, x = min(validated, key=lambda each: each[0])
            if after["validation"].metrics()["loss"] > OVERFITTED * least:
                optimizer.state["x"], stop_reason = (
                    x,
                    f"{stop_reason}, and went back to step {step}, which validated best",
                )
                after = errors_now()
    say(f"Stopped after {training.n_steps} steps: {stop_reason}")
    fitted.to(model.device, model.dtype)
    result_class = NeuralResult if isinstance(study, NeuralStudy) else FitResult
    result = result_class(fitted, study, selection, optimizer, training.history, stop_reason, before, after)
    fitted.provenance = result.provenance()
    result.model = fitted.settled()
    if folder is not None:
        result.save(folder)
    if progress:
        say(*after["training"].remarks(), *result.health_lines())
    return result


def _study(model: Potential, data: Any, validation: Any, config: FitConfig) -> Study | TrainsetStudy:
    if isinstance(model, NeuralPotential):
        if is_trainset(data):
            raise FFEngineError("a network is fitted to labelled structures, not to a trainset.in")
        return NeuralStudy(model, config, *read_and_split(model, data, validation, config))
    if not isinstance(model, TablePotential):
        raise FFEngineError(f"fit takes a model, such as ffengine.load(name), not a {type(model).__name__}")
    if validation is not None and is_trainset(validation) != is_trainset(data):
        raise FFEngineError("the training and the validation data must both be trainset.in files, or neither")
    if is_trainset(data):
        return TrainsetStudy(model, config, as_trainset(data), None if validation is None else as_trainset(validation))
    return Study(model, config, *read_and_split(model, data, validation, config))


def _optimizer(study: Study | TrainsetStudy, selection: Selection, problem: Problem) -> Optimizer:
    if isinstance(study, NeuralStudy):
        return NeuralAdam(study)
    config = study.config
    linear = study.labels == {"energy"} and all(entry.range.linear for entry in selection.entries)
    method = Direct if linear and config.optimizer == "lm" else OPTIMIZERS[config.optimizer]
    local = method(problem, selection.lower, selection.upper, config.prior / independent_residuals(problem))
    if config.starts == 1 and isinstance(study, Study):
        return local
    return MultiStart(local, config.starts, config.workers or joblib.cpu_count())


def _fingerprint(study: Study | TrainsetStudy, optimizer: Optimizer) -> str:
    """Equal for two fits if one can continue the other."""
    settings = study.config.model_dump_json(exclude={"max_time", "max_steps", "starts", "workers", "data", "target"})
    digest = hashlib.sha256(f"{settings} {type(optimizer).__name__} {study.digest()}".encode())
    for table in study.start.parameters():
        digest.update(table.numpy(force=True).tobytes())
    return digest.hexdigest()


def _holds_checkpoint(folder: Path) -> bool:
    if (folder / checkpoint.FILE_NAME).exists():
        return True
    if taken := [name for name in RESULT_FILES if (folder / name).exists()]:
        raise FFEngineError(
            f"{folder} already holds {', '.join(taken)}. Choose another folder, or use --overwrite (overwrite=True)."
        )
    return False
