"""A second route to the minimum of an anchored fit."""

from __future__ import annotations

import numpy as np

from ffengine.fitting.optimize.optimizers import Optimizer

LOOSE_WEIGHT = 0.1  # of the anchor
STALLED_STEPS, STALLED_GAIN = 7, 5e-3  # of the objective
_DIRECT, _LOOSE, _TIGHTENED, _OVER = range(4)
_OWN_KEYS = ("x", "loss", "descent", "trail")


class Loosening(Optimizer):
    """The anchor can bar the way to a minimum in which it would hold just as well. So when the direct descent has
    ended, a second one begins at the start with a loose anchor, and goes on with the whole one.

    ``x`` is always the best point under the whole anchor, so a fit may stop at any step.
    """

    def __init__(self, firm: Optimizer):
        super().__init__(firm.problem, firm.prior_weight)
        self._firm = firm
        self._loose = type(firm)(firm.problem.with_anchor_weight(LOOSE_WEIGHT), firm.prior_weight)
        firm.refusals = self._loose.refusals = self.refusals

    def finished(self, objectives: list[float]) -> bool:
        return int(self.state.get("descent", _DIRECT)) == _OVER

    def step(self, rng: np.random.Generator) -> float:
        """``trail`` holds the objectives of the present descent."""
        state, x = self.state, self.x
        descent, best = int(state.get("descent", _DIRECT)), float(state.get("loss", np.inf))
        local = self._loose if descent == _LOOSE else self._firm
        local.state = {name.removeprefix("own."): values for name, values in state.items() if name not in _OWN_KEYS}
        local.state.setdefault("x", x)
        loss = local.step(rng)
        trail = np.append(state.get("trail", []), local.objective(loss, local.x))
        if local is self._firm and trail[-1] < self.objective(best, x):
            x, best = local.x, loss
        if len(trail) > STALLED_STEPS and trail[-1 - STALLED_STEPS] - trail[-1] < STALLED_GAIN:
            descent, trail = descent + 1, trail[:0]
            local.state = {"x": self.problem.parameters.start if descent == _LOOSE else local.x}
        self.state = {f"own.{name}": values for name, values in local.state.items()}
        self.state |= dict(zip(_OWN_KEYS, map(np.array, (x, best, descent, trail)), strict=True))
        return best
