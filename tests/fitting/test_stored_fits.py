"""What 0.1.0 stored resumes from its parameters, though the objective has changed since."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ffengine import FFEngineError
from ffengine.fitting import FitResult
from ffengine.fitting.optimize import checkpoint
from ffengine.fitting.strategies import resuming
from tests.fitting.stored_fits import FITS, SAVED, predictions, run


@pytest.fixture(autouse=True)
def no_results(monkeypatch):
    monkeypatch.setattr(FitResult, "save", lambda *_: None)


@pytest.mark.parametrize("name", FITS)
def test_a_checkpoint_of_format_1_gives_its_model_again(name, tmp_path):
    folder, expected = shutil.copytree(SAVED / name, tmp_path / name), np.loadtxt(SAVED / name / "predictions.txt")
    assert checkpoint.load(folder).version == 1
    for _ in range(2):  # the second time, from the checkpoint that the first has written
        assert_allclose(predictions(name, run(name, folder).model), expected, rtol=1e-6, atol=1e-6)
    assert checkpoint.load(folder).version == 2


def test_a_stored_fit_goes_on_under_the_anchor(tmp_path):
    folder = shutil.copytree(SAVED / "field", tmp_path / "field")
    stored = run("field", folder)
    held = stored.optimizer.problem.anchor.loss(stored.optimizer.problem.parameters, stored.optimizer.x)
    result = run("field", folder, max_steps=7)
    assert len(result.history) == 8
    assert result.history[:4] == stored.history
    assert result.optimizer.problem.anchor.loss(result.optimizer.problem.parameters, result.optimizer.x) < held / 2


@pytest.mark.parametrize("name", ["field", "sum"])
def test_a_checkpoint_of_format_1_is_not_taken_for_another_fit(name, tmp_path):
    folder = shutil.copytree(SAVED / name, tmp_path / name)
    with pytest.raises(FFEngineError, match="another model, data or settings"):
        run(name, folder, seed=1)
    assert checkpoint.load(folder).version == 1


def test_a_fit_resumes_from_its_parameters_when_a_later_objective_differs(tmp_path, monkeypatch):
    first = run("field", tmp_path, anchor=0)
    monkeypatch.setattr(resuming, "OBJECTIVE_VERSION", resuming.OBJECTIVE_VERSION + 1)
    assert_allclose(predictions("field", run("field", tmp_path, anchor=0).model), predictions("field", first.model))
