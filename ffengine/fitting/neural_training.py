"""Adam on a network's weights."""

from __future__ import annotations

import copy
import time
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ffengine.core.compiled import to_array
from ffengine.core.derivatives import predict
from ffengine.fitting import ranks
from ffengine.fitting.optimizers import Optimizer
from ffengine.parsers.errors import FFEngineError

if TYPE_CHECKING:
    from ffengine.fitting.neural import NeuralStudy

FINE_TUNING = 0.1  # of the learning rate, for a model that is already trained
WARM_UP = 50  # updates
AVERAGING = 0.98  # the decay of the running mean of the weights, per update
MOST_GRADIENT = 3.0  # times its running norm
IDLE_ROUNDS, MOST_REFUSALS = 5, 8
_VECTORS = ("walker", "mean", "square", "average")


class NeuralAdam(Optimizer):
    """A step is a round of mini-batch updates by a walker. ``x`` is the running mean of the walker's weights, as it
    was when the validation loss was lowest. The rate falls when that loss stalls, and towards a time limit."""

    patience = 30

    def __init__(self, study: NeuralStudy):
        self.problem, self.prior_weight, self.refusals = study, 0.0, []  # type: ignore[assignment]
        self._study, options = study, study.config.neural
        self._model = copy.deepcopy(study.start).to(getattr(torch, options.precision)).requires_grad_()
        self._parameters = list(self._model.parameters())
        self.state = {"x": to_array(torch.nn.utils.parameters_to_vector(study.start.parameters()))}
        self._walker = torch.nn.utils.parameters_to_vector(self._parameters).detach()
        torch.nn.utils.vector_to_parameters(self._walker, self._parameters)  # which makes them views of it
        rates, factor = (
            self._model.learning_rates(),
            options.learning_rate * (FINE_TUNING if study.start.is_trained else 1),
        )
        self._rates = torch.cat(
            [x.new_full([x.numel()], factor * rates[name]) for name, x in self._model.named_parameters()]
        )
        self._began: float | None = None

    def step(self, rng: np.random.Generator) -> float:
        state, self._began = self.state, self._began or time.perf_counter()
        if "scalars" not in state:
            self._restart(rate=1.0, best=self._study.loss(self.x))
        rate, count, idle, best = state["scalars"]
        self._walker.copy_(torch.from_numpy(state["walker"]))
        vectors = self._walker, *(self._walker.new_tensor(state[name]) for name in _VECTORS[1:])
        try:
            for batch in self._study.mini_batches(rng):
                count, (gradient, time_left) = count + 1, self._summed_gradient(batch)
                self._update(vectors, gradient, count, rate * min(count / WARM_UP, 2 * time_left, 1))
                if not time_left:
                    break
            loss = self._study.loss(average := to_array(vectors[-1]))
        except FFEngineError as error:
            self.refusals.append(str(error))
            if len(self.refusals) >= MOST_REFUSALS:
                raise
            self._restart(rate / 4, best)
            return float(best)
        if loss < best:
            state["x"], best, idle = average.copy(), loss, 0
        elif (idle := idle + 1) >= IDLE_ROUNDS:
            rate, idle = rate / 2, 0
        state.update({name: vector.numpy(force=True).copy() for name, vector in zip(_VECTORS, vectors, strict=True)})
        state["scalars"] = np.array([rate, count, idle, best])
        return float(best)

    def _restart(self, rate: float, best: float) -> None:
        zeros = np.zeros_like(self.x)
        self.state.update(walker=self.x, mean=zeros, square=zeros, average=self.x, scalars=np.array([rate, 0, 0, best]))

    def _time_left(self) -> float:
        """As a fraction of the limit."""
        limit = self._study.config.max_time
        return (
            1.0 if limit is None or self._began is None else max(0.0, 1 - (time.perf_counter() - self._began) / limit)
        )

    def _gradient(self, batch: Any) -> Tensor:
        """Of this rank's share of a mini-batch."""
        gradient = torch.zeros_like(self._walker)
        for chunk in (chunk for chunk in batch if chunk.references):
            prediction = predict(self._model, chunk.batch, derivatives=chunk.needs_derivatives, differentiable=True)
            errors = [chunk.references[name].weights * x for name, x in chunk.errors(prediction).items()]
            slopes = torch.autograd.grad(torch.cat(errors).square().sum(), self._parameters, materialize_grads=True)
            gradient += torch.cat([slope.flatten() for slope in slopes])
            if not gradient.sum().isfinite():
                raise FFEngineError(f"{chunk.batch.names[0]} or its batch: the gradient of the loss is not finite")
        return gradient

    def _summed_gradient(self, batch: Any) -> tuple[Tensor, float]:
        """Over the ranks, and the leader's time left. One message carries both, and the count of failures."""
        if ranks.size() == 1:
            return self._gradient(batch), self._time_left()
        message, failure = self._walker.new_zeros(len(self._walker) + 2), None
        try:
            message[2:] = self._gradient(batch)
        except FFEngineError as error:
            message[0], failure = 1, error
        message[1] = self._time_left() * (ranks.rank() == 0)
        failed, time_left = ranks.total(message)[:2].tolist()
        if failed:
            raise FFEngineError(ranks.joined(lambda: [str(failure)] * bool(failure))[0])
        return message[2:], time_left

    def _update(self, vectors: tuple[Tensor, ...], gradient: Tensor, count: float, rate: float) -> None:
        """Adam's update and the running mean, with outlying gradients cut down."""
        walker, mean, square, average = vectors
        if count > 1:
            usual = (square.sum() / (1 - 0.99 ** (count - 1))).sqrt()
            gradient *= torch.where(usual > 0, (MOST_GRADIENT * usual / gradient.norm()).clamp(max=1.0), 1.0)
        mean.lerp_(gradient, 0.1)
        square.lerp_(gradient.square(), 0.01)
        spread = (square / (1 - 0.99**count)).sqrt_().add_(1e-10)
        walker.addcdiv_(self._rates * mean, spread, value=-rate / (1 - 0.9**count))
        average.lerp_(walker, max(1 - AVERAGING, 9 / (count + 8)))
