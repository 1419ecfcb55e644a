"""``check``: what a reviewer would ask of a model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers

from ffengine.core.potential import Potential
from ffengine.hybrid import Sum
from ffengine.hybrid.composite import Composite, name_of
from ffengine.opls import OPLS
from ffengine.parsers.errors import FFEngineError
from ffengine.properties import catalogue, health
from ffengine.properties.check_result import CheckResult, Row
from ffengine.properties.health import Check, Run
from ffengine.properties.phases import Pair, evaluable_pairs, find_phases, is_covered
from ffengine.properties.property import KINDS, Property
from ffengine.properties.relaxation import Effort
from ffengine.properties.structure import Structure
from ffengine.properties.survey import on_cpu, values_where_possible
from ffengine.runs.computing import computing

MOST_ELEMENTS = 12
GAS_KELVIN, CRYSTAL_KELVIN, CRYSTAL_ATOMS = 2500.0, 1500.0, 32
GAS_TIME_STEP = 0.1  # fs; hot hydrogen atoms need a short one
LARGEST_JUMP = 0.025  # eV per atom
LARGEST_REACTION_ERROR = 2.0  # eV, on average
CLEAR_REACTION = 2.0  # eV; one that gives or takes this much must have the right sign
_EFFORT = Effort(iterations=150)


@dataclass
class Findings:
    """One model's properties, in the units of their kinds."""

    name: str
    properties: list[Property]
    values: np.ndarray
    pairs: set[Pair] = field(default_factory=set)  # of elements; none for a model whose bonds are fixed
    jumps: dict[str, float] = field(default_factory=dict)
    runs: dict[str, Run] = field(default_factory=dict)

    def rows(self) -> list[Row]:
        rows = []
        for found, value in zip(self.properties, self.values, strict=True):
            kind = KINDS[found.kind]
            reference = None if found.reference is None else found.reference / kind.size
            is_crystal = any(structure.atoms.pbc.any() for structure in found.structures)
            section = "Crystals" if is_crystal else _SECTIONS[found.kind]
            rows.append(Row(section, found.name, kind.shown, _number(value / kind.size), reference, found.source))
        rows += [Row("Largest jumps", name, "meV/atom", _number(1e3 * x)) for name, x in self.jumps.items()]
        rows += [
            Row("Drift in hot dynamics", name, "meV/atom", _number(1e3 * x.drift)) for name, x in self.runs.items()
        ]
        return rows


_SECTIONS = {"reaction": "Reactions", "atomisation": "Atomisation", "distance": "Bond lengths", "angle": "Angles"}


def check(model: Potential, against: Potential | None = None, *, elements: Sequence[str] | None = None) -> CheckResult:
    """Reaction and atomisation energies, shapes of molecules, properties of crystals, jumps in curves and hot dynamics.

    They cover the model's ``elements``, or those given, and stand beside reference values and those of ``against``.
    """
    with computing():
        elements = _checked_elements(model, elements)
        own = examine(model, elements)
        others = None
        if against is not None:
            known = elements_of(against) or elements
            others = examine(against, _checked_elements(against, [x for x in elements if x in known]))
        checks = health.check_dimers(model, own.pairs) if own.pairs else []
    return side_by_side(own, others, [*checks, *_check_reactions(own), *check_jumps(own), *check_runs(own)])


def side_by_side(own: Findings, others: Findings | None, checks: list[Check]) -> CheckResult:
    rows = own.rows()
    if others is not None:
        values = {(row.section, row.name): row.value for row in others.rows()}
        rows = [row._replace(against=values.get((row.section, row.name))) for row in rows]
    return CheckResult(own.name, others.name if others else None, rows, checks)


def elements_of(model: Potential) -> list[str]:
    """Those that every part of it knows, or none if it does not say."""
    stated = [set(part.elements) - {"X"} for part in model.modules() if isinstance(part, Potential) and part.elements]
    return sorted(set.intersection(*stated) & atomic_numbers.keys() if stated else (), key=atomic_numbers.__getitem__)


def has_fixed_bonds(model: Potential) -> bool:
    return any(isinstance(part, OPLS) for part in model.modules())


def examine(model: Potential, elements: Sequence[str]) -> Findings:
    model = on_cpu(model)
    if has_fixed_bonds(model):
        shapes = list(catalogue.of_molecules(elements, None))
        values = values_where_possible(model, shapes, _EFFORT)[0]
        typed = np.flatnonzero(np.isfinite(values))
        findings = Findings(name_of(model), [shapes[place] for place in typed], values[typed])
        _heat(model, findings, {})
        return findings
    pairs = evaluable_pairs(model, elements)
    phases = find_phases(model, pairs, elements, primitive=False)
    properties = [*catalogue.of_molecules(elements, pairs), *catalogue.of_crystals(phases)]
    values, minima = values_where_possible(model, properties, _EFFORT)
    solids = [each for each in phases.elements.values() if each.atoms.pbc.any() and each in minima]
    relaxed = {each.name: each.at(minima[each].freedom) for each in solids}
    findings = Findings(name_of(model), properties, values, pairs, health.largest_jumps(model, pairs, relaxed))
    _heat(model, findings, relaxed)
    return findings


def _heat(model: Potential, findings: Findings, crystals: dict[str, Atoms]) -> None:
    """A gas of small molecules, and the crystal of the heaviest element."""
    molecules: dict[Structure, None] = {}
    for found in findings.properties:
        if found.kind == "distance":
            molecules |= dict.fromkeys(found.structures)
    gas = catalogue.hot_gas(molecules)
    if gas is not None and (not findings.pairs or is_covered(gas, findings.pairs)):
        findings.runs[f"gas at {GAS_KELVIN:g} K"] = health.run_dynamics(model, gas, GAS_KELVIN, GAS_TIME_STEP)
    if crystals:
        name, atoms = max(crystals.items(), key=lambda item: item[1].numbers[0])
        atoms = atoms.repeat(int(np.ceil((CRYSTAL_ATOMS / len(atoms)) ** (1 / 3) - 1e-9)))
        findings.runs[f"{name} at {CRYSTAL_KELVIN:g} K"] = health.run_dynamics(model, atoms, CRYSTAL_KELVIN)


def check_jumps(own: Findings, before: Findings | None = None) -> list[Check]:
    """With ``before``, only jumps that are well above that model's count."""
    known = {name: np.nan_to_num(jump) for name, jump in own.jumps.items()}
    if not known:
        return []
    earlier = before.jumps if before else {}
    faults = [
        f"{name} {1e3 * jump:.0f}"
        for name, jump in known.items()
        if jump > LARGEST_JUMP and not jump < 2 * earlier.get(name, 0.0)
    ]
    largest = max(known, key=known.__getitem__)
    otherwise = f"the largest is {1e3 * known[largest]:.2g} meV per atom, in the {largest}"
    return [health.verdict("Jumps", faults, "in meV per atom", otherwise)]


def check_runs(own: Findings, before: Findings | None = None) -> list[Check]:
    """With ``before``, a run that that model fails as badly does not count."""
    checks = []
    for name, run in own.runs.items():
        earlier = before.runs.get(name) if before else None
        no_worse = earlier is not None and not earlier.passed and not run.drift > 2 * earlier.drift
        detail = run.description + ("; no worse than before" if no_worse and not run.passed else "")
        checks.append(Check("Hot dynamics", run.passed or no_worse, detail))
    return checks


def _check_reactions(own: Findings) -> list[Check]:
    reactions = [
        (found.name, value, found.reference or 0.0)
        for found, value in zip(own.properties, own.values, strict=True)
        if found.kind == "reaction" and np.isfinite(value)
    ]
    if not reactions:
        return []
    backwards = [name for name, value, known in reactions if abs(known) > CLEAR_REACTION and value * known < 0]
    error = np.mean([abs(value - known) for _, value, known in reactions])
    summary = f"{len(reactions)} are off by {error / KINDS['reaction'].size:.0f} kcal/mol on average"
    if backwards:
        return [health.verdict("Reactions", backwards, f"{summary}, and these have the wrong sign", "")]
    return [Check("Reactions", bool(error < LARGEST_REACTION_ERROR), summary)]


def _checked_elements(model: Potential, elements: Sequence[str] | None) -> list[str]:
    if not isinstance(model, Potential):
        raise FFEngineError(f"a {type(model).__name__} is no model, such as ffengine.load gives")
    if model.predicts_property or any(isinstance(x, Composite) and not isinstance(x, Sum) for x in model.modules()):
        raise FFEngineError(
            f"{name_of(model)} gives no energies for molecules of any shape; check its parts, if it has any"
        )
    known = elements_of(model)
    if elements is None:
        organic = has_fixed_bonds(model)
        elements = known or (["H", "C", "N", "O", "F", "S", "Cl"] if organic else [])
    if unknown := [symbol for symbol in elements if symbol not in (known or atomic_numbers)]:
        raise FFEngineError(
            f"{name_of(model)} has no element {unknown[0]!r}; it knows {', '.join(known) or 'any element'}"
        )
    if not 0 < len(elements) <= MOST_ELEMENTS:
        raise FFEngineError(
            f"{name_of(model)} has {len(elements)} elements to check. Name 1 to {MOST_ELEMENTS} that it was made for, "
            "with --elements C,H,O (elements=)."
        )
    return list(dict.fromkeys(elements))


def _number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
