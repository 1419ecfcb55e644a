import copy
import json
import re

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from numpy.testing import assert_allclose

import ffengine
from ffengine import FFEngineError, FFEngineWarning, read_dataset
from ffengine.engines import lammps_reaxff
from ffengine.fitting.data import chunks
from ffengine.fitting.targets import frames as frames_target
from ffengine.parsers.diff import compare_libraries
from tests.fitting import samples
from tests.fitting.samples import free_fit as fit
from tests.structures import labelled_by, rattled, wet_crystal
from tests.support import peer_module, peer_program, shared

OFFSETS = {"H": -13.6, "C": -1029.5, "O": -2041.2}
WATER_BOND = [{"table": "bonds", "rows": "O H", "columns": ["de_sigma", "p_be1"]}]


def entry(model, table, key, column):
    loaded = model.loaded[table]
    return model.tables[table][loaded.keys.index(tuple(key.split())), loaded.columns.index(column)]


@pytest.fixture
def truth(cho):
    truth = copy.deepcopy(cho)
    entry(truth, "bonds", "H O", "de_sigma").mul_(0.9)
    entry(truth, "bonds", "H O", "p_be1").add_(0.1)
    return truth


@pytest.fixture
def frames():
    return [rattled(name, 0.08, seed) for name in ("H2O", "CH3OH", "H2CO") for seed in range(8)]


@pytest.fixture
def data(truth, frames):
    return labelled_by(truth, frames, offsets=OFFSETS)


@pytest.mark.parametrize(("optimizer", "tolerance"), [("lm", 1e-6), ("lbfgs", 2e-3), ("adam", 2e-2)])
def test_known_parameters_and_offsets_are_recovered(cho, truth, data, optimizer, tolerance):
    result = fit(cho, data, free=WATER_BOND, optimizer=optimizer, max_steps=15)
    assert_allclose(result.model.tables["bonds"], truth.tables["bonds"], rtol=tolerance)
    assert result.metrics["offsets"] == pytest.approx(OFFSETS, abs=30 * tolerance)
    assert result.metrics["frames"] == {"training": 22, "validation": 2}
    assert not compare_libraries(cho.export_library(), cho.library)


@pytest.mark.parametrize("label", ["energy", "forces", "stress"])
def test_each_label_alone_can_train(cho, truth, label):
    data = labelled_by(truth, [wet_crystal(seed) for seed in range(5)], [label])
    result = fit(cho, data, free=WATER_BOND, max_steps=12)
    assert_allclose(result.model.tables["bonds"], truth.tables["bonds"], rtol=1e-3)


@pytest.mark.parametrize("label", ["charges", "dipole"])
def test_charge_parameters_move_only_when_the_data_shows_charges(cho, truth, frames, data, label):
    assert not {"chi", "eta", "gamma"} & {change.column for change in fit(cho, data, max_steps=0).changes}
    entry(truth, "atoms", "O", "chi").add_(0.5)
    result = fit(cho, labelled_by(truth, frames, [label]), max_steps=8)
    assert {change.column for change in result.changes} == {"chi", "eta", "gamma"}
    assert_allclose(result.model.evaluate(frames)[label], truth.evaluate(frames)[label], atol=1e-4)
    for symbol in "CHO":
        assert (
            2 * entry(result.model, "atoms", symbol, "eta")
            >= 14.4 * entry(result.model, "atoms", symbol, "gamma") - 1e-9
        )


def test_missing_labels_are_masked(cho, truth, frames):
    data = labelled_by(truth, frames[::2], ["energy"], OFFSETS) + labelled_by(truth, frames[1::2], ["forces"])
    assert ffengine.score(truth, data)["loss"] < 1e-12
    assert_allclose(fit(cho, data, free=WATER_BOND).model.tables["bonds"], truth.tables["bonds"], rtol=1e-5)


def test_offsets_with_a_single_formula(cho, truth, frames):
    data = labelled_by(truth, frames[:8], offsets=OFFSETS)
    fitted = fit(cho, data, free=WATER_BOND).model
    assert_allclose(
        fitted.evaluate(data)["energy"], [atoms.get_potential_energy() for atoms in data], rtol=0, atol=1e-5
    )


def test_given_offsets_are_kept_and_checked_for_scale(cho, data):
    assert fit(cho, data, offsets={"H": -13.5}, free=WATER_BOND, max_steps=2).metrics["offsets"]["H"] == -13.5
    with pytest.raises(FFEngineError, match="with the given offsets, energies are off by"):
        fit(cho, data, offsets={symbol: energy / 27.2 for symbol, energy in OFFSETS.items()})


def test_defaults_move_only_what_the_data_exercises_and_stay_physical(cho, truth, frames):
    data = labelled_by(truth, frames[:8])
    for atoms in data:
        atoms.calc.results["forces"] *= 3  # out of the field's reach, so that parameters run to their bounds
    result = fit(cho, data, max_steps=10, prior=0.01)
    moved = compare_libraries(cho.library, result.model.export_library())
    assert any(change.at_bound for change in result.changes)
    assert {each.table for each in moved} == {"atoms", "bonds", "off_diagonal", "angles", "offsets"}
    assert not any("C" in each.key for each in moved)
    assert not any(
        word in str(each.column) for each in moved for word in ("valency", "mass", "correct", "role", "unused")
    )
    assert all(change.lower - 1e-12 <= change.value <= change.upper + 1e-12 for change in result.changes)
    start, end = cho.tables["off_diagonal"], result.model.tables["off_diagonal"]
    assert torch.equal(start > 0, end > 0)
    assert torch.equal(start[start <= 0], end[start <= 0])


def test_torsions_about_two_hydrogens_stay_off(cho):
    """Their terms come and go at a bond-order threshold, so dynamics with the fitted field would lose energy."""
    row = cho.loaded["torsions"].keys.index(("*", "H", "H", "*"))
    assert not any(getattr(span, "default", False) for span in cho.ranges("torsions", row, {"C", "H", "O"}).values())


def test_rules_for_bounds_ties_and_fixed_entries(cho, data, tmp_path):
    (tmp_path / "fit.toml").write_text(
        """max_steps = 6
        [weights]
        energy = 0
        [[free]]
        table = "bonds"
        rows = ["H O"]
        columns = ["de_*", "p_be1"]
        [[free]]
        rows = "H O"
        columns = "de_sigma"
        bounds = [7.5, 7.7]
        [[free]]
        table = "atoms"
        columns = "p_val3"
        tie = true
        [[fixed]]
        columns = "p_be1"
        """
    )
    result = fit(cho, data, config=tmp_path / "fit.toml")
    shifts = [change.value - change.start for change in result.changes if change.column == "p_val3"]
    assert entry(result.model, "bonds", "H O", "de_sigma") == pytest.approx(7.5)
    assert shifts == pytest.approx([shifts[0]] * 3)
    assert shifts[0] != 0
    assert {change.column for change in result.changes} == {"de_sigma", "p_val3"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_tme": 3}, "max_tme: no such setting"),
        ({"target": "gap"}, "for a model that predicts a property"),
        ({"optimizer": "sgd"}, "optimizer: input should be 'lm', 'lbfgs' or 'adam'"),
        ({"weights": {"stress": 1}}, "stress is given a weight, but no frame has it"),
        ({"weights": {"energy": 0, "forces": 0}}, "nothing to fit"),
        ({"free": [{"table": "bond"}]}, "no table 'bond'"),
        ({"free": [{"table": "bonds", "rows": "C N"}]}, "no row 'C N'"),
        ({"free": [{"columns": "De"}]}, "no column matches 'De'"),
        ({"free": [{"rows": "O", "columns": "valency_boc"}]}, "replaced by valency_angle"),
        ({"free": [{"table": "off_diagonal", "rows": "C H", "columns": "r_pi"}]}, "use the mixing rule"),
        ({"free": [{"table": "off_diagonal", "columns": "d_vdw", "bounds": [-2, -1]}]}, "must stay between"),
        ({"free": [{"table": "general", "columns": "taper_upper"}]}, "cannot be fitted"),
        ({"free": [{"table": "bonds", "rows": "C C"}]}, "no parameter is free"),
    ],
)
def test_bad_settings(cho, data, settings, message):
    with pytest.raises(FFEngineError, match=message):
        fit(cho, data, **settings)


@pytest.mark.parametrize(("factor", "hint"), [(-1, "point against"), (1 / 51.4, "times the model's")])
def test_forces_of_the_wrong_sign_or_unit_draw_a_warning(cho, data, factor, hint):
    for atoms in data:
        atoms.calc.results["forces"] *= factor
    with pytest.warns(FFEngineWarning, match=hint):
        ffengine.score(cho, data)


@pytest.mark.parametrize("by_differences", [False, True])
def test_gradient_and_curvature_match_finite_differences(cho, data, truth, monkeypatch, by_differences):
    monkeypatch.setattr(frames_target, "ROWS_PER_VARIABLE", 10_000)
    monkeypatch.setattr(frames_target, "LARGE_FRAME", 0 if by_differences else 100)
    monkeypatch.setattr(chunks, "ATOMS_PER_CHUNK", 40)
    settings = {"free": WATER_BOND, "validation_fraction": 0, "max_steps": 0}
    at_start = fit(cho, data, **settings).optimizer.problem
    x, rng, steps = np.array([0.2, -0.1]), np.random.default_rng(0), 1e-4 * np.eye(2)
    slopes = [(at_start.loss(x + step) - at_start.loss(x - step)) / 2e-4 for step in steps]
    assert at_start.n_parts > 1
    assert_allclose(at_start.linearise(x, rng).gradient, slopes, rtol=1e-5)
    assert_allclose(at_start.loss_and_gradient(x)[1], slopes, rtol=1e-5)
    # Where the residuals vanish, the Gauss-Newton curvature is the Hessian.
    at_truth = fit(truth, data, **settings).optimizer.problem
    hessian = [(at_truth.loss_and_gradient(step)[1] - at_truth.loss_and_gradient(-step)[1]) / 2e-4 for step in steps]
    assert_allclose(at_truth.linearise(0 * x, rng).curvature, hessian, rtol=1e-3)


def test_non_finite_start_names_the_frame(cho, data):
    entry(cho, "atoms", "C", "p_boc3").neg_()  # its geometric mean with other elements is undefined
    with pytest.raises(FFEngineError, match=r"frame \d+.*not finite"):
        fit(cho, data)


@pytest.mark.parametrize("optimizer", ["lm", "lbfgs", "adam"])
def test_non_finite_steps_are_refused(cho, data, monkeypatch, optimizer):
    interactions = ffengine.ReaxFF.interactions

    def breaks_below_a_depth(self, batch):
        energy = interactions(self, batch)
        if self.tables["bonds"][..., self.loaded["bonds"].keys.index(("H", "O")), 0].min() < 7.5:
            energy.terms["angle"] = energy.terms["angle"]._replace(values=energy.terms["angle"].values * np.nan)
        return energy

    monkeypatch.setattr(ffengine.ReaxFF, "interactions", breaks_below_a_depth)
    result = fit(cho, data, free=[{**WATER_BOND[0], "columns": "de_sigma"}], optimizer=optimizer, max_steps=8)
    assert 7.5 <= entry(result.model, "bonds", "H O", "de_sigma") < 7.8
    assert "frame" in result.optimizer.refusals[0]
    assert "(terms: angle)" in result.optimizer.refusals[0]


def test_a_non_finite_gradient_ends_the_fit_at_the_last_good_parameters(cho, data, monkeypatch):
    interactions = ffengine.ReaxFF.interactions

    def has_no_slope_below_a_depth(self, batch):
        energy, depth = (
            interactions(self, batch),
            self.tables["bonds"][..., self.loaded["bonds"].keys.index(("H", "O")), 0],
        )
        if depth.min() < 7.5:
            energy.terms["angle"] = energy.terms["angle"]._replace(
                values=energy.terms["angle"].values + (0 * depth).sqrt().sum()
            )
        return energy

    monkeypatch.setattr(ffengine.ReaxFF, "interactions", has_no_slope_below_a_depth)
    result = fit(cho, data, free=WATER_BOND, max_steps=8)
    assert re.search(r"last good parameters, because frame \d+: the gradient", result.stop_reason)
    assert result.metrics["after"]["training"]["loss"] < result.metrics["before"]["training"]["loss"]


def test_round_off_from_other_batches_does_not_change_the_answer(cho, data, monkeypatch):
    whole = fit(cho, data, max_steps=3)
    monkeypatch.setattr(chunks, "ATOMS_PER_CHUNK", 60)
    assert np.array_equal(fit(cho, data, max_steps=3).optimizer.x, whole.optimizer.x)


@pytest.mark.parametrize("optimizer", ["lm", "lbfgs", "adam"])
def test_resumed_fit_equals_an_uninterrupted_one(cho, data, tmp_path, optimizer, monkeypatch):
    monkeypatch.setattr(ffengine.fitting.FitResult, "save", lambda *_: None)
    settings = {"optimizer": optimizer, "free": [{"table": "bonds"}]}
    run = samples.fit if optimizer == "lm" else fit
    whole = run(cho, data, max_steps=3, **settings)
    run(cho, data, max_steps=2, out=tmp_path, **settings)
    resumed = run(cho, data, max_steps=3, out=tmp_path, **settings)
    assert len(resumed.history) == 4
    assert_allclose(resumed.model.tables["bonds"], whole.model.tables["bonds"], rtol=1e-6)


def test_results_of_another_fit_are_not_replaced(cho, data, tmp_path, no_check):
    fit(cho, data, max_steps=1, out=tmp_path)
    first = (tmp_path / "fitted.frc").read_text()
    with pytest.raises(FFEngineError, match="another model, data or settings"):
        fit(cho, data[1:], max_steps=1, out=tmp_path)
    (tmp_path / "checkpoint.npz").write_text("damaged")
    with pytest.raises(FFEngineError, match="damaged"):
        fit(cho, data, out=tmp_path)
    (tmp_path / "checkpoint.npz").unlink()
    with pytest.raises(FFEngineError, match=r"already holds fitted\.frc"):
        fit(cho, data, out=tmp_path)
    assert (tmp_path / "fitted.frc").read_text() == first
    fit(cho, data[1:], max_steps=1, out=tmp_path, overwrite=True)
    assert (tmp_path / "fitted.frc").read_text() != first


def test_stops_at_the_time_limit_or_when_converged(cho, data):
    assert fit(cho, data, max_time=1e-6).stop_reason == "reached the time limit"
    assert fit(cho, data, free=WATER_BOND).stop_reason == "converged"


@pytest.fixture(scope="module")
def ethanol(tmp_path_factory):
    """A default fit to real DFT data, in its folder, and frames that it has not seen."""
    data, folder = read_dataset(shared("data/dft/ethanol/train.extxyz")), tmp_path_factory.mktemp("ethanol")
    return samples.fit("CHO_cho_2008", data[:200], max_steps=20, out=folder), folder, data[800:]


def test_ethanol_error_on_unseen_frames(ethanol, cho):
    result, folder, unseen = ethanol
    assert ffengine.score(cho, unseen)["force_rmse"] > 2.5
    scores = ffengine.score(ffengine.load(folder / "fitted.frc"), unseen)
    assert scores["force_rmse"] < 0.195
    assert scores["energy_rmse"] < 0.06
    assert scores["fitted_offsets"] == {}
    assert json.loads((folder / "metrics.json").read_text()).items() >= result.metrics.items()
    assert all(check.passed for check in result.health)


def test_methane_still_burns_after_a_fit_to_ethanol(ethanol):
    fitted, start = ethanol[0].check, ethanol[0].start
    assert fitted["CH4 + 2 O2 -> CO2 + 2 H2O"].value == pytest.approx(-176, abs=20)
    assert fitted["H2O -> OH + H"].value == pytest.approx(114, abs=8)
    assert np.mean([abs(fitted[reaction].value - energy) for reaction, energy in samples.W4_11.items()]) < 13
    # Through ASE's optimiser, on molecules that the anchor does not hold.
    for name in ("C6H6", "CH3COCH3", "trans-butane"):
        before, after = (samples.atomisation_energy(model, name) for model in (start, ethanol[0].model))
        assert after == pytest.approx(before, abs=0.45)
    assert "CH4 + 2 O2 -&gt; CO2 + 2 H2O" in (ethanol[1] / "report.html").read_text()
    assert "CH4 + 2 O2 -> CO2 + 2 H2O" in str(ethanol[0])


@pytest.mark.parametrize("spelling", ["frc", "json", "ffield"])
def test_export_has_the_trained_energy(ethanol, tmp_path, spelling):
    model, frames = ethanol[0].model, [*ethanol[2].structures[:20], wet_crystal(), Atoms("C")]
    getattr(model.export_library(), f"save_{spelling}")(tmp_path / "exported")
    trained, reread = model.evaluate(frames), ffengine.load(tmp_path / "exported").evaluate(frames)
    omitted = trained["terms"]["offset"] * (spelling == "ffield")
    assert_allclose(reread["energy"] + omitted, trained["energy"], rtol=0, atol=1e-9)
    assert "offsets" in (tmp_path / "exported").read_text()


def test_fitted_rows_carry_a_new_version_and_their_origin(ethanol, cho):
    library = ffengine.read_library(ethanol[1] / "fitted.frc")
    kind = "reaxff_angle_parameters"
    fitted, start = (each.find(kind, ("C", "O", "H")).row for each in (library, cho.library))
    assert fitted.age > start.age
    assert "180 frames of train.extxyz" in " ".join(library.references[fitted.reference].split())
    assert library.find(kind, ("O", "O", "O")).row.version == start.version


def test_lammps_and_seamm_read_the_fit(ethanol):
    peer_program("lmp")
    result, folder, unseen = ethanol
    frames = unseen.structures[:3] + lammps_reaxff.random_clusters(result.model, 4)
    assert lammps_reaxff.compare(result.model, ffengine.read_library(folder / "ffield"), frames).agrees
    seamm = peer_module("seamm_ff_util").Forcefield(str(folder / "fitted.frc"))
    seamm.initialize_biosym_forcefield()
    theta0 = seamm.ff["reaxff_angle_parameters"][("C", "O", "H")]["Theta0"]
    assert float(theta0) == pytest.approx(entry(result.model, "angles", "C O H", "theta0").item(), rel=1e-14)


def test_report_is_self_contained_and_keeps_names_as_text(cho, data, tmp_path, no_check):
    path = tmp_path / "<img src=x onerror=alert(1)>.extxyz"
    ase.io.write(path, data)
    fit(cho, path, max_steps=1, out=tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;img src=x" in page
    assert page.count("<img") == page.count('<img src="data:image/png') == 2
    assert "<script" not in page
    assert "href" not in page
