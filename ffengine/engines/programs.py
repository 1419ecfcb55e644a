"""What the engines' modules share: finding their programs, their units, and a limit on cells."""

from __future__ import annotations

import os
import shutil

import numpy as np
from ase import Atoms, units

from ffengine.opls.perception import periodic_basis
from ffengine.parsers.errors import FFEngineError

KJ, NM = units.kJ / units.mol, units.nm
LEAST_PERIOD = 0.5  # Å


def find_program(variable: str, *names: str) -> str | None:
    """The program that an environment variable names, or else the first of these on the PATH."""
    found = next(filter(None, map(shutil.which, [os.environ[variable]] if os.environ.get(variable) else names)), None)
    return found and os.path.abspath(found)  # noqa: PTH100 (it is run from another folder, and may be a link)


def check_cell(atoms: Atoms) -> None:
    """Small cells are repeated for an engine, which would have no end for one in the wrong unit."""
    cell = atoms.cell.array
    if not np.isfinite(cell).all() or np.linalg.norm(periodic_basis(cell, atoms.pbc), axis=1).min() < LEAST_PERIOD:
        raise FFEngineError(f"the cell must be finite, and repeat no sooner than every {LEAST_PERIOD} Å. Is it in Å?")
