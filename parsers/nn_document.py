"""Checked access to the members of a ReaxFF-nn JSON document, with the place of every fault."""

from __future__ import annotations

from typing import Any

import numpy as np

from ffengine.parsers.errors import ParseError


class Members:
    """One JSON object. Objects that were built rather than parsed have no places."""

    def __init__(self, values: dict[str, Any], file: str, title: str = "the library"):
        self.values, self.file, self._title = values, file, title

    def __contains__(self, name: str) -> bool:
        return self.values.get(name) is not None

    def _place(self, name: str) -> tuple[int | None, int | None]:
        return getattr(self.values, "places", {}).get(name, (getattr(self.values, "line", None), None))

    def source(self, name: str) -> str:
        line = self._place(name)[0]
        return f"{self.file}, line {line}" if line else self.file

    def error(self, name: str, cause: str) -> ParseError:
        return ParseError(cause, self.file, *self._place(name))

    def _get(self, name: str) -> Any:
        if name not in self:
            raise self.error(name, f'{self._title} lacks "{name}"; add it')
        return self.values[name]

    def child(self, name: str) -> Members:
        if not isinstance(value := self._get(name), dict):
            raise self.error(name, f'"{name}" must be an object; correct it')
        return Members(value, self.file, f'"{name}"')

    def number(self, name: str) -> float:
        value = self._get(name)
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise self.error(name, f'"{name}" must be a number, not {str(value)[:40]!r}; correct it')
        return float(value)

    def count(self, name: str, most: int) -> int:
        """A whole number; zero if it is absent."""
        value = self.number(name) if name in self else 0.0
        if value not in range(most + 1):
            raise self.error(name, f'"{name}" must be a whole number from 0 to {most}, not {value:g}; correct it')
        return int(value)

    def array(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        cells = np.array(self._get(name), dtype=object)
        if cells.size == 0 == np.prod(shape):
            return np.zeros(shape)
        if cells.shape != shape or not all(type(cell) in (int, float) for cell in cells.flat):
            raise self.error(
                name, f'"{name}" must hold {" × ".join(map(str, shape))} numbers; check it and the layer sizes'
            )
        return cells.astype(float)
