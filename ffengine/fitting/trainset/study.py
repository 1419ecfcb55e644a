"""A fit to a training set: its errors, and which parameters it frees."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ffengine.core.table_potential import Range, TablePotential
from ffengine.fitting.config import FitConfig
from ffengine.fitting.residuals import Compared, Residuals
from ffengine.fitting.selection import Place, Selection, select
from ffengine.fitting.trainset.data import Trainset
from ffengine.fitting.trainset.problem import Evaluator, TrainsetProblem
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.params import Parameter, read_params, renumbered

UNITS = {
    "energy": "eV", "heat_of_formation": "eV", "force": "eV/Å", "rms_force": "eV/Å", "charge": "e", "distance": "Å",
    "angle": "degree", "torsion": "degree", "cell_length": "Å", "cell_angle": "degree",
}  # fmt: skip
DEFAULT_STARTS, ENDLESS_STARTS = 12, 10_000  # without and with a time limit
SCALES_BETWEEN_BOUNDS = 6


@dataclass
class TrainsetErrors(Residuals):
    """Its items are the lines of a training set, with every structure relaxed from its given geometry."""

    trainset: Trainset
    unconverged: dict[str, float]  # structures whose relaxation stopped short, with the RMS force left in eV/Å

    item = "line"

    @classmethod
    def of(cls, model: TablePotential, evaluator: Evaluator) -> TrainsetErrors:
        trainset, (errors, minima) = evaluator.trainset, evaluator.errors(model, evaluator.given)
        kinds, references = (
            np.array([getattr(line, name) for line in trainset.lines]) for name in ("kind", "reference")
        )
        labels = {
            kind: Compared(references[lines], errors[lines], 1 / trainset.sigmas[lines], lines)
            for kind in UNITS
            if len(lines := np.flatnonzero(kinds == kind))
        }
        pairs = zip(evaluator.structures, minima, strict=True)
        unconverged = {each.geometry.name: minimum.force for each, minimum in pairs if not minimum.converged(each)}
        return cls(np.arange(len(errors)), labels, trainset, unconverged)

    def unit(self, label: str) -> str:
        return UNITS[label]

    def identify(self, item: int) -> tuple[str, str]:
        record = self.trainset.lines[item].record
        return " ".join(record.words), f"line {record.line}"

    def metrics(self) -> dict[str, float]:
        losses = {f"{kind}_loss": float(np.sum((x.weight * x.error) ** 2)) for kind, x in self.labels.items()}
        return super().metrics() | losses

    def remarks(self) -> list[str]:
        listed = ", ".join(f"{name} ({force:.2g})" for name, force in self.unconverged.items())
        return [f"Relaxations that did not converge, with the RMS force left in eV/Å: {listed}"] * bool(listed)


def prepared(model: TablePotential, trainset: Trainset) -> TablePotential:
    """A copy without energy offsets: a training set's energies are those that its ``ffield`` gives."""
    if not isinstance(model, TablePotential) or model.library.form != "reaxff":
        raise FFEngineError(f"{trainset.path} is a ReaxFF training set, so it needs a ReaxFF model")
    labels = {"charges" if line.kind == "charge" else line.kind for line in trainset.lines}
    start = copy.deepcopy(model.prepared([each.atoms for each in trainset.geometries], labels))
    start.offsets.zero_()
    return start.to("cpu").double().requires_grad_(False)


class TrainsetStudy:
    cheap_errors = False

    def __init__(self, model: TablePotential, config: FitConfig, training: Trainset, validation: Trainset | None):
        if unused := {"weights", "offsets", "validation_fraction"} & config.model_fields_set:
            raise FFEngineError(f"{unused.pop()} does not apply to a training set, whose lines carry their own weights")
        self._trainset, self.start = training, prepared(model, training)
        self._parameters = (
            [] if training.params is None or config.free else read_params(training.params, model.library, model.loaded)
        )
        # With a params file, its bounds are the prior, as in other programs.
        defaults = {"starts": DEFAULT_STARTS if config.max_time is None else ENDLESS_STARTS} | (
            {"prior": 0.0} if self._parameters else {}
        )
        self.config = FitConfig.of(None, defaults | config.model_dump(exclude_unset=True))
        self._evaluators = {"training": Evaluator(training)} | (
            {"validation": Evaluator(validation)} if validation else {}
        )
        self.structures, self.labels = (
            [each.atoms for each in training.geometries],
            {line.kind for line in training.lines},
        )
        self.elements = training.elements
        self.summary = str(training) + (f"\nValidating on {validation}" if validation else "")
        self.origin = f"the {len(training.lines)} values of {training.path.name}"
        self.remarks, self.extra_files = list(training.left_out), {}
        if self._parameters:
            self.summary += f"\nFree parameters from {training.params}"
            self.extra_files["params"] = renumbered(self._parameters, model.loaded)

    def errors(self, model: TablePotential) -> Mapping[str, Residuals]:
        return {part: TrainsetErrors.of(model, evaluator) for part, evaluator in self._evaluators.items()}

    def check(self, errors: Residuals) -> None:
        pass

    def digest(self) -> str:
        return f"{self._trainset.digest()} {self.extra_files}"

    def problem(self) -> tuple[Selection, TrainsetProblem]:
        selection = self._from_params() if self._parameters else self._by_influence()
        return selection, TrainsetProblem(self.start, selection, self._evaluators["training"])

    def _by_influence(self) -> Selection:
        model, config, elements = self.start, self.config, set(self._trainset.elements)
        influence = {
            name: np.outer([set(key) <= elements | {"*"} for key in table.keys], np.ones(len(table.columns)))
            for name, table in model.loaded.items()
        }
        everything, evaluator = (
            select(model, influence, elements, config.free, config.fixed),
            self._evaluators["training"],
        )
        minima = evaluator.errors(model, evaluator.given)[1]
        slopes = np.linalg.norm(evaluator.jacobian(model, everything, np.zeros(len(everything)), minima)[0], axis=0)
        for entry in everything.entries:
            influence[entry.table][entry.row, entry.column] = slopes[entry.variable] / entry.range.scale
        return select(model, influence, elements, config.free, config.fixed)

    def _from_params(self) -> Selection:
        chosen: dict[Place, tuple[Range, object]] = {}
        for parameter in self._parameters:
            if isinstance(span := self._range_of(parameter), str):
                self.remarks.append(f"{parameter.record.source}: this entry stays as it is, because {span}")
                continue
            table, row, column = parameter.place
            for place in (parameter.place, *parameter.linked):
                self.start.tables[place[0]][place[1:]] = self.start.tables[table][row, column].item()
                chosen[place] = span, parameter.place
        return Selection.without(self.start, chosen, self.config.fixed)

    def _range_of(self, parameter: Parameter) -> Range | str:
        """Also moves a starting value into its bounds."""
        (table, row, column), model = parameter.place, self.start
        name, given = model.loaded[table].columns[column], model.tables[table][row, column].item()
        model.tables[table][row, column] = inside = float(np.clip(given, *parameter.bounds or (-np.inf, np.inf)))
        span = model.ranges(table, row, set(self._trainset.elements))[name]
        if name == "heat_increment" and "heat_of_formation" in self.labels:
            span = Range(-np.inf, np.inf, 0.1)
        if isinstance(span, str):
            model.tables[table][row, column] = given
            return span
        if inside != given:
            self.remarks.append(f"{parameter.record.source}: {name} starts outside its bounds, and is moved onto one")
        if parameter.bounds is None:
            return replace(span, lower=min(span.lower, inside), upper=max(span.upper, inside))
        lower, upper = np.clip(parameter.bounds, *span.limits).tolist()
        return replace(span, lower=lower, upper=upper, scale=(upper - lower) / SCALES_BETWEEN_BOUNDS or span.scale)
