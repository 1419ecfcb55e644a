"""Kill and interrupt fits, fill their disk, and damage their inputs.

    python benchmarks/fit_faults.py [--kills 20] [--seconds 10]

Fits run in forked processes, so this needs Linux or macOS. Exits with 1 at the first fault that damages a file,
changes the answer, or lets out an error that is not ours.
"""

import one_core  # noqa: F401  # isort: skip

import argparse
import io
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path

import ase.db
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import ffengine
from ffengine import FFEngineError, FitConfig
from ffengine.fitting.optimize import checkpoint, loop
from ffengine.fitting.results import result
from tests.fitting import test_dataset, test_dft_output, test_faults
from tests.fitting.samples import BONDS, fit, molecules, values

RESULTS = ("fitted.frc", "ffield", "metrics.json", "report.html")
NOBODY = 65534


def forked(work: Callable[[], object]) -> int:
    """The process exits with 0, with 3 on our own error, or with 4 on another."""
    if pid := os.fork():
        return pid
    try:
        work()
        os._exit(0)
    except BaseException as error:
        os._exit(3 if isinstance(error, FFEngineError | KeyboardInterrupt) else 4)


def outcome(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def contents(folder: Path) -> list[bytes]:
    return [(folder / name).read_bytes() for name in RESULTS]


def faults(root: Path, kills: int, rng: random.Random) -> None:
    """Each fault strikes a fit that continues an earlier one, whose results are in its folder."""
    loop.SECONDS_BETWEEN_REPORTS = loop.MOST_SECONDS_UNSAVED = 0
    result.check_fit = lambda *_: None  # it takes seconds, and writes nothing
    data, field, seen = molecules(), ffengine.load("CHO_cho_2008"), Counter[str]()

    def run(folder: Path | None, steps: int = 12) -> np.ndarray:
        return values(fit(field, data, free=BONDS, optimizer="lbfgs", max_steps=steps, out=folder).model)

    def limited(folder: Path, size: int) -> None:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        run(folder)

    def read_only(folder: Path) -> None:
        if not os.getuid():
            os.setuid(NOBODY)
        run(folder)

    run(root / "earlier", 1)
    earlier, began = contents(root / "earlier"), time.perf_counter()
    expected, duration = run(root / "whole"), time.perf_counter() - began
    plan = [("signal", rng.choice([signal.SIGKILL, signal.SIGINT, signal.SIGTERM])) for _ in range(kills)]
    for number, (kind, value) in enumerate([*plan, *(("full", x) for x in (0, 2000, 5000, 40_000)), ("read-only", 0)]):
        folder = shutil.copytree(root / "earlier", root / str(number))
        if kind == "signal":
            pid = forked(lambda folder=folder: run(folder))
            time.sleep(rng.uniform(0, duration))
            os.kill(pid, value)
        elif kind == "full":
            pid = forked(lambda folder=folder, value=value: limited(folder, value))
        else:
            folder.chmod(0o555)
            pid = forked(lambda folder=folder: read_only(folder))
        code = outcome(pid)
        folder.chmod(0o755)
        assert kind == "signal" or code == 3, f"{kind} {value}: exit {code}"
        for name, now, then in zip(RESULTS, contents(folder), earlier, strict=True):
            whole = len((root / "whole" / name).read_bytes())
            assert now == then or abs(len(now) / whole - 1) < 0.1, f"{kind}: {name} is damaged"
        assert np.allclose(run(folder), expected, rtol=1e-6, atol=1e-7), f"{kind}: another answer"
        seen[kind if code else "finished before the signal"] += 1
    print("faults, all resumed to the same answer:", dict(seen))


def mutated(data: bytes, rng: random.Random) -> bytes:
    words = [b"", b"nan", b"1e999", b"-", b'"', b"=", b"\n", b",", b" ", b"T", b"[", b"9" * 30, b"0", b"\0", b"#"]
    for _ in range(rng.randint(1, 3)):
        at, piece = rng.randrange(len(data) + 1), rng.choice([*words, rng.randbytes(1), data[rng.randrange(99) :][:20]])
        keeps_length = rng.random() < 0.5
        data = data[:at] + piece + data[at + (len(piece) if keeps_length else rng.choice([0, 1, 5, len(data)])) :]
    return data


def fuzz(root: Path, seconds: float, rng: random.Random) -> None:
    with ase.db.connect(root / "seed.db") as rows:
        rows.write(molecules(1)[0], total_charge=0, data={"REF_charges": [-0.8, 0.4, 0.4]})
    checkpoint.save(root, "", [(0.0, 1.0, 0.0)], {"x": np.ones(3), "walker": np.ones(3)})

    def same_checkpoint(path: Path) -> None:
        *_, history, state = found = checkpoint.load(path.parent)
        found.require("")
        assert history == [(0, 1, 0)] and {name: x.tolist() for name, x in state.items()} == dict.fromkeys(
            ("x", "walker"), [1] * 3
        )

    keys = f'stress="{test_dataset.STRESS_MATRIX}" energy_unit=eV total_charge=0 config_weight=2'
    readers = {
        "extxyz labels": ({"a.extxyz": 2 * test_dataset.PERIODIC.format(keys)}, ffengine.read_dataset),
        **{
            name: (files, ffengine.read_dataset)
            for name, (files, *_) in test_dft_output.PROGRAMS.items()
            if "." not in name
        },
        "database": ({"a.db": (root / "seed.db").read_bytes()}, ffengine.read_dataset),
        "TOML": ({"fit.toml": test_faults.TOML}, FitConfig.read),
        "checkpoint": ({checkpoint.FILE_NAME: (root / checkpoint.FILE_NAME).read_bytes()}, same_checkpoint),
    }
    for name, (files, read) in readers.items():
        (folder := root / name).mkdir()
        began, seen = time.process_time(), Counter[str]()
        while time.process_time() - began < seconds / len(readers):
            victim = rng.choice(list(files))
            for file, text in files.items():
                data = text if isinstance(text, bytes) else text.encode()
                (folder / file).write_bytes(mutated(data, rng) if file == victim else data)
            signal.alarm(30)  # ends the process if a reader hangs
            try:
                with redirect_stdout(io.StringIO()):
                    read(folder / next(iter(files)))
                seen["read"] += 1
            except FFEngineError:
                seen["refused"] += 1
            except BaseException:
                print(name, victim, (folder / victim).read_bytes()[:3000])
                raise
            signal.alarm(0)
        print(f"fuzzed {name}: {seen.total()} inputs, {dict(seen)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=60, help="of fuzzing, over all readers")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o755)
        fuzz(Path(scratch), arguments.seconds, random.Random(arguments.seed))
        if arguments.kills:
            faults(Path(scratch), arguments.kills, random.Random(arguments.seed))
