"""Properties as a target: the lines of a ``trainset.in`` or of a table, with relaxations inside the loss."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ffengine.core.potential import Potential
from ffengine.core.trial import Trial
from ffengine.fitting.parameters.parameters import Parameters
from ffengine.fitting.targets.residuals import Compared, Line, Residuals
from ffengine.fitting.targets.target import Linearisation, MiniBatch, Target, by_differences
from ffengine.hybrid import Sum
from ffengine.properties.property import KINDS, Property
from ffengine.properties.relaxation import Effort
from ffengine.properties.structure import Structure
from ffengine.properties.survey import Linearised, Minima, Point, Response, Survey, on_cpu
from ffengine.runs import ranks

NEGLIGIBLE_SIGMAS = 0.005  # while a fit searches, an energy may stop this far above its minimum
TETHERS = (0.0, 0.01, 0.1, 1.0)  # eV/Å², by degree of smoothing
WARM_ITERATIONS = 30  # from earlier minima; what is left over continues from the next point
WARM_RANGE = 1.5  # in scales; further than this, structures drift into other minima than their given geometries reach


class PropertyTarget(Target):
    """Σ ((value − reference) / tolerance)². Relaxations run on the CPU, and start from the minima of the last point
    that was differentiated, while that stays near."""

    def __init__(self, model: Potential, properties: Sequence[Property], beneath: Potential | None = None):
        """``beneath`` is the rest of a sum, which stays as it is."""
        self.survey = Survey(properties)
        self._own = on_cpu(model)
        self._beneath = None if beneath is None else on_cpu(beneath)
        self._prefix = "" if beneath is None else "parts.0."
        self._references = np.array([each.reference for each in properties], float)
        self._sigmas = np.array([each.sigma for each in properties])
        self._is_torsion = np.array([each.kind == "torsion" for each in properties])
        # Only geometric targets jump far enough to need their springs loosened by degrees.
        geometric = any(map(self.survey.follows_minimum, self.survey.structures))
        self._tethers = TETHERS if geometric else (TETHERS[0], TETHERS[-1])
        self.most_smoothing = len(self._tethers) - 1
        self.n_residuals = len(properties)
        self.negligible_loss = float(len(properties))
        self.forget()

    def forget(self, smoothing: int = 0) -> None:
        self._smoothing = smoothing
        self._tether = self._tethers[smoothing]
        self._warm: tuple[np.ndarray, Minima, Mapping[Structure, Response]] | None = None
        self._fresh_at: np.ndarray | None = None
        self._last: tuple[bytes, Point] | None = None

    def errors(self, model: Potential) -> PropertyErrors:
        point = self.survey.evaluate(Trial(self._whole(on_cpu(model))), Effort())
        properties, errors = self.survey.properties, self._misses(point.values)
        kinds = np.array([each.kind for each in properties])
        labels = {}
        for kind in KINDS:
            if len(lines := np.flatnonzero(kinds == kind)):
                labels[kind] = Compared(self._references[lines], errors[lines], 1 / self._sigmas[lines], lines)
        unconverged = {
            each.name: minimum.force for each, minimum in point.minima.items() if not minimum.converged(each)
        }
        return PropertyErrors(np.arange(len(errors)), labels, properties, unconverged)

    def influence(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The norm of each column of the Jacobian, for the entries that any gradient reaches."""
        starts = {name: x.detach().flatten() for name, x in self._own.named_parameters()}
        point = self.survey.evaluate(self._trial({}), Effort())
        flat = torch.cat(list(starts.values())).requires_grad_()

        def trial_at(values: Tensor) -> Trial:
            parts = values.split([len(start) for start in starts.values()], dim=-1)
            shapes = (self._own.get_parameter(name).shape for name in starts)
            return self._trial({n: x.view(*x.shape[:-1], *s) for n, x, s in zip(starts, parts, shapes, strict=True)})

        (reached,) = torch.autograd.grad(self.survey.probe(trial_at(flat), point, rng), flat)
        used = torch.nonzero(reached.isfinite() & (reached != 0))[:, 0]

        def varied(count: int) -> tuple[Trial, Tensor]:
            moves = flat.new_zeros(count, len(used), requires_grad=True)
            return trial_at(flat.detach().expand(count, -1).index_add(1, used, moves)), moves

        norms = flat.new_zeros(len(flat))
        jacobian = self.survey.linearise(varied, point, 0.0).jacobian / self._sigmas[:, None]
        norms[used] = torch.from_numpy(np.linalg.norm(jacobian, axis=0))
        return {name.removeprefix("tables."): x.numpy() for name, x in self._without_prefix(trial_at(norms)).items()}

    def loss(self, parameters: Parameters, x: np.ndarray) -> float:
        residuals = self.residuals(parameters, x)
        return float(residuals @ residuals)

    def linearise(self, parameters: Parameters, x: np.ndarray, rng: np.random.Generator) -> Linearisation:
        jacobian = self.jacobian(parameters, x)

        def slope_at(point: np.ndarray) -> np.ndarray:
            return 2 * self.residuals(parameters, point) @ jacobian

        return Linearisation(self.loss(parameters, x), slope_at(x), 2 * jacobian.T @ jacobian, slope_at)

    def mini_batches(
        self, parameters: Parameters, x: np.ndarray, n_atoms: int, rng: np.random.Generator
    ) -> Iterator[MiniBatch]:
        """All the lines every time, with the minima followed to first order from those at x."""
        point = self._point(parameters, x)
        linearised = self._linearised(parameters, x, point)
        start = self.survey.held(self._trial_at(parameters, x), point, linearised, self._tether).detach()
        shift, sigmas = torch.from_numpy(self._misses(point.values)) - start, torch.from_numpy(self._sigmas)

        def batch(model: Potential) -> Iterator[tuple[str, Tensor]]:
            if ranks.rank() == 0:
                trial = self._trial({name: values.cpu().double() for name, values in model.named_parameters()})
                misses = self.survey.held(trial, point, linearised, self._tether) + shift
                yield self.survey.properties[0].name, (misses / sigmas).square().sum().to(model.device)

        return itertools.repeat(batch)

    def residuals(self, parameters: Parameters, x: np.ndarray) -> np.ndarray:
        return self._misses(self._point(parameters, x).values) / self._sigmas

    def jacobian(self, parameters: Parameters, x: np.ndarray) -> np.ndarray:
        """Of the residuals, [properties, variables]."""
        if self._fresh_at is not None and np.linalg.norm(x - self._fresh_at) > WARM_RANGE:
            self.forget(self._smoothing)
        point = self._point(parameters, x)
        linearised = self._linearised(parameters, x, point)
        if parameters.per_structure:
            self._remember(x, point, linearised)
            return linearised.jacobian / self._sigmas[:, None]

        def held(at: np.ndarray) -> np.ndarray:
            return self.survey.held(self._trial_at(parameters, at), point, linearised, self._tether).numpy(force=True)

        return by_differences(parameters, x, held) / self._sigmas[:, None]

    def _remember(self, x: np.ndarray, point: Point, linearised: Linearised) -> None:
        if self._fresh_at is None:
            self._fresh_at = x
        self._warm = x, point.minima, linearised.responses

    def _relaxation(self, x: np.ndarray) -> tuple[Effort, Minima | None]:
        """How to relax at x, and from where."""
        if self._warm is None:
            return Effort(self._tether, negligible=NEGLIGIBLE_SIGMAS if self._tether else 0.0), None
        known_at, minima, responses = self._warm
        moved = {each: response.moved(minima[each], x - known_at) for each, response in responses.items()}
        return Effort(self._tether, WARM_ITERATIONS, negligible=NEGLIGIBLE_SIGMAS), {**minima, **moved}

    def _point(self, parameters: Parameters, x: np.ndarray) -> Point:
        if self._last is None or self._last[0] != x.tobytes():
            parameters.assign(self._own, x)
            self._last = x.tobytes(), self.survey.evaluate(self._trial({}), *self._relaxation(x))
        return self._last[1]

    def _linearised(self, parameters: Parameters, x: np.ndarray, point: Point) -> Linearised:
        """Parameters that cannot be copied for each structure get the Hessians alone."""

        def varied(count: int) -> tuple[Trial, Tensor]:
            if not parameters.per_structure:
                return self._trial_at(parameters, x), torch.zeros(count, 0, requires_grad=True)
            copies = torch.tensor(x).repeat(count, 1).requires_grad_()
            return self._trial(parameters.values(copies)), copies

        return self.survey.linearise(varied, point, self._tether)

    def _misses(self, values: np.ndarray) -> np.ndarray:
        """Model minus reference; torsions the short way round."""
        misses = values - self._references
        return np.where(self._is_torsion, (misses + 180) % 360 - 180, misses)

    def _whole(self, own: Potential) -> Potential:
        return own if self._beneath is None else Sum(own, self._beneath)

    def _trial(self, values: Mapping[str, Tensor]) -> Trial:
        return Trial(self._whole(self._own), {self._prefix + name: value for name, value in values.items()})

    def _trial_at(self, parameters: Parameters, x: np.ndarray) -> Trial:
        return self._trial(parameters.values(torch.tensor(x, dtype=torch.float64)))

    def _without_prefix(self, trial: Trial) -> dict[str, Tensor]:
        return {name.removeprefix(self._prefix): value for name, value in trial.values.items()}


@dataclass
class PropertyErrors(Residuals):
    """Its items are the lines, with every structure relaxed from its given geometry."""

    properties: Sequence[Property]
    unconverged: dict[str, float]  # structures whose relaxation stopped short, with the RMS force left in eV/Å

    item = "line"

    def unit(self, label: str) -> str:
        return KINDS[label].unit

    def identify(self, item: int) -> tuple[str, str]:
        return self.properties[item].name, self.properties[item].source.rpartition(", ")[2]

    def metrics(self) -> dict[str, float]:
        losses = {f"{kind}_loss": float(np.sum((x.weight * x.error) ** 2)) for kind, x in self.labels.items()}
        return super().metrics() | losses

    def lines(self) -> list[Line]:
        found = {}
        for label, compared in self.labels.items():
            kind = KINDS[label]
            for reference, error, weight, item in zip(*compared, strict=True):
                values = (reference + error) / kind.size, reference / kind.size, 1 / weight / kind.size
                found[item] = Line(self.properties[item].name, label, kind.shown, *values, (weight * error) ** 2)
        return [found[item] for item in sorted(found)]

    def remarks(self) -> list[str]:
        if not self.unconverged:
            return []
        listed = ", ".join(f"{name} ({force:.2g})" for name, force in self.unconverged.items())
        return [f"Relaxations that did not converge, with the RMS force left in eV/Å: {listed}"]
