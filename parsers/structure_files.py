"""Read structures from any file that ASE knows, with every frame or an error that names the frame."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import ase.io
from ase import Atoms
from ase.io.extxyz import key_val_str_to_dict, parse_properties, read_xyz
from ase.io.formats import UnknownFileTypeError, filetype, get_compression, open_with_compression

from ffengine.parsers.errors import FFEngineError, ParseError
from ffengine.parsers.files import decode

MAX_XYZ_BYTES = 4 * 2**30

_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u201c": '"', "\u201d": '"'})
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[-+]\d)")
_MATRIX_KEY = re.compile(r"(?<![\w\"])(stress|virial)(?=\s*=)")  # ASE insists on nine values under these names
_GEOMETRY_KEY = re.compile(r"(?<![\w\"])(lattice|properties|pbc)(?=\s*=)", re.IGNORECASE)


def read_structures(path: str | PathLike[str]) -> list[Atoms]:
    path = Path(path)
    if not path.exists():
        raise FFEngineError(f"cannot read {path}: no such file. Check the path.")
    try:
        is_xyz = get_compression(str(path))[0].lower().endswith((".xyz", ".extxyz")) or filetype(str(path)) == "extxyz"
        frames = list(_read_xyz(path)) if is_xyz else ase.io.read(path, ":", do_not_split_by_at_sign=True)
    except FFEngineError:
        raise
    except UnknownFileTypeError:
        raise ParseError("the file is empty, or ASE does not know its format; convert it to .extxyz", path) from None
    except Exception as error:  # ASE's many readers share no error type
        raise ParseError(f"ASE cannot read this file ({type(error).__name__}: {error})", path) from error
    if not frames:
        raise ParseError("the file holds no structures", path)
    return list(frames)


def _read_xyz(path: Path) -> Iterator[Atoms]:
    """Frames are split here, because ASE stops without a word at a blank line."""
    with open_with_compression(str(path), "rb") as stream:
        data = stream.read(MAX_XYZ_BYTES + 1)
    if len(data) > MAX_XYZ_BYTES:
        raise ParseError(f"the file is over the limit of {MAX_XYZ_BYTES / 2**30:g} GiB; split it", path)
    lines, start, frame = decode(data, path).translate(_TYPOGRAPHY).split("\n"), 0, 0
    while start < len(lines):
        if not lines[start].strip():
            start += 1
            continue
        try:
            size = _frame_size(lines, start)
            atoms = _parse_frame(lines[start : start + size])
        except Exception as error:
            cause = str(error) if isinstance(error, ValueError | OSError) else f"cannot make sense of {error}"
            raise ParseError(f"frame {frame}: {cause}", path, start + 1) from error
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
        raise ValueError(f"the frame ends before its {size - 2} atoms do; the file is cut short")
    while start + size < len(lines) and lines[start + size].lstrip().startswith("VEC"):
        size += 1
    return size


def _parse_frame(lines: list[str]) -> Atoms:
    info = _parse_comment(lines[1])
    if "Properties" in info:
        width = len(parse_properties(info["Properties"])[3])
        for atom, row in enumerate(lines[2 : 2 + int(lines[0])]):
            if len(row.split()) != width:
                raise ValueError(f"atom {atom} has {len(row.split())} values, but Properties declares {width}")
    text = _FORTRAN_EXPONENT.sub("e", "\n".join([lines[0], "comment", *lines[2:], ""]))
    return next(read_xyz(io.StringIO(text), 0, properties_parser=lambda _: info))


def _parse_comment(line: str) -> dict[str, Any]:
    line = _GEOMETRY_KEY.sub(lambda key: "pbc" if key[0].lower() == "pbc" else key[0].capitalize(), line)
    line = _MATRIX_KEY.sub(lambda key: key[0].capitalize(), line)
    return key_val_str_to_dict(_FORTRAN_EXPONENT.sub("e", line).strip()) if line.strip() else {}
