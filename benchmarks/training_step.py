"""One force-loss training step on 256 ethanol molecules, on one core in float64: ffengine against xnn.

    pip install xnns && python benchmarks/training_step.py

A step is the forces, their mean squared error, its gradient in every parameter, and an Adam update. Both engines
build their batch and neighbour list beforehand. Exits with 1 if the target is missed.
"""

from cores import DATA  # isort: skip

import sys
import time
from collections.abc import Callable

import ase.io
import numpy as np
import torch
from xnn.common.data import collate, structure_to_graph
from xnn.common.models import ForceStressOutput
from xnn.ffnn.models.reaxff import ReaxFF

import ffengine
from ffengine.core.derivatives import predict

FIELD, TARGET, REPEATS = DATA / "frc/reaxff/CHO_cho_2008.frc", 5, 15


def stepper(model: torch.nn.Module, forces: Callable[[], torch.Tensor], reference: torch.Tensor) -> Callable[[], float]:
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=1e-9)

    def step() -> float:
        optimizer.zero_grad()
        loss = (forces() - reference).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def steppers(frames: list[ase.Atoms]) -> dict[str, Callable[[], float]]:
    torch.set_default_dtype(torch.float64)
    reference = torch.tensor(np.concatenate([atoms.get_forces() for atoms in frames]))
    ours, batch = ffengine.load(FIELD).requires_grad_(True), ffengine.Batch.from_atoms(frames)
    theirs = ForceStressOutput(ReaxFF(FIELD, trainable="all")).train()
    graph = collate([structure_to_graph({"pos": x.positions, "atomic_numbers": x.numbers}, 10.0) for x in frames])
    return {
        "ffengine": stepper(ours, lambda: predict(ours, batch, differentiable=True).forces, reference),
        "xnn": stepper(theirs, lambda: theirs(graph)["forces"], reference),
    }


def main() -> bool:
    steps = steppers(ase.io.read(DATA / "dft/ethanol/train.extxyz", ":256"))
    losses, best = {name: step() for name, step in steps.items()}, dict.fromkeys(steps, np.inf)
    for name, step in REPEATS * list(steps.items()):
        start = time.perf_counter()
        step()
        best[name] = min(best[name], time.perf_counter() - start)
    for name in steps:
        print(f"{name:<9} {1e3 * best[name]:6.1f} ms a step (loss {losses[name]:.3f})")
    print(f"Ratio {best['xnn'] / best['ffengine']:.1f} (target {TARGET})")
    return best["xnn"] / best["ffengine"] >= TARGET


if __name__ == "__main__":
    sys.exit(not main())
