"""XYZ and extended XYZ. ASE reads each frame; they are split here, because it stops without a word at a blank line."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from typing import Any

from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols

from ffengine.parsers.errors import ParseError

_FORTRAN_EXPONENT = re.compile(r"[dD](?<=[\d.].)(?=[-+]\d)")
_MATRIX_KEY = re.compile(r"(?<![\w\"])(stress|virial)(?=\s*=)")  # ASE insists on nine values under these names
_GEOMETRY_KEY = re.compile(r"(?<![\w\"])(lattice|properties|pbc)(?=\s*=)", re.IGNORECASE)
_LABEL = re.compile(r"\s*([0-9]{1,3})(?=\s)|\s*([A-Za-z]{1,2})[0-9]+(?=\s)")


def xyz_frames(text: str, file: str) -> Iterator[Atoms]:
    lines, start, frame = text.split("\n"), 0, 0
    del text
    while start < len(lines):
        if lines[start].lstrip()[:1] in ("", "#"):
            start += 1
            continue
        try:
            size = _frame_size(lines, start)
            atoms = parse_frame(lines[start : start + size])
        except Exception as error:  # ASE's reader has no error type of its own
            cause = str(error) if isinstance(error, ValueError | OSError) else f"cannot make sense of {error}"
            advice = "; write numbers with a decimal point, and spaces between them" * ("to float" in cause)
            raise ParseError(f"frame {frame}: {cause[:200]}{advice}", file, start + 1) from error
        yield atoms
        start, frame = start + size, frame + 1


def _frame_size(lines: list[str], start: int) -> int:
    if not lines[start].strip().isdecimal():
        raise ValueError(f"expected the number of atoms, found {lines[start].strip()[:40]!r}; check the count before")
    size = int(lines[start]) + 2
    rows = lines[start + 2 : start + size]
    # A cut inside the very last number shows only as a short, unterminated line in a table of even lines.
    clipped = start + size == len(lines) and len({len(row) for row in rows[:-1]}) == 1 and len(rows) > 2
    if start + size > len(lines) or (rows and not rows[-1].strip()) or (clipped and len(rows[-1]) < len(rows[0]) - 1):
        raise ValueError(f"it ends before its {size - 2} atoms do; the file is cut short, or lacks a title line")
    while start + size < len(lines) and lines[start + size].lstrip().startswith("VEC"):
        size += 1
    return size


def parse_frame(lines: list[str]) -> Atoms:
    from ase.io.extxyz import read_xyz  # slow to import

    info, count = _parse_comment(lines[1]), int(lines[0])
    rows = lines[2 : 2 + count]
    width = sum(map(int, info["Properties"].split(":")[2::3])) if "Properties" in info else None
    for atom, row in enumerate(rows):
        if (found := len(row.split())) < 4 or width not in (None, found):
            needs = "an element and three coordinates take 4" if width is None else f"Properties declares {width}"
            raise ValueError(f"atom {atom} has {found} values, but {needs}")
    if not rows:
        return Atoms()
    if width is None:
        rows = list(map(_with_symbol, rows))
    text = _FORTRAN_EXPONENT.sub("e", "\n".join([lines[0], "comment", *rows, *lines[2 + count :], ""]))
    return next(read_xyz(io.StringIO(text), 0, properties_parser=lambda _: info))


def _with_symbol(row: str) -> str:
    """Plain XYZ files may give an atomic number, or a label such as C12, in place of the element."""
    if not (found := _LABEL.match(row)):
        return row
    if found[1] and (len(row.split()) > 4 and row.split()[1].isalpha()):
        raise ValueError("the rows are numbered; remove that column")
    if found[2] and found[2] not in atomic_numbers:
        raise ValueError(f"the label {found[0].strip()} does not begin with an element as it is spelt, such as C or Cl")
    return (found[2] or chemical_symbols[int(found[1])]) + row[found.end() :]


def _parse_comment(line: str) -> dict[str, Any]:
    from ase.io.extxyz import key_val_str_to_dict

    line = _GEOMETRY_KEY.sub(lambda key: "pbc" if key[0].lower() == "pbc" else key[0].capitalize(), line)
    line = _MATRIX_KEY.sub(lambda key: key[0].capitalize(), line)
    try:
        return key_val_str_to_dict(_FORTRAN_EXPONENT.sub("e", line).strip()) if line.strip() else {}
    except (IndexError, ValueError):
        if re.search(r"\w\s*=", line):
            raise
        return {}  # a title in free text, such as "=== water ==="
