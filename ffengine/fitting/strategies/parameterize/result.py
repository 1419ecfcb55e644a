"""What parameterize gives back, and the files it writes."""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from ffengine.engines.opls import ENGINES
from ffengine.fitting.strategies.parameterize.lessons import Lessons
from ffengine.fitting.strategies.parameterize.refitting import profile_error
from ffengine.opls import OPLS
from ffengine.opls.extension import overlay_files
from ffengine.opls.lookup import KCAL_PER_MOL
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import write_together
from ffengine.parsers.tables import ParameterTable
from ffengine.simulate import Scan
from ffengine.simulate.formats import extxyz

METRICS_FORMAT_VERSION = 1
RESULT_FILES = ("overlay.frc", "molecule.extxyz", "scans.extxyz", "metrics.json", "report.html")
ENGINE_PLACES = {"openmm": "openmm/system.xml", "lammps": "lammps", "gromacs": "gromacs"}


def refuse_to_replace(folder: Path, overwrite: bool) -> None:
    for path in (folder / name for name in (*RESULT_FILES, *ENGINE_PLACES) if not overwrite):
        if path.exists():
            raise FFEngineError(f"{path} already exists. Choose another folder, or use --overwrite (overwrite=True).")


@dataclass(frozen=True)
class Profile:
    """One relaxed scan by the teacher, and by the force field before and after."""

    teacher: Scan
    before: Scan
    after: Scan

    def errors(self) -> dict[str, float]:
        """RMSE against the teacher in kcal/mol, less the mean difference."""
        scans = {"before": self.before, "after": self.after}
        return {name: profile_error(own, self.teacher) / KCAL_PER_MOL for name, own in scans.items()}


@dataclass(frozen=True)
class Parameterization:
    model: OPLS  # with the molecule's own rows
    base: OPLS
    teacher: str
    lessons: Lessons
    profiles: list[Profile]
    start: dict[str, ParameterTable]
    seconds: float

    @property
    def atoms(self) -> Atoms:
        """The lowest conformer found, at the teacher's geometry."""
        return self.lessons.lowest

    @cached_property
    def metrics(self) -> dict[str, Any]:
        typed, bent = self.base.typer(self.atoms), self.lessons.bent
        forces = np.concatenate([atoms.get_forces() for atoms in bent])
        return {
            "format_version": METRICS_FORMAT_VERSION,
            "smiles": typed.smiles,
            "teacher": self.teacher,
            "library": self.base.library.name,
            "seconds": self.seconds,
            "torsion_rmse_kcal_mol": [{"atoms": each.teacher.indices, **each.errors()} for each in self.profiles],
            "force_rmse": {
                name: float(np.sqrt(np.mean((model.evaluate(bent)["forces"].numpy(force=True) - forces) ** 2)))
                for name, model in (("before", self.base), ("after", self.model))
            },
            "estimates": typed.gaps,
        }

    def __str__(self) -> str:
        def line(name: str, errors: dict[str, float]) -> str:
            return f"{name:<36}{errors['before']:>8.2f}{errors['after']:>8.2f}"

        lines = [f"{self.metrics['smiles']}: {len(self.changes)} values fitted to {self.teacher}"]
        lines.append(f"{'RMSE against the teacher':<36}{'before':>8}{'after':>8}")
        lines += [
            line(f"torsion {'-'.join(map(str, x.teacher.indices))} (kcal/mol)", x.errors()) for x in self.profiles
        ]
        return "\n".join([*lines, line("forces near the minimum (eV/Å)", self.metrics["force_rmse"])])

    @cached_property
    def changes(self) -> list[tuple[str, str, str, float, float, str]]:
        """Table, row, column, start, fitted value and unit, with energies in kcal/mol."""
        found: list[Any] = []
        for name, old in self.start.items():
            new = self.model.loaded.get(name, old)
            place = {key: row for row, key in enumerate(new.keys)}
            values = new.values[[place[key] for key in old.keys]]
            for row, column in np.argwhere(~np.isclose(values, old.values, rtol=1e-9, atol=1e-12)):
                unit = old.units[column]
                both = np.array([old.values[row, column], values[row, column]]) / (KCAL_PER_MOL if "eV" in unit else 1)
                found.append(
                    (name, " ".join(old.keys[row]), old.columns[column], *both, unit.replace("eV", "kcal/mol"))
                )
        return found

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> None:
        """Write the overlay and its base, the structures, inputs for each engine that can take them, and the report."""
        refuse_to_replace(folder := Path(folder), overwrite)
        contents = overlay_files(self.model.library, folder / "overlay.frc", self.base.library)
        system, left_out = self.model.system(self.atoms), {}
        for engine, place in ENGINE_PLACES.items():
            try:
                contents |= ENGINES[engine].files(system, folder / place)
            except FFEngineError as error:
                left_out[engine] = str(error)
        contents[folder / "molecule.extxyz"] = extxyz([self.atoms])
        contents[folder / "scans.extxyz"] = extxyz([x for each in self.profiles for x in each.teacher.frames])
        contents[folder / "metrics.json"] = json.dumps(self.metrics | {"engines_left_out": left_out}, indent=2) + "\n"
        contents[folder / "report.html"] = self._report(left_out)
        write_together(contents)

    def _report(self, left_out: dict[str, str]) -> str:
        import jinja2

        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
        pictures = [_profile_picture(profile) for profile in self.profiles]
        drawing = _drawing(self.atoms.info["mapped_smiles"])
        return template.render(result=self, metrics=self.metrics, pictures=pictures, drawing=drawing, left_out=left_out)


def _profile_picture(profile: Profile) -> str:
    from ffengine.simulate.plots import png, profile_figure

    teacher = profile.teacher
    curves = {
        name: (scan.energies + np.mean(teacher.energies - scan.energies)) / KCAL_PER_MOL
        for name, scan in vars(profile).items()
    }
    return _embedded("png", png(profile_figure(teacher.label, teacher.values, curves, "kcal/mol")))


def _drawing(mapped_smiles: str) -> str:
    """The molecule with its atoms numbered from 0."""
    from rdkit import Chem
    from rdkit.Chem.Draw import rdMolDraw2D

    mol = Chem.MolFromSmiles(mapped_smiles, sanitize=False)
    Chem.SanitizeMol(mol)
    for atom in mol.GetAtoms():
        atom.SetProp("atomNote", str(atom.GetAtomMapNum() - 1))
        atom.SetAtomMapNum(0)
    canvas = rdMolDraw2D.MolDraw2DSVG(640, 360)
    rdMolDraw2D.PrepareAndDrawMolecule(canvas, mol)
    canvas.FinishDrawing()
    return _embedded("svg+xml", canvas.GetDrawingText().encode())


def _embedded(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
