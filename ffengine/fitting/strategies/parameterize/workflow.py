"""From a molecule and a teacher to rows of its own."""

from __future__ import annotations

import sys
import time
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

from ase import Atoms

from ffengine.fitting.strategies.parameterize import lessons, refitting
from ffengine.fitting.strategies.parameterize.result import Parameterization, Profile, refuse_to_replace
from ffengine.fitting.strategies.parameterize.rotors import find_rotors, held_dihedrals
from ffengine.hybrid.composite import name_of
from ffengine.loading import load
from ffengine.opls import OPLS
from ffengine.opls.reading import embedded
from ffengine.opls.specific import with_molecules
from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from ffengine.simulate import relax
from ffengine.simulate.working import Model

MAX_ATOMS = 300


def parameterize(
    molecule: str | Atoms,
    teacher: Model | str | PathLike[str],
    *,
    model: OPLS | str | PathLike[str] = "oplsaa",
    spacing: float = 15.0,
    refit_all: bool = False,
    teacher_name: str | None = None,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Parameterization:
    """Fit a molecule's torsions, and the bonded terms that ``model`` has to estimate for it, to a teacher.

    The teacher is a potential, its name or file, or an ASE calculator. It scans each rotatable bond in steps of
    ``spacing`` degrees. ``refit_all`` also refits the bonds, angles and impropers that the library does have.
    ``teacher_name`` is what the new rows' reference and the report call the teacher.
    """
    if not 1 <= spacing <= 60:
        raise FFEngineError(f"the spacing of a scan must be from 1 to 60 degrees, got {spacing}")
    if out is not None:
        refuse_to_replace(Path(out), overwrite)

    def say(line: str) -> None:
        if progress:
            print(line, file=sys.stderr, flush=True)

    began, base = time.monotonic(), load(model) if isinstance(model, str | PathLike) else model
    atoms = _one_molecule(base, molecule)
    name = teacher_name or (Path(teacher).name if isinstance(teacher, str | PathLike) else name_of(teacher))
    teacher = load(teacher) if isinstance(teacher, str | PathLike) else teacher
    lessons.check_covers(teacher, atoms)
    base = base.settled()
    ((assignment, (index,)),) = base.typer(atoms).groups
    rotors = find_rotors(assignment, index)
    atoms.positions = relax(base, atoms, fmax=0.05, progress=False).positions
    taught = lessons.ask(teacher, atoms, [rotor for rotor in rotors.values() if not rotor.is_copy], spacing, say)
    say("Fitting")
    families = ("bond", "angle", "improper") if refit_all else ()
    start = OPLS(with_molecules(base.typer, {assignment: set(rotors)}, families))
    before = [refitting.relaxed(start, scan, held_dihedrals(rotors)) for scan in taught.scans]
    start.nonbonded, start.provenance = base.nonbonded, f"Fitted to {name} for {assignment.molecule.name} by ffengine."
    fitted: Any = start
    tables = start.current_tables()
    if free := refitting.own_rows(start, atoms, rotors):
        fitted = refitting.fit_to_forces(start, free, taught.bent).model
        fitted.provenance = start.provenance
    after = refitting.fit_torsions(fitted, rotors, taught.scans, before) if rotors else []
    profiles = list(map(Profile, taught.scans, before, after))
    for profile in profiles:
        errors = profile.errors()
        if errors["after"] > errors["before"] + 0.01:
            warnings.warn(
                f"{profile.teacher.label} fits the teacher worse than before, by {errors['after']:.2f} kcal/mol "
                f"against {errors['before']:.2f}. Its profile is not one that a torsion can mend; see the report.",
                FFEngineWarning,
                stacklevel=2,
            )
    result = Parameterization(fitted.settled(), base, name, taught, profiles, tables, time.monotonic() - began)
    if out is not None:
        result.save(out, overwrite)
    return result


def _one_molecule(model: Any, molecule: str | Atoms) -> Atoms:
    if not isinstance(model, OPLS):
        raise FFEngineError(f"parameterize adds rows to an OPLS library, and {name_of(model)} is none")
    mixture = model.typer(molecule).mixture
    if sum(map(len, mixture.groups.values())) > 1 or (isinstance(molecule, Atoms) and molecule.pbc.any()):
        raise FFEngineError("parameterize takes one molecule, without a periodic cell; give the parts one at a time")
    if not 2 <= mixture.n_atoms <= MAX_ATOMS:
        raise FFEngineError(f"parameterize takes 2 to {MAX_ATOMS} atoms, not {mixture.n_atoms}; cut out a fragment")
    if isinstance(molecule, str):
        atoms = embedded(molecule)
    else:
        atoms = Atoms(molecule.numbers, molecule.positions, info={"mapped_smiles": mixture.mapped_smiles()})
    return lessons.with_charge(atoms, mixture.charge)
