"""Structures for LAMMPS, and running it. The program is ``$FFENGINE_LAMMPS``, or ``lmp`` on the PATH."""

from __future__ import annotations

import io
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.calculators.lammps import Prism
from ase.geometry import complete_cell, minkowski_reduce
from ase.io.lammpsdata import write_lammps_data

from ffengine.parsers.errors import FFEngineError

VACUUM = 15.0  # Å on each side along open axes


def find_program() -> str | None:
    names = [os.environ["FFENGINE_LAMMPS"]] if os.environ.get("FFENGINE_LAMMPS") else ["lmp", "lmp_serial", "lmp_mpi"]
    return next(filter(None, map(shutil.which, names)), None)


def run(folder: Path, script: str) -> str:
    """Run a script in a folder and return what LAMMPS printed."""
    program = find_program()
    if program is None:
        raise FFEngineError("LAMMPS was not found: put `lmp` on the PATH, or name the program in FFENGINE_LAMMPS")
    done = subprocess.run(
        [program, "-log", "none", "-nocite"], input=script, cwd=folder, capture_output=True, text=True, check=False
    )
    if done.returncode:
        lines = (done.stdout + done.stderr).strip().splitlines() or [f"exit status {done.returncode}"]
        raise FFEngineError(f"LAMMPS failed: {next((line for line in lines if 'ERROR' in line), lines[-1])}")
    return done.stdout


@dataclass(frozen=True)
class Box:
    """A structure as LAMMPS needs it: in a compact, right-handed cell, with vacuum along open axes."""

    atoms: Atoms
    prism: Prism  # rotates vectors to and from LAMMPS's axes

    @classmethod
    def around(cls, atoms: Atoms) -> Box:
        periodic = atoms.pbc
        cell = complete_cell(minkowski_reduce(atoms.cell.array * periodic[:, None], periodic)[0])
        if np.linalg.det(cell) < 0:
            cell[2] *= -1
        boxed = Atoms(atoms.numbers, atoms.positions, cell=cell, pbc=periodic)
        boxed.center(vacuum=VACUUM, axis=tuple(np.flatnonzero(~periodic)))
        return cls(boxed, Prism(boxed.cell.array, pbc=periodic))

    @property
    def boundary(self) -> str:
        return "boundary " + " ".join("p" if periodic else "f" for periodic in self.atoms.pbc)

    def data_file(self, elements: list[str], charges: np.ndarray) -> str:
        """The text of a data file for ``atom_style charge``."""
        atoms, text = self.atoms.copy(), io.StringIO()
        atoms.wrap()
        atoms.set_initial_charges(charges)
        write_lammps_data(text, atoms, specorder=elements, prismobj=self.prism, masses=True, atom_style="charge")
        return text.getvalue()
