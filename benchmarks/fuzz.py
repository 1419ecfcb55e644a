"""Damage the sample of each format at random. Only an FFEngineError may come out, and nothing may hang.

Usage: python benchmarks/fuzz.py [SECONDS_OF_CPU_EACH [FIRST_SEED [SAMPLE...]]]
Each input follows from its seed alone. Faults are printed with their seed, and the exit status is 1 if there are any.
"""

from __future__ import annotations

import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from ffengine import FFEngineError, Typer, read_library
from ffengine.opls import read_molecules
from tests.parsers.formats import damaged, meaning_of, samples

PATIENCE = 2.0  # seconds of CPU for one input; the slowest sample takes 0.1


_typer = cache(Typer)


class Hang(BaseException):
    """Passes through the handlers around other libraries' readers."""


def _give_up(*_: object) -> None:
    raise Hang


def use(sample: str, path: Path) -> None:
    """What was read must also go through typing, or be saved, without a foreign error."""
    if sample in ("library.frc", "library.json", "ffield", "network.json"):
        library = read_library(path)
        for spelling in library.spellings:
            getattr(library, f"save_{spelling}")(path.with_name("saved"))
        if sample.startswith("library"):
            Typer(library).attempt("CC")
    elif path.suffix not in ("", ".in"):
        for record in read_molecules(path):
            _typer().attempt(record.mixture())


def attempt(sample: str, seed: int, folder: Path) -> str:
    """'read', 'refused', or the fault and where it arose."""
    content, outcome = damaged(samples()[sample], seed), "refused"
    signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
    try:
        meaning_of(sample, content, folder)
        outcome = "read"
        use(sample, folder / sample)
    except FFEngineError:
        return outcome
    except (Exception, Hang) as error:
        place = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name != "_give_up"]
        ours = next(frame for frame in reversed(place) if "site-packages" not in frame.filename)
        return f"{type(error).__name__} at {Path(ours.filename).name}:{ours.lineno}"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return outcome


def fuzz(sample: str, seconds: float, first_seed: int, folder: Path) -> int:
    meaning_of(sample, samples()[sample], folder)  # imports are no hang
    with suppress(FFEngineError):
        use(sample, folder / sample)
    counts, start, seed = Counter[str](), time.process_time(), first_seed
    while time.process_time() - start < seconds:
        counts[result := attempt(sample, seed, folder)] += 1
        if counts[result] == 1 and result not in ("read", "refused"):
            print(f"  {sample}, seed {seed}: {result}", flush=True)
        seed += 1
    faults = counts.total() - counts["read"] - counts["refused"]
    print(f"| `{sample}` | {counts.total():,} | {counts['read']:,} | {counts['refused']:,} | {faults} |", flush=True)
    return faults


def main(seconds: str = "120", first_seed: str = "0", *names: str) -> bool:
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGVTALRM, _give_up)
    print("| Sample | Inputs | Read | Refused | Faults |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        return sum(fuzz(name, float(seconds), int(first_seed), Path(folder)) for name in names or samples()) > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
