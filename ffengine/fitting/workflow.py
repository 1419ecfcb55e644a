"""The whole of a fit: from a model and data to a result."""

from __future__ import annotations

import sys
import warnings
from contextlib import nullcontext
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from ffengine.core.potential import Potential
from ffengine.core.table_potential import TablePotential
from ffengine.fitting import checkpoint, ranks
from ffengine.fitting.config import FitConfig
from ffengine.fitting.dataset import Dataset, Source
from ffengine.fitting.descent import Say, descend
from ffengine.fitting.neural import NeuralStudy
from ffengine.fitting.result import RESULT_FILES, FitResult
from ffengine.fitting.stages import files_of_stages
from ffengine.fitting.study import Study, read_and_split
from ffengine.fitting.sums import fit_sum, kind_of
from ffengine.fitting.trainset.data import Trainset, as_trainset, is_trainset
from ffengine.fitting.trainset.study import TrainsetStudy
from ffengine.hybrid import Sum
from ffengine.hybrid.composite import Composite
from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from xnn_ml.potential import NeuralPotential


def fit(
    model: Potential,
    data: Source | Dataset | Trainset,
    config: FitConfig | str | PathLike[str] | None = None,
    *,
    validation: Source | Dataset | Trainset | None = None,
    teacher: Any = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> FitResult:
    """Fit a copy of the model to data; the model itself is left as it is.

    ``config`` is a ``FitConfig`` or a TOML file, and ``settings`` such as ``max_time=20`` replace its values.
    With ``out``, the results go to that folder, and the same fit run again resumes from its checkpoint there.
    With a ``teacher``, a model or an ASE calculator, a ReaxFF fit adds frames from its own dynamics to the data.
    Under ``torchrun``, every rank must make the same call; they share the work, and each gets the result.
    """
    config = FitConfig.of(config, settings)
    _refuse_what_does_not_apply(model, data, config, teacher)
    if getattr(model, "predicts_property", False):
        fit_property = import_module("ffengine.fitting.property_fit").fit_property
        return fit_property(model, data, config, validation=validation, out=out, overwrite=overwrite, progress=progress)

    def say(*lines: str) -> None:
        if progress and lines and ranks.is_leader():
            print(*lines, sep="\n", file=sys.stderr, flush=True)

    with ranks.together(), _quiet_unless_leader(), torch.inference_mode(False), torch.enable_grad():
        folder = None if out is None else Path(out)
        resume = folder is not None and not overwrite and ranks.from_leader(lambda: holds_checkpoint(folder))
        result = _fit(model, data, validation, teacher, config, folder, resume, say)
        if folder is not None:
            _ = result.changes  # their error bars take every rank
            ranks.from_leader(lambda: result.save(folder))
    if progress and ranks.is_leader():
        say(*result.after["training"].remarks(), *result.health_lines())
    return result


def _quiet_unless_leader() -> Any:
    return nullcontext() if ranks.is_leader() else warnings.catch_warnings(action="ignore", category=FFEngineWarning)


def _fit(
    model: Any, data: Any, validation: Any, teacher: Any, config: FitConfig, folder: Path | None, resume: bool, say: Say
) -> FitResult:
    if isinstance(model, Sum):
        return fit_sum(model, data, validation, config, folder, resume, say)
    if teacher is not None:
        from ffengine.fitting.active import fit_actively  # the simulations are slow to import

        return fit_actively(model, data, validation, teacher, config, folder, resume, say)
    study: Study | TrainsetStudy
    if validation is not None and is_trainset(validation) != is_trainset(data):
        raise FFEngineError("the training and the validation data must both be trainset.in files, or neither")
    if is_trainset(data):
        study = TrainsetStudy(model, config, as_trainset(data), None if validation is None else as_trainset(validation))
    else:
        study_class = NeuralStudy if isinstance(model, NeuralPotential) else Study
        study = study_class(model, config, *read_and_split(model, data, validation, config))
    say(f"Read {study.summary}" + f"\nSharing the work among {ranks.size()} ranks" * (ranks.size() > 1))
    return descend(model, study, folder, resume, say)


def _refuse_what_does_not_apply(model: Any, data: Any, config: FitConfig, teacher: Any) -> None:
    predicts_property, classical = getattr(model, "predicts_property", False), isinstance(model, TablePotential)
    if isinstance(model, Composite) and not isinstance(model, Sum):
        raise FFEngineError(
            f"the parts of a {type(model).__name__} describe different atoms, so they need different data. Fit each "
            "of model.parts to its own, and put them together with model.with_parts."
        )
    if not (predicts_property or isinstance(model, Sum) or kind_of(model)):
        what = (
            "has no parameters to fit" if isinstance(model, Potential) else "is no model, such as ffengine.load gives"
        )
        raise FFEngineError(f"a {type(model).__name__} {what}")
    if config.target is not None and not predicts_property:
        raise FFEngineError(
            f"target={config.target!r} is for a model that predicts a property, such as Crystalformer. This one is "
            "fitted to energies and forces; name their keys with energy_key and forces_key."
        )
    if predicts_property and ranks.launched():
        raise FFEngineError("a model that predicts a property is fitted in one process; run it without torchrun")
    if is_trainset(data) and not classical:
        raise FFEngineError("a network or a sum of models is fitted to labelled structures, not to a trainset.in")
    if teacher is not None and not (classical and model.library.form == "reaxff" and not is_trainset(data)):
        raise FFEngineError("a teacher is for a ReaxFF model that is fitted to labelled structures")
    for name, applies, what in (
        ("active", teacher is not None, "a fit with a teacher (--teacher, teacher=)"),
        ("train", isinstance(model, Sum), "a sum of models, such as oplsaa+mace"),
        ("neural", not classical, "a neural potential"),
    ):
        if getattr(config, name) != getattr(FitConfig(), name) and not applies:
            raise FFEngineError(f"the setting {name!r} applies only to {what}")


def holds_checkpoint(folder: Path) -> bool:
    if (folder / checkpoint.FILE_NAME).exists():
        return True
    paths = [*(folder / name for name in RESULT_FILES), *files_of_stages(folder)]
    if taken := [str(path.relative_to(folder)) for path in paths if path.exists()]:
        raise FFEngineError(
            f"{folder} already holds {', '.join(taken)}. Choose another folder, or use --overwrite (overwrite=True)."
        )
    return False
