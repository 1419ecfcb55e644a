"""The output of electronic-structure programs: what ASE's readers leave out, or would get wrong in a fit."""

from __future__ import annotations

import io
import re
from os import PathLike
from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.io.formats import UnknownFileTypeError, filetype, open_with_compression

from ffengine.parsers.errors import FFEngineError, ParseError
from ffengine.parsers.files import read_text
from ffengine.parsers.structure_files import read_structures

_NET_CHARGE = {
    "gaussian-out": re.compile(rb"^ Charge = *(-?\d+) Multiplicity = *\d+\s*$", re.MULTILINE),
    "orca-output": re.compile(rb"^ *Total Charge +Charge +\.+ +(-?\d+)", re.MULTILINE),
}
_CP2K_FILE = re.compile(r"(?P<project>.*)-(?P<kind>pos|frc)-(?P<number>\d+)\.xyz")
_CP2K_UNITS = {"energy_unit": "hartree", "length_unit": "angstrom", "forces_unit": "hartree/bohr"}


def read_calculations(path: str | PathLike[str]) -> list[Atoms]:
    """The structures of any file that ASE reads, with their results."""
    path = Path(path)
    structures = read_structures(path)
    if _is_cp2k(path, structures[0]):
        return _completed_cp2k(path, structures)
    try:
        program = filetype(str(path))
    except UnknownFileTypeError:
        return structures
    if program in _NET_CHARGE:
        with open_with_compression(str(path), "rb") as stream:
            text = stream.read()
        charges = set(map(int, _NET_CHARGE[program].findall(text)))
        if len(charges) > 1:
            raise ParseError("its jobs have different total charges; give each job a file of its own", path)
        for atoms in structures:
            atoms.info["total_charge"] = next(iter(charges), 0)
        if program == "gaussian-out" and b"Standard orientation:" in text:
            _unmix_orientations(path, structures, b"Input orientation:" in text or b"Z-Matrix orientation:" in text)
    return structures


def _unmix_orientations(path: Path, structures: list[Atoms], has_input: bool) -> None:
    """Gaussian gives forces in the input orientation, and dipoles in its standard one."""
    for results in (atoms.calc.results for atoms in structures):
        if has_input:
            results.pop("dipole", None)
        elif "forces" in results:
            raise ParseError(
                "its forces belong to the input orientation, which it does not print. Run Gaussian with NoSymm, or "
                "with Geom=PrintInputOrient",
                path,
            )


def _is_cp2k(path: Path, atoms: Atoms) -> bool:
    """Its trajectories have comments such as "i = 0, time = 0.000, E = -17.2"."""
    keys = atoms.info.keys()
    return {"i", "E"} <= keys <= {"i", "time", "E"} or ("E" in keys and bool(_CP2K_FILE.fullmatch(path.name)))


def _frames_by_step(path: Path, structures: list[Atoms]) -> list[tuple[int, Atoms]]:
    for index, atoms in enumerate(structures):
        if not (isinstance(atoms.info.get("i"), int | np.integer) and "E" in atoms.info):
            raise ParseError(f"frame {index}: expected a comment of CP2K's, such as 'i = 0, E = -17.2'", path)
    return [(int(atoms.info["i"]), atoms) for atoms in structures]


def _completed_cp2k(path: Path, structures: list[Atoms]) -> list[Atoms]:
    """Energies are in Hartree, and the forces, cell and stress are in files beside the positions."""
    name = _CP2K_FILE.fullmatch(path.name)
    if name is None or name["kind"] == "frc":
        raise FFEngineError(
            f"{path} looks like part of a CP2K run. Give its positions, under their own name PROJECT-pos-1.xyz; "
            "the forces in PROJECT-frc-1.xyz are read with them. If it is not, call its key E energy."
        )
    stem = f"{name['project']}-{name['number']}"
    forces_path = path.with_name(f"{name['project']}-frc-{name['number']}.xyz")
    forces = dict(_frames_by_step(forces_path, read_structures(forces_path))) if forces_path.exists() else {}
    cells, stresses = (_by_step(path.with_name(f"{stem}.{suffix}")) for suffix in ("cell", "stress"))
    restart = _restart(path.with_name(f"{stem}.restart"), needs_fixed_cell=not cells)
    if not cells and restart is None:
        raise FFEngineError(f"{path} holds no cell. Put CP2K's {stem}.cell or {stem}.restart beside it.")
    for step, atoms in _frames_by_step(path, structures):
        energy = atoms.info["E"]
        if cells and step not in cells:
            raise FFEngineError(f"{stem}.cell beside {path} has no step {step}; print both equally often")
        atoms.cell = cells[step] if cells else restart.cell  # type: ignore[union-attr]
        atoms.pbc = True if restart is None else restart.pbc
        atoms.info = {"energy": energy, **_CP2K_UNITS, **({} if restart is None else restart.info)}
        # A restarted run repeats steps, so the energy must agree too.
        if step in forces and np.array_equal(forces[step].info.get("E"), energy):
            atoms.arrays["forces"] = forces[step].positions
        if step in stresses:  # a pressure, in bar
            atoms.info |= {"stress": -stresses[step] * units.bar, "stress_unit": "eV/Å^3"}
    return structures


def _by_step(path: Path) -> dict[int, np.ndarray]:
    """The 3×3 matrices of a table whose rows begin with the step and the time."""
    if not path.exists():
        return {}
    text = read_text(path, 2**30)
    try:
        return {int(row[0]): row[2:11].reshape(3, 3) for row in np.loadtxt(io.StringIO(text), ndmin=2)}
    except (ValueError, OverflowError) as error:
        raise ParseError(f"expected the step, the time and nine values on each line ({error})", path) from None


def _restart(path: Path, needs_fixed_cell: bool) -> Atoms | None:
    """The run's cell, periodicity and charge. ASE's reader gives only the first, and hangs on a file cut short."""
    if not path.exists():
        return None
    text = read_text(path)
    if needs_fixed_cell and re.search(r"\b(ENSEMBLE +(NP|MSST)|RUN_TYPE +CELL_OPT)", text):
        raise ParseError("the cell changes in this run, so CP2K's .cell file must be beside the positions", path)
    section = text.partition("&CELL\n")[2].partition("&")[0]
    lines = {words[0]: words[1:] for line in section.splitlines() if (words := line.split())}
    try:
        cell = np.array([lines[axis] for axis in "ABC"], float).reshape(3, 3)
    except (KeyError, ValueError):
        raise ParseError("expected a &CELL section with the vectors A, B and C", path) from None
    periodic, charge = "".join(lines.get("PERIODIC", "XYZ")), re.search(r"^ *CHARGE +(-?\d+) *$", text, re.MULTILINE)
    info = {"total_charge": int(charge[1])} if charge else {}
    return Atoms(cell=cell, pbc=[axis in periodic for axis in "XYZ"], info=info)
