"""What a parameter file says, before any of it is interpreted: sections of rows and lines of text."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from packaging.version import Version

from ffengine.parsers.errors import ParseError

Key = tuple[str, ...]

FRC_SIGNATURE = "!MolSSI forcefield 1"


@dataclass(frozen=True, kw_only=True)
class Located:
    """Where something was read. The place takes no part in comparisons."""

    file: str = field(default="", compare=False)
    line: int = field(default=0, compare=False)

    @property
    def source(self) -> str:
        return f"{self.file}, line {self.line}" if self.line else self.file

    def error(self, cause: str) -> ParseError:
        return ParseError(cause, self.file, self.line)


@dataclass(frozen=True)
class Row(Located):
    """One version of the values for one key, in the units of its section.

    A row of ``templates`` or ``fragments`` has one value, its JSON object. The values of a ``define`` row are labels.
    """

    version: str
    reference: str
    key: Key
    values: tuple[Any, ...]
    comment: str = ""

    @property
    def age(self) -> Version:
        """The version in comparable form: greater is newer."""
        try:
            return parse_version(self.version)
        except ValueError:
            raise self.error(f"{self.version[:40]!r} is not a version; write one like 2.1 or 2025.04.06") from None


@dataclass(frozen=True)
class Text(Located):
    """A line kept as it is: comment (``!``), annotation (``>``), modifier (``@``) or prose."""

    text: str


@dataclass(frozen=True)
class Section(Located):
    """A ``#kind label`` header and what follows it. The lines before the first header form a section of kind ""."""

    kind: str
    label: str = ""
    body: tuple[Row | Text, ...] = ()
    priority: str = ""  # the header's optional number, which has no effect

    @property
    def rows(self) -> list[Row]:
        return [item for item in self.body if isinstance(item, Row)]

    @property
    def texts(self) -> list[Text]:
        return [item for item in self.body if isinstance(item, Text)]

    @property
    def header(self) -> str:
        return f"#{self.kind} {self.label} {self.priority}".rstrip()


@lru_cache(maxsize=1024)
def parse_version(text: str) -> Version:
    return Version(text)


def one_line(text: str) -> str:
    """Any text as a single line of printable characters."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def one_word(text: str) -> str:
    """Any text as a label."""
    return one_line(text).translate(str.maketrans(" :#!", "____")) or "unnamed"


def reference_section(number: str, prose: str, tags: Iterable[str] = ()) -> Section:
    """A ``#reference`` of trusted ``@`` lines and arbitrary prose, which no reader can take for anything else."""
    lines = filter(None, map(one_line, prose.splitlines()))
    inert = [f"| {line}" if line[0] in "#@!>" else line for line in lines]
    return Section("reference", number, tuple(map(Text, [*tags, *inert])))
