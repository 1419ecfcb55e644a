import json
from pathlib import Path

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

import ffengine
import xnn_ml
from ffengine import Batch, FFEngineError
from ffengine.cli import app
from ffengine.core.fusion import eager
from tests.xnn_ml.support import as_arrays, crystal, deviation
from xnn_ml.layers import lattice
from xnn_ml.layers.fourier import fourier_bias

SAVED = Path(__file__).with_name("saved")
SMALL = {"num_layers": 2, "model_dim": 16, "head_num": 4, "ff_dim": 16, "embedding_dim": [8]}
DISORDERED = """data_alloy
_cell_length_a 3
_cell_length_b 3
_cell_length_c 3
_cell_angle_alpha 90
_cell_angle_beta 90
_cell_angle_gamma 90
_symmetry_space_group_name_H-M 'P 1'
loop_
_atom_site_label
_atom_site_type_symbol
_atom_site_fract_x
_atom_site_fract_y
_atom_site_fract_z
_atom_site_occupancy
O1 O 0.5 0.5 0.5 1
C1 C 0 0 0 0.75
N1 N 0 0 0 0.25
"""


def small(**changes):
    """With weights large enough that every part bears on the output."""
    model = xnn_ml.Crystalformer(["H", "C", "N", "O"], **SMALL | changes)
    model.embedding *= 10
    model.evaluate(crystal())
    return model


def output(model, structures):
    return model.evaluate(structures)["output"].detach()


def labelled(count):
    """Rock-salt crystals, with a property that depends on their elements and lattice constant."""
    rng, structures = np.random.default_rng(0), []
    for index in range(count):
        structures.append(bulk(["CO", "NO", "CH"][index % 3], "rocksalt", size := rng.uniform(4, 6)))
        structures[-1].info["gap"] = 100 + 3 * size + index % 3
    return structures


@pytest.mark.parametrize("domain", ["real", "multihead"])
def test_the_choice_of_cell_does_not_matter(domain):
    model, atoms, rng = small(domain=domain), crystal(), np.random.default_rng(0)
    skewed, turned = atoms[rng.permutation(6)], atoms.copy()
    skewed.cell = np.array([[1, 0, 0], [5, 1, 0], [-3, 7, -1]]) @ atoms.cell
    skewed.positions += rng.integers(-9, 9, (6, 3)) @ atoms.cell + 0.3
    rotation = Rotation.random(random_state=1).as_matrix()
    turned.positions, turned.cell = atoms.positions @ rotation, atoms.cell @ rotation
    others = bulk("C", "bcc", 2.9), bulk("C", "bcc", 2.9, cubic=True)
    found = output(model, [skewed, others[0], turned, atoms.repeat((2, 1, 3)), others[1]])
    assert deviation(found[[0, 2, 3]], output(model, atoms).expand(3, 1)) < 1e-12
    assert deviation(found[1], found[4]) < 1e-12 < 1e-4 < deviation(found[0], found[1])


def test_skipping_changes_nothing(monkeypatch):
    plain, atoms = small(lattice_range=6), crystal()
    plain.tolerance = 0
    expected = output(plain, atoms)
    assert deviation(output(small(), atoms), expected) < 1e-12
    monkeypatch.setattr(lattice, "LARGE_CELL", 10)  # so that a neighbour list finds the pairs
    monkeypatch.setattr(lattice, "PAIRS_AT_ONCE", 1000)
    atoms.set_cell(atoms.cell * 3, scale_atoms=True)
    assert deviation(output(small(), atoms.repeat((3, 2, 2))), output(plain, atoms)) < 1e-12


def test_fourier_sum_is_the_real_space_sum():
    atoms, gamma = crystal(), torch.linspace(1.3, 2.5, 6, dtype=torch.float64)[:, None]
    shifts = (np.indices((15, 15, 15)).reshape(3, -1).T - 7) @ atoms.cell
    squares = np.square(atoms.positions[None, :, None] - atoms.positions[:, None, None] + shifts).sum(3)
    expected = np.log(np.exp(-squares / (4 * gamma.numpy()[:, None])).sum(2)).reshape(-1, 1)
    assert deviation(fourier_bias(lattice.Lattice(Batch.from_atoms([atoms]), None), gamma, None, 37), expected) < 1e-12


def test_gradients_by_finite_differences_and_in_plain_torch():
    model = small(domain="multihead").requires_grad_()
    slopes = torch.autograd.grad(model.evaluate(crystal())["output"], parameters := list(model.parameters()))
    with eager(), torch.device("meta"):  # where a tensor made without a device would fail, as on a GPU
        assert max(map(deviation, torch.autograd.grad(model.evaluate(crystal())["output"], parameters), slopes)) < 1e-12
    values = []
    for step in (1e-7, -2e-7):
        for parameter, slope in zip(parameters, slopes, strict=True):
            parameter.data += step * slope.sign()
        values.append(output(model, crystal()).item())
    assert (values[0] - values[1]) / 2e-7 == pytest.approx(sum(x.abs().sum().item() for x in slopes), rel=1e-6)


def test_mixed_occupancy(tmp_path):
    (tmp_path / "alloy.cif").write_text(DISORDERED)
    model, alloy = small(), ase.io.read(tmp_path / "alloy.cif")
    found = output(model, alloy)
    model.embedding[:, 0] = 0.75 * model.embedding[:, 5] + 0.25 * model.embedding[:, 6]
    assert deviation(found, output(model, Atoms("OH", alloy.positions, cell=alloy.cell, pbc=True))) < 1e-12


def test_bad_input():
    model, twice = small(), crystal()
    twice.positions[2] = twice.positions[1] + twice.cell[0]
    for atoms, message in [
        (Atoms("CO", np.eye(3)[:2]), "frame 1 is not periodic"),
        (Atoms("C", pbc=True), "frame 1: the cell is flat or too small"),
        (twice, "frame 1, atoms 1 and 2 are at the same place"),
        (bulk("Fe"), "frame 1, atom 0 is Fe"),
    ]:
        with pytest.raises(FFEngineError, match=message):
            model.evaluate([crystal(), atoms])
    for domain in ("real", "multihead"):
        (diverged := small(domain=domain)).embedding.mul_(1e200)
        with pytest.raises(FFEngineError, match="frame 0: the prediction is not finite"):
            diverged.evaluate(crystal())
    with pytest.raises(FFEngineError, match="has no energy"):
        model.calculator()
    for target, message in [(None, "--target KEY.*keys are: gap"), ("Gap", "no frame has 'Gap'.*keys are: gap")]:
        with pytest.raises(FFEngineError, match=message):
            ffengine.fit(model, labelled(3), target=target)


def test_a_file_of_format_version_1_still_opens():
    expected = json.loads((SAVED / "energies.json").read_text())["Crystalformer"]
    assert output(ffengine.load(SAVED / "crystalformer.safetensors"), bulk("C")).item() == pytest.approx(
        expected, rel=1e-10
    )


def test_a_training_checkpoint():
    model = small()
    bare, hyper = as_arrays(model.to_upstream()), model.upstream_hyper()
    weights = {f"swa_model.module.{name}": x for name, x in bare.items()} | {
        f"model.{k}": 0 * x for k, x in bare.items()
    }
    weights |= {"target_mean": np.array([3.0]), "target_std": np.array([2.0]), "swa_model.n_averaged": np.array(5)}
    transplant = xnn_ml.from_upstream("crystalformer", weights, hyper)
    assert deviation(output(transplant, crystal()), 2 * output(model, crystal()) + 3) < 1e-12
    assert all(np.array_equal(x, weights.pop(name)) for name, x in transplant.to_upstream().items()) and not weights


def test_fit_resume_and_predict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, run = labelled(30), CliRunner().invoke
    ase.io.write("data.extxyz", [*data, bulk("C")])
    settings = "\n".join(f"{key} = {value}" for key, value in (SMALL | {"num_layers": 1}).items())
    (tmp_path / "fit.toml").write_text(
        f"[neural]\nbatch_atoms = 8\nlearning_rate = 10\n[neural.architecture]\n{settings}"
    )
    command = "fit crystalformer data.extxyz --target gap --out run --config fit.toml --max-steps 6"
    assert "1 frames lack the target" in run(app, command, catch_exceptions=False).output
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["after"]["validation"]["mae"] < 0.4 * metrics["before"]["validation"]["mae"]
    assert "gap MAE" in (tmp_path / "run" / "report.html").read_text()
    model = ffengine.load("run/fitted.safetensors")
    resumed = ffengine.fit(
        ffengine.load("crystalformer"), "data.extxyz", "fit.toml", target="gap", out="run", max_steps=6
    )
    assert deviation(output(resumed.model, data), expected := output(model, data)) < 1e-12
    exported = xnn_ml.from_upstream("crystalformer", model.to_upstream(), model.upstream_hyper())
    assert deviation(output(exported, data[:2]), expected[:2]) < 1e-10
    ase.io.write("one.cif", data[0]), ase.io.write("POSCAR", data[1])
    printed = run(app, "predict run/fitted.safetensors one.cif POSCAR --json -o out.extxyz", catch_exceptions=False)
    assert (
        deviation([json.loads(line)["output"]["gap"] for line in printed.stdout.splitlines()], expected[:2, 0]) < 1e-8
    )
    assert ase.io.read("out.extxyz").info["predicted_gap"] == pytest.approx(expected[1, 0])
