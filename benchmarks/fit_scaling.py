"""CPU time and peak memory of fit and score on ten times the frames, from a file and streamed from a database.

    python benchmarks/fit_scaling.py [--frames 2000]

Memory is the peak of the whole process. Exits with 1 if ten times the frames cost over twelve times the time or
memory, or if the streamed job's memory grows as much as its database does.
"""

from one_core import DATA  # isort: skip

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import ase.db
import ase.io

WARM_UP = 50


def measure(path: Path, warm_up: Path) -> list[tuple[float, float]]:
    """Seconds and megabytes of a score, and then of a fit of one step."""
    import ffengine
    from ffengine.fitting.data import chunks, dataset

    if path.suffix == ".db":  # as for a database past the limits, which would take long to write
        dataset.STREAMED_BYTES = chunks.KEPT_ATOMS = 0
    model, found = ffengine.load("CHO_cho_2008"), []
    jobs = (lambda x: ffengine.score(model, x), lambda x: ffengine.fit(model, x, max_steps=1, anchor=0, progress=False))
    for job in jobs:
        job(warm_up)
    for job in jobs:
        began = time.process_time()
        job(path)
        found.append((time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))
    return found


def write(path: Path, frames: list, count: int) -> Path:
    chosen = (frames[index % len(frames)] for index in range(count))
    if path.suffix != ".db":
        ase.io.write(path, list(chosen))
        return path
    with ase.db.connect(path) as rows:
        for atoms in chosen:
            rows.write(atoms)
    return path


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frames", type=int, default=2000)
    count, met = parser.parse_args().frames, True
    frames = ase.io.read(DATA / "dft" / "acetylacetone" / "train_300K.extxyz", ":")
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, context.Pool(1, maxtasksperchild=1) as pool:
        warm_up = write(Path(folder, "warm-up.extxyz"), frames, WARM_UP)
        for suffix in ("extxyz", "db"):
            paths = [write(Path(folder, f"{size}.{suffix}"), frames, size) for size in (count, 10 * count)]
            few, many = (pool.apply(measure, (path, warm_up)) for path in paths)
            grown = (paths[1].stat().st_size - paths[0].stat().st_size) / 2**20
            print(f"{suffix}: {count} and {10 * count} frames, {grown:.0f} MB more on disk")
            for job, (seconds, memory), (more_seconds, more_memory) in zip(("score", "fit"), few, many, strict=True):
                print(f"  {job:<6}{seconds:7.1f}{more_seconds:7.1f} s{memory:8.0f}{more_memory:7.0f} MB", flush=True)
                met &= more_seconds <= 12 * seconds and more_memory <= 12 * memory
                met &= suffix != "db" or more_memory - memory < grown
    return met


if __name__ == "__main__":
    sys.exit(not main())
