"""What the teacher is asked: relaxed scans, and forces on bent geometries."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from ase import Atoms, units

from ffengine.core.potential import Potential
from ffengine.fitting.strategies.parameterize.rotors import Rotor
from ffengine.hybrid.composite import name_of, not_covered
from ffengine.opls.perception import find_bonds
from ffengine.parsers.errors import FFEngineError
from ffengine.simulate import Scan, relax, scan
from ffengine.simulate.coordinates import model_hessian
from ffengine.simulate.working import Model, calculator_of, snapshot

FMAX = 0.02  # eV/Å; leaves errors of about 0.03 kcal/mol
BENT_FRAMES, BENT_KELVIN = 60, 400.0
_RESTRAINT = 1.5  # eV/Å²: keeps soft modes to the small moves over which they are straight lines


@dataclass(frozen=True)
class Lessons:
    lowest: Atoms
    scans: list[Scan]
    bent: list[Atoms]


def check_covers(teacher: Model, atoms: Atoms) -> None:
    calculator, charge = calculator_of(teacher), atoms.info["total_charge"]
    if refusal := not_covered(teacher, atoms):
        raise FFEngineError(f"the molecule {refusal}. Choose a teacher that covers it.")
    if isinstance(teacher, Potential):
        return
    with _asking(teacher):
        energy = calculator.get_potential_energy(atoms.copy())
    stated = getattr(calculator, "parameters", {}).get("charge")
    if stated is not None and stated != charge:
        raise FFEngineError(f"the molecule has a charge of {charge:+g}, but the teacher is set to {stated}; change it")
    if stated is None and charge and not _sees_charge(calculator, atoms, energy):
        raise FFEngineError(
            f"the molecule has a charge of {charge:+g}, but {name_of(teacher)} gives it the energy of the neutral one. "
            "Choose a teacher that covers it."
        )


def with_charge(atoms: Atoms, charge: int) -> Atoms:
    """Stated in each of the ways that ASE calculators read."""
    atoms = atoms.copy()
    atoms.info.update(total_charge=charge, charge=charge)
    atoms.set_initial_charges(np.full(len(atoms), charge / len(atoms)) if charge else None)
    return atoms


def _sees_charge(calculator: Any, atoms: Atoms, energy: float) -> bool:
    try:
        return bool(abs(calculator.get_potential_energy(with_charge(atoms, 0)) - energy) > 1e-4)
    except Exception:  # it objects to the other number of electrons
        return True


@contextmanager
def _asking(teacher: Model) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ASE's calculators share no error type
        if isinstance(teacher, Potential) or isinstance(error, FFEngineError):
            raise
        raise FFEngineError(
            f"the teacher {name_of(teacher)} fails on this molecule ({type(error).__name__}: {error}). Check that it "
            "covers the elements and the charge."
        ) from error


def ask(teacher: Model, atoms: Atoms, rotors: Sequence[Rotor], spacing: float, say: Callable[[str], None]) -> Lessons:
    """Each scan starts from the lowest conformer so far. Points at which the teacher changes the bonds are dropped."""
    bonds, scans = find_bonds(atoms), []

    def intact(frame: Atoms) -> bool:
        return np.array_equal(find_bonds(frame), bonds)

    with _asking(teacher):
        lowest = relax(teacher, atoms, fmax=FMAX, progress=False)
        if not intact(lowest):
            raise FFEngineError(
                "the teacher turns this molecule into another as it relaxes, as zwitterions do in vacuum. Give the "
                "form that is stable there, or choose another teacher."
            )
        for number, rotor in enumerate(rotors, 1):
            say(f"Scanning torsion {'-'.join(map(str, rotor.dihedral))} ({number} of {len(rotors)})")
            found = scan(teacher, lowest, rotor.dihedral, rotor.angles(spacing), fmax=FMAX, progress=False)
            kept = [point for point, frame in enumerate(found.frames) if intact(frame)]
            if len(kept) < len(found.frames) / 2:
                raise FFEngineError(f"the teacher changes the bonds over most of the scan of {found.label}")
            scans.append(replace(found, values=found.values[kept], frames=[found.frames[point] for point in kept]))
            lowest = min([lowest, *scans[-1].frames], key=Atoms.get_potential_energy)
            lowest = relax(teacher, _placed(atoms, lowest.positions), fmax=FMAX, progress=False)
        return Lessons(lowest, scans, _bent(teacher, _placed(atoms, lowest.positions)))


def _placed(atoms: Atoms, positions: np.ndarray) -> Atoms:
    atoms = atoms.copy()
    atoms.positions = positions
    return atoms


def _bent(teacher: Model, minimum: Atoms) -> list[Atoms]:
    """Thermal displacements of a molecule of typical springs, in opposite pairs."""
    stiffness, modes = np.linalg.eigh(model_hessian(minimum))
    spread = modes * np.sqrt(units.kB * BENT_KELVIN / (stiffness + _RESTRAINT)) @ modes.T
    moves = np.random.default_rng(0).standard_normal((BENT_FRAMES // 2, len(stiffness))) @ spread
    frames, calculator = [], calculator_of(teacher)
    for move in (*moves, *-moves):
        atoms = _placed(minimum, minimum.positions + move.reshape(-1, 3))
        atoms.calc = calculator
        frames.append(snapshot(atoms, minimum))
    return frames
