"""Data as people collect it: mixed units, other zeros, wrong signs, bad frames, repeats and trajectories."""

import copy
import warnings

import ase.build
import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from numpy.testing import assert_allclose

import ffengine
from ffengine import FFEngineError, FFEngineWarning, FitConfig, read_dataset
from ffengine.fitting.data.screening import screen
from ffengine.simulate import Dynamics
from tests.fitting.samples import BONDS, TINY, free_fit, values
from tests.opls.test_fit import butane_scan
from tests.structures import labelled_by, rattled
from tests.support import shared

FIELD, KCAL = "CHO_cho_2008", units.kcal / units.mol
ATOMS = {"H": -13.6, "C": -1029.5, "O": -2041.2}


def fit(data, model=FIELD, **settings):
    defaults = {"neural": TINY, "max_steps": 0} if model == "ani" else {"free": BONDS, "max_steps": 4}
    return free_fit(model, data, **defaults | settings)


@pytest.fixture(scope="module")
def teacher():
    return ffengine.load("CHOFe_FeOH_2010")


@pytest.fixture(scope="module")
def clean(teacher):
    return labelled_by(teacher, [rattled("CH3OH", 0.04, seed) for seed in range(60)], offsets=ATOMS)


@pytest.fixture
def data(clean):
    return copy.deepcopy(clean)


def scaled(frames, energy, forces):
    for atoms in frames:
        atoms.calc.results["energy"] *= energy
        atoms.calc.results["forces"] *= forces
    return frames


def force_error(result, frames):
    return ffengine.score(result.model, frames)["force_rmse"]


@pytest.mark.parametrize("model", [FIELD, "ani"])
@pytest.mark.parametrize(
    ("energy", "forces", "unit"),
    [(1 / units.Ha, units.Bohr / units.Ha, "Hartree"), (1 / KCAL, 1 / KCAL, "kcal/mol"), (1, 1 / KCAL, "kcal/mol")],
)
def test_a_file_in_other_units_is_named(data, tmp_path, model, energy, forces, unit):
    ase.io.write(tmp_path / "good.extxyz", data[:48])
    ase.io.write(tmp_path / "odd.extxyz", scaled(data[48:], energy, forces))
    with pytest.raises(FFEngineError, match=rf"odd\.extxyz: .*{unit}"):
        fit([tmp_path / "good.extxyz", tmp_path / "odd.extxyz"], model)


def test_frames_in_hartree_among_others_are_named(data):
    scaled(data[20:32], 1 / units.Ha, units.Bohr / units.Ha)
    with pytest.raises(FFEngineError, match=r"frames 20 to 31: .*Hartree"):
        fit(data)


def test_a_scan_in_kcal_per_mol_is_refused_and_screening_can_be_switched_off():
    scan = labelled_by(ffengine.load("oplsaa"), butane_scan(), ["energy"])
    for atoms in scan:
        atoms.calc.results["energy"] /= KCAL
    with pytest.raises(FFEngineError, match=r"energies vary 23.* kcal/mol"):
        free_fit("oplsaa", scan)
    assert (
        free_fit("oplsaa", scan, config=FitConfig(data={"energy_unit": "kcal/mol"})).metrics["after"]["training"][
            "loss"
        ]
        < 1e-9
    )
    assert free_fit("oplsaa", scan, screen=False).metrics["before"]["training"]["energy_rmse"] > 1


@pytest.mark.parametrize(("frames", "shift"), [([7], 30.0), ([7, 41], -3.0), (range(40, 58), 5.0), (range(18), 900.0)])
def test_energies_on_another_zero_give_the_clean_result(clean, data, frames, shift):
    for frame in frames:
        data[frame].calc.results["energy"] += shift
    with pytest.warns(FFEngineWarning, match=rf"frames? {frames[0]}\b.*the energ"):
        result = fit(data)
    expected = fit(clean)
    assert force_error(result, clean) == pytest.approx(force_error(expected, clean), rel=0.02)
    assert (
        ffengine.score(result.model, clean)["energy_rmse"] < 1.1 * ffengine.score(expected.model, clean)["energy_rmse"]
    )
    assert any(f" {frames[0]}" in remark for remark in result.metrics["remarks"])


def test_a_new_network_has_its_bad_frames_found_too(data):
    data[7].calc.results["energy"] += 30
    with pytest.warns(FFEngineWarning, match="frame 7: the energy lies"):
        fit(data, "ani")


@pytest.mark.parametrize("spoil", [lambda forces: 20 * forces, lambda forces: -forces, lambda forces: forces[::-1] * 2])
def test_a_frame_with_wrong_forces_does_not_move_the_result(clean, data, spoil):
    data[9].calc.results["forces"] = spoil(data[9].calc.results["forces"])
    with pytest.warns(FFEngineWarning, match="frame 9: the forces"):
        result = fit(data)
    assert force_error(result, clean) == pytest.approx(force_error(fit(clean), clean), rel=0.02)


@pytest.mark.parametrize("model", [FIELD, "ani"])
def test_gradients_under_the_name_of_forces_are_reversed(clean, data, model):
    with pytest.warns(FFEngineWarning, match="sign of the forces"):
        result = fit(scaled(data, 1, -1), model)
    assert result.metrics["after"]["training"] == pytest.approx(fit(clean, model).metrics["after"]["training"])


def test_a_flipped_stress_is_reversed():
    field, rng = ffengine.load("CLiSi_Guifo_2023"), np.random.default_rng(0)
    cells = [rattled(ase.build.bulk("Si", a=5.45 + 0.1 * rng.normal()), 0.03, seed) for seed in range(10)]
    data = labelled_by(ffengine.load("CHLiOFSi_Yun_2017"), cells, ["energy", "forces", "stress"])
    expected = free_fit(field, data, max_steps=1)
    for atoms in data:
        atoms.calc.results["stress"] *= -1
    with pytest.warns(FFEngineWarning, match="sign of the stress"):
        assert_allclose(values(free_fit(field, data, max_steps=1).model), values(expected.model))


def test_validation_that_repeats_the_data_is_refused_or_left_out(clean):
    with pytest.raises(FFEngineError, match="every validation frame is also a training frame"):
        fit(clean, validation=clean)
    assert fit(clean[:50], validation=clean[45:]).metrics["frames"] == {"training": 50, "validation": 10}


def test_repeats_stay_on_one_side(clean):
    result = free_fit(FIELD, clean[:5] * 8, max_steps=10)
    training, validation = (
        {frame.atoms.positions.tobytes() for frame in part.frames}
        for part in (result.data.training, result.data.validation)
    )
    assert (len(training), len(validation), len(training & validation)) == (4, 1, 0)
    validated = result.metrics["after"]["validation"]["force_rmse"]
    assert validated > 2 * result.metrics["after"]["training"]["force_rmse"]
    assert validated > force_error(result, clean[5:]) / 3


@pytest.mark.parametrize("shuffled", [False, True])
def test_neighbouring_frames_of_a_trajectory_stay_on_one_side(teacher, shuffled):
    run, frames = Dynamics(teacher, ase.build.molecule("CH3OH"), temperature=500), []
    for step in range(100):
        run.advance(3)
        frames.append(Atoms(run.atoms.numbers, run.atoms.positions, info={"place": step}))
    if shuffled:
        frames = [frames[place] for place in np.random.default_rng(0).permutation(100)]
    result = fit(labelled_by(teacher, frames), max_steps=0)
    places = np.sort([frame.atoms.info["place"] for frame in result.data.validation.frames])
    assert len(places) >= 8
    assert np.mean(np.diff(places) == 1) > 0.6  # a random tenth has 0.1


def test_weights_of_single_labels_and_of_config_types(clean, data):
    for atoms in data[:20]:
        atoms.calc.results["forces"] *= 0
        atoms.info.update(config_forces_weight=0, config_energy_weight=0.0, config_type="placeholder")
    cho = ffengine.load(FIELD)
    assert ffengine.score(cho, data)["loss"] == pytest.approx(ffengine.score(cho, clean[20:])["loss"])
    for place, atoms in enumerate(data := copy.deepcopy(clean)):
        atoms.info["config_type"] = "hot" if place < 20 else "cold"
    scores = ffengine.score(cho, data, ffengine.FitConfig(config_types={"hot": 3}, weights={"energy": 0}))
    hot, cold = (ffengine.score(cho, part)["force_rmse"] for part in (clean[:20], clean[20:]))
    assert [scores["config_types"][name]["force_rmse"] for name in ("hot", "cold")] == pytest.approx([hot, cold])
    assert scores["loss"] == pytest.approx((60 * hot**2 + 40 * cold**2) / 100)
    assert "hot" in fit(data, max_steps=0).metrics["config_types"]["training"]
    with pytest.raises(FFEngineError, match="no frame has the config_type 'warm'; the data has cold, hot"):
        fit(data, config_types={"warm": 1})


def test_each_head_has_its_own_zero_or_is_fitted_alone(clean, data):
    for place, atoms in enumerate(data):
        atoms.info["head"] = "pt_head" if place % 3 else "Default"
        atoms.calc.results["energy"] += 0.3 * bool(place % 3)  # too little to be found by its size
    result, expected = fit(data), fit(clean)
    assert (
        result.metrics["after"]["training"]["energy_rmse"] < 1.05 * expected.metrics["after"]["training"]["energy_rmse"]
    )
    assert (
        np.mean(result.model.evaluate(clean)["energy"].numpy() - expected.model.evaluate(clean)["energy"].numpy()) < 0.1
    )
    assert sum(fit(data, config=FitConfig(data={"head": "Default"})).metrics["frames"].values()) == 20


def lone_atoms(energies):
    return [
        Atoms(x, cell=[10] * 3, info={"REF_energy": energy, "config_type": "IsolatedAtom"})
        for x, energy in energies.items()
    ]


@pytest.mark.parametrize("model", [FIELD, "ani", f"{FIELD}+ani"])
def test_lone_atoms_fix_the_offsets(clean, model):
    settings = {"neural": TINY, "rounds": 1, "max_steps": 1} if "+" in model else {}
    result = fit([*lone_atoms(ATOMS), *clean], model, **settings)
    assert_allclose(result.model.evaluate([Atoms(x) for x in ATOMS])["energy"], list(ATOMS.values()), atol=1e-3, rtol=0)


@pytest.mark.parametrize("as_frames", [False, True])
def test_the_atoms_energies_cost_a_network_no_accuracy(clean, as_frames, tmp_path):
    settings = {"max_steps": 2, "validation": clean[50:]}
    plain = fit(clean[:50], "ani", **settings).model
    if as_frames:
        result = fit([*clean[:50], *lone_atoms(ATOMS)], "ani", out=tmp_path, **settings)
    else:
        result = fit(clean[:50], "ani", offsets=ATOMS, out=tmp_path, **settings)
    saved = ffengine.load(tmp_path / "fitted.safetensors")
    assert result.metrics["offsets"] == ATOMS
    for name in ("force_rmse", "energy_rmse"):
        assert ffengine.score(saved, clean)[name] <= 1.1 * ffengine.score(plain, clean)[name]
    assert_allclose(saved.evaluate([Atoms(x) for x in ATOMS])["energy"], list(ATOMS.values()), atol=1e-9, rtol=0)
    # Between a bonded and a free atom, the forces are still the gradient of the energy.
    pair = [Atoms("OH", [[0, 0, 0], [1.9 + step, 0, 0]]) for step in (0, -1e-5, 1e-5)]
    out = saved.evaluate(pair)
    assert out["forces"][0, 0].item() == pytest.approx((out["energy"][2] - out["energy"][1]).item() / 2e-5, rel=1e-4)
    assert_allclose(saved.without_lone_atoms().evaluate(clean[:3])["energy"], saved.evaluate(clean[:3])["energy"])


@pytest.mark.parametrize(
    ("model", "files"),
    [
        (FIELD, "ethanol/*.extxyz"),
        (FIELD, "acetylacetone/*.extxyz"),
        (FIELD, "h2-combustion/*.extxyz"),
        (None, "h2-combustion/*.extxyz"),
        (None, "ethanol/*.extxyz"),
        (None, "3bpa/*.extxyz"),
        (None, "charged-dimers/*.extxyz"),
        (None, "elements/Mo*"),
        ("CLiSi_Guifo_2023", "elements/[SL]i*"),
        ("oplsaa", "torsions/scans.extxyz"),
    ],
)
def test_clean_public_data_is_left_as_it_is(model, files):
    with warnings.catch_warnings(action="ignore"):
        dataset = read_dataset(sorted(shared("data/dft").glob(files)))
    if model == FIELD:
        dataset = dataset[[7 not in outline.formula for outline in dataset.outlines]]
    assert screen(dataset, model and ffengine.load(model)).repairs == []
