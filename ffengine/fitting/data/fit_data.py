"""The data of a fit, as it uses it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ffengine.fitting.data.coverage import Coverage
from ffengine.fitting.data.dataset import Dataset
from ffengine.fitting.data.references import References

BROAD = 50  # frames and lines


@dataclass(frozen=True)
class FitData:
    training: References
    validation: References = field(default_factory=References)
    remarks: Sequence[str] = ()
    aside: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # which of the given frames validate
    as_read: Dataset = field(default_factory=lambda: Dataset([]))  # the frames before any was mended
    repairs: Sequence[str] = ()  # what was mended

    def with_frames(self, added: Dataset) -> FitData:
        """With more training frames."""
        return replace(self, training=replace(self.training, frames=self.training.frames + added))

    @cached_property
    def frames(self) -> Dataset:
        """The training frames, and then the validation frames."""
        return self.training.frames + self.validation.frames

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.training.frames, self.training.properties)

    @property
    def is_broad(self) -> bool:
        """Whether there is enough of it to move parameters that all elements share."""
        return len(self.training.frames) + len(self.training.properties) >= BROAD

    @property
    def summary(self) -> str:
        lines = []
        if self.training.frames:
            counts = len(self.training.frames), len(self.validation.frames)
            lines.append(f"{self.frames}\nTraining on {counts[0]} frames, validating on {counts[1]}")
        elif self.validation.frames:
            lines.append(f"Validating on {self.validation.frames}")
        lines += [f"{each.path.name}: {each}" for each in self.training.sets]
        lines += [f"Validating on {each.path.name}: {each}" for each in self.validation.sets]
        return "\n".join(lines)

    @property
    def origin(self) -> str:
        """What a fitted library says that it was fitted to."""
        frames, parts = self.training.frames, []
        if frames:
            parts.append(
                f"{len(frames)} frames of {', '.join(frames.files)}" if frames.files else f"{len(frames)} frames"
            )
        parts += [f"the {len(each.properties)} values of {each.path.name}" for each in self.training.sets]
        return " and ".join(parts)
