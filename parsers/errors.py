"""The errors and warnings that ffengine raises for bad input."""

from __future__ import annotations

from os import PathLike


class FFEngineError(ValueError):
    """Input that ffengine cannot use. The message says what is wrong, where, and what to do."""


class ParseError(FFEngineError):
    """A fault at a known place in a file."""

    def __init__(self, cause: str, path: str | PathLike[str], line: int | None = None, column: int | None = None):
        super().__init__(cause, path, line, column)
        self.cause, self.path, self.line, self.column = cause, str(path), line, column

    def __str__(self) -> str:
        place = [self.path]
        place += [f"line {self.line}"] if self.line else []
        place += [f"column {self.column}"] if self.column else []
        return f"{', '.join(place)}: {self.cause}"


class FFEngineWarning(UserWarning):
    """Input that ffengine can use, but that its owner should look at."""
