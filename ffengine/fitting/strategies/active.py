"""Active learning: run dynamics with a fitted field, have a teacher label where it went, and fit again."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms

from ffengine.core.potential import Potential
from ffengine.fitting.config import ActiveOptions, DataOptions
from ffengine.fitting.data.dataset import Dataset, closest_contact, read_dataset
from ffengine.fitting.data.frames import labelled
from ffengine.fitting.results.result import FitResult
from ffengine.fitting.strategies.anchoring import anchor_for
from ffengine.fitting.strategies.job import Job
from ffengine.fitting.strategies.novelty import least_like
from ffengine.fitting.strategies.stages import LABELLED_FRAMES, Stages
from ffengine.fitting.strategies.teacher import Teacher
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import write_atomically
from ffengine.parsers.xyz import xyz_frames
from ffengine.properties import health
from ffengine.properties.phases import dimer
from ffengine.runs import ranks
from ffengine.simulate import Dynamics

RUNS, SAMPLES = 4, 50  # in a round; of each run
THERMOSTAT_TIME = 25.0  # fs; short, so that a short run reaches its temperature
KNOWN_ATOMS = 20_000  # of the data, that new frames are compared with
CORE_POINTS = (1.0, 1.2)  # where a faulty dimer is labelled, in units of the health check's core


def fit_actively(model: Potential, teacher: Any, job: Job) -> FitResult:
    """Every fit starts from the given model, so that its bounds, its prior and its anchor keep their meaning."""
    config, training, say = job.config, job.data.training.frames, job.say
    if not training:
        raise FFEngineError("a teacher is for a ReaxFF model that is fitted to labelled structures")
    teacher, options, added = Teacher(teacher, training), config.active, Dataset([])
    stages = Stages(model, job)
    each = config.model_copy(update={"max_time": config.max_time and config.max_time / (options.rounds + 1)})
    for number in range(1, options.rounds + 2):
        own = replace(job, config=each, data=job.data.with_frames(added))
        result = stages.run(number, model, own, anchor_for(model, own))
        if number > options.rounds:
            break
        path, rng = stages.path(number + 1, LABELLED_FRAMES), np.random.default_rng([config.seed, number])
        if stages.holds(number + 1, LABELLED_FRAMES):
            new = ranks.from_leader(partial(read_dataset, str(path)))
        else:
            say(f"Round {number} of {options.rounds}: {options.picoseconds:g} ps at {options.kelvin:g} K")
            frames = partial(_frames_to_label, result.model, training, added, options, rng)
            new = ranks.from_leader(partial(_labelled_and_saved, teacher, frames, path, number))
        say(f"The teacher labelled {len(new)} frames")
        added += new
    result.notes.append(f"The teacher labelled {len(added)} of the training frames, in {options.rounds} rounds.")
    result.extra_files["active.extxyz"] = _as_text([_with_labels(frame) for frame in added])
    return result


def _labelled_and_saved(teacher: Teacher, choose: Any, path: Path | None, number: int) -> Dataset:
    """The frames are read back from their text, so that a resumed fit sees the same digits."""
    chosen = choose()
    frames = [frame for frame in map(teacher.label, chosen) if frame is not None]
    if not frames:
        raise FFEngineError(
            f"round {number} gave no labelled frame: "
            + (f"the teacher failed on all {len(chosen)}" if chosen else "the dynamics could not start from the data")
        )
    text, name = _as_text(frames), str(path or f"round {number}")
    if path is not None:
        write_atomically(path, text)
    return Dataset(labelled(x, f"{name}, frame {i}", DataOptions()) for i, x in enumerate(xyz_frames(text, name)))


def _as_text(frames: list[Atoms]) -> str:
    text = io.StringIO()
    ase.io.write(text, frames, format="extxyz")
    return text.getvalue()


def _with_labels(frame: Any) -> Atoms:
    atoms = frame.atoms.copy()
    atoms.arrays["forces"] = frame.labels["forces"]
    atoms.info |= {"energy": frame.labels["energy"].item()} if "energy" in frame.labels else {}
    return atoms


def _frames_to_label(
    model: Potential, training: Dataset, added: Dataset, options: ActiveOptions, rng: np.random.Generator
) -> list[Atoms]:
    """Up to half are where the field failed; the rest are the least like the data."""
    known = (training[:: 1 + training.sizes.sum() // KNOWN_ATOMS] + added).structures
    candidates, failures = [], list(_faulty_dimers(model, health.examples_of(known)))
    for start in _starts(training, rng):
        frames, failed = _explore(model, start, options, int(rng.integers(2**31)))
        failures += frames[-1:] * failed
        candidates += frames
    failures = failures[: (options.frames + 1) // 2]
    return failures + [
        candidates[i] for i in least_like([*known, *failures], candidates, options.frames - len(failures))
    ]


def _starts(training: Dataset, rng: np.random.Generator) -> list[Atoms]:
    """Random frames, of as many formulas as there are runs, that are quick to run."""
    limit = max(health.MOST_ATOMS, training.sizes[training.sizes > 1].min(initial=10**9) * (training.sizes.max() > 1))
    order = [place for place in rng.permutation(len(training)) if 1 < training.sizes[place] <= limit]
    unlike = dict.fromkeys({training.outlines[place].formula: place for place in order}.values())
    starts = []
    for frame in training.take(np.resize([*dict.fromkeys([*unlike, *order[:RUNS]])], RUNS * bool(order))):
        starts.append(Atoms(frame.atoms.numbers, frame.atoms.positions, cell=frame.atoms.cell, pbc=frame.atoms.pbc))
        starts[-1].info = {key: frame.atoms.info[key] for key in ("total_charge", "spin") if key in frame.atoms.info}
    return starts


def _explore(model: Potential, start: Atoms, options: ActiveOptions, seed: int) -> tuple[list[Atoms], bool]:
    """Frames of one run, and whether it failed: it blew up, lost energy, or drove atoms into each other's cores."""
    frames: list[Atoms] = []
    try:
        run = Dynamics(model, start, temperature=options.kelvin, thermostat_time=THERMOSTAT_TIME, seed=seed)
        n_steps, first = max(1, round(1000 * options.picoseconds / RUNS / run.timestep)), run.observe()["conserved_eV"]
        for steps in np.diff(np.linspace(0, n_steps, min(SAMPLES, n_steps) + 1).round().astype(int)):
            run.advance(int(steps))
            if closest_contact(run.atoms) < health.CORE / 1.2:
                return frames, True
            frames.append(start.copy())
            frames[-1].positions = run.atoms.positions
            if abs(run.observe()["conserved_eV"] - first) > health.LARGEST_DRIFT * len(start):
                return frames, True
    except FFEngineError:
        return frames, True
    return frames, False


def _faulty_dimers(model: Potential, structures: list[Atoms]) -> Iterator[Atoms]:
    for pair, deepest in health.deepest_points(model, health.pairs_in(structures)).items():
        if deepest is not None and deepest < health.CORE:
            yield from (dimer(pair, point * health.CORE) for point in CORE_POINTS)
