"""Least squares over a data set: the loss, its gradient and its Gauss-Newton curvature."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from ffengine.core.compiled import to_array, to_tensor
from ffengine.core.derivatives import Prediction, predict
from ffengine.core.table_potential import TablePotential
from ffengine.fitting import ranks
from ffengine.fitting.baseline import Baseline
from ffengine.fitting.selection import Selection
from ffengine.fitting.targets import TARGETS, Chunk, Chunks, Reference
from ffengine.parsers.errors import FFEngineError

ROWS_PER_VARIABLE = 8  # how many rows of the Jacobian, or mixtures of its rows, estimate the curvature
MANY_VARIABLES, MOST_KEPT_CHUNKS = 400, 12
DIFFERENCE_STEP = 1e-5  # in units of a variable's scale
NOISE_POOL = 16381  # random numbers; a prime

Labelled = dict[str, Tensor]  # flat values by label


class Linearisation(NamedTuple):
    loss: float  # Σ r²
    gradient: np.ndarray  # 2 Jᵀr, exact
    curvature: np.ndarray  # 2 JᵀJ, which may be an estimate
    slope_at: Callable[[np.ndarray], np.ndarray] | None = None  # 2 Jᵀr with this J and r at another x, if that is cheap


class Problem(Protocol):
    """What optimisers see. Each method raises ``FFEngineError`` where the model cannot be evaluated."""

    n_parts: int  # mini-batches
    n_residuals: int
    most_smoothing: int

    def forget(self, smoothing: int = 0) -> None:
        """Drop what earlier evaluations left to speed up later ones, and become the true loss or a smoother one."""

    def loss(self, x: np.ndarray) -> float: ...

    def loss_and_gradient(self, x: np.ndarray, part: int | None = None) -> tuple[float, np.ndarray]: ...

    def linearise(self, x: np.ndarray, rng: np.random.Generator) -> Linearisation: ...


def independent_residuals(problem: Problem) -> int:
    """A force field's errors are systematic, so past some number, more residuals are not more evidence."""
    return min(problem.n_residuals, 2000)


def weighted_errors(
    model: TablePotential, tables: Mapping[str, Tensor], chunk: Chunk, differentiable: bool
) -> Labelled:
    prediction = predict(
        model.with_tables(tables),
        chunk.batch,
        derivatives=chunk.needs_derivatives,
        differentiable=differentiable,
    )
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


def influence(model: TablePotential, chunks: Chunks, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """About how fast the residuals' norm changes with each entry of each table; exactly zero for unused entries."""
    tables = {name: table.detach().clone().requires_grad_() for name, table in model.tables.items()}
    pools = rng.normal(size=(4, NOISE_POOL))
    slopes = [table.new_zeros(len(pools), *table.shape) for table in tables.values()]

    def add_own_share() -> None:
        for chunk in (chunk for chunk in chunks if chunk.references):
            residuals = torch.cat(list(weighted_errors(model, tables, chunk, True).values()))
            for number, pool in enumerate(pools if residuals.requires_grad else ()):
                probe = to_tensor(_noise(chunk.references, pool), residuals)
                found = torch.autograd.grad(
                    residuals, list(tables.values()), probe, retain_graph=True, materialize_grads=True
                )
                for total, slope in zip(slopes, found, strict=True):
                    total[number] += slope

    ranks.checked(add_own_share)
    return {name: to_array(ranks.total(x).square().mean(0).sqrt()) for name, x in zip(tables, slopes, strict=True)}


class _Evaluation(NamedTuple):
    loss: float
    shifts: np.ndarray  # the baseline's unknowns
    errors: list[Labelled] | None  # of this rank's chunks, if there is room for them


class DatasetProblem:
    """The energy baseline is solved for at every x, so the loss is that of the best offsets.

    Each rank works on its share of the frames, and all get the same sums.
    """

    most_smoothing = 0

    def __init__(
        self, model: TablePotential, selection: Selection, chunks: Chunks, baseline: Baseline, large_frames: bool
    ):
        """With ``large_frames``, the curvature comes from finite differences on a few of them."""
        self._model, self._selection, self._chunks, self._baseline = model, selection, chunks, baseline
        self._large_frames = large_frames
        self.n_parts, self.n_residuals = len(chunks.parts), chunks.n_residuals
        self.forget()

    def forget(self, smoothing: int = 0) -> None:
        self._last: tuple[tuple[bytes, int], _Evaluation] | None = None

    def loss(self, x: np.ndarray) -> float:
        return self._at(x).loss

    def loss_and_gradient(self, x: np.ndarray, part: int | None = None) -> tuple[float, np.ndarray]:
        """Of all the data, or an estimate of both from one mini-batch."""
        variables = self._tensor(x).requires_grad_()
        chunks = self._chunks if part is None else self._chunks.share_of(self._chunks.parts[part])
        pairs: Iterable[tuple[Chunk, Labelled]] = ((chunk, self._errors(variables, chunk)) for chunk in chunks)
        if part is None and self.n_parts > 1:
            known = self._at(x)
        else:  # few enough graphs to keep until the baseline is known
            known = self._evaluate(pairs := ranks.checked(partial(list, pairs)), keep=False)
        gradient = torch.zeros_like(variables)

        def add_own_share() -> None:
            for index, (chunk, errors) in enumerate(pairs):
                gradient.add_(_slope(chunk, errors, self._residuals(known, index, chunk, errors), variables))

        ranks.checked(add_own_share)
        share = 1 if part is None else self.n_parts
        return share * known.loss, share * to_array(ranks.total(gradient))

    def linearise(self, x: np.ndarray, rng: np.random.Generator) -> Linearisation:
        """Structures are independent, so with a copy of the variables for each, one backward pass gives a row of the
        Jacobian for every structure: that of its energy, or a random mixture of its other rows."""
        known, start, pool = self._at(x), self._tensor(x), rng.normal(size=NOISE_POOL)
        gradient, curvature = torch.zeros_like(start), start.new_zeros(len(x), len(x))
        # Corrections pay where a Jacobian costs many backward passes; their graphs must fit in memory.
        correctable = len(x) > MANY_VARIABLES and self.n_parts <= MOST_KEPT_CHUNKS and not self._large_frames
        n_passes = 0 if self._large_frames else max(2, -(-ROWS_PER_VARIABLE * len(x) // len(self._chunks.order)))
        graphs = []

        def add_own_share() -> list[tuple[scipy.sparse.csr_array, np.ndarray]]:
            shiftable = []
            for index, chunk in enumerate(self._chunks):
                copies = start.repeat(len(chunk.frames), 1).requires_grad_()
                errors = self._errors(copies, chunk)
                gradient.add_(_slope(chunk, errors, self._residuals(known, index, chunk, errors), copies))
                graphs.extend([(chunk, errors, copies)] * correctable)
                if "energy" in errors:
                    slopes = _pull_back(errors, {"energy": torch.ones_like(errors["energy"])}, copies)
                    rest, design, along = self._baseline.separate(self._design(chunk), to_array(slopes))
                    curvature.add_(to_tensor(rest.T @ rest, curvature))
                    shiftable.append((design, along))
                for probe in _probes(chunk, n_passes, pool):
                    rows = _pull_back(errors, probe, copies)
                    curvature.addmm_(rows.T, rows)
            return shiftable

        def slope_at(point: np.ndarray) -> np.ndarray:
            there = self._at(point)
            own = (
                _slope(chunk, errors, self._residuals(there, index, chunk, errors), copies)
                for index, (chunk, errors, copies) in enumerate(graphs)
            )
            return to_array(ranks.total(ranks.checked(lambda: sum(own, torch.zeros_like(start)))))

        shiftable = ranks.joined(add_own_share)
        squares = to_array(ranks.total(curvature))
        if shiftable:
            design, along = scipy.sparse.vstack([d for d, _ in shiftable], "csr"), np.vstack([a for _, a in shiftable])
            rest = along - design @ self._baseline.solve(design, along)
            squares += rest.T @ rest
        if self._large_frames:
            squares += self._curvature_by_differences(x, rng)
        correctable = correctable and known.errors is not None
        return Linearisation(
            known.loss, to_array(ranks.total(gradient)), 2 * squares, slope_at if correctable else None
        )

    def _curvature_by_differences(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A large frame has more rows than there are variables, so its Jacobian is cheaper column by column."""
        n_frames = len(self._chunks.order)
        wanted = -(-ROWS_PER_VARIABLE * len(x) * n_frames // self.n_residuals)
        chosen = [self._chunks.chunk(index, index + 1) for index in rng.permutation(n_frames)[:wanted]]
        steps = np.where(x + DIFFERENCE_STEP < self._selection.upper, DIFFERENCE_STEP, -DIFFERENCE_STEP)

        def rows(at: np.ndarray) -> np.ndarray:
            tables = self._selection.tables(self._tensor(at))
            errors = (weighted_errors(self._model, tables, chunk, False) for chunk in chosen)
            return np.concatenate(
                [to_array(v) for each in errors for name, v in each.items() if name != "energy"] or [np.zeros(0)]
            )

        def own_columns() -> list[np.ndarray]:
            here = rows(x)
            return [rows(x + step) - here for step in np.diag(steps)[ranks.share(np.ones(len(x)))]]

        columns = np.array(ranks.joined(own_columns)) / steps[:, None]
        return columns @ columns.T * n_frames / len(chosen)

    def _tensor(self, x: np.ndarray) -> Tensor:
        return torch.tensor(x, device=self._model.device)

    def _errors(self, x: Tensor, chunk: Chunk) -> Labelled:
        return weighted_errors(self._model, self._selection.tables(x), chunk, True)

    def _design(self, chunk: Chunk) -> scipy.sparse.csr_array:
        return self._baseline.design(chunk.frames, to_array(chunk.references["energy"].weights))

    def _at(self, x: np.ndarray) -> _Evaluation:
        key = x.tobytes(), ranks.size()
        if self._last is None or self._last[0] != key:
            tables = self._selection.tables(self._tensor(x))
            pairs = ((chunk, weighted_errors(self._model, tables, chunk, False)) for chunk in self._chunks)
            self._last = key, self._evaluate(pairs, self._chunks.all_kept)
        return self._last[1]

    def _evaluate(self, pairs: Iterable[tuple[Chunk, Labelled]], keep: bool) -> _Evaluation:
        """Only the energies depend on each other, through the baseline, so only they leave their chunk."""
        kept = []

        def own_share() -> list[tuple[float, list[np.ndarray]]]:
            found = []
            for chunk, errors in pairs:
                values = {name: each.detach() for name, each in errors.items()}
                kept.extend([values] * keep)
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
        7919 * ref.frame + 1543 * list(TARGETS).index(name) + _places_in_runs(ref.frame)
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
