"""Labelled frames as a target: the loss, its gradient and its Gauss-Newton curvature."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from ffengine.core.compiled import to_array, to_tensor
from ffengine.core.derivatives import Prediction, predict
from ffengine.core.potential import Potential
from ffengine.core.trial import Trial
from ffengine.fitting.data.chunks import LABELS, Chunk, Chunks, Reference
from ffengine.fitting.parameters.parameters import Parameters
from ffengine.fitting.targets.baseline import Baseline
from ffengine.fitting.targets.frame_errors import FrameErrors
from ffengine.fitting.targets.target import DIFFERENCE_STEP, Linearisation, MiniBatch, Target, by_differences
from ffengine.parsers.errors import FFEngineError
from ffengine.runs import ranks

ROWS_PER_VARIABLE = 8  # how many rows of the Jacobian, or mixtures of its rows, estimate the curvature
MANY_VARIABLES, MOST_KEPT_CHUNKS = 400, 12
LARGE_FRAME, MOST_PASSES = 60, 5  # atoms; with more passes through such frames, finite differences are cheaper
NOISE_POOL = 16381  # random numbers; a prime
LEAST_UPDATES = 20  # in a round of mini-batches

Labelled = dict[str, Tensor]  # flat values by label
_Shiftable = tuple[scipy.sparse.csr_array, np.ndarray]  # as ``Baseline.separate`` gives them


def weighted_errors(trial: Trial, chunk: Chunk, differentiable: bool) -> Labelled:
    prediction = predict(trial, chunk.batch, derivatives=chunk.needs_derivatives, differentiable=differentiable)
    residuals = {name: chunk.references[name].weights * error for name, error in chunk.errors(prediction).items()}
    for name, values in residuals.items():
        if not values.detach().square().sum().isfinite():
            raise _not_finite(chunk, prediction, name, values)
    return residuals


def _not_finite(chunk: Chunk, prediction: Prediction, label: str, residuals: Tensor) -> FFEngineError:
    frame = chunk.references[label].frame[int(residuals.detach().nan_to_num(torch.inf).abs().argmax())]
    structure = int((chunk.frames == frame).argmax())
    terms = chunk.batch.sum_by_structure(prediction.energy.per_atom_terms(chunk.batch))[structure]
    culprits = [name for name, value in zip(prediction.energy.terms, terms, strict=True) if not value.isfinite()]
    cause = f" (terms: {', '.join(culprits)})" if culprits else ""
    return FFEngineError(f"{chunk.batch.names[structure]}: the error in {label} is not finite{cause}")


class _Evaluation(NamedTuple):
    loss: float
    shifts: np.ndarray  # the baseline's unknowns
    errors: list[Labelled] | None  # of this rank's chunks, if there is room for them


class FramesTarget(Target):
    """The energy baseline is solved for at every x, so the loss is that of the best offsets.

    Each rank works on its share of the frames, and all get the same sums.
    """

    def __init__(self, model: Potential, chunks: Chunks, baseline: Baseline, round_frames: int = 0):
        """A round of mini-batches takes at least ``round_frames``."""
        self._model, self._chunks, self._baseline = model, chunks, baseline
        self._round_frames = round_frames
        self._large_frames = bool(np.median(chunks.dataset.sizes[chunks.order]) >= LARGE_FRAME)
        self.n_variables: int | None = None  # that the frames depend on, if not all
        self.n_parts = len(chunks.parts)
        self.n_residuals = chunks.n_residuals
        self.forget()

    def forget(self, smoothing: int = 0) -> None:
        self._last: tuple[tuple[bytes, int], _Evaluation] | None = None

    def errors(self, model: Potential) -> FrameErrors:
        """With the model's offsets as they are."""
        return FrameErrors.of(model, self._chunks)

    def influence(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        tables = {name: table.detach().clone().requires_grad_() for name, table in self._model.named_parameters()}
        pools = rng.normal(size=(4, NOISE_POOL))
        slopes = [table.new_zeros(len(pools), *table.shape) for table in tables.values()]

        def add_own_share() -> None:
            for chunk in (chunk for chunk in self._chunks if chunk.references):
                residuals = torch.cat(list(weighted_errors(Trial(self._model, tables), chunk, True).values()))
                for number, pool in enumerate(pools if residuals.requires_grad else ()):
                    probe = to_tensor(_noise(chunk.references, pool), residuals)
                    found = torch.autograd.grad(
                        residuals, list(tables.values()), probe, retain_graph=True, materialize_grads=True
                    )
                    for total, slope in zip(slopes, found, strict=True):
                        total[number] += slope

        ranks.checked(add_own_share)
        norms = (to_array(ranks.total(each).square().mean(0).sqrt()) for each in slopes)
        return {name.removeprefix("tables."): norm for name, norm in zip(tables, norms, strict=True)}

    def loss(self, parameters: Parameters, x: np.ndarray) -> float:
        return self._at(parameters, x).loss

    def loss_and_gradient(
        self, parameters: Parameters, x: np.ndarray, part: int | None = None
    ) -> tuple[float, np.ndarray]:
        variables = self._tensor(x).requires_grad_()
        chunks = self._chunks if part is None else self._chunks.share_of(self._chunks.parts[part])
        pairs: Iterable[tuple[Chunk, Labelled]] = ((x, self._errors(parameters, variables, x)) for x in chunks)
        if part is None and self.n_parts > 1:
            known = self._at(parameters, x)
        else:  # few enough graphs to keep until the baseline is known
            pairs = ranks.checked(partial(list, pairs))
            known = self._evaluate(pairs, keep=False)
        gradient = torch.zeros_like(variables)

        def add_own_share() -> None:
            for index, (chunk, errors) in enumerate(pairs):
                gradient.add_(_slope(chunk, errors, self._residuals(known, index, chunk, errors), variables))

        ranks.checked(add_own_share)
        share = 1 if part is None else self.n_parts
        return share * known.loss, share * to_array(ranks.total(gradient))

    def linearise(self, parameters: Parameters, x: np.ndarray, rng: np.random.Generator) -> Linearisation:
        """Structures are independent, so with a copy of the variables for each, one backward pass gives a row of the
        Jacobian for every structure: that of its energy, or a random mixture of its other rows."""
        if not parameters.per_structure:
            return Linearisation(*self.loss_and_gradient(parameters, x), self._whole_curvature(parameters, x))
        known, start, pool = self._at(parameters, x), self._tensor(x), rng.normal(size=NOISE_POOL)
        gradient, curvature = torch.zeros_like(start), start.new_zeros(len(x), len(x))
        # Corrections pay where a Jacobian costs many backward passes; their graphs must fit in memory.
        n_variables = self.n_variables or len(x)
        correctable = n_variables > MANY_VARIABLES and self.n_parts <= MOST_KEPT_CHUNKS and not self._large_frames
        n_passes = max(2, -(-ROWS_PER_VARIABLE * n_variables // len(self._chunks.order)))
        if self._large_frames and n_passes > MOST_PASSES:
            n_passes = 0
        graphs = []

        def add_own_share() -> list[_Shiftable]:
            shiftable = []
            for index, chunk in enumerate(self._chunks):
                copies = start.repeat(len(chunk.frames), 1).requires_grad_()
                errors = self._errors(parameters, copies, chunk)
                gradient.add_(_slope(chunk, errors, self._residuals(known, index, chunk, errors), copies))
                if correctable:
                    graphs.append((chunk, errors, copies))
                if "energy" in errors:
                    slopes = _pull_back(errors, {"energy": torch.ones_like(errors["energy"])}, copies)
                    shiftable.append(self._add_energy_rows(curvature, chunk, to_array(slopes)))
                for probe in _probes(chunk, n_passes, pool):
                    rows = _pull_back(errors, probe, copies)
                    curvature.addmm_(rows.T, rows)
            return shiftable

        def slope_at(point: np.ndarray) -> np.ndarray:
            there = self._at(parameters, point)
            own = (
                _slope(chunk, errors, self._residuals(there, index, chunk, errors), copies)
                for index, (chunk, errors, copies) in enumerate(graphs)
            )
            return to_array(ranks.total(ranks.checked(lambda: sum(own, torch.zeros_like(start)))))

        squares = self._total_curvature(ranks.joined(add_own_share), curvature)
        total = to_array(ranks.total(gradient))
        if not n_passes:
            live = np.flatnonzero(total) if n_variables < len(x) else np.arange(len(x))
            squares[np.ix_(live, live)] += self._curvature_by_differences(parameters, x, live, rng)
        correctable = correctable and known.errors is not None
        return Linearisation(known.loss, total, 2 * squares, slope_at if correctable else None)

    def mini_batches(
        self, parameters: Parameters, x: np.ndarray, n_atoms: int, rng: np.random.Generator
    ) -> Iterator[MiniBatch]:
        """Energies are compared with the offsets as they are."""
        frames = self._chunks.order
        count = max(
            self._round_frames, int(LEAST_UPDATES * max(1, n_atoms / self._chunks.dataset.sizes[frames].mean()))
        )
        order = np.concatenate([rng.permutation(np.sort(frames)) for _ in range(-(-count // len(frames)))])
        chunks = self._chunks.reordered(order[:count], n_atoms)

        def batch(part: tuple[int, int], model: Potential) -> Iterator[tuple[str, Tensor]]:
            for chunk in (chunk for chunk in chunks.share_of(part) if chunk.references):
                prediction = predict(model, chunk.batch, derivatives=chunk.needs_derivatives, differentiable=True)
                errors = [chunk.references[name].weights * each for name, each in chunk.errors(prediction).items()]
                yield f"{chunk.batch.names[0]} or its batch", len(chunks.parts) * torch.cat(errors).square().sum()

        return (partial(batch, part) for part in chunks.parts)

    def _add_energy_rows(self, curvature: Tensor, chunk: Chunk, rows: np.ndarray) -> _Shiftable:
        """Add what no offsets can take from a chunk's rows of the Jacobian, and give the rest."""
        rest, design, along = self._baseline.separate(self._design(chunk), rows)
        curvature.add_(to_tensor(rest.T @ rest, curvature))
        return design, along

    def _total_curvature(self, shiftable: list[_Shiftable], curvature: Tensor) -> np.ndarray:
        squares = to_array(ranks.total(curvature))
        if shiftable:
            design = scipy.sparse.vstack([design for design, _ in shiftable], "csr")
            along = np.vstack([along for _, along in shiftable])
            rest = along - design @ self._baseline.solve(design, along)
            squares += rest.T @ rest
        return squares

    def _whole_curvature(self, parameters: Parameters, x: np.ndarray) -> np.ndarray:
        """For a few parameters that every structure shares: from finite differences on all the frames."""
        curvature = self._tensor(np.zeros((len(x), len(x))))

        def residuals(chunk: Chunk, at: np.ndarray) -> np.ndarray:
            trial = Trial(self._model, parameters.values(self._tensor(at)))
            return to_array(torch.cat(list(weighted_errors(trial, chunk, False).values())))

        def add_own_share() -> list[_Shiftable]:
            shiftable = []
            for chunk in (chunk for chunk in self._chunks if chunk.references):
                rows = by_differences(parameters, x, partial(residuals, chunk))
                if "energy" in chunk.references:  # the first label
                    energy_rows, rows = np.split(rows, [len(chunk.frames)])
                    shiftable.append(self._add_energy_rows(curvature, chunk, energy_rows))
                curvature.add_(to_tensor(rows.T @ rows, curvature))
            return shiftable

        return 2 * self._total_curvature(ranks.joined(add_own_share), curvature)

    def _curvature_by_differences(
        self, parameters: Parameters, x: np.ndarray, live: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A large frame has more rows than there are variables, so its Jacobian is cheaper column by column."""
        n_frames = len(self._chunks.order)
        wanted = -(-ROWS_PER_VARIABLE * len(live) * n_frames // self.n_residuals)
        chosen = [self._chunks.chunk(index, index + 1) for index in rng.permutation(n_frames)[:wanted]]
        steps = np.where(x + DIFFERENCE_STEP < parameters.upper, DIFFERENCE_STEP, -DIFFERENCE_STEP)

        def rows(at: np.ndarray) -> np.ndarray:
            trial = Trial(self._model, parameters.values(self._tensor(at)))
            errors = (weighted_errors(trial, chunk, False) for chunk in chosen)
            return np.concatenate(
                [to_array(v) for each in errors for name, v in each.items() if name != "energy"] or [np.zeros(0)]
            )

        def own_columns() -> list[np.ndarray]:
            here = rows(x)
            return [rows(x + step) - here for step in np.diag(steps)[live[ranks.share(np.ones(len(live)))]]]

        columns = np.array(ranks.joined(own_columns)) / steps[live, None]
        return columns @ columns.T * n_frames / len(chosen)

    def _tensor(self, x: np.ndarray) -> Tensor:
        return torch.tensor(x, dtype=torch.float64, device=self._model.device)

    def _errors(self, parameters: Parameters, x: Tensor, chunk: Chunk) -> Labelled:
        return weighted_errors(Trial(self._model, parameters.values(x)), chunk, True)

    def _design(self, chunk: Chunk) -> scipy.sparse.csr_array:
        return self._baseline.design(chunk.frames, to_array(chunk.references["energy"].weights))

    def _at(self, parameters: Parameters, x: np.ndarray) -> _Evaluation:
        key = x.tobytes(), ranks.size()
        if self._last is None or self._last[0] != key:
            trial = Trial(self._model, parameters.values(self._tensor(x)))
            pairs = ((chunk, weighted_errors(trial, chunk, False)) for chunk in self._chunks)
            self._last = key, self._evaluate(pairs, self._chunks.all_kept)
        return self._last[1]

    def _evaluate(self, pairs: Iterable[tuple[Chunk, Labelled]], keep: bool) -> _Evaluation:
        """Only the energies depend on each other, through the baseline, so only they leave their chunk."""
        kept = []

        def own_share() -> list[tuple[float, list[np.ndarray]]]:
            found = []
            for chunk, errors in pairs:
                values = {name: each.detach() for name, each in errors.items()}
                if keep:
                    kept.append(values)
                squares = float(sum(each @ each for name, each in values.items() if name != "energy"))
                energy = chunk.references.get("energy")
                columns = [] if energy is None else [energy.frame, to_array(energy.weights), to_array(values["energy"])]
                found.append((squares, columns))
            return found

        found = ranks.joined(own_share)
        loss, shifts = sum(squares for squares, _ in found), np.zeros(0)
        if energies := [columns for _, columns in found if columns]:
            frames, weights, residuals = map(np.concatenate, zip(*energies, strict=True))
            design = self._baseline.design(frames, weights)
            shifts = self._baseline.solve(design, residuals)
            loss += float(np.sum((residuals - design @ shifts) ** 2))
        return _Evaluation(loss, shifts, kept if keep else None)

    def _residuals(self, known: _Evaluation, index: int, chunk: Chunk, errors: Labelled) -> Labelled:
        """Those of this rank's chunk number ``index``: the kept ones, or else its ``errors``, less the baseline."""
        residuals = {name: x.detach() for name, x in (errors if known.errors is None else known.errors[index]).items()}
        if "energy" in residuals:
            residuals["energy"] = residuals["energy"] - to_tensor(
                self._design(chunk) @ known.shifts, residuals["energy"]
            )
        return residuals


def _pull_back(errors: Labelled, weights: Labelled, variables: Tensor) -> Tensor:
    """Jᵀ·weights"""
    live = [name for name in weights if errors[name].requires_grad]
    if not live:
        return torch.zeros_like(variables)
    outputs, cotangents = [errors[name] for name in live], [weights[name] for name in live]
    return torch.autograd.grad(outputs, variables, cotangents, retain_graph=True, materialize_grads=True)[0]


def _slope(chunk: Chunk, errors: Labelled, residuals: Labelled, variables: Tensor) -> Tensor:
    """2 Jᵀr of a chunk, whose structures share the variables or have a copy each."""
    slopes = _pull_back(errors, residuals, variables).view(-1, variables.shape[-1])
    if not (finite := slopes.isfinite().all(1)).all():
        where = chunk.batch.names[int(finite.int().argmin())] + ("" if variables.ndim == 2 else " or its batch")
        raise FFEngineError(f"{where}: the gradient of the error in {' and '.join(errors)} is not finite")
    return 2 * slopes.sum(0)


def _places_in_runs(values: np.ndarray) -> np.ndarray:
    """0, 1, 2 and so on along each run of equal values."""
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    return np.arange(len(values)) - starts.repeat(np.diff(starts, append=len(values)))


def _noise(references: Mapping[str, Reference], pool: np.ndarray) -> np.ndarray:
    """A random number for each residual that does not depend on how frames are shared among chunks and ranks."""
    places = [
        7919 * ref.frame + 1543 * list(LABELS).index(name) + _places_in_runs(ref.frame)
        for name, ref in references.items()
    ]
    return pool[np.concatenate(places) % len(pool)]


def _probes(chunk: Chunk, n_passes: int, pool: np.ndarray) -> Iterator[Labelled]:
    """Deal each structure's residuals, but its energy, to the passes with random signs. The squares of the rows so
    mixed sum to JᵀJ on average, and exactly if there are as many passes as residuals."""
    references = {name: ref for name, ref in chunk.references.items() if name != "energy"}
    if not references or not n_passes:
        return
    frames, labelled = (
        np.concatenate([getattr(x, what) for x in references.values()]) for what in ("frame", "labelled")
    )
    noise, dealt = _noise(references, pool), np.empty(len(frames), int)
    order = np.lexsort([np.abs(noise), ~labelled, frames])
    dealt[order] = _places_in_runs(frames[order]) % n_passes
    signs, turns = (to_tensor(array, chunk.batch.positions) for array in (np.sign(noise), dealt))
    for turn in range(dealt[labelled].max() + 1):
        probe = signs * (turns == turn)
        yield dict(zip(references, probe.split([len(ref.frame) for ref in references.values()]), strict=True))
