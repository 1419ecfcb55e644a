"""What each rank of test_ranks.py runs: every kind of fit, and then one in which a rank is killed."""

import os
import signal
import sys
from pathlib import Path

import numpy as np

import ffengine
from ffengine.fitting import FitResult
from ffengine.fitting.optimize import loop, optimizers
from tests.fitting.samples import BONDS, TINY, fit, molecules, values

FIELD = "CHO_cho_2008"
KILLED = {"free": BONDS, "max_steps": 4}


def fits(folder):
    data = molecules()
    data[5].calc.results.pop("forces")
    return {
        "lm": lambda: fit(FIELD, data, max_steps=2),
        "adam": lambda: fit(FIELD, data, free=BONDS, optimizer="adam", anchor=0, max_steps=1),
        "one frame": lambda: fit(FIELD, data[:1], free=BONDS, optimizer="lbfgs", max_steps=2),
        "starts": lambda: fit(FIELD, data, free=BONDS, starts=3, workers=2, anchor=0, max_steps=2),
        "training set": lambda: fit(FIELD, folder / "trainset.in", free=BONDS, starts=1, anchor=0, max_steps=1),
        "mixed": lambda: fit(FIELD, [data, folder / "trainset.in"], free=BONDS, anchor=0, max_steps=1),
        "sum": lambda: fit(f"{FIELD}+ani", data, free=BONDS, neural=TINY, max_steps=1, rounds=1),
    }


def refusal():
    """Only the last rank holds the faulty frame."""
    data = molecules(2)
    data[1].positions[1] = data[1].positions[0]
    try:
        fit(FIELD, data)
    except ffengine.FFEngineError as error:
        return str(error)


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), os.environ["RANK"]
    found = {name: values(run().model) for name, run in fits(folder).items()}
    np.savez(folder / f"rank{rank}.npz", refusal=refusal(), **found)
    step, count = optimizers.LevenbergMarquardt.step, iter(range(100))

    def step_or_die(*arguments):
        if next(count) == 2 and rank == "1":
            os.kill(os.getpid(), signal.SIGKILL)
        return step(*arguments)

    optimizers.LevenbergMarquardt.step, loop.SECONDS_BETWEEN_REPORTS = step_or_die, 0
    loop.MOST_SECONDS_UNSAVED, FitResult.save = 0, None
    fit(FIELD, molecules(), out=folder / "killed", **KILLED)
