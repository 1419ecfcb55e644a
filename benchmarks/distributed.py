"""The same fits in one process on one core, and under torchrun on two ranks.

    python benchmarks/distributed.py [--cases classical neural starts]

The time is that of the optimisation, from metrics.json; starting up and writing the report come on top.
Exits with 1 if two ranks are under 1.6 times as fast, or end at another loss. It needs two idle cores.
"""

from one_core import DATA  # isort: skip

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ETHANOL, TARGET = DATA / "dft" / "ethanol" / "train.extxyz", 1.6
NEURAL = "max_steps = 5\n[neural]\nbatch_atoms = 432\nprecision = 'float64'"
# name: (model, settings)
CASES = {
    "classical": ("CHO_cho_2008", "max_steps = 60"),
    "neural": ("mace", NEURAL),
    "starts": ("CHO_cho_2008", "max_steps = 1\nstarts = 2\nworkers = 2\nvalidation_fraction = 0.6"),
}


def launcher(ranks: int) -> list[str]:
    if ranks == 1:
        return [sys.executable]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    return [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *address]


def timed(model: str, settings: str, ranks: int) -> tuple[float, float, float]:
    """Seconds of optimisation and in all, and the final loss."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fit.toml").write_text(settings)
        command = [*launcher(ranks), "-m", "ffengine", "fit", model, ETHANOL, "--config", "fit.toml", "--out", "fit"]
        command += ["--anchor", "0"]
        # Without its pool of processes, joblib runs the starts in turn, as one core would.
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "JOBLIB_MULTIPROCESSING": "0"}
        began = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        metrics = json.loads(Path(folder, "fit", "metrics.json").read_text())
        return metrics["seconds"], time.perf_counter() - began, metrics["after"]["training"]["loss"]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["classical", "neural"])
    met = True
    print(f"{'':<12}{'one (s)':>9}{'two (s)':>9}{'speed-up':>10}{'whole commands (s)':>21}{'losses differ by':>19}")
    for name in parser.parse_args().cases:
        (one, whole_one, loss), (two, whole_two, other) = (timed(*CASES[name], ranks) for ranks in (1, 2))
        difference = abs(other / loss - 1)
        print(
            f"{name:<12}{one:>9.1f}{two:>9.1f}{one / two:>10.2f}{whole_one:>14.0f}{whole_two:>7.0f}{difference:>19.0e}"
        )
        met &= one / two >= TARGET and difference < 1e-3
    return met


if __name__ == "__main__":
    sys.exit(not main())
