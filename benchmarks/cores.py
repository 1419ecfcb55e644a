"""Import this first to hold this process, and any that it starts, to the ``--cores N`` of the command line, or one."""

import argparse
import os
from pathlib import Path

OPTIONS = argparse.ArgumentParser(add_help=False)
OPTIONS.add_argument("--cores", type=int, default=1, help="for every engine (default: 1)")
CORES: int = OPTIONS.parse_known_args()[0].cores
DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENMM_CPU_THREADS"], str(CORES)))
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-CORES:])  # OpenMM's PME has a thread of its own


def parser(description: str | None) -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    return argparse.ArgumentParser(description=description, parents=[OPTIONS], formatter_class=layout)
