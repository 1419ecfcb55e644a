"""Which anchor each kind of model gets."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ffengine.core.potential import Potential
from ffengine.core.table_potential import TablePotential
from ffengine.fitting.data.trainset import Trainset
from ffengine.fitting.strategies.job import Job
from ffengine.fitting.strategies.setup import MakeAnchor
from ffengine.fitting.strategies.single import is_new
from ffengine.fitting.targets.anchor import Anchor, NetworkAnchor
from ffengine.fitting.targets.held_chemistry import HeldChemistry, rough_molecules
from ffengine.hybrid import Sum
from ffengine.properties.check import elements_of
from ffengine.properties.survey import on_cpu
from ffengine.reaxff import ReaxFF
from ffengine.runs import ranks
from xnn_ml.potential import NeuralPotential

REMEMBERED_FIELDS = 4

_held: dict[tuple, HeldChemistry] = {}  # the same field is often fitted again: in turns, in rounds, or by a script


def anchor_for(model: Potential, job: Job, others: Sequence[Potential] = ()) -> MakeAnchor | None:
    """It holds ``model`` as it is now. A network is held only beside a force field, among the ``others`` of a sum."""
    weight, involving = job.config.anchor, job.data.training.elements
    if not weight:
        return None
    if isinstance(model, ReaxFF):
        whole = Sum(model, *(part for part in others if not is_new(part))) if others else model
        with ranks.alone():
            held = _held_chemistry(model, job).yielding_to(job.data.coverage, whole)
        return partial(Anchor, held=held, weight=weight) if held.properties else None
    fields = [part for part in others if isinstance(part, TablePotential)]
    if not isinstance(model, NeuralPotential) or not fields:
        return None
    elements = [x for x in model.elements or involving if x in (elements_of(fields[0]) or involving)]
    if isinstance(fields[0], ReaxFF):
        molecules = _held_chemistry(fields[0], job).structures
    else:
        molecules = rough_molecules(elements)
    molecules = [atoms for atoms in molecules if set(atoms.symbols) <= set(elements)]
    if not molecules:
        return None
    return partial(NetworkAnchor, start=model if model.is_trained else None, molecules=molecules, weight=weight)


def _held_chemistry(field: ReaxFF, job: Job) -> HeldChemistry:
    """Where general parameters may move, everything can change; otherwise, only what has an element of the data."""
    shown = involving = job.data.training.elements
    names_entries = job.config.free or any(isinstance(x, Trainset) and x.params for x in job.data.training.sets)
    if job.data.is_broad or names_entries:
        involving = elements_of(field)
    rows = [(name, table.keys) for name, table in field.loaded.items()]
    key = repr(rows), field.is_nn, field.charge_model, field.charge_response, *field.fingerprint(), *shown, *involving
    if key not in _held:
        if len(_held) >= REMEMBERED_FIELDS:
            del _held[next(iter(_held))]
        with ranks.alone():
            _held[key] = HeldChemistry.of(on_cpu(field), elements_of(field), involving, shown)
    return _held[key]
