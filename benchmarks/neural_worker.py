"""Times one model for neural.py, in a process of its own so that the peak memory is its own.

It runs either with ffengine, or in an upstream environment without it.
"""

import pickle
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

WARM_UP, LEAST_CALLS, SECONDS = 3, 3, 1.0  # TorchScript optimises during its first calls

Task = Callable[[], Any]


def ours(model: Any, hyper: Any = None, weights: Any = None) -> tuple[Any, Callable[..., Task]]:
    """``model`` is one, or the name of one to transplant."""
    import xnn_ml

    model = model if weights is None else xnn_ml.from_upstream(model, weights, hyper)

    def task(frames: list[Any], training: bool) -> Task:
        model.requires_grad_(training)
        return lambda: ((out := model.evaluate(frames))["energy"], out["forces"])

    return model, task


def theirs(name: str, hyper: dict[str, Any], weights: dict[str, Any]) -> tuple[Any, Callable[..., Task]]:
    """The neighbour lists of MACE, NequIP, Allegro and SchNet are made beforehand, and not counted."""
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "xnn_ml"))
    import upstream

    model = upstream.build(name, hyper, "float32", weights)

    def task(frames: list[Any], training: bool) -> Task:
        model.requires_grad_(training)
        if name == "ani":
            return lambda: ((out := upstream.ani_energy(model, frames[0]))[0], -torch.autograd.grad(*out)[0])
        data = upstream.graph_inputs(name, hyper, frames)
        if name == "mace":
            return lambda: ((out := model(dict(data), training=training))["energy"], out["forces"])
        return lambda: ((out := model(dict(data)))["energy" if name == "schnet" else "total_energy"], out["forces"])

    return model, task


def training_step(model: Any, predict: Task) -> Task:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.0)

    def step() -> Any:
        optimizer.zero_grad()
        energy, forces = predict()
        (energy.square().mean() + forces.square().mean()).backward()
        optimizer.step()
        return energy, forces

    return step


def measure(task: Task) -> dict[str, Any]:
    times: list[float] = []
    while len(times) < WARM_UP + LEAST_CALLS or sum(times[WARM_UP:]) < SECONDS:
        began = time.process_time()
        forces = task()[1].detach().numpy()
        times.append(time.process_time() - began)
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return {"seconds": min(times), "megabytes": int(peak) / 1024, "forces": forces}


if __name__ == "__main__":
    torch.set_num_threads(1)
    side, request = sys.argv[1], Path(sys.argv[2])
    description, cases = pickle.loads(request.read_bytes())
    network, make_task = {"ours": ours, "theirs": theirs}[side](*description)
    del description
    results = {}
    for label, (structures, is_training) in cases.items():
        work = make_task(structures, is_training)
        results[label] = measure(training_step(network, work) if is_training else work)
    request.with_suffix(f".{side}").write_bytes(pickle.dumps(results))
