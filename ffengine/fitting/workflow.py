"""The whole of a fit: from a model and data to a result."""

from __future__ import annotations

import sys
import warnings
from contextlib import AbstractContextManager, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

from ffengine.core.potential import Potential
from ffengine.fitting.config import FitConfig
from ffengine.fitting.data.fit_data import FitData
from ffengine.fitting.data.references import Data, References
from ffengine.fitting.optimize import checkpoint
from ffengine.fitting.optimize.checkpoint import Checkpoint
from ffengine.fitting.results.result import RESULT_FILES, FitResult
from ffengine.fitting.strategies import alternating
from ffengine.fitting.strategies.anchoring import anchor_for
from ffengine.fitting.strategies.job import FREE_SETTINGS, Job, Store
from ffengine.fitting.strategies.preparation import prepare
from ffengine.fitting.strategies.scalar_setup import read_scalars
from ffengine.fitting.strategies.single import fit_single, is_new, kind_of
from ffengine.fitting.strategies.stages import files_of_stages
from ffengine.hybrid import Sum
from ffengine.hybrid.composite import Composite, name_of
from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from ffengine.reaxff import ReaxFF
from ffengine.runs import ranks
from ffengine.runs.computing import computing


def fit(
    model: Potential,
    data: Data,
    config: FitConfig | str | PathLike[str] | None = None,
    *,
    validation: Data | None = None,
    teacher: Any = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> FitResult:
    """Fit a copy of the model to data; the model itself is left as it is.

    ``data`` is any mix of labelled structures, tables of targets and ``trainset.in`` files.
    ``config`` is a ``FitConfig`` or a TOML file, and ``settings`` such as ``max_time=20`` replace its values.
    With ``out``, the results go to that folder, and the same fit run again resumes from its checkpoint there.
    With a ``teacher``, a model or an ASE calculator, a ReaxFF fit adds frames from its own dynamics to the data.
    Under ``torchrun``, every rank must make the same call; they share the work, and each gets the result.
    """
    config = FitConfig.of(config, settings)
    _refuse_what_does_not_apply(model, config, teacher)

    def say(*lines: str) -> None:
        if progress and lines and ranks.is_leader():
            print(*lines, sep="\n", file=sys.stderr, flush=True)

    with ranks.together(), _quiet_unless_leader(), computing():
        folder = None if out is None else Path(out)
        stored = None if folder is None or overwrite else ranks.from_leader(lambda: _stored_fit(folder))
        fit_data, store = _read(model, data, validation, teacher is not None, config, folder, stored)
        say(f"Read {fit_data.summary}", *fit_data.remarks)
        if ranks.size() > 1:
            say(f"Sharing the work among {ranks.size()} ranks")
        result = _fit(model, teacher, Job(config, fit_data, store, say))
        if folder is not None:
            _ = result.changes  # their error bars take every rank
            ranks.from_leader(lambda: result.save(folder))
    if progress and ranks.is_leader():
        say(*(remark for errors in result.after.values() for remark in errors.remarks()), *result.health_lines())
    return result


def _fit(model: Potential, teacher: Any, job: Job) -> FitResult:
    if isinstance(model, Sum):
        return alternating.fit_sum(model, job)
    if teacher is not None:
        from ffengine.fitting.strategies.active import fit_actively  # the simulations are slow to import

        return fit_actively(model, teacher, job)
    return fit_single(model, job, anchor_for(model, job))


def _read(
    model: Potential,
    data: Data,
    validation: Data | None,
    has_teacher: bool,
    config: FitConfig,
    folder: Path | None,
    stored: Checkpoint | None,
) -> tuple[FitData, Store]:
    """A folder that holds another fit is refused before the data is looked over."""

    def store_for(*given: References) -> Store:
        if folder is None:
            return Store()
        settings = config.model_dump_json(exclude=FREE_SETTINGS, exclude_defaults=True)
        if has_teacher:
            settings += config.active.model_dump_json(exclude={"rounds"}, exclude_defaults=True)
        text = f"{settings} {name_of(model) if isinstance(model, Sum) else type(model).__name__}"
        fingerprint = checkpoint.digest_of(f"{text} {[each.digest() for each in given]}", model)
        if stored is not None and stored.version > 1:
            stored.require(fingerprint)
        return Store(folder, fingerprint, stored)

    if model.predicts_property:
        fit_data = read_scalars(model, data, validation, config)
        return fit_data, store_for(fit_data.training, fit_data.validation)
    given, held_out = References.read(data, config.data), References.read(validation, config.data)
    store = store_for(given, held_out)
    grouping, witness = model, None if is_new(model) else model
    if isinstance(model, Sum):
        grouping, witness = alternating.first_part(model, config), alternating.started(model, list(model.parts))
    return prepare(grouping, witness, given, held_out, config, stored), store


def _quiet_unless_leader() -> AbstractContextManager[object]:
    return nullcontext() if ranks.is_leader() else warnings.catch_warnings(action="ignore", category=FFEngineWarning)


def _refuse_what_does_not_apply(model: Potential, config: FitConfig, teacher: Any) -> None:
    if not isinstance(model, Potential):
        raise FFEngineError(f"a {type(model).__name__} is no model, such as ffengine.load gives")
    is_sum = isinstance(model, Sum)
    if isinstance(model, Composite) and not is_sum:
        raise FFEngineError(
            f"the parts of a {type(model).__name__} describe different atoms, so they need different data. Fit each "
            "of model.parts to its own, and put them together with model.with_parts."
        )
    if not is_sum and not kind_of(model):
        raise FFEngineError(f"a {type(model).__name__} has no parameters to fit")
    if config.target is not None and not model.predicts_property:
        raise FFEngineError(
            f"target={config.target!r} is for a model that predicts a property, such as Crystalformer. This one is "
            "fitted to energies and forces; name their keys with energy_key and forces_key."
        )
    if model.predicts_property and ranks.launched():
        raise FFEngineError("a model that predicts a property is fitted in one process; run it without torchrun")
    if teacher is not None and not isinstance(model, ReaxFF):
        raise FFEngineError("a teacher is for a ReaxFF model that is fitted to labelled structures")
    for name, applies, what in (
        ("active", teacher is not None, "a fit with a teacher (--teacher, teacher=)"),
        ("train", is_sum, "a sum of models, such as oplsaa+mace"),
        ("neural", kind_of(model) != "classical", "a neural potential"),
    ):
        if getattr(config, name) != getattr(FitConfig(), name) and not applies:
            raise FFEngineError(f"the setting {name!r} applies only to {what}")


def _stored_fit(folder: Path) -> Checkpoint | None:
    if (folder / checkpoint.FILE_NAME).exists():
        return checkpoint.load(folder)
    paths = [*(folder / name for name in RESULT_FILES), *files_of_stages(folder)]
    if taken := [str(path.relative_to(folder)) for path in paths if path.exists()]:
        raise FFEngineError(
            f"{folder} already holds {', '.join(taken)}. Choose another folder, or use --overwrite (overwrite=True)."
        )
    return None
