"""I-ReaxFF as a reference. It runs in an environment of its own, which ``.ci/irff`` makes."""

import json
import subprocess
import tempfile
from pathlib import Path

import ase.io
import numpy as np

import ffengine
from tests.support import peer_program


def evaluate(jobs, precision):
    """For each (library file, frames), each frame's terms and ``energy``."""
    program = peer_program("irff-python")
    with tempfile.TemporaryDirectory() as folder:
        arguments = [precision]
        for index, (library, frames) in enumerate(jobs):
            ase.io.write(path := Path(folder) / f"{index}.traj", frames)
            arguments += [Path(library).resolve(), path]
        runner = Path(__file__).with_name("irff_runner.py")
        done = subprocess.run([program, runner, *arguments], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def differences(jobs, precision):
    """For each (library file, frames), the largest difference of each term from I-ReaxFF's, in eV per atom."""
    largest = []
    for (library, frames), theirs in zip(jobs, evaluate(jobs, precision), strict=True):
        out, sizes = ffengine.load(library).evaluate(frames, forces=False), [len(atoms) for atoms in frames]
        ours = out["terms"] | {"energy": out["energy"]}
        largest.append(
            {name: np.abs((ours[name].numpy() - [x[name] for x in theirs]) / sizes).max() for name in theirs[0]}
        )
    return largest
