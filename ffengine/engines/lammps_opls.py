"""OPLS in LAMMPS: a data file and a script, and a single point on them."""

from __future__ import annotations

import shlex
import shutil
import tempfile
from pathlib import Path

import numpy as np

from ffengine.core.ewald import COULOMB
from ffengine.engines import lammps
from ffengine.engines.slabs import is_slab
from ffengine.opls.formulas import tabulate
from ffengine.opls.lookup import FORMULA_KINDS, KCAL_PER_MOL, Parameters
from ffengine.opls.system import SCALE_14, System, numbers

NAME = "LAMMPS"
MISSING = lammps.MISSING
TABLE_POINTS = 9001
_FAMILIES = {"bond": "bond", "angle": "angle", "torsion": "dihedral", "improper": "improper"}
_INERT = str.maketrans("&$", "+S", '"')  # these have effects even in a comment
_RUN = "# Minimise, then run 10 ps at 300 K."
_DYNAMICS = "minimize 0 1 200 2000\nreset_timestep 0\n" + lammps.dynamics(0.5, 100, 20_000)
_NAME_LENGTH = 60  # LAMMPS cuts the lines of a data file at 256 characters, and may read the rest as a new one

Types = dict[tuple[Parameters, float], int]  # the number of each row and weight


def installed() -> bool:
    return lammps.find_program() is not None


def least_width(system: System) -> float:
    """LAMMPS finds 1-4 partners by the nearest image."""
    return 12.0


def paths(out: Path) -> list[Path]:
    return [out / name for name in ("in.lammps", "data.lammps", "angles.table")]


def command(out: Path) -> str:
    return f"cd {shlex.quote(str(out))} && lmp -in in.lammps"


def files(system: System, out: Path) -> dict[Path, str]:
    types: dict[str, Types] = {family: {} for family in _FAMILIES}
    listed = {
        family: [(own.setdefault(term[1:], len(own) + 1), term[0]) for term in system.interactions(family)]
        for family, own in types.items()
    }
    tables = "".join(_table(row, number) for (row, _), number in types["angle"].items() if row.kind in FORMULA_KINDS)
    texts = [_script(system, types), _data(system, types, listed), tables]
    return {path: text for path, text in zip(paths(out), texts, strict=True) if text}


def _data(system: System, types: dict[str, Types], listed: dict[str, list[tuple[int, list[int]]]]) -> str:
    atoms = system.atoms
    kinds: dict[tuple[str, float, float, float], int] = {}
    described = zip(system.typed.types, atoms.get_masses(), *system.lennard_jones, strict=True)
    kind_of = [kinds.setdefault(kind, len(kinds) + 1) for kind in described]
    columns = zip(system.molecule_of + 1, kind_of, system.typed.charges, atoms.positions, strict=True)
    sections = {
        "Masses": [f"{numbers(mass)}  # {name!a:.{_NAME_LENGTH}}" for name, mass, _, _ in kinds],
        "Pair Coeffs": [numbers(epsilon / KCAL_PER_MOL, sigma) for _, _, sigma, epsilon in kinds],
        "Atoms  # full": [f"{own} {kind} {numbers(charge, *position)}" for own, kind, charge, position in columns],
    }
    lines = [f"{len(atoms)} atoms", f"{len(kinds)} atom types"]
    for family, name in _FAMILIES.items():
        lines += [f"{len(listed[family])} {name}s", f"{len(types[family])} {name} types"]
        sections[f"{name.capitalize()}s"] = [numbers(kind, *(i + 1 for i in own)) for kind, own in listed[family]]
    if system.periodic:
        return lammps.data_text(lines, np.zeros(3), atoms.cell.array, sections)
    return lammps.data_text(
        lines, atoms.positions.min(0) - 50, np.diag(np.ptp(atoms.positions, axis=0) + 100), sections
    )


def _coefficients(row: Parameters, weight: float, number: int, hybrid: bool) -> str:
    energies = [value / KCAL_PER_MOL for value in row.values]
    if row.kind in FORMULA_KINDS:
        return f"table angles.table angle{number}"
    if row.kind == "torsion_opls":
        return numbers(*energies)
    if row.kind == "improper_opls":
        return numbers(weight * energies[0] / 2, -1, 2)
    stiffness = energies[1] if row.kind.startswith("quadratic") else 0
    return "harmonic " * (hybrid and row.kind.endswith("angle")) + numbers(stiffness, row.values[0])


def _script(system: System, types: dict[str, Types]) -> str:
    settings, hybrid = system.nonbonded, any(row.kind in FORMULA_KINDS for row, _ in types["angle"])
    harmonic = "harmonic " * any(row.kind not in FORMULA_KINDS for row, _ in types["angle"])
    styles = ["harmonic", f"hybrid {harmonic}table spline {TABLE_POINTS}" if hybrid else "harmonic", "opls", "cvff"]
    ewald = system.periodic and bool(system.typed.charges.any())
    lines = [
        *(f"# {note.translate(_INERT)}" for note in system.notes()),
        "units real",
        "atom_style full",
        "boundary p p p" if system.periodic else "boundary m m m",
        f"pair_style lj/cut/coul/{'long' if ewald else 'cut'} {system.reach:.10g}",
        f"pair_modify mix {'geometric' if settings.geometric else 'arithmetic'} table 0"
        + " tail yes" * (system.periodic and settings.tail_correction),
        f"special_bonds lj/coul 0 0 {SCALE_14}",
        *(f"{_FAMILIES[family]}_style {style}" for family, style in zip(types, styles, strict=True) if types[family]),
        "read_data data.lammps",
    ]
    for family, name in _FAMILIES.items():
        lines += [f"{name}_coeff {n} {_coefficients(*key, n, hybrid)}" for key, n in types[family].items()]
    most = max(2000, 3 * int(settings.cutoff**3) if system.periodic else len(system.atoms))
    lines += [f"kspace_style pppm {settings.ewald_tolerance / 10:g}"] * ewald
    lines += _dipole_correction(system) if is_slab(system) else []
    lines += ["neighbor 2.0 nsq"] * (not system.periodic) + [f"neigh_modify one {most} page {50 * most}", "", _RUN]
    rigid = ""
    for family in ("bond", "angle"):
        if own := [number for (row, _), number in types[family].items() if row.kind.startswith("rigid")]:
            rigid += f" {family[0]} {numbers(*own)}"
    return "\n".join([*lines, *[f"fix rigid all shake 1e-8 100 0{rigid}"] * bool(rigid), _DYNAMICS])


def _dipole_correction(system: System) -> list[str]:
    """By hand, because ``kspace_modify slab`` takes no skewed cell."""
    factor = 2 * np.pi * COULOMB / KCAL_PER_MOL / system.atoms.get_volume()
    return [
        "# The slab's dipole correction, 2 pi Mz^2 / V. The cell must stay as it is.",
        "compute height all property/atom zu",
        "variable moment atom q*c_height",
        "compute moment all reduce sum v_moment",
        "variable total equal c_moment",
        f"variable dipole_energy atom {numbers(factor)}*v_moment*v_total",
        f"variable dipole_force atom {numbers(-2 * factor)}*q*v_total",
        "fix dipole all addforce 0 0 v_dipole_force energy v_dipole_energy",
        "fix_modify dipole energy yes",
    ]


def _table(row: Parameters, number: int) -> str:
    degrees, energies, slopes = tabulate(row, TABLE_POINTS)
    rows = np.column_stack([np.arange(TABLE_POINTS) + 1, degrees, energies / KCAL_PER_MOL, -slopes / KCAL_PER_MOL])
    return f"angle{number}\nN {TABLE_POINTS}\n\n" + "".join(numbers(*row) + "\n" for row in rows) + "\n"


def evaluate(system: System, out: Path) -> tuple[dict[str, float], np.ndarray, float]:
    """The terms and forces that LAMMPS finds for the written files, in eV and Å, and its relative precision."""
    terms = {"bond": "ebond", "angle": "eangle", "torsion": "edihed", "improper": "eimp", "nonbonded": "pe-emol"}
    single_point = f"""thermo_style custom pe emol
run 0 post no
print "{" ".join(f"$({name}:%.17g)" for name in terms.values())}" file terms screen no
write_dump all custom forces fx fy fz modify sort id format float %.17g
"""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for path in filter(Path.exists, paths(out)):
            shutil.copy(path, folder)
        lammps.run(folder, paths(out)[0].read_text().rpartition(_RUN)[0] + single_point)
        energies, forces = np.loadtxt(folder / "terms"), np.loadtxt(folder / "forces", skiprows=9, ndmin=2)
    return dict(zip(terms, energies * KCAL_PER_MOL, strict=True)), forces * KCAL_PER_MOL, 1e-7
