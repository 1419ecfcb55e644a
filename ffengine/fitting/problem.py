"""Least squares over a data set: the loss, its gradient and its Gauss-Newton curvature."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from ffengine.core.compiled import to_array, to_tensor
from ffengine.core.derivatives import Prediction, predict
from ffengine.core.table_potential import TablePotential
from ffengine.fitting.baseline import Baseline
from ffengine.fitting.selection import Selection
from ffengine.fitting.targets import Chunk
from ffengine.parsers.errors import FFEngineError

ROWS_PER_VARIABLE = 8  # how many rows of the Jacobian, or mixtures of its rows, estimate the curvature
MANY_VARIABLES, MOST_KEPT_CHUNKS = 400, 12
DIFFERENCE_STEP = 1e-5  # in units of a variable's scale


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
) -> dict[str, Tensor]:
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


def influence(model: TablePotential, chunks: Sequence[Chunk], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """About how fast the residuals' norm changes with each entry of each table; exactly zero for unused entries."""
    tables = {name: table.detach().clone().requires_grad_() for name, table in model.tables.items()}
    squares, n_probes = [torch.zeros_like(table) for table in tables.values()], 4
    for chunk in chunks:
        residuals = torch.cat(list(weighted_errors(model, tables, chunk, True).values()))
        for _ in range(n_probes):
            probe = to_tensor(rng.normal(size=len(residuals)), residuals)
            slopes = torch.autograd.grad(
                residuals, list(tables.values()), probe, retain_graph=True, materialize_grads=True
            )
            squares = [total + slope.square() / n_probes for total, slope in zip(squares, slopes, strict=True)]
    return {name: np.sqrt(to_array(total)) for name, total in zip(tables, squares, strict=True)}


class DatasetProblem:
    """The energy baseline is solved for at every x, so the loss is that of the best offsets."""

    def __init__(
        self,
        model: TablePotential,
        selection: Selection,
        chunks: list[Chunk],
        baseline: Baseline,
        samples: list[Chunk] | None = None,
    ):
        """With ``samples``, large frames one to a chunk, the curvature comes from finite differences on a few."""
        self._model, self._selection, self._chunks, self._baseline = model, selection, chunks, baseline
        self._samples = samples
        self.n_parts, self.most_smoothing = len(chunks), 0
        self.n_residuals = sum(int(ref.labelled.sum()) for chunk in chunks for ref in chunk.references.values())
        self.forget()

    def forget(self, smoothing: int = 0) -> None:
        self._last: tuple[bytes, list[dict[str, Tensor]]] = b"", []

    def loss(self, x: np.ndarray) -> float:
        return _sum_of_squares(self._residuals(x))

    def loss_and_gradient(self, x: np.ndarray, part: int | None = None) -> tuple[float, np.ndarray]:
        """Of all the data, or an estimate of both from one mini-batch."""
        chunks = self._chunks if part is None else [self._chunks[part]]
        coupled = len(chunks) > 1 and any("energy" in chunk.references for chunk in chunks)
        known, loss, gradient = self._residuals(x) if coupled else None, 0.0, np.zeros_like(x)
        for index, chunk in enumerate(chunks):
            variables = self._tensor(x).requires_grad_()
            errors = self._errors(variables, chunk)
            residuals = known[index] if known else self._without_baseline([chunk], [errors])[0]
            loss += _sum_of_squares([residuals])
            gradient += 2 * _pull_back(chunk, errors, residuals, variables)
        share = self.n_parts / len(chunks)
        return share * loss, share * gradient

    def linearise(self, x: np.ndarray, rng: np.random.Generator) -> Linearisation:
        """Structures are independent, so with a copy of the variables for each, one backward pass gives a row of the
        Jacobian for every structure: that of its energy, or a random mixture of its other rows."""
        known, gradient, curvature = self._residuals(x), np.zeros_like(x), np.zeros((len(x), len(x)))
        energy_rows, n_structures = [], sum(len(chunk.frames) for chunk in self._chunks)
        # Corrections pay where a Jacobian costs many backward passes; their graphs must fit in memory.
        graphs, correctable = (
            [],
            len(x) > MANY_VARIABLES and len(self._chunks) <= MOST_KEPT_CHUNKS and not self._samples,
        )
        n_passes = max(2, -(-ROWS_PER_VARIABLE * len(x) // n_structures))
        for chunk, residuals in zip(self._chunks, known, strict=True):
            copies = self._tensor(x).repeat(len(chunk.frames), 1).requires_grad_()
            errors = self._errors(copies, chunk)
            gradient += 2 * _pull_back(chunk, errors, residuals, copies).sum(0)
            if correctable:
                graphs.append((chunk, errors, copies))
            if "energy" in errors:
                energy_rows.append(_pull_back(chunk, errors, {"energy": torch.ones_like(errors["energy"])}, copies))
            for probe in _probes(chunk, n_passes, rng) if self._samples is None else ():
                rows = _pull_back(chunk, errors, probe, copies)
                curvature += rows.T @ rows
        if energy_rows:
            rows = self._baseline.remove(*energy_weights(self._chunks), np.concatenate(energy_rows))
            curvature += rows.T @ rows
        if self._samples is not None:
            curvature += self._curvature_by_differences(x, self._samples, rng)

        def slope_at(point: np.ndarray) -> np.ndarray:
            pairs = zip(graphs, self._residuals(point), strict=True)
            return 2 * np.vstack(
                [_pull_back(chunk, errors, new, copies) for (chunk, errors, copies), new in pairs]
            ).sum(0)

        return Linearisation(_sum_of_squares(known), gradient, 2 * curvature, slope_at if correctable else None)

    def _curvature_by_differences(self, x: np.ndarray, samples: list[Chunk], rng: np.random.Generator) -> np.ndarray:
        """A large frame has more rows than there are variables, so its Jacobian is cheaper column by column."""
        wanted = -(-ROWS_PER_VARIABLE * len(x) * len(samples) // self.n_residuals)
        chosen = [samples[index] for index in rng.permutation(len(samples))[:wanted]]

        def rows(at: np.ndarray) -> np.ndarray:
            tables = self._selection.tables(self._tensor(at))
            errors = (weighted_errors(self._model, tables, chunk, False) for chunk in chosen)
            return np.concatenate(
                [to_array(v) for each in errors for name, v in each.items() if name != "energy"] or [np.zeros(0)]
            )

        steps = np.where(x + DIFFERENCE_STEP < self._selection.upper, DIFFERENCE_STEP, -DIFFERENCE_STEP)
        columns = (np.array([rows(x + step) for step in np.diag(steps)]) - rows(x)) / steps[:, None]
        return columns @ columns.T * len(samples) / len(chosen)

    def _tensor(self, x: np.ndarray) -> Tensor:
        return torch.tensor(x, device=self._model.device)

    def _errors(self, x: Tensor, chunk: Chunk) -> dict[str, Tensor]:
        return weighted_errors(self._model, self._selection.tables(x), chunk, True)

    def _residuals(self, x: np.ndarray) -> list[dict[str, Tensor]]:
        if self._last[0] != x.tobytes():
            tables = self._selection.tables(self._tensor(x))
            errors = [weighted_errors(self._model, tables, chunk, False) for chunk in self._chunks]
            self._last = x.tobytes(), self._without_baseline(self._chunks, errors)
        return self._last[1]

    def _without_baseline(self, chunks: Sequence[Chunk], errors: list[dict[str, Tensor]]) -> list[dict[str, Tensor]]:
        residuals = [{name: values.detach() for name, values in each.items()} for each in errors]
        if labelled := [each for each in residuals if "energy" in each]:
            energies = torch.cat([each["energy"] for each in labelled])
            left = to_tensor(self._baseline.remove(*energy_weights(chunks), to_array(energies)), energies)
            for each, part in zip(labelled, left.split([len(each["energy"]) for each in labelled]), strict=True):
                each["energy"] = part
        return residuals


def energy_weights(chunks: Sequence[Chunk]) -> tuple[np.ndarray, np.ndarray]:
    """The frames of the chunks' energy residuals, and their weights."""
    references = [chunk.references["energy"] for chunk in chunks if "energy" in chunk.references]
    return np.concatenate([ref.frame for ref in references]), np.concatenate(
        [to_array(ref.weights) for ref in references]
    )


def _sum_of_squares(residuals: list[dict[str, Tensor]]) -> float:
    return sum(float(values @ values) for each in residuals for values in each.values())


def _pull_back(chunk: Chunk, errors: dict[str, Tensor], weights: dict[str, Tensor], variables: Tensor) -> np.ndarray:
    """Jᵀ·weights"""
    live = [name for name in weights if errors[name].requires_grad]
    if not live:
        return np.zeros(variables.shape)
    outputs, cotangents = [errors[name] for name in live], [weights[name] for name in live]
    result = to_array(torch.autograd.grad(outputs, variables, cotangents, retain_graph=True, materialize_grads=True)[0])
    if not np.isfinite(result).all():
        structure = int(np.isfinite(result).all(axis=-1).argmin())
        where = chunk.batch.names[structure] + ("" if result.ndim == 2 else " or its batch")
        raise FFEngineError(f"{where}: the gradient of the error in {' and '.join(live)} is not finite")
    return result


def _probes(chunk: Chunk, n_passes: int, rng: np.random.Generator) -> Iterator[dict[str, Tensor]]:
    """Deal each structure's residuals, but its energy, to the passes with random signs. The squares of the rows so
    mixed sum to JᵀJ on average, and exactly if there are as many passes as residuals."""
    references = {name: ref for name, ref in chunk.references.items() if name != "energy"}
    if not references:
        return
    frames = np.concatenate([ref.frame for ref in references.values()])
    order = np.lexsort([rng.random(len(frames)), frames])
    n_passes, dealt = min(n_passes, np.bincount(frames).max()), np.empty(len(frames), int)
    dealt[order] = np.arange(len(frames)) % n_passes
    signs = rng.choice([-1.0, 1.0], len(frames))
    for turn in range(n_passes):
        probe = to_tensor(signs * (dealt == turn), chunk.batch.positions)
        yield dict(zip(references, probe.split([len(ref.frame) for ref in references.values()]), strict=True))
