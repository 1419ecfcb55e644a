"""Every feature through Python, the ASE calculator and the command line, at three sizes, beside its fastest peer.

    pip install xnns && .ci/neural-peers FOLDER
    FFENGINE_PEERS=FOLDER python benchmarks/interfaces.py [--cores N] [FEATURE...]

Prints the table of docs/performance.md. Python's and the calculator's times are the better of two, after a first call.
The command's includes starting Python, and the peak memory is the command's. Exits with 1 if ten times the size costs
over twelve times the time or memory.
"""

from cores import parser  # isort: skip

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from features import FEATURES, Case
from systems import seconds

MOST_GROWTH = 12
_COMMAND = """import atexit, pathlib, ffengine.cli
atexit.register(lambda: pathlib.Path("status").write_text(pathlib.Path("/proc/self/status").read_text()))
ffengine.cli.main()"""


def best(timer: Callable[[], float] | None, warm_up: bool = True) -> float | None:
    """A run of over a second is not repeated."""
    if timer is None:
        return None
    first = timer()
    if first > 1 and not warm_up:
        return first
    second = timer()
    return min(first, second) if second > 1 else min(first, second, timer())


def run_command(line: str) -> tuple[float, float]:
    """Seconds, and peak megabytes."""

    def run() -> None:
        done = subprocess.run([sys.executable, "-c", _COMMAND, *line.split()], capture_output=True, text=True)
        if "Error" in done.stderr:
            sys.exit(f"ffengine {line}: {done.stderr}")

    elapsed = seconds(run)
    return elapsed, int(Path("status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def shown(value: float | None) -> str:
    return "" if value is None else f"{1e3 * value:.3g} ms" if value < 0.9995 else f"{value:.1f} s"


def measure(title: str, case: Case) -> list[float | None]:
    python, calculator = best(lambda: seconds(case.python)), best(case.calculator)
    (command, megabytes), peer = run_command(case.command), best(case.peer, warm_up=False)
    cells = [title, case.size, *map(shown, (python, calculator, command)), f"{megabytes:.0f}"]
    print(f"| {' | '.join(cells)} | {f'{case.peer_name} {shown(peer)}'.strip()} |", flush=True)
    return [python, calculator, command, megabytes]


def main(names: list[str]) -> bool:
    print("| Feature | Size | Python | Calculator | Command | Peak MB | Peer |\n" + "|---" * 7 + "|")
    growth = {}
    for name in names:
        title, make, sizes = FEATURES[name]
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            _, usual, tenfold = [measure(title * (size is sizes[0]), make(size)) for size in sizes]
        growth[name] = max(large / small for small, large in zip(usual, tenfold, strict=True) if small and large)
    print("\nLargest growth from the usual to the tenfold size:")
    print(", ".join(f"{name} {factor:.1f}" for name, factor in growth.items()))
    return max(growth.values()) <= MOST_GROWTH


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("features", nargs="*", help=f"by default all: {', '.join(FEATURES)}")
    sys.exit(not main(options.parse_args().features or list(FEATURES)))
