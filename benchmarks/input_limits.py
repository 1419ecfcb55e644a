"""Input past each limit must be refused quickly and in little memory; the largest molecule must still be typed.

Usage: python benchmarks/input_limits.py
Each case runs in a forked process that may take 1 GiB of address space more than it starts with.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from ffengine import Typer
from ffengine.opls.molecules import MAX_MOLECULE_ATOMS
from tests.parsers.limits import CASES, under_memory_cap

MOST_SECONDS = 3.0


def main(folder: Path) -> bool:
    failed = False
    for name, (prepare, words) in CASES.items():
        message, seconds = under_memory_cap(prepare(folder))
        print(f"{name:<32}{seconds:6.2f} s  {message[-100:]}", flush=True)
        failed |= words not in message or seconds > MOST_SECONDS
    typer = Typer()
    message, seconds = under_memory_cap(lambda: typer("C" * (MAX_MOLECULE_ATOMS // 3 - 1)))
    print(f"{'the longest alkane':<32}{seconds:6.2f} s  {message}")
    return failed or message != "accepted"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))
