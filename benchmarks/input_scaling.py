"""Reading, typing and exporting at two sizes, a factor of ten apart: CPU time and peak memory must grow by 12 at most.

Usage: python benchmarks/input_scaling.py [JOB...]
Each size runs in a forked process, after a small run that pays for imports. Memory is the growth of that process.
"""

from __future__ import annotations

import gc
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import molecule

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import ffengine
from ffengine.opls.reading import read_molecules, read_structures
from ffengine.parsers.geo import read_geo
from ffengine.parsers.trainset import read_trainset
from tests.parsers.formats import GEO, samples

MOST_GROWTH = 12
Job = Callable[[], object]

model = cache(ffengine.load)


def written(name: str, text: str) -> Path:
    Path(name).write_text(text)
    return Path(name)


def library(n: int) -> Path:
    rows = "".join(f"1.0 1 a{i} b{i} 1.{i} 300\n" for i in range(n))
    text = samples()["library.frc"].replace("@units R0 nm\n", "@units R0 nm\n" + rows)
    return written("big.frc", text)


def read_json(n: int) -> Job:
    _in_child(lambda: ffengine.read_library(library(n)).save_json("big.json"))
    return partial(ffengine.read_library, "big.json")


def read_and_save(n: int) -> Job:
    path = library(n)
    return lambda: ffengine.read_library(path).save_frc("saved.frc")


def training_set(n: int) -> Job:
    geo = written("geo", "".join(GEO.replace("DESCRP ", f"DESCRP {i}") for i in range(n // 3 + 1)))
    lines = "".join(f"1.0 + {i // 3}pulled/1 - {i // 3}Anion/1 2.5\n" for i in range(n))
    return lambda: read_trainset(written("trainset.in", f"ENERGY\n{lines}ENDENERGY\n"), read_geo(geo))


def frames(name: str, n: int) -> Job:
    return partial(read_structures, written(name, samples()[name] * (n // 2)))


def liquid(n: int) -> Atoms:
    """A row of n / 100 layers of 100 ethanol molecules."""
    one = molecule("CH3CH2OH", cell=[6, 6, 6], pbc=True)
    return one.repeat((10, 10, max(n // 100, 4)))


def box_file(name: str, n: int) -> Job:
    liquid(n).write(name)
    return lambda: model("oplsaa").typer(read_structures(name)[0])


def type_mapped(n: int) -> Job:
    typer = model("oplsaa").typer
    return partial(typer, typer(liquid(n)).mixture.mapped_smiles())


def type_list(n: int) -> Job:
    rng, parts = np.random.default_rng(n), ["C", "C(C)", "CO", "C(=O)", "CN(C)", "c1ccc(cc1)", "CS", "C(F)"]
    path = written("list.smi", "".join("C" + "".join(rng.choice(parts, 6)) + "C\n" for _ in range(n)))
    typer = model("oplsaa").typer
    return lambda: sum(len(typer(record.mixture()).types) for record in read_molecules(path))


def export(engine: str, n: int) -> Job:
    from ffengine.engines import opls

    return partial(opls.write_inputs, model("oplsaa"), liquid(n), engine, "out")


JOBS: dict[str, tuple[int, Callable[[int], Job]]] = {
    "read .frc rows": (5000, lambda n: partial(ffengine.read_library, library(n))),
    "read JSON rows": (3000, read_json),
    "read and save .frc rows": (3000, read_and_save),
    "read geo structures and trainset lines": (600, training_set),
    "read XYZ frames": (1000, partial(frames, "ion.xyz")),
    "read SDF molecules": (400, partial(frames, "ion.sdf")),
    "read MOL2 molecules": (400, partial(frames, "ion.mol2")),
    "type molecules of a PDB box": (1000, partial(box_file, "box.pdb")),
    "type molecules of a CIF box": (400, partial(box_file, "box.cif")),
    "type molecules of one mapped SMILES": (500, type_mapped),
    "type a list of unlike SMILES": (60, type_list),
    **{f"export molecules to {name}": (400, partial(export, name)) for name in ("lammps", "gromacs", "openmm")},
}


def _in_child(job: Job) -> tuple[float, float]:
    def measure() -> None:
        gc.freeze()  # or the collector's passes over torch's objects count towards the job
        before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
        job()
        sender.send((time.process_time() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024))

    receiver, sender = get_context("fork").Pipe(duplex=False)
    child = get_context("fork").Process(target=measure)
    child.start()
    child.join()
    return (np.nan, np.nan) if child.exitcode else receiver.recv()


def main(*names: str) -> bool:
    print("| Job | Size | Seconds | Tenfold | Ratio | MB | Tenfold |\n|---|---|---|---|---|---|---|")
    failed = False
    for name, (size, prepare) in JOBS.items():
        if not names or any(part in name for part in names):
            prepare(10)()
            (seconds, memory), (more_seconds, more_memory) = (_in_child(prepare(n)) for n in (size, 10 * size))
            ratio = more_seconds / seconds
            times = f"{seconds:.2f} | {more_seconds:.2f} | {ratio:.1f}"
            print(f"| {name} | {size:,} | {times} | {memory:.0f} | {more_memory:.0f} |")
            failed |= not (ratio <= MOST_GROWTH and more_memory <= MOST_GROWTH * memory)
    return failed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        sys.exit(main(*sys.argv[1:]))
