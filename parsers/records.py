"""Files that are read line by line, as words: ``geo``, ``trainset.in`` and ``params``."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike

from ffengine.parsers.errors import ParseError
from ffengine.parsers.files import plain, read_text
from ffengine.parsers.numerals import parse_number


@dataclass(frozen=True)
class Record:
    text: str
    file: str
    line: int

    @property
    def words(self) -> list[str]:
        return self.text.split()

    @property
    def source(self) -> str:
        return f"{self.file}, line {self.line}"

    def error(self, cause: str) -> ParseError:
        return ParseError(cause, self.file, self.line)

    def number(self, word: str, what: str) -> float:
        return parse_number(word, what, self.file, self.line)

    def whole(self, word: str, what: str, least: int = 1) -> int:
        if not re.fullmatch(r"[-+]?[0-9]{1,9}", word) or int(word) < least:
            raise self.error(f"{what} must be a whole number from {least} up, not {word[:40]!r}")
        return int(word)


def read_records(path: str | PathLike[str]) -> Iterator[Record]:
    """The lines that hold anything before a ``#`` or ``!`` at the start of a word."""
    for number, line in enumerate(plain(read_text(path)).split("\n"), start=1):
        if text := re.split(r"(?:^|\s)[#!]", line, maxsplit=1)[0].strip():
            yield Record(text, str(path), number)
