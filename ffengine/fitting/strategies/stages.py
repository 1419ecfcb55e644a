"""Fits that are made of several fits."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ffengine.core.potential import Potential
from ffengine.fitting.optimize import checkpoint
from ffengine.fitting.results.result import FitResult
from ffengine.fitting.strategies import format_1
from ffengine.fitting.strategies.job import Job, Store
from ffengine.fitting.strategies.setup import MakeAnchor
from ffengine.fitting.strategies.single import fit_single
from ffengine.parsers.errors import FFEngineError
from ffengine.runs import ranks

LABELLED_FRAMES = "frames.extxyz"  # in a stage's folder: the data that was made for it
_OWN_FILES = (checkpoint.FILE_NAME, LABELLED_FRAMES)


def files_of_stages(folder: Path) -> list[Path]:
    return sorted(path for name in _OWN_FILES for path in folder.glob(f"stage-*/{name}"))


class Stages:
    """Each stage has a folder with its checkpoint. A stage that a later one builds on stays as it ended."""

    def __init__(self, model: Potential, job: Job):
        """Unless it resumes, this replaces the stages of an earlier fit."""
        self._folder, self._fingerprint, stored = job.store.folder, job.store.fingerprint, job.store.stored
        if stored is None:
            ranks.from_leader(self._clear)
        elif stored.version == 1:
            stored.require(format_1.fingerprint_of_stages(model, job.config, job.data))
        job.store.save([], {"fit:aside": job.data.aside})

    def path(self, number: int, name: str) -> Path | None:
        return None if self._folder is None else self._folder / f"stage-{number}" / name

    def holds(self, number: int, *names: str) -> bool:
        paths = [self.path(number, name) for name in names]
        return ranks.from_leader(lambda: any(path is not None and path.exists() for path in paths))

    def is_over(self, number: int) -> bool:
        return self.holds(number + 1, *_OWN_FILES)

    def run(
        self, number: int, model: Potential, job: Job, make_anchor: MakeAnchor | None, beneath: Potential | None = None
    ) -> FitResult:
        over, folder, stored = self.is_over(number), self.path(number, ""), None
        if folder is not None and self.holds(number, checkpoint.FILE_NAME):
            stored = ranks.from_leader(lambda: checkpoint.load(folder))
            if stored.version > 1:
                stored.require(self._fingerprint)
        config = job.config.model_copy(update={"max_steps": 0}) if over else job.config
        store = Store(folder, self._fingerprint, stored, is_stage=True)
        result = fit_single(model, replace(job, config=config, store=store), make_anchor, beneath)
        if over:
            result.stop_reason = "ended earlier"
        return result

    def _clear(self) -> None:
        try:
            for path in files_of_stages(self._folder) if self._folder else ():
                path.unlink()
        except OSError as error:
            raise FFEngineError(f"cannot replace {error.filename}: {error.strerror}. Choose another folder.") from error
