"""Fits that are made of several fits."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from ffengine.core.potential import Potential
from ffengine.fitting import checkpoint, ranks
from ffengine.fitting.config import FitConfig
from ffengine.fitting.descent import Say, descend
from ffengine.fitting.result import FitResult
from ffengine.fitting.study import Study
from ffengine.parsers.errors import FFEngineError

LABELLED_FRAMES = "frames.extxyz"  # in a stage's folder: the data that was made for it
_OWN_FILES = (checkpoint.FILE_NAME, LABELLED_FRAMES)


def files_of_stages(folder: Path) -> list[Path]:
    return sorted(path for name in _OWN_FILES for path in folder.glob(f"stage-*/{name}"))


class Stages:
    """Each stage has a folder with its checkpoint. A stage that a later one builds on stays as it ended."""

    def __init__(self, folder: Path | None, resume: bool, fingerprint: str, say: Say):
        """Unless it resumes, this replaces the stages of an earlier fit."""
        self._folder, self._say = folder, say
        ranks.from_leader(lambda: self._claim(resume, fingerprint))

    def path(self, number: int, name: str) -> Path | None:
        return None if self._folder is None else self._folder / f"stage-{number}" / name

    def holds(self, number: int, *names: str) -> bool:
        paths = [self.path(number, name) for name in names]
        return ranks.from_leader(lambda: any(path is not None and path.exists() for path in paths))

    def is_over(self, number: int) -> bool:
        return self.holds(number + 1, *_OWN_FILES)

    def run(self, number: int, model: Potential, config: FitConfig, study: Callable[[FitConfig], Study]) -> FitResult:
        over = self.is_over(number)
        config = config.model_copy(update={"max_steps": 0}) if over else config
        result = descend(
            model, study(config), self.path(number, ""), self.holds(number, checkpoint.FILE_NAME), self._say
        )
        result.stop_reason = "ended earlier" if over else result.stop_reason
        return result

    def _claim(self, resume: bool, fingerprint: str) -> None:
        if self._folder is None:
            return
        if resume:
            checkpoint.load(self._folder, fingerprint)
            return
        try:
            for path in files_of_stages(self._folder):
                path.unlink()
        except OSError as error:
            raise FFEngineError(f"cannot replace {error.filename}: {error.strerror}. Choose another folder.") from error
        checkpoint.save(self._folder, fingerprint, [], {})
