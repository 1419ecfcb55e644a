"""ReaxFF in LAMMPS: ready-to-run inputs, and a term-by-term comparison."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, covalent_radii

from ffengine.core.batch import frame_names, total_charge
from ffengine.core.units import KCAL_PER_MOL
from ffengine.engines import lammps
from ffengine.engines.comparison import Comparison, Deviation
from ffengine.parsers import Library
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import write_together
from ffengine.parsers.saving import checked_text
from ffengine.reaxff import ReaxFF

# Our terms by their place in the output of `compute pair reaxff`.
_TERMS = {
    1: "bond", 2: "over_coordination + under_coordination", 3: "lone_pair", 5: "angle", 6: "penalty", 7: "coalition",
    8: "hydrogen_bond", 9: "torsion", 10: "conjugation", 11: "van_der_waals", 12: "coulomb", 14: "polarization",
}  # fmt: skip
ENERGY_TOLERANCE, FORCE_TOLERANCE, CHARGE_TOLERANCE = 1e-6, 1e-5, 1e-6  # eV/atom, eV/Å, e
SAFE_CELL_HEIGHT = 10.0  # Å; in thinner cells LAMMPS drops some interactions of an atom with its own images
INPUT_FILES = ("ffield", "data.lammps", "in.lammps")

_TIGHT_TOLERANCE = {"qeq": 1e-11, "acks2": 1e-18}  # the errors of its ACKS2 charges go as the root of this
_DIVERGED_CHARGE = 100.0  # e
_ROOMY_LISTS = "safezone 2 mincap 200 minhbonds 200"


def setup_script(
    model: ReaxFF, box: lammps.Box, data_file: str, charge_tolerance: float | None, control_file: str = "NULL"
) -> str:
    """Commands up to the point where a run can start. Without a ``charge_tolerance``, charges stay as in the data."""
    lower, upper = model.taper_radii
    equilibrate = model.equilibrates_charges and charge_tolerance is not None
    dispersion = " lgvdw yes" * ("low_gradient_atoms" in model.loaded)
    lines = [
        "units real",
        "atom_style charge",
        box.boundary,
        f"read_data {data_file}",
        f"pair_style reaxff {control_file} checkqeq {'yes' if equilibrate else 'no'} {_ROOMY_LISTS}{dispersion}",
        f"pair_coeff * * ffield {' '.join(elements_of(box.atoms))}",
    ]
    if equilibrate:
        style = f"{model.charge_model}/reaxff"
        lines.append(f"fix charges all {style} 1 {lower!r} {upper!r} {charge_tolerance} reaxff maxiter 1000")
    return "\n".join(lines) + "\n"


def _require_classical(model: ReaxFF) -> None:
    if model.is_nn:
        raise FFEngineError(
            f"LAMMPS cannot evaluate {model.library.name}, a ReaxFF-nn library. Export it as JSON for I-ReaxFF, or "
            "run it through model.calculator()."
        )


def elements_of(atoms: Atoms) -> list[str]:
    return [symbol for symbol, _ in lammps.atom_types(atoms)]


def safe_supercell(atoms: Atoms) -> Atoms:
    """The structure in a compact cell, repeated until LAMMPS evaluates it fully."""
    boxed = lammps.Box.around(atoms).atoms
    inverse_heights = np.linalg.norm(boxed.cell.reciprocal(), axis=1)
    return boxed.repeat(np.where(atoms.pbc, np.ceil(SAFE_CELL_HEIGHT * inverse_heights), 1).astype(int))


def write_inputs(model: ReaxFF, atoms: Atoms, folder: Path) -> Atoms:
    """Write ``ffield``, ``data.lammps`` and ``in.lammps``; return the structure written, which may be a supercell."""
    _require_classical(model)
    if total_charge(atoms, "the structure"):
        raise FFEngineError("LAMMPS makes every structure neutral, but this one has a net charge")
    box = lammps.Box.around(safe_supercell(atoms))
    charges = model.evaluate(box.atoms, forces=False)["charges"].numpy(force=True)
    texts = (
        checked_text(model.export_library(), "ffield", folder / "ffield"),
        box.data_file(elements_of(atoms), charges),
        setup_script(model, box, "data.lammps", 1e-6) + "\n" + lammps.dynamics(0.25, 25, 1000),
    )
    write_together({folder / name: text for name, text in zip(INPUT_FILES, texts, strict=True)})
    return box.atoms


def evaluate(library: Library, frames: Sequence[Atoms], charges: Sequence[np.ndarray] | None = None) -> list[dict]:
    """LAMMPS's ``terms``, ``forces`` and ``charges`` for each frame as it is, in eV, Å and e.

    LAMMPS cannot equilibrate to a net charge, so a charged frame is evaluated at its given ``charges``.
    """
    model, boxes, script = ReaxFF(library), [lammps.Box.around(atoms) for atoms in frames], ""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        library.save_ffield(folder / "ffield")
        for index, (atoms, box) in enumerate(zip(frames, boxes, strict=True)):
            given = charges[index] if charges and total_charge(atoms, f"frame {index}") else None
            if given is not None and model.charge_model == "acks2":
                raise FFEngineError(f"frame {index} has a net charge, for which LAMMPS has no ACKS2 energy")
            data = box.data_file(elements_of(atoms), np.zeros(len(atoms)) if given is None else given)
            (folder / f"data.{index}").write_text(data)
            tolerance = _TIGHT_TOLERANCE.get(model.charge_model) if given is None else None
            script += setup_script(model, box, f"data.{index}", tolerance) + _single_point(index)
        lammps.run(folder, script)
        return [_read_single_point(folder, index, box) for index, box in enumerate(boxes)]


def _single_point(index: int) -> str:
    values = " ".join(f"$(c_terms[{place}]:%.17g)" for place in _TERMS)
    return f"""compute terms all pair reaxff
thermo_style custom pe c_terms[*]
run 0 post no
print "{values}" file terms.{index} screen no
write_dump all custom atoms.{index} q fx fy fz modify sort id format float %.17g
clear
"""


def _read_single_point(folder: Path, index: int, box: lammps.Box) -> dict[str, Any]:
    per_atom = np.loadtxt(folder / f"atoms.{index}", skiprows=9, ndmin=2)
    if not np.abs(per_atom[:, 0]).max() < _DIVERGED_CHARGE:
        raise FFEngineError(f"LAMMPS's charge solver diverged on frame {index}; compare on another structure")
    return {
        "terms": dict(zip(_TERMS.values(), np.loadtxt(folder / f"terms.{index}") * KCAL_PER_MOL, strict=True)),
        "charges": per_atom[:, 0],
        "forces": box.prism.vector_to_ase(per_atom[:, 1:]) * KCAL_PER_MOL,
    }


def compare(model: ReaxFF, library: Library, frames: Sequence[Atoms] | None = None) -> Comparison:
    """The largest differences between a model and LAMMPS with ``library``, on ``frames`` or on random clusters."""
    _require_classical(model)
    fixed_charges = copy.deepcopy(model).double()
    fixed_charges.charge_response = False
    frames = list(frames or random_clusters(model))
    model.evaluate(frames, forces=False)  # bad structures get our message, not LAMMPS's
    cells = [safe_supercell(atoms) for atoms in frames]
    for atoms, cell, name in zip(frames, cells, frame_names(len(frames)), strict=True):
        cell.info["total_charge"] = total_charge(atoms, name) * len(cell) / len(atoms)
    ours = [fixed_charges.evaluate(cell) for cell in cells]
    theirs = evaluate(library, cells, [out["charges"].numpy(force=True) for out in ours])
    pairs = list(zip(ours, theirs, strict=True))
    deviations = {}
    for term in _TERMS.values():
        gaps = [
            (sum(a["terms"][part].item() for part in term.split(" + ")) - b["terms"][term]) / len(b["charges"])
            for a, b in pairs
        ]
        deviations[term] = Deviation(np.abs(gaps).max(), ENERGY_TOLERANCE, "eV/atom")
    for quantity, tolerance, unit in (("forces", FORCE_TOLERANCE, "eV/Å"), ("charges", CHARGE_TOLERANCE, "e")):
        gaps = [np.abs(a[quantity].numpy(force=True) - b[quantity]).max() for a, b in pairs]
        deviations[quantity] = Deviation(np.max(gaps), tolerance, unit)
    return Comparison("LAMMPS", len(frames), deviations)


def random_clusters(model: ReaxFF, count: int = 12, size: int = 20, seed: int = 0) -> list[Atoms]:
    """Branched clusters at about covalent distances, each of elements whose pairs all have bond parameters."""
    rng, bonded = np.random.default_rng(seed), {frozenset(key) for key in model.loaded["bonds"].keys}
    real = [symbol for symbol in model.elements if atomic_numbers.get(symbol, 0)]
    clusters = []
    for _ in range(count):
        elements: list[str] = []
        for symbol in rng.permutation(real):
            if len(elements) < 4 and all(frozenset({symbol, other}) in bonded for other in [*elements, symbol]):
                elements.append(str(symbol))
        numbers = rng.choice([atomic_numbers[symbol] for symbol in elements], size)
        radii, positions = covalent_radii[numbers].clip(min=0.45), np.zeros((1, 3))
        while (new := len(positions)) < size:
            anchor, direction = rng.integers(new), rng.normal(size=3)
            length = (radii[anchor] + radii[new]) * rng.uniform(0.85, 1.25)
            candidate = positions[anchor] + length * direction / np.linalg.norm(direction)
            room = np.linalg.norm(positions - candidate, axis=1) / (radii[:new] + radii[new])
            if (np.delete(room, anchor) > 1.3).all():
                positions = np.vstack([positions, candidate])
        clusters.append(Atoms(numbers, positions))
    return clusters
