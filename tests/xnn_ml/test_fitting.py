import json
import subprocess
import sys

import ase.io
import pytest
import torch
from ase import Atoms

import ffengine
from ffengine import FFEngineError
from tests.xnn_ml.support import SMALL, labelled, small

pytestmark = pytest.mark.filterwarnings("ignore:The reference forces")  # of networks that are hardly trained


def fit(model, data=None, **settings):
    return ffengine.fit(model, data or labelled(24), progress=False, **{"max_steps": 1} | settings)


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.parameters())


@pytest.mark.parametrize("name", SMALL)
def test_a_new_network_learns(name):
    neural = {"architecture": SMALL[name], "batch_atoms": 12, "learning_rate": 3}
    result = fit(ffengine.load(name.lower()), max_steps=4, neural=neural)
    unseen, new = labelled(9, seed=100), ffengine.load(name.lower()).rebuilt(**SMALL[name])
    before, after = (
        ffengine.score(model, unseen)["force_rmse"] for model in (new.prepared(labelled(24)), result.model)
    )
    assert after < 0.6 * before
    assert result.model.elements == ["H", "C", "N", "O"] and result.model.dtype == torch.float64


def test_mean_number_of_neighbours_comes_from_the_data():
    assert ffengine.load("mace").prepared(labelled(3)).config.avg_num_neighbors == (3 * 2 + 5 * 4 + 4 * 3) / 12


def test_resuming_equals_an_unbroken_fit(tmp_path):
    model = small("ANI")
    fit(model, out=tmp_path)
    resumed, unbroken = fit(model, out=tmp_path, max_steps=2), fit(model, max_steps=2)
    assert torch.equal(weights(resumed.model), weights(unbroken.model))
    assert torch.equal(weights(ffengine.load(tmp_path / "fitted.safetensors")), weights(unbroken.model))
    assert torch.equal(weights(model), weights(small("ANI"))) and not model.is_trained


def test_fine_tuning_takes_small_steps_and_new_offsets():
    start, data = fit(small("ANI")).model, labelled(24, seed=50)
    for atoms in data:
        atoms.calc.results["energy"] -= 100.0 * len(atoms)
    tuned = fit(start, data).model
    assert 0 < (weights(tuned) - weights(start)).norm() < 0.3 * (weights(start) - weights(small("ANI"))).norm()
    assert ffengine.score(tuned, data)["energy_rmse"] < 0.5


def test_a_diverging_fit_keeps_its_best_weights():
    model = small("MACE")
    result = fit(model, neural={"learning_rate": 1e12})
    assert "not finite" in result.optimizer.refusals[0]
    assert torch.equal(weights(result.model), weights(model))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "lm"}, "trains all its weights with adam"),
        ({"neural": {"architecture": {"members": 2}}}, "already has its architecture"),
    ],
)
def test_refused_settings(settings, message):
    with pytest.raises(FFEngineError, match=message):
        fit(small("ANI"), **settings)


def test_a_network_without_weights():
    with pytest.raises(FFEngineError, match="no weights yet; fit it"):
        ffengine.load("nequip").evaluate(Atoms("H"))
    with pytest.raises(FFEngineError, match="is N, but this ANI knows only H, C, O"):
        fit(small("ANI", ["H", "C", "O"]))


def test_commands(tmp_path):
    def run(*arguments):
        return subprocess.run([sys.executable, "-m", "ffengine", *map(str, arguments)], capture_output=True, text=True)

    data, config, saved = tmp_path / "data.extxyz", tmp_path / "fit.toml", tmp_path / "out" / "fitted.safetensors"
    ase.io.write(data, labelled(12))
    config.write_text('[neural.architecture]\nhidden_irreps = "8x0e+8x1o"\n')
    assert run("fit", "mace", data, "--out", saved.parent, "--max-steps", 1, "--config", config).returncode == 0
    assert "Fit of MACE" in (saved.parent / "report.html").read_text()
    metrics = json.loads((saved.parent / "metrics.json").read_text())
    assert metrics["after"]["training"]["force_rmse"] < metrics["before"]["training"]["force_rmse"]
    assert ffengine.load(saved).config.hidden_irreps == "8x0e+8x1o"
    ase.io.write(data, Atoms("Fe"))
    refused = run("energy", saved, data)
    assert refused.returncode == 1 and refused.stderr.startswith("Error: frame 0, atom 0 is Fe")
