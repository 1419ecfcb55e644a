"""Structures for LAMMPS, and running it. The program is ``$FFENGINE_LAMMPS``, or ``lmp`` on the PATH."""

from __future__ import annotations

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.calculators.lammps import Prism

from ffengine.engines import programs
from ffengine.opls.perception import periodic_basis
from ffengine.parsers.errors import FFEngineError

MISSING = "LAMMPS was not found. Put lmp on the PATH, or name the program in FFENGINE_LAMMPS."
VACUUM = 15.0  # Å on each side along open axes


def find_program() -> str | None:
    return programs.find_program("FFENGINE_LAMMPS", "lmp", "lmp_serial", "lmp_mpi")


def run(folder: Path, script: str) -> str:
    """Run a script in a folder and return what LAMMPS printed."""
    program = find_program()
    if program is None:
        raise FFEngineError(MISSING)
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
        programs.check_cell(atoms)
        periodic = atoms.pbc
        cell = periodic_basis(atoms.cell.array, periodic)
        if np.linalg.det(cell) < 0:
            cell[2] *= -1
        boxed = Atoms(atoms.numbers, atoms.positions, masses=atoms.get_masses(), cell=cell, pbc=periodic)
        boxed.center(vacuum=VACUUM, axis=tuple(np.flatnonzero(~periodic)))
        return cls(boxed, Prism(boxed.cell.array, pbc=periodic))

    @property
    def boundary(self) -> str:
        """An open side follows its atoms; a fixed one would lose those that leave."""
        return "boundary " + " ".join("p" if periodic else "m" for periodic in self.atoms.pbc)

    def data_file(self, elements: list[str], charges: np.ndarray) -> str:
        """The text of a data file for ``atom_style charge``. ``elements`` label the types: see ``atom_types``."""
        types = {kind: number for number, kind in enumerate(atom_types(self.atoms), 1)}
        kinds = zip(self.atoms.get_chemical_symbols(), self.atoms.get_masses().tolist(), strict=True)
        positions = self.prism.vector_to_lammps(self.atoms.get_positions(wrap=True))
        rows = zip(kinds, np.asarray(charges).tolist(), positions.tolist(), strict=True)
        sections = {
            "Masses": [f"{mass!r}  # {name}" for (_, mass), name in zip(types, elements, strict=True)],
            "Atoms  # charge": [f"{types[kind]} {q!r} {x!r} {y!r} {z!r}" for kind, q, (x, y, z) in rows],
        }
        counts = [f"{len(self.atoms)} atoms", f"{len(types)} atom types"]
        return data_text(counts, np.zeros(3), self.prism.cell, sections)


def atom_types(atoms: Atoms) -> list[tuple[str, float]]:
    """An element and a mass for each type: LAMMPS has no masses by atom, so isotopes are types of their own."""
    return sorted(set(zip(atoms.get_chemical_symbols(), atoms.get_masses().tolist(), strict=True)))


def data_text(counts: list[str], origin: np.ndarray, cell: np.ndarray, sections: dict[str, list[str]]) -> str:
    """A data file with a lower-triangular cell. Rows are numbered from 1, and empty sections are left out."""
    lines = ["LAMMPS data file written by ffengine", "", *counts, ""]
    for axis, low, length in zip("xyz", origin, np.diag(cell), strict=True):
        lines.append(f"{low:.17g} {low + length:.17g} {axis}lo {axis}hi")
    if np.abs(np.tril(cell, -1)).max() > 1e-12:
        lines.append(f"{cell[1, 0]:.17g} {cell[2, 0]:.17g} {cell[2, 1]:.17g} xy xz yz")
    for title, rows in sections.items():
        lines += ["", title, "", *(f"{number} {row}" for number, row in enumerate(rows, 1))] * bool(rows)
    return "\n".join(lines) + "\n"


def dynamics(timestep: float, damping: float, steps: int) -> str:
    """Commands for a run at 300 K, with times in fs."""
    return f"""timestep {timestep}
velocity all create 300 1 mom yes dist gaussian
fix dynamics all nvt temp 300 300 {damping}
thermo 100
thermo_style custom step temp pe etotal press
dump trajectory all custom 100 run.lammpstrj id type q xu yu zu
dump_modify trajectory sort id
run {steps}
"""
