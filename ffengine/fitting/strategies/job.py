"""What every strategy of a fit is given: the data, the settings, and somewhere to keep and to say things."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ffengine.fitting.config import FitConfig
from ffengine.fitting.data.fit_data import FitData
from ffengine.fitting.optimize import checkpoint
from ffengine.fitting.optimize.checkpoint import Checkpoint, State
from ffengine.runs import ranks

Say = Callable[..., None]  # prints lines of progress

# A fit may be continued with other values of these.
FREE_SETTINGS = {"max_time", "max_steps", "starts", "workers", "data", "target", "active"}


@dataclass(frozen=True)
class Store:
    """Where a fit keeps its checkpoint, if anywhere, and the one that it resumes from."""

    folder: Path | None = None
    fingerprint: str = ""
    stored: Checkpoint | None = None
    is_stage: bool = False  # of a fit whose own checkpoint has been recognised

    def save(self, history: Sequence[tuple[float, ...]], state: State) -> None:
        if (folder := self.folder) is not None:
            ranks.from_leader(lambda: checkpoint.save(folder, self.fingerprint, list(history), state))


@dataclass(frozen=True)
class Job:
    config: FitConfig
    data: FitData
    store: Store
    say: Say
