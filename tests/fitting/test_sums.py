import json

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ffengine
from ffengine import FFEngineError
from ffengine.fitting import FitResult
from ffengine.fitting.optimize import checkpoint
from tests.fitting.samples import BONDS, OFFSETS, TINY, molecules, values
from tests.fitting.samples import free_fit as fit

BOTH = {"free": BONDS, "neural": TINY, "max_steps": 2, "rounds": 2}


@pytest.fixture(scope="module")
def data():
    return molecules()


@pytest.fixture(scope="module")
def both(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sum")
    return fit("CHO_cho_2008+ani", data, out=folder, **BOTH), folder


def test_each_part_lowers_the_error_and_the_saved_model_gives_it(both, data):
    result, folder = both
    turns = [stage.metrics for stage in result.stages]
    assert [turn["optimizer"] for turn in turns] == ["lm", "adam"] * 2
    losses = [turns[0]["before"]["training"]["loss"], *(turn["after"]["training"]["loss"] for turn in turns)]
    assert losses == sorted(losses, reverse=True)
    metrics = json.loads((folder / "metrics.json").read_text())
    assert [metrics[when]["training"]["loss"] for when in ("before", "after")] == pytest.approx(losses[::4])
    assert len(metrics["parameters"]) == 6
    training = result.data.training.frames
    scores = ffengine.score(ffengine.load(folder / "fitted.safetensors"), training)
    assert scores["loss"] == pytest.approx(losses[-1], rel=1e-5)


@pytest.mark.parametrize(("train", "moved"), [("classical", 0), ("network", 1)])
def test_one_part_alone(both, train, moved):
    start, data = both[0].model, molecules(8, seed=50)
    result = fit(start, data, train=train, max_steps=1, **({"free": BONDS} if train == "classical" else {}))
    assert_array_equal(values(result.model.parts[1 - moved]), values(start.parts[1 - moved]))
    assert result.metrics["after"]["training"]["loss"] < result.metrics["before"]["training"]["loss"]
    assert ffengine.score(result.model, data)["loss"] == pytest.approx(result.metrics["after"]["training"]["loss"])


def test_opls_with_a_network_gives_total_energies_and_keeps_given_offsets(data):
    result = fit("oplsaa+ani", data, neural=TINY, max_steps=1, rounds=1, offsets={"H": OFFSETS["H"]})
    training = result.data.training.frames
    errors = result.model.evaluate(training.structures)["energy"].numpy() - [
        x.labels["energy"].item() for x in training
    ]
    assert abs(errors.mean()) < 1e-6
    assert errors.std() == pytest.approx(result.metrics["after"]["training"]["energy_rmse"])
    assert result.metrics["offsets"]["H"] == pytest.approx(OFFSETS["H"])


@pytest.mark.parametrize("saves", [3, 5, 7])  # in the first, second and third turns
def test_an_interrupted_fit_resumes_to_the_same_model(both, data, tmp_path, monkeypatch, saves):
    monkeypatch.setattr(FitResult, "save", lambda *_: None)
    save, count = checkpoint.save, iter(range(1, 100))

    def save_or_stop(*arguments):
        if next(count) == saves:
            raise KeyboardInterrupt
        save(*arguments)

    monkeypatch.setattr(checkpoint, "save", save_or_stop)
    with pytest.raises(KeyboardInterrupt):
        fit("CHO_cho_2008+ani", data, out=tmp_path, **BOTH)
    resumed = fit("CHO_cho_2008+ani", data, out=tmp_path, **BOTH)
    assert_allclose(values(resumed.model), values(both[0].model), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("CHO_cho_2008+ani", {"train": "classical"}, "not trained yet"),
        ("CHO_cho_2008+ani", {"train": "network", "free": BONDS}, "free applies to a classical part"),
        ("CHO_cho_2008+CHOFe_FeOH_2010", {"train": "network"}, "no network part"),
        ("CHO_cho_2008", {"train": "network"}, "only to a sum"),
        ("CHO_cho_2008", {"neural": TINY}, "only to a neural potential"),
    ],
)
def test_settings_that_do_not_apply(data, model, settings, message):
    with pytest.raises(FFEngineError, match=message):
        fit(model, data, **settings)


def test_a_region_is_fitted_by_its_parts(both, data):
    region = ffengine.Region(both[0].model.parts[1], ffengine.load("oplsaa"), atoms=[0, 1, 2])
    with pytest.raises(FFEngineError, match=r"Fit each of model\.parts"):
        fit(region, data)


def test_the_folder_of_a_sum_is_not_taken_for_another_fit(both, data):
    for model, frames in (("CHO_cho_2008", data), ("CHO_cho_2008+ani", data[1:])):
        with pytest.raises(FFEngineError, match="another model, data or settings"):
            fit(model, frames, out=both[1], max_steps=0, free=BONDS)
