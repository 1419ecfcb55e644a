"""Multi-start, error bars and the health check."""

from types import SimpleNamespace

import numpy as np
import pytest
from ase.build import molecule
from numpy.testing import assert_allclose

import ffengine
from ffengine.fitting.optimize.multistart import MultiStart
from ffengine.fitting.optimize.optimizers import LevenbergMarquardt
from ffengine.fitting.results.health import check_dynamics
from ffengine.fitting.targets.objective import Objective
from ffengine.fitting.targets.target import Linearisation, Target
from ffengine.properties import health
from tests.structures import labelled_by, rattled


class Washboard(Target):
    """Minima near every whole number; the deepest is at 2."""

    n_residuals = 3

    def _residuals(self, x):
        return np.array([np.sin(np.pi * x[0]), 0.2 * (x[0] - 2), 0.1])

    def loss(self, parameters, x):
        return np.sum(self._residuals(x) ** 2)

    def linearise(self, parameters, x, rng):
        slopes = np.array([[np.pi * np.cos(np.pi * x[0])], [0.2], [0]])
        return Linearisation(self.loss(parameters, x), 2 * self._residuals(x) @ slopes, 2 * slopes.T @ slopes)


@pytest.mark.parametrize(("starts", "workers", "minimum"), [(1, 1, 0), (30, 1, 2), (30, 2, 2)])
def test_more_starts_find_the_deepest_minimum(starts, workers, minimum):
    parameters = SimpleNamespace(start=np.zeros(1), lower=np.array([-3.0]), upper=np.array([3.0]))
    search = MultiStart(LevenbergMarquardt(Objective(parameters, [Washboard()]), 0.0), starts, workers)
    for step in range(200):
        if not search.finished([]):
            search.step(np.random.default_rng(step))
    assert search.finished([])
    assert_allclose(search.x, minimum, atol=0.02)


def noisy_water(model, seed):
    data, rng = (
        labelled_by(model, [rattled("H2O", 0.06, each) for each in range(15)], ["forces"]),
        np.random.default_rng(seed),
    )
    for atoms in data:
        atoms.calc.results["forces"] += rng.normal(scale=0.05, size=(3, 3))
    return data


def test_error_bars_match_the_scatter_of_refits(cho):
    free = [{"table": "bonds", "rows": "H O", "columns": "de_sigma"}]
    fits = [
        ffengine.fit(cho, noisy_water(cho, seed), free=free, max_steps=3, anchor=0, progress=False)
        for seed in range(12)
    ]
    scatter = np.std([result.changes[0].value for result in fits], ddof=1)
    assert fits[0].changes[0].error_bar == pytest.approx(scatter, rel=0.45)
    assert fits[0].changes[0].verdict == "fixed"


def test_parameters_that_act_only_together_trade_against_each_other(cho):
    """Both scale the height of water's angle term."""
    free = [{"rows": "H O H", "columns": "p_val1"}, {"rows": "O", "columns": "p_val5"}]
    first, second = ffengine.fit(cho, noisy_water(cho, 0), free=free, max_steps=0, anchor=0, progress=False).changes
    assert first.trades_with == f"{second.table} {second.row} {second.column}"
    assert first.correlation < -0.9


def health_of(model):
    water = [molecule("H2O")]
    return [*health.check_dimers(model, health.pairs_in(water)), check_dynamics(model, water)]


@pytest.mark.parametrize(
    ("table", "column", "factor", "failing"),
    [
        ("atoms", "eta", 1.0, None),
        ("atoms", "eta", 0.6, "Charge problem"),
        ("off_diagonal", "d_vdw", 0.01, "Dimer curves"),
    ],
)
def test_health_check_finds_each_fault(cho, monkeypatch, table, column, factor, failing):
    monkeypatch.setattr(health, "DURATION", 15)
    cho.tables[table][:, cho.loaded[table].columns.index(column)] *= factor
    checks = {check.name: check for check in health_of(cho)}
    assert all(check.passed for check in checks.values()) == (failing is None)
    assert failing is None or ("H-" in checks[failing].detail and not checks[failing].passed)


def test_health_check_finds_unstable_dynamics(cho, monkeypatch):
    monkeypatch.setattr(health, "DURATION", 15)
    cho.tables["angles"][:, cho.loaded["angles"].columns.index("p_val1")] *= 1e4
    assert [check.passed for check in health_of(cho)] == [True, True, False]


def test_a_fit_goes_back_to_the_step_that_validated_best(cho, monkeypatch):
    """The validation frames agree with the start, so every step towards the training frames is worse for them."""
    monkeypatch.setattr("ffengine.fitting.strategies.single.FEWEST_FRAMES_TO_JUDGE", 5)
    training = noisy_water(ffengine.load("HOZn_ZNOH_2010"), 0)
    settings = {
        "free": [{"table": "bonds", "columns": "de_sigma"}],
        "optimizer": "lbfgs",
        "progress": False,
        "anchor": 0,
    }
    result = ffengine.fit(cho, training, validation=noisy_water(cho, 1), max_steps=4, **settings)
    assert "went back to step 1" in result.stop_reason
    assert result.metrics["after"]["training"]["loss"] == pytest.approx(result.history[1].loss)
