"""Reference data less what the other parts of a sum already give."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ffengine.core.batch import Batch, chunks
from ffengine.core.compiled import to_array
from ffengine.core.derivatives import predict
from ffengine.core.potential import Potential, check_finite
from ffengine.fitting.data.chunks import LABELS
from ffengine.fitting.data.database import StoredFrame
from ffengine.fitting.data.dataset import Dataset
from ffengine.fitting.data.frames import Frame

ADDITIVE = ("energy", "forces", "stress")


class Remainder(Dataset):
    """A frame is evaluated when it is first taken; one that stays on disk, every time."""

    def __init__(self, frames: Iterable[Frame | StoredFrame], beneath: Potential):
        super().__init__(frames)
        self._beneath = beneath
        self._known: dict[int, Frame] = {}

    def take(self, places: Iterable[int]) -> list[Frame]:
        places, known = list(places), {} if self.streams else self._known
        if new := [place for place in dict.fromkeys(places) if place not in known]:
            frames = super().take(new)
            pieces = chunks(self.sizes[new], self._beneath.atoms_per_batch)
            known.update(zip(new, (frame for piece in pieces for frame in self._less(frames[piece])), strict=True))
        return [known[place] for place in places]

    def _less(self, frames: list[Frame]) -> Iterator[Frame]:
        batch = Batch.from_atoms([x.atoms for x in frames], [x.name for x in frames], self._beneath.device)
        prediction = predict(self._beneath, batch)
        check_finite(batch, prediction.energy.per_atom_terms(batch), prediction.forces)
        given = {name: to_array(LABELS[name].observe(prediction)) for name in ADDITIVE}
        by_frame = {name: np.split(x, batch.starts[1:-1]) if LABELS[name].per_atom else x for name, x in given.items()}
        for index, frame in enumerate(frames):
            left = {name: frame.labels[name] - by_frame[name][index] for name in ADDITIVE if name in frame.labels}
            yield replace(frame, labels=frame.labels | left)
