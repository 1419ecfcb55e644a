"""OPLS in GROMACS: topology, coordinates and run parameters, and a single point on them.

The program is ``$FFENGINE_GROMACS``, or ``gmx_d`` or ``gmx`` on the PATH.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from ffengine.engines import programs
from ffengine.engines.programs import KJ, NM
from ffengine.engines.slabs import is_slab
from ffengine.opls.assignment import Assignment
from ffengine.opls.formulas import tabulate
from ffengine.opls.lookup import FORMULA_KINDS, Parameters
from ffengine.opls.system import SCALE_14, System, numbers
from ffengine.parsers.errors import FFEngineError

NAME = "GROMACS"
MISSING = "GROMACS was not found. Put gmx on the PATH, or name the program in FFENGINE_GROMACS."
TABLE_POINTS = 9001
_FILES = ("topol.top", "conf.gro", "minimize.mdp", "run.mdp", "run.sh")
_MINIMIZE = "integrator = steep\nnsteps = 200\nemtol = 100\n"
_DYNAMICS = """integrator = sd
dt = 0.0005
nsteps = 20000
tc-grps = System
tau-t = 1
ref-t = 300
gen-vel = yes
nstxout-compressed = 100
"""
_TERMS = {
    "bond": ("Bond",),
    "angle": ("Angle", "Tab. Angles"),
    "torsion": ("Fourier Dih.", "Ryckaert-Bell."),
    "improper": ("Per. Imp. Dih.", "Improper Dih."),
    "nonbonded": ("LJ-14", "Coulomb-14", "LJ (SR)", "Disper. corr.", "Coulomb (SR)", "Coul. recip."),
}


def find_program() -> str | None:
    return programs.find_program("FFENGINE_GROMACS", "gmx_d", "gmx", "gmx_mpi")


def installed() -> bool:
    return find_program() is not None


def least_width(system: System) -> float:
    return 2 * (system.nonbonded.cutoff + 1.5)


def paths(out: Path) -> list[Path]:
    """The files that every export has, and any angle tables that are there already."""
    return [*(out / name for name in _FILES), *sorted(out.glob("table_a*.xvg"))]


def command(out: Path) -> str:
    return f"cd {shlex.quote(str(out))} && sh run.sh"


def _is_rigid_water(assignment: Assignment) -> bool:
    return sorted(assignment.molecule.numbers) == [1, 1, 8] and len(assignment.constraints) == 3


def _orders(system: System) -> list[np.ndarray]:
    """For each kind of molecule, its atoms as they are written: as in its first copy, but O first in rigid water."""
    return [
        np.lexsort([copies[0], -np.array(assignment.molecule.numbers) * _is_rigid_water(assignment)])
        for assignment, copies in system.typed.groups
    ]


def _molecules(system: System) -> list[tuple[int, np.ndarray]]:
    """The kind and atoms of each molecule. GROMACS needs a molecule's atoms together, and rigid water in one block."""
    kinds = enumerate(zip(system.typed.mixture.groups.values(), _orders(system), strict=True))
    found = [(kind, atoms) for kind, (copies, order) in kinds for atoms in copies[:, order]]
    settled = [_is_rigid_water(assignment) for assignment in system.typed.assignments]
    return sorted(found, key=lambda molecule: (settled[molecule[0]], molecule[1].min()))


def _formula_rows(system: System) -> list[Parameters]:
    rows = (row for assignment in system.typed.assignments for _, row, _ in assignment.terms["angle"])
    return list(dict.fromkeys(row for row in rows if row.kind in FORMULA_KINDS))


def _table_options(system: System) -> list[str]:
    names = [f"table_a{number}.xvg" for number in range(len(_formula_rows(system)))]
    return ["-tableb", *names] if names else []


def files(system: System, out: Path) -> dict[Path, str]:
    tables = " ".join(["", *_table_options(system)])
    script = f"""set -e
gmx=${{FFENGINE_GROMACS:-$(command -v gmx || command -v gmx_d || command -v gmx_mpi || echo gmx)}}
"$gmx" grompp -f minimize.mdp -c conf.gro -p topol.top -o minimize.tpr{_allowed_warnings(system)}
"$gmx" mdrun -deffnm minimize{tables} "$@"
"$gmx" grompp -f run.mdp -c minimize.gro -p topol.top -o run.tpr{_allowed_warnings(system)}
"$gmx" mdrun -deffnm run{tables} "$@"
"""
    texts = [_topology(system), _coordinates(system), *(run + _settings(system) for run in (_MINIMIZE, _DYNAMICS))]
    written = {out / name: text for name, text in zip(_FILES, [*texts, script], strict=True)}
    for name, row in zip(_table_options(system)[1:], _formula_rows(system), strict=True):
        degrees, energies, slopes = tabulate(row, TABLE_POINTS)
        points = zip(degrees, energies / KJ, -slopes / KJ, strict=True)
        written[out / name] = "".join(numbers(*point) + "\n" for point in points)
    return written


def _allowed_warnings(system: System) -> str:
    """grompp warns of a net charge under Ewald, and of a slab without walls. The model treats both as it does."""
    return " -maxwarn 1" * bool(is_slab(system) or (system.periodic and system.typed.mixture.charge))


def _settings(system: System) -> str:
    """GROMACS has no vacuum, so a molecule gets a cutoff that holds it, in a box that hides its images."""
    settings, cutoff = system.nonbonded, system.reach / NM
    lines = [f"rvdw = {cutoff:g}", f"rcoulomb = {cutoff:g}", "vdw-modifier = None", "coulomb-modifier = None"]
    if system.periodic:
        tolerance = settings.ewald_tolerance / 5
        lines += ["coulombtype = PME", f"ewald-rtol = {tolerance:g}", "pme-order = 6"]
        lines += [f"fourierspacing = {cutoff * tolerance ** (1 / 6) * 0.6:.4g}"]
        lines += ["ewald-geometry = 3dc"] * is_slab(system)
        lines += ["DispCorr = " + ("AllEnerPres" if settings.tail_correction else "no")]
    else:
        lines += ["coulombtype = Cut-off", "verlet-buffer-tolerance = -1", f"rlist = {cutoff + 0.1:g}"]
    return "\n".join(lines) + "\n"


def _coordinates(system: System) -> str:
    atoms = system.atoms
    cell = atoms.cell.array if system.periodic else np.eye(3) * (2 * system.reach + 10)
    positions = atoms.positions + (0 if system.periodic else np.diag(cell) / 2 - atoms.positions.mean(0))
    lines: list[str] = []
    symbols = atoms.get_chemical_symbols()
    for residue, (kind, own) in enumerate(_molecules(system), 1):
        for atom in own:
            label = f"{residue % 100000:5d}{f'M{kind % 10000}':<5}{symbols[atom]:>5}{(len(lines) + 1) % 100000:5d}"
            lines.append(label + "".join(f"{x:16.11f}" for x in positions[atom] / NM))
    box = " ".join(f"{x:.11f}" for x in cell.ravel()[[0, 4, 8, 1, 2, 3, 5, 6, 7]] / NM)
    return "\n".join(["Written by ffengine", str(len(lines)), *lines, box, ""])


def _topology(system: System) -> str:
    names: dict[tuple[int, tuple[float, ...]], str] = {}
    blocks, masses, tables = [], system.atoms.get_masses(), _formula_rows(system)
    for kind, ((assignment, copies), order) in enumerate(zip(system.typed.groups, _orders(system), strict=True)):
        molecule, place = assignment.molecule, np.argsort(order) + 1
        if (masses[copies] != masses[copies[0]]).any():
            raise FFEngineError(f"copies of {molecule.name} differ in their masses; export to LAMMPS or OpenMM")
        blocks += ["", "[ moleculetype ]", f"M{kind} 3", "", "[ atoms ]"]
        for number, atom in enumerate(order, 1):
            label = f"t{len(names)}_{re.sub('[^A-Za-z0-9_]', '_', assignment.types[atom])[:20]}"
            name = names.setdefault((molecule.numbers[atom], assignment.lennard_jones[atom].values), label)
            values = numbers(assignment.charges[atom], masses[copies[0, atom]])
            blocks.append(f"{number} {name} 1 M{kind % 10000} {molecule.symbols[atom]} {number} {values}")
        sections: dict[str, list[str]] = {}
        for section, atoms, text in _interactions(assignment, tables):
            sections.setdefault(section, []).append(f"{numbers(*place[list(atoms)])} {text}")
        blocks += [line for section, rows in sections.items() for line in ("", f"[ {section} ]", *rows)]
    runs = groupby(kind for kind, _ in _molecules(system))
    lines = [
        *(f"; {note[:1000].replace(chr(92), '/')}" for note in system.notes()),
        "", "[ defaults ]", f"1 {3 if system.nonbonded.geometric else 2} yes {SCALE_14} {SCALE_14}",
        "", "[ atomtypes ]",
        *(f"{name} {number} 0 0 A {numbers(sigma / NM, eps / KJ)}" for (number, (sigma, eps)), name in names.items()),
        *blocks, "", "[ system ]", "Written by ffengine", "", "[ molecules ]",
        *(f"M{kind} {len(list(run))}" for kind, run in runs),
    ]  # fmt: skip
    return "\n".join(lines) + "\n"


def _interactions(assignment: Assignment, tables: list[Parameters]) -> Iterator[tuple[str, tuple[int, ...], str]]:
    """The section, atoms and remaining text of each line."""
    for atoms, row, _ in assignment.terms["bond"]:
        flexible = row.kind == "quadratic_bond"
        yield "bonds", atoms, numbers(1, row.values[0] / NM, 2 * row.values[1] / KJ * NM**2) if flexible else "5"
    yield from (("pairs", tuple(pair), "1") for pair in assignment.close_pairs[1])
    for atoms, row, _ in assignment.terms["angle"]:
        if row.kind == "quadratic_angle":
            yield "angles", atoms, numbers(1, row.values[0], 2 * row.values[1] / KJ)
        elif row.kind in FORMULA_KINDS:
            yield "angles", atoms, f"8 {tables.index(row)} 1"
    for atoms, row, _ in assignment.torsions:
        yield "dihedrals", atoms, numbers(5, *(value / KJ for value in row.values))
    for atoms, row, weight in assignment.terms["improper"]:
        yield "dihedrals", atoms, numbers(4, 180, weight * row.values[0] / 2 / KJ, 2)
    distances = [distance / NM for _, _, distance in assignment.constraints]
    if _is_rigid_water(assignment):
        yield "settles", (assignment.molecule.numbers.index(8),), numbers(1, distances[0], distances[2])
    else:
        yield from (("constraints", (i, j), numbers(2, distance / NM)) for i, j, distance in assignment.constraints)


def _run(folder: Path, *arguments: str, answers: str = "") -> str:
    if (program := find_program()) is None:
        raise FFEngineError(MISSING)
    done = subprocess.run([program, *arguments], input=answers, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        said = re.findall(r"(?s)(?:Fatal error:|ERROR \d.*?:|WARNING \d.*?:)\n(.*?)\n\n", done.stderr)
        raise FFEngineError(f"GROMACS failed: {' '.join((said[0] if said else done.stderr[-300:]).split())}")
    return done.stdout + done.stderr


def evaluate(system: System, out: Path) -> tuple[dict[str, float], np.ndarray, float]:
    """The terms and forces that GROMACS finds for the written files, in eV and Å, and its relative precision."""
    one_rank = [] if "mpi" in Path(find_program() or "").name else ["-ntmpi", "1"]
    threads = ["-ntomp", os.environ.get("OMP_NUM_THREADS", "1"), *one_rank]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for path in paths(out):
            shutil.copy(path, folder)
        with (folder / "run.mdp").open("a") as settings:
            settings.write("nstfout = 1\n")
        _run(folder, "grompp", "-f", "run.mdp", "-c", "conf.gro", "-p", "topol.top", *_allowed_warnings(system).split())
        said = _run(folder, "mdrun", "-rerun", "conf.gro", *threads, "-nb", "cpu", *_table_options(system))
        _run(folder, "energy", "-dp", answers="\n".join(map(str, range(1, 15))) + "\n\n")
        _run(folder, "traj", "-of", "-fp", "-xvg", "none", answers="0\n")
        legends = re.findall(r's\d+ legend "(.*)"', (folder / "energy.xvg").read_text())
        found = dict(zip(legends, np.loadtxt(folder / "energy.xvg", comments=("#", "@"))[1:], strict=True))
        written = np.loadtxt(folder / "force.xvg")[1:].reshape(-1, 3)
    forces = written[np.concatenate([atoms for _, atoms in _molecules(system)]).argsort()] * KJ / NM
    terms = {term: sum(found.get(name, 0.0) for name in names) * KJ for term, names in _TERMS.items()}
    return terms, forces, 1e-7 if "double precision" in said else 5e-5
