"""Read structures from any file that ASE knows, with every frame or an error that names the frame."""

from __future__ import annotations

import re
from itertools import accumulate
from os import PathLike
from pathlib import Path

from ase import Atoms

from ffengine.parsers.cif import cif_frames
from ffengine.parsers.errors import FFEngineError, ParseError
from ffengine.parsers.files import format_suffix, plain, read_text
from ffengine.parsers.mol2 import mol2_frames
from ffengine.parsers.pdb import pdb_frames
from ffengine.parsers.xyz import xyz_frames

MAX_STRUCTURE_BYTES = 4 * 2**30
WITH_BONDS = {".pdb": pdb_frames, ".ent": pdb_frames, ".mol2": mol2_frames}


def structure_text(path: str | PathLike[str]) -> str:
    return plain(read_text(path, MAX_STRUCTURE_BYTES))


def read_structures(path: str | PathLike[str]) -> list[Atoms]:
    path, suffix = Path(path), format_suffix(path)
    if suffix in WITH_BONDS:
        frames = [frame.atoms for frame in WITH_BONDS[suffix](structure_text(path), str(path))]
    elif suffix in (".xyz", ".extxyz"):
        frames = list(xyz_frames(structure_text(path), str(path)))
    elif suffix == ".cif":
        frames = cif_frames(structure_text(path), str(path))
    else:
        frames = _read_with_ase(path)
    if not frames:
        raise ParseError("the file holds no structures", path)
    return frames


def _read_with_ase(path: Path) -> list[Atoms]:
    import ase.io  # slow to import
    from ase.io.formats import UnknownFileTypeError, filetype

    try:
        path.stat()
        if (kind := filetype(str(path))) == "extxyz":
            return list(xyz_frames(structure_text(path), str(path)))
        if kind in ("sdf", "mol"):  # ASE reads only the first molecule; ffengine.opls.reading reads them all
            raise ParseError("an SDF file has no cell or labels, so it cannot serve here; convert it to .extxyz", path)
        if kind == "cp2k-restart":
            _require_closed_sections(structure_text(path), path)
        return list(ase.io.read(path, ":", do_not_split_by_at_sign=True))
    except FFEngineError:
        raise
    except FileNotFoundError as error:
        raise FFEngineError(f"cannot read {error.filename or path}: no such file. Check the path.") from None
    except UnknownFileTypeError:
        raise ParseError("the file is empty, or ASE does not know its format; convert it to .extxyz", path) from None
    except Exception as error:  # ASE's many readers share no error type
        raise ParseError(f"ASE cannot read this file ({type(error).__name__}: {error})", path) from error


def _require_closed_sections(text: str, path: Path) -> None:
    """ASE would wait for ever for the end of a CP2K restart file's sections."""
    marks = re.findall(r"(?m)^[^\S\n]*+&(END)?", text.partition("&SUBSYS")[2])
    if -1 not in accumulate(-1 if end else 1 for end in marks):
        raise ParseError("a CP2K restart file needs &SUBSYS, and an &END for each section; is it cut short?", path)
