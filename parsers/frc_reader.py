"""SEAMM .frc text to sections."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import cast

from lark import Token, Transformer

from ffengine.parsers.errors import FFEngineError, ParseError
from ffengine.parsers.files import MAX_FILE_BYTES, read_text
from ffengine.parsers.frc_rows import parse_row
from ffengine.parsers.grammar import parser
from ffengine.parsers.json_syntax import parse_json
from ffengine.parsers.model import Row, Section, Text
from ffengine.parsers.patterns import pattern_rows
from ffengine.parsers.schema import JSON_KINDS, LAYOUTS, has_rows

MAX_INCLUDE_DEPTH = 16
SEAMM_FOLDERS = ("~/.seamm.d/data/Forcefields", "~/SEAMM/data/Forcefields")
_NOTE_LINE = re.compile(r"^[^\S\n]*+[!>@].*", re.MULTILINE)
_HEADING = re.compile(r"\s*!\s*Ver")


@dataclass(slots=True)
class _Line:
    role: str  # the grammar's rule
    raw: str
    file: str
    number: int

    def error(self, cause: str) -> ParseError:
        return ParseError(cause, self.file, self.number)

    def texts(self, only_notes: bool = False) -> list[Text]:
        lines = enumerate(map(str.strip, self.raw.split("\n")), self.number)
        kept = ((number, text) for number, text in lines if text and (text[0] in "!>@" or not only_notes))
        return [Text(text, file=self.file, line=number) for number, text in kept]


class _Classify(Transformer):
    def start(self, lines: list[tuple[str, Token]]) -> list[tuple[str, Token]]:
        return lines

    def __default__(self, rule: str, tokens: list[Token], meta: object) -> object:
        return super().__default__(rule, tokens, meta) if rule.startswith("_") else (str(rule), tokens[0])


def read_frc(text: str, file: str) -> list[Section]:
    """The sections of a file, with those of its includes spliced in."""
    blocks: list[tuple[Section, list[_Line]]] = [(Section("", file=file, line=1), [])]
    for line in _Splicer().lines(text, (file,)):
        if line.role in ("header", "marker"):
            blocks.append((_open_section(line), []))
        else:
            blocks[-1][1].append(line)
    sections = [replace(section, body=tuple(_body(section, lines))) for section, lines in blocks]
    _refuse_swallowed_rows(sections, [lines for _, lines in blocks])
    _refuse_truncation(sections)
    return sections


class _Splicer:
    """Follows includes, reading each file once."""

    def __init__(self) -> None:
        self._read: set[str] = set()
        self._size = 0

    def lines(self, text: str, chain: tuple[str, ...]) -> Iterator[_Line]:
        raw = text.split("\n")
        for role, token in cast(list[tuple[str, Token]], parser("frc", _Classify).parse(text)):
            number = token.line or 1
            if role == "rows":
                rows = range(number, number + token.count("\n") + 1)
                yield from (_Line("row", raw[row - 1], chain[-1], row) for row in rows)
                continue
            line = _Line(role, str(token) if role == "json" else raw[number - 1], chain[-1], number)
            if role == "include":
                yield from self._include(line, chain)
            else:
                yield _reinterpret_hash(line) if role == "hash_note" else line

    def _include(self, line: _Line, chain: tuple[str, ...]) -> Iterator[_Line]:
        argument = line.raw.strip().removeprefix("#include")
        optional = argument.split()[-1:] == ["missing_ok"]
        name = argument.removesuffix("missing_ok" if optional else "").strip().strip("\"'")
        is_local = name.startswith("local:")
        folders = [os.path.expanduser(f) for f in SEAMM_FOLDERS] if is_local else [Path(line.file).parent]  # noqa: PTH111
        candidates = [str(Path(folder, name.removeprefix("local:"))) for folder in folders]
        path = next(filter(os.path.isfile, candidates), None)
        if path is None:
            if not optional:
                raise line.error(f"cannot find {' or '.join(candidates)}; correct the name or add 'missing_ok'")
            # A relative name would mean another file wherever the library is saved, so only a comment remains of it.
            yield replace(line, role="note", raw=line.raw if is_local else f"! not found: {line.raw.strip()[1:]}")
            return
        real = os.path.realpath(path)
        if real in map(os.path.realpath, chain):
            raise line.error(f"the includes form a cycle: {' -> '.join((*chain, path))}; remove one")
        if len(chain) > MAX_INCLUDE_DEPTH:
            raise line.error(f"includes are nested more than {MAX_INCLUDE_DEPTH} deep; include the files directly")
        if real not in self._read:
            self._read.add(real)
            yield from self.lines(self._load(path, line), (*chain, path))

    def _load(self, path: str, line: _Line) -> str:
        try:
            text = read_text(path)
        except FFEngineError as error:
            raise line.error(str(error)) from None
        self._size += len(text)
        if self._size > MAX_FILE_BYTES:
            raise line.error(f"the included files exceed {MAX_FILE_BYTES >> 20} MiB together; include fewer")
        return text


def _reinterpret_hash(line: _Line) -> _Line:
    """A '#' line that is no regular header: a comment, unless it comes close to a header of a known kind."""
    text = line.raw.strip()[1:]
    words = text.partition("!")[0].split()
    if words and (has_rows(words[0]) or words[0] == "reference"):
        spaced = text[0].isspace()
        if len(words) == 2 and not spaced:
            return replace(line, role="header", raw="#" + " ".join(words))
        if len(words) == 2 or not spaced:
            raise line.error(
                f"a header is '#{words[0]}', with no space after '#', and exactly one label; begin a note with '!'"
            )
    return replace(line, role="note", raw="!" + text)


def _open_section(line: _Line) -> Section:
    kind, *words = line.raw.strip()[1:].split()
    label, priority = (" ".join(words), "") if line.role == "marker" else (words[0], "".join(words[1:]))
    return Section(kind, label, priority=priority, file=line.file, line=line.number)


def _body(section: Section, lines: list[_Line]) -> Iterator[Row | Text]:
    if section.kind in JSON_KINDS:
        yield from _json_body(section, lines)
        return
    tabular = has_rows(section.kind)
    for line in lines:
        if line.role == "row" and tabular:
            yield from parse_row(section.kind, line.raw, line.file, line.number)
        elif line.role == "row" and section.kind in ("", "end", "version"):
            raise line.error("this row is outside any section; move it into one, or disable it with '!'")
        elif tabular and line.role not in ("note", "modifier"):
            raise line.error(
                f"a row of {section.header} must begin with a version and a reference number, as in '2025.04.06 1', "
                f"not {line.raw.strip()[:30]!r}; begin a comment with '!'"
            )
        else:
            yield from line.texts()


def _json_body(section: Section, lines: list[_Line]) -> Iterator[Row | Text]:
    yield from (text for line in lines for text in line.texts(only_notes=line.role not in ("note", "modifier")))
    data = [line for line in lines if line.role not in ("note", "modifier")]
    if not data:
        raise section.error(f"{section.header} holds no JSON; write {{}} if it is meant to be empty")
    source, reached = [], data[0].number
    for line in data:  # blank lines stand in for comments, so that errors name the file's own lines
        source += ["\n" * (line.number - reached), _NOTE_LINE.sub("", line.raw)]
        reached = line.number + line.raw.count("\n")
    document = parse_json("".join(source), data[0].file, data[0].number)
    yield from pattern_rows(document, replace(section, file=data[0].file))


def _refuse_swallowed_rows(sections: list[Section], bodies: list[list[_Line]]) -> None:
    """A two-word '#' note looks like the header of an unknown section, which would take the table's remaining rows."""
    listed = {row.key[0] for section in sections if section.kind == "define" for row in section.rows}
    table = None
    for section, lines in zip(sections, bodies, strict=True):
        has_heading = any(_HEADING.match(line.raw) for line in takewhile(lambda line: line.role != "row", lines))
        if section.kind in LAYOUTS or section.kind == "define":
            table = section
        elif has_heading or section.kind in {"end", "version", "reference", *JSON_KINDS, *listed}:
            table = None
        elif table and (row := next((line for line in lines if line.role == "row"), None)):
            try:
                parse_row(table.kind, row.raw, row.file, row.number)
            except ParseError:
                table = None
            else:
                raise section.error(
                    f"{section.header!r} would start an unknown section and take the rows after it out of "
                    f"{table.header}; begin a note with '!', or put '#end' before a new section"
                )


def _refuse_truncation(sections: list[Section]) -> None:
    """References close a file, so one that stops in a table and lacks them has lost its end."""
    references = {section.label for section in sections if section.kind == "reference"}
    last = sections[-1]
    if last.kind in LAYOUTS and not (references and {row.reference for row in last.rows} <= references):
        raise (last.body[-1] if last.body else last).error(
            f"the file stops inside {last.header}, before its references, and looks truncated; "
            "if it is complete, add a last line '#end'"
        )
