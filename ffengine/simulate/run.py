"""A whole run of dynamics: its records, its files, and resuming it."""

from __future__ import annotations

import csv
import hashlib
import time
from dataclasses import dataclass, field
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from ase import Atoms
from pydantic import Field

from ffengine.core.batch import total_charge
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import write_atomically
from ffengine.simulate import formats
from ffengine.simulate.dynamics import Dynamics, Lower, MDSettings
from ffengine.simulate.folder import FINAL, LOG, PLOT, REMEDY, SPECIES, Folder
from ffengine.simulate.molecules import species
from ffengine.simulate.working import NAME, Model, Progress, can_react

_STEPS_UNSEEN = 10  # between looks at the clock
_SECONDS_UNSAVED = 1.0  # a checkpoint that falls sooner after the last is not written


class RunSettings(MDSettings):
    interval: Annotated[int, Field(ge=1)] = 100  # steps between records
    checkpoint: Annotated[int, Field(ge=1)] = 500  # steps between the points from which a run can resume
    trajectory: Annotated[Literal["extxyz", "dcd", "none"], Lower] = "extxyz"


@dataclass
class MDResult:
    atoms: Atoms  # the last frame, with its momenta
    log: dict[str, np.ndarray]  # one value per record; the names end in their units
    species: dict[str, np.ndarray]  # the count of each formula at each record, unless the model's bonds are fixed
    frames: list[Atoms] = field(default_factory=list)  # the records, unless they went to a folder

    @property
    def drift(self) -> float:
        """The slope of the conserved energy, in meV per atom and ps."""
        if "conserved_eV" not in self.log or len(self.log["step"]) < 2:
            return float("nan")
        energies = self.log["conserved_eV"]
        return float(np.polyfit(self.log["time_fs"], energies - energies[0], 1)[0] * 1e6 / len(self.atoms))

    def __str__(self) -> str:
        later = {name: values[len(values) // 2 :].mean() for name, values in self.log.items()}
        lines = [
            f"{self.atoms.info['step']} steps, {self.atoms.info['time_fs'] / 1000:g} ps. Means of the second half:"
        ]
        lines += [f"  {name:<16}{value:.8g}" for name, value in list(later.items())[2:]]
        if np.isfinite(self.drift):
            lines.append(f"The conserved energy drifts by {self.drift:.2g} meV per atom and ps.")
        last = sorted(((counts[-1], formula) for formula, counts in self.species.items() if counts[-1]), reverse=True)
        if last:
            lines.append("Species at the end: " + ", ".join(f"{count} {formula}" for count, formula in last[:12]))
        return "\n".join(lines)


def md(
    model: Model,
    atoms: Atoms,
    steps: int,
    *,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> MDResult:
    """Run dynamics on a copy of the structure. ``settings`` are those of ``RunSettings``, such as ``ensemble="npt"``.

    With ``out``, records go to that folder, and the same call again resumes the run or, with more steps, extends it.
    """
    if not isinstance(steps, Integral) or steps < 0:
        raise FFEngineError(f"steps must be a whole number, zero or more, got {steps!r}")
    run = _Run(model, atoms, settings, None if out is None else Folder(Path(out)))
    if run.folder is None:
        run.record()
        run.advance_to(steps, Progress(progress))
        return run.result()
    with run.folder.claimed():
        finished = run.open(run.folder, steps, overwrite)
        run.advance_to(steps, Progress(progress))
        result = run.result()
        if not finished:
            from ffengine.simulate.plots import png, run_figure

            write_atomically(run.folder.path / FINAL, formats.extxyz([result.atoms]))
            write_atomically(run.folder.path / PLOT, png(run_figure(result.log, result.species)))
            run.folder.commit(run.state() | {"finished": True})
    return result


class _Run:
    def __init__(self, model: Model, atoms: Atoms, settings: dict[str, Any], folder: Folder | None):
        self.settings, self.folder = RunSettings.checked(settings), folder
        self.dynamics = Dynamics(model, atoms, **{k: v for k, v in settings.items() if k in MDSettings.model_fields})
        self._reactive, self._trajectory = can_react(model), f"trajectory.{self.settings.trajectory}"
        self._rows: list[dict[str, float]] = []
        self._species: list[tuple[int, str, int]] = []  # step, formula, count
        self._frames: list[Atoms] = []
        moving = self.dynamics.atoms
        arrays = [atoms.numbers.astype(np.int64), atoms.positions, atoms.cell.array, atoms.pbc, atoms.get_masses()]
        arrays += [atoms.get_momenta(), np.array([total_charge(atoms, NAME), self.dynamics.degrees_of_freedom])]
        self._identity = {
            "settings": self.settings.model_dump() | {"timestep": self.dynamics.timestep},
            "structure": hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest(),
            "first_forces": moving.get_forces(apply_constraint=False),
            "first_energy": moving.get_potential_energy(),
        }

    def state(self) -> dict[str, Any]:
        return self.dynamics.state() | self._identity

    def open(self, folder: Folder, steps: int, overwrite: bool) -> bool:
        """Start in the folder or resume from it; True if it already holds these steps, with all their files."""
        state = None if overwrite else folder.read_checkpoint()
        if state is None:
            names = [LOG] + [SPECIES] * self._reactive + [self._trajectory] * (self.settings.trajectory != "none")
            folder.begin(self.state(), names)
        else:
            self._check_same(state, folder, steps)
            folder.rewind(state)
            if state["step"]:
                self.dynamics.restore(state)
        if folder.is_empty(LOG):
            self.record()
        else:
            self._read_records(folder.path)
        whole = all((folder.path / name).exists() for name in (FINAL, PLOT))
        return bool(state and state.get("finished") and state["step"] == steps and whole)

    def advance_to(self, steps: int, progress: Progress) -> None:
        dynamics, settings, first, saved = self.dynamics, self.settings, self.dynamics.step, time.monotonic()
        while dynamics.step < steps:
            ahead = (each - dynamics.step % each for each in (settings.interval, settings.checkpoint))
            dynamics.advance(min(_STEPS_UNSEEN, steps - dynamics.step, *ahead))
            if dynamics.step % settings.interval == 0:
                self.record()
            if self.folder and dynamics.step % settings.checkpoint == 0 and dynamics.step < steps:
                dynamics.restore(dynamics.state())  # as a resumed run would
                if time.monotonic() - saved >= _SECONDS_UNSAVED:
                    self.folder.commit(self.state())
                    saved = time.monotonic()
            if progress.due:
                now = dynamics.observe()
                text = f"step {dynamics.step} of {steps}: {now['temperature_K']:.0f} K, {now['potential_eV']:.4f} eV"
                progress.show(text, (dynamics.step - first) / (steps - first))

    def record(self) -> None:
        row, frame, folder = self.dynamics.observe(), self.dynamics.frame(), self.folder
        counts = species(frame, self.dynamics.model) if self._reactive else {}
        found = [(self.dynamics.step, formula, count) for formula, count in counts.items()]
        self._rows.append(row)
        self._species += found
        if folder is None:
            self._frames += [frame] * (self.settings.trajectory != "none")
            return
        if self.settings.trajectory == "extxyz":
            folder.append(self._trajectory, formats.extxyz([frame]))
        elif self.settings.trajectory == "dcd":
            header = formats.dcd_header(frame, self.settings.interval, self.dynamics.timestep)
            folder.append(self._trajectory, header * folder.is_empty(self._trajectory) + formats.dcd_frame(frame))
        if self._reactive:
            folder.append(SPECIES, _lines([("step", "formula", "count")] * folder.is_empty(SPECIES) + found))
        folder.append(LOG, _lines([row.keys()] * folder.is_empty(LOG) + [row.values()]))

    def result(self) -> MDResult:
        log = {name: np.array([row[name] for row in self._rows], float) for name in self._rows[0]}
        counts: dict[str, np.ndarray] = {}
        for step, formula, count in self._species:
            if formula not in counts:
                counts[formula] = np.zeros(len(self._rows), int)
            counts[formula][step // self.settings.interval] = count
        return MDResult(self.dynamics.frame(), log, counts, self._frames)

    def _read_records(self, path: Path) -> None:
        rows = csv.DictReader((path / LOG).read_text().splitlines())
        self._rows = [{name: float(value) for name, value in row.items()} for row in rows]
        lines = (path / SPECIES).read_text().splitlines()[1:] if self._reactive else []
        self._species = [(int(step), formula, int(count)) for step, formula, count in csv.reader(lines)]

    def _check_same(self, state: dict[str, Any], folder: Folder, steps: int) -> None:
        """A model is known by its first energy and forces, to a tolerance that another machine meets."""
        ours = self._identity
        changed = [f"{name} {was}" for name, was in state["settings"].items() if ours["settings"].get(name) != was]
        if state["structure"] != ours["structure"]:
            changed = ["another starting structure"]
        elif not all(np.allclose(state[x], ours[x], rtol=1e-7, atol=1e-4) for x in ("first_forces", "first_energy")):
            changed = ["another model"]
        if changed or state["step"] > steps:
            what = ", ".join(changed) or f"{state['step']} steps, more than {steps}"
            raise FFEngineError(f"{folder.path} holds a run with {what}. {REMEDY}")


def _lines(rows: list[Any]) -> str:
    return "".join(",".join(map(str, row)) + "\n" for row in rows)
