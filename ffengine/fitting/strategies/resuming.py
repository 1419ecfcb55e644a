"""Continue a stored fit: exactly if its objective is the same, and otherwise from its parameters."""

from __future__ import annotations

import copy
import hashlib

import numpy as np
import torch

from ffengine.core.potential import Potential
from ffengine.core.table_potential import TablePotential
from ffengine.fitting.optimize.checkpoint import Checkpoint, State
from ffengine.fitting.optimize.optimizers import Optimizer
from ffengine.fitting.parameters.selection import Place
from ffengine.fitting.strategies import format_1
from ffengine.fitting.strategies.job import Store
from ffengine.fitting.strategies.setup import Setup
from ffengine.parsers.errors import FFEngineError

OBJECTIVE_VERSION = 1  # raise it when the anchor, or the meaning of a loss, changes


def stored_model(setup: Setup, store: Store) -> Potential | None:
    """The model at the stored fit's best parameters."""
    stored = store.stored
    if stored is None:
        return None
    model = copy.deepcopy(setup.start)
    if "fit:places" in stored.state:
        flat = _flat(model)
        flat[torch.from_numpy(stored.state["fit:places"])] = torch.from_numpy(stored.state["fit:values"]).to(flat)
        torch.nn.utils.vector_to_parameters(flat, model.parameters())
        return model
    parameters = setup.parameters(as_format_1=True)
    if stored.version == 1 and not store.is_stage:
        stored.require(*format_1.fingerprints(setup))
    if stored.state.get("x", np.zeros(0)).shape != parameters.start.shape:
        raise FFEngineError(
            f"{stored.folder} holds a fit of other parameters. Start afresh with --overwrite (overwrite=True)."
        )
    parameters.assign(model, stored.state["x"])
    return model


def moved_entries(start: Potential, model: Potential | None) -> dict[Place, float]:
    if not isinstance(start, TablePotential) or not isinstance(model, TablePotential):
        return {}
    moved = {name: torch.nonzero(model.tables[name] != values).tolist() for name, values in start.tables.items()}
    return {
        (name, row, column): model.tables[name][row, column].item()
        for name, places in moved.items()
        for row, column in places
    }


def restore(optimizer: Optimizer, stored: Checkpoint, model: Potential, objective: str) -> State:
    """Set the optimiser's state, and give what the loop had kept."""
    if str(stored.state.get("fit:objective")) == objective:
        optimizer.state = stored.section("")
        return stored.section("kept")
    optimizer.state = {"x": optimizer.problem.parameters.locate(model)}
    return {"since": np.array(len(stored.history))}


def objective_digest(optimizer: Optimizer) -> str:
    text = f"{OBJECTIVE_VERSION} {type(optimizer).__name__} {optimizer.problem.parameters.describe()}"
    return hashlib.sha256(text.encode()).hexdigest()


def changed_values(start: Potential, model: Potential) -> State:
    """A library's entries by their places, so that a later release can read them whatever it selects."""
    if not isinstance(start, TablePotential):
        return {}
    values = _flat(model).numpy(force=True)
    places = np.flatnonzero(values != _flat(start).numpy(force=True))
    return {"fit:places": places, "fit:values": values[places]}


def _flat(model: Potential) -> torch.Tensor:
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()
