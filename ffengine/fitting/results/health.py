"""The check of a fitted reactive model: its properties before and after, and whether the data explains their drift."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
from ase import Atoms

from ffengine.core.potential import Potential
from ffengine.fitting.data.coverage import Coverage
from ffengine.parsers.errors import FFEngineError
from ffengine.properties import check, health
from ffengine.properties.check import Findings
from ffengine.properties.check_result import CheckResult
from ffengine.properties.health import Check
from ffengine.properties.phases import Pair
from ffengine.properties.property import KINDS

KELVIN = 500.0
# By kind, the drift that needs an explanation: so much in the kind's unit, and this share of the starting value more.
LARGEST_DRIFTS = {
    "reaction": (1.1, 0.08),
    "atomisation": (1.0, 0.04),
    "distance": (0.15, 0.0),
    "angle": (20.0, 0.0),
    "cell_length": (0.0, 0.06),
    "cohesive": (0.3, 0.03),
    "formation": (0.3, 0.25),
    "phase": (0.25, 0.5),
}
REMOTE = 0.5  # eV per atom; a crystal that lies higher both before and after cannot form, and is not judged


def check_fit(
    model: Potential, start: Potential, structures: Sequence[Atoms], involving: Sequence[str], coverage: Coverage
) -> CheckResult:
    """The training ``structures`` say which pairs of elements meet, and one of them starts a run."""
    known = check.elements_of(model)
    elements = sorted(known, key=lambda symbol: symbol not in involving)[: check.MOST_ELEMENTS]
    after, before = (check.examine(each, elements) for each in (model, start))
    examples = health.examples_of(structures)
    checks = [
        *check_dimers(model, start, health.pairs_in(examples)),
        check_dynamics(model, examples),
        check_drift(after, before, coverage, start),
        *check.check_jumps(after, before),
        *check.check_runs(after, before),
    ]
    return check.side_by_side(after, before, checks)


def check_dimers(model: Potential, start: Potential, pairs: Collection[Pair]) -> list[Check]:
    """A fault that the starting model has in just the same way is named, but is not the fit's."""
    checks = health.check_dimers(model, pairs)
    if all(each.passed for each in checks):
        return checks
    inherited = [each for each in health.check_dimers(start, pairs) if not each.passed]
    return [Check(x.name, True, f"{x.detail}; as before the fit") if x in inherited else x for x in checks]


def check_drift(after: Findings, before: Findings, coverage: Coverage, model: Potential) -> Check:
    """A drift is explained if the data speaks of that property, if it follows from the errors that the data
    shows in the bonds of the starting ``model``, or if it leads towards the reference value."""
    starts = {found.name: value for found, value in zip(before.properties, before.values, strict=True)}
    judged = [
        (found, starts[found.name], value)
        for found, value in zip(after.properties, after.values, strict=True)
        if found.kind in LARGEST_DRIFTS and np.isfinite(starts.get(found.name, np.nan))
    ]
    remote = {x.structures[0] for x, *values in judged if x.kind in ("formation", "phase") and min(values) > REMOTE}
    judged = [each for each in judged if each[0].structures[0] not in remote]
    properties, faults = [found for found, _, _ in judged], []
    explanations = coverage.speaks_of(properties), coverage.implied_changes(model, properties)
    for (found, start, value), spoken, implied in zip(judged, *explanations, strict=True):
        absolute, share = LARGEST_DRIFTS[found.kind]
        drift = min(abs(value - start), abs(value - start - implied))
        if found.reference is not None:
            drift = min(drift, abs(value - found.reference) - abs(start - found.reference))
        if not spoken and not drift <= absolute + share * abs(start):
            kind = KINDS[found.kind]
            change = f"{found.name} from {start / kind.size:.4g} to {value / kind.size:.4g} {kind.shown}"
            faults.append((np.nan_to_num(drift / (absolute + share * abs(start)), nan=np.inf), change))
    worst = [change for _, change in sorted(faults, reverse=True)]
    otherwise = f"none of {len(judged)} properties moved further than the data explains"
    return health.verdict("Drift", worst, "moved, though the data says nothing of them", otherwise)


def check_dynamics(model: Potential, structures: Sequence[Atoms]) -> Check:
    """From the largest structure that is quick to run; among equals, the one with the gentlest forces."""
    real = [atoms[atoms.numbers > 0] for atoms in structures]
    size = max((len(atoms) for atoms in real if len(atoms) <= health.MOST_ATOMS), default=min(map(len, real)))
    candidates = [atoms for atoms in real if len(atoms) == size][: health.EXAMPLES]
    try:
        forces = model.evaluate(candidates)["forces"].view(len(candidates), -1)
    except FFEngineError as error:
        return Check("Dynamics", False, str(error))
    run = health.run_dynamics(model, candidates[int(forces.norm(dim=1).argmin())], KELVIN)
    return Check("Dynamics", run.passed, run.description)
