"""Adam on a network's weights."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from ffengine.core.compiled import to_array
from ffengine.core.potential import Potential
from ffengine.fitting.optimize.optimizers import Optimizer
from ffengine.fitting.targets.objective import Objective
from ffengine.fitting.targets.target import MiniBatch
from ffengine.parsers.errors import FFEngineError
from ffengine.runs import ranks

FINE_TUNING = 0.1  # of the learning rate, for a model that is already trained
WARM_UP = 50  # updates
AVERAGING = 0.98  # the decay of the running mean of the weights, per update
MOST_GRADIENT = 3.0  # times its running norm
IDLE_ROUNDS, MOST_REFUSALS = 5, 8
_VECTORS = ("walker", "mean", "square", "average")


class NetworkAdam(Optimizer):
    """A step is a round of mini-batch updates by a walker. ``x`` is the running mean of the walker's weights, as it
    was when the monitored loss was lowest. The rate falls when that loss stalls, and towards a limit."""

    patience = 30

    def __init__(
        self,
        training: Objective,
        monitored: Objective,
        walker: Potential,
        rates: Mapping[str, float],
        batch_atoms: int,
        max_time: float | None,
        max_steps: int | None = None,
        before_round: Callable[[Potential], None] | None = None,
    ):
        """``walker`` is a copy of the model to work on, and ``rates`` names the parameters that move."""
        super().__init__(monitored, 0.0)
        self._training, self._model, self._batch_atoms = training, walker, batch_atoms
        self._max_time, self._max_steps, self._before_round = max_time, max_steps, before_round
        self.state = {"x": training.parameters.start}
        self._parameters = [walker.get_parameter(name).requires_grad_() for name in rates]
        self._walker = torch.nn.utils.parameters_to_vector(self._parameters).detach()
        torch.nn.utils.vector_to_parameters(self._walker, self._parameters)  # which makes them views of it
        pairs = zip(self._parameters, rates.values(), strict=True)
        self._rates = torch.cat([values.new_full([values.numel()], rate) for values, rate in pairs])
        self._began: float | None = None

    def objective(self, loss: float, x: np.ndarray) -> float:
        return float(np.log(loss + 1e-14))

    def step(self, rng: np.random.Generator) -> float:
        state, self._began = self.state, self._began or time.perf_counter()
        if "scalars" not in state:
            self._restart(rate=1.0, best=self.problem.loss(self.x))
        rate, count, idle, best = state["scalars"]
        self._walker.copy_(torch.from_numpy(state["walker"]))
        vectors = self._walker, *(self._walker.new_tensor(state[name]) for name in _VECTORS[1:])
        try:
            if self._before_round is not None:
                self._before_round(self._model)
            for batch in self._training.mini_batches(state["average"], self.problem, self._batch_atoms, rng):
                count, (gradient, time_left) = count + 1, self._summed_gradient(batch)
                self._update(vectors, gradient, count, rate * min(count / WARM_UP, 2 * time_left, 1))
                if not time_left:
                    break
            loss = self.problem.loss(average := to_array(vectors[-1]))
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
        left = 1 - (self.n_steps + 0.5) / self._max_steps if self._max_steps else 1.0
        if self._max_time is not None and self._began is not None:
            left = min(left, 1 - (time.perf_counter() - self._began) / self._max_time)
        return max(left, 0.0)

    def _gradient(self, batch: MiniBatch) -> Tensor:
        """Of this rank's share of a mini-batch."""
        gradient = torch.zeros_like(self._walker)
        for name, loss in batch(self._model):
            slopes = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
            gradient += torch.cat([slope.flatten() for slope in slopes])
            if not gradient.sum().isfinite():
                raise FFEngineError(f"{name}: the gradient of the loss is not finite")
        return gradient

    def _summed_gradient(self, batch: MiniBatch) -> tuple[Tensor, float]:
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
            raise FFEngineError(ranks.joined(lambda: [str(failure)] if failure else [])[0])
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
