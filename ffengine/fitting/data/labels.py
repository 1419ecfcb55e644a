"""Find a frame's reference values under their usual names, and bring them to eV, Å and e."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.stress import full_3x3_to_voigt_6_stress

from ffengine.core.units import KCAL_PER_MOL
from ffengine.fitting.config import DataOptions
from ffengine.parsers.errors import FFEngineError

_NAMES = {
    "energy": ("energy", "total_energy", "totenergy", "potential_energy", "free_energy", "etot", "e"),
    "forces": ("forces", "force", "gradients", "gradient"),
    "stress": ("stress", "stresses"),
    "virial": ("virial", "virials"),
    "charges": ("charges", "partial_charges", "mulliken_charges", "hirshfeld_charges", "mbis_charges", "charge", "q"),
    "dipole": ("dipole", "dipoles", "dipole_moment"),
}
_PER_ATOM = ("forces", "charges")
_REFERENCE_MARK = re.compile(r"^(ref|reference|dft|qm|target)[_-]|[_-](ref|reference|dft|qm|target)$")

_ENERGY = {"ev": 1.0, "mev": 1e-3, "hartree": units.Ha, "ha": units.Ha, "eh": units.Ha, "au": units.Ha, "ry": units.Ry}
_ENERGY |= {"rydberg": units.Ry, "kcal/mol": KCAL_PER_MOL, "kj/mol": units.kJ / units.mol}
_LENGTH = {"angstrom": 1.0, "ang": 1.0, "a": 1.0, "å": 1.0, "bohr": units.Bohr, "au": units.Bohr, "nm": 10.0}
_UNITS = {
    "energy": _ENERGY,
    "length": _LENGTH,
    "forces": {f"{e}/{x}": _ENERGY[e] / _LENGTH[x] for e in _ENERGY for x in _LENGTH} | {"au": units.Ha / units.Bohr},
    "stress": {"gpa": units.GPa, "kbar": units.GPa / 10, "bar": units.bar}
    | {f"{e}/{x}^3": _ENERGY[e] / _LENGTH[x] ** 3 for e in _ENERGY for x in _LENGTH},
    "dipole": {"debye": units.Debye, "d": units.Debye} | {f"e*{x}": _LENGTH[x] for x in _LENGTH} | {"au": units.Bohr},
}


def unit_factors(atoms: Atoms, options: DataOptions) -> dict[str, float]:
    """By quantity, what converts the frame's numbers. The options come first, then keys such as ``energy_unit``."""
    stated = {key.lower().removesuffix("s").replace("force_", "forces_"): value for key, value in atoms.info.items()}

    def factor(quantity: str, default: float) -> float:
        name = getattr(options, f"{quantity}_unit") or stated.get(f"{quantity}_unit")
        known = _UNITS[quantity]
        spelt = str(name).lower().replace(" ", "").replace(".", "").replace("**", "^").replace("³", "^3")
        if name is not None and spelt not in known:
            raise FFEngineError(f"unknown {quantity} unit {name!r}; use one such as {', '.join(list(known)[:9])}")
        return default if name is None else known[spelt]

    energy, length = factor("energy", 1.0), factor("length", 1.0)
    derived = {"forces": energy / length, "stress": energy / length**3, "dipole": length}
    factors = {quantity: factor(quantity, default) for quantity, default in derived.items()}
    return factors | {"energy": energy, "virial": energy, "length": length, "charges": 1.0}


def find_labels(atoms: Atoms, options: DataOptions, factors: dict[str, float]) -> dict[str, tuple[str, np.ndarray]]:
    """By label, the key it was found under and its value. A virial becomes a stress."""
    found = {}
    for label in _NAMES:
        if candidates := sorted(_candidates(atoms, label, getattr(options, f"{label}_key")), key=lambda each: each[0]):
            _, key, value = candidates[0]
            sign = -1.0 if "gradient" in key.lower() else 1.0
            found[label] = key, sign * factors[label] * _checked(label, key, value, len(atoms))
    if "virial" in found:
        key, virial = found.pop("virial")
        volume = atoms.cell.volume * factors["length"] ** 3
        if "stress" in found and volume:
            _cross_check(*found["stress"], key, -virial / volume)
        elif volume:
            found["stress"] = key, -virial / volume
    if "stress" in found and not (atoms.cell.volume and atoms.pbc.any()):
        del found["stress"]  # programs write zeros for molecules
    if "dipole" in found and atoms.pbc.any():
        del found["dipole"]  # depends on where the cell is cut
    return found


def _candidates(atoms: Atoms, label: str, wanted: str | None) -> Iterator[tuple[tuple[bool, int], str, Any]]:
    """The calculator's results are read directly: ``get_forces`` would zero those of fixed atoms."""
    for source in (getattr(atoms.calc, "results", {}), atoms.arrays if label in _PER_ATOM else atoms.info):
        for key, value in source.items():
            if wanted is not None:
                rank = (key != wanted, 0) if key.lower() == wanted.lower() else None
            else:
                rank = _rank(key, label)
            if rank is not None and value is not None:
                yield rank, key, value


@cache
def _rank(key: str, label: str) -> tuple[bool, int] | None:
    """Keys marked as the reference come first: a plain ``energy`` beside them is usually a model's prediction."""
    name, marks = _REFERENCE_MARK.subn("", key.lower())
    return (not marks, _NAMES[label].index(name)) if name in _NAMES[label] else None


def _checked(label: str, key: str, value: Any, n_atoms: int) -> np.ndarray:
    sizes = {"energy": (1,), "forces": (3 * n_atoms,), "charges": (n_atoms,), "dipole": (3,)}.get(label, (6, 9))
    try:
        array = np.asarray(np.nan if isinstance(value, bool) else value, dtype=float).ravel()
    except (TypeError, ValueError):
        raise FFEngineError(f"{key}={value!r} is not a number") from None
    if array.size not in sizes:
        hint = "; write decimals with a point, not a comma" if array.size == 2 * sizes[0] else ""
        raise FFEngineError(f"{key} has {array.size} values, expected {' or '.join(map(str, sizes))}{hint}")
    if not np.isfinite(array).all():
        raise FFEngineError(f"{key} is not finite; remove the frame, or that label")
    if label in ("stress", "virial") and array.size == 9:
        array = full_3x3_to_voigt_6_stress(array.reshape(3, 3))
    return array.reshape(n_atoms if label in _PER_ATOM else 1, -1)


def _cross_check(stress_key: str, stress: np.ndarray, virial_key: str, from_virial: np.ndarray) -> None:
    if np.abs(stress - from_virial).max() > 0.01 * np.abs(from_virial).max() + 1e-6:
        raise FFEngineError(
            f"{stress_key} and {virial_key} disagree: the virial should be -stress × volume, with tension positive. "
            "Declare stress_unit, or remove the one that is wrong."
        )
