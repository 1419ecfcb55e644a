import numpy as np
import pytest
from ase.build import molecule
from ase.calculators.emt import EMT
from numpy.testing import assert_allclose

import ffengine
from ffengine import FFEngineError, read_dataset
from ffengine.fitting.config import ActiveOptions
from ffengine.fitting.strategies import active
from ffengine.fitting.strategies.novelty import least_like
from ffengine.fitting.strategies.teacher import Teacher
from tests.fitting.samples import OFFSETS, fit, values
from tests.structures import labelled_by, rattled
from tests.xnn_ml.support import small

SETTINGS = {"active": {"rounds": 1, "frames": 6, "kelvin": 3000, "picoseconds": 0.04}, "max_steps": 5}


@pytest.fixture(scope="module")
def teacher():
    return ffengine.load("HOZn_ZNOH_2010")


@pytest.fixture(scope="module")
def thin(teacher):
    return labelled_by(teacher, [rattled("H2O", 0.003, seed) for seed in range(2)], offsets=OFFSETS)


def test_active_learning_lowers_the_error_on_hot_frames_and_resumes(teacher, thin, tmp_path, monkeypatch, no_check):
    monkeypatch.setattr("ffengine.fitting.results.report.render", lambda _: "")
    hot = labelled_by(teacher, [rattled("H2O", 0.06, seed) for seed in range(10, 30)], offsets=OFFSETS)
    result = fit("CHO_cho_2008", thin, teacher=teacher.calculator(), out=tmp_path, **SETTINGS)
    plain = fit("CHO_cho_2008", thin, max_steps=5)
    assert ffengine.score(result.model, hot)["force_rmse"] < 0.7 * ffengine.score(plain.model, hot)["force_rmse"]
    added = read_dataset(tmp_path / "active.extxyz")
    expected = [atoms.get_potential_energy() for atoms in labelled_by(teacher, added.structures, offsets=OFFSETS)]
    assert_allclose([frame.labels["energy"].item() for frame in added], expected, atol=1e-5, rtol=0)
    assert len(added) == 6
    monkeypatch.setattr(Teacher, "label", None)  # nothing is labelled twice
    resumed = fit("CHO_cho_2008", thin, teacher=teacher, out=tmp_path, **SETTINGS)
    assert_allclose(values(resumed.model), values(result.model), atol=1e-6)


def test_the_least_familiar_frames_are_chosen_once_each():
    def stretched(length):
        atoms = molecule("H2O")
        atoms.set_distance(0, 1, length)
        return atoms

    turned = molecule("H2O")[[0, 2, 1]]
    turned.rotate(70, "y")
    candidates = [turned, stretched(1.6), stretched(1.61), stretched(0.75), stretched(0.98)]
    assert {place if place != 2 else 1 for place in least_like([molecule("H2O")], candidates, 2)} == {1, 3}


def test_dimers_that_fail_the_health_check_are_labelled_first(cho, thin):
    cho.tables["off_diagonal"][:, cho.loaded["off_diagonal"].columns.index("d_vdw")] *= 0.01
    data, options = read_dataset(thin), ActiveOptions(frames=4, picoseconds=0.004)
    chosen = active._frames_to_label(cho, data, data[:0], options, np.random.default_rng(0))
    assert [atoms.get_chemical_formula() for atoms in chosen[:2]] == ["HO", "HO"]
    assert set(Teacher(EMT(), data).label(chosen[0]).calc.results) == {"forces"}  # the zero of its energy is unknown


def test_unsuitable_teachers_and_models_are_refused(teacher, thin):
    ion = labelled_by(teacher, [molecule("OH", info={"total_charge": -1})])
    for model, data, settings, message in [
        ("CHO_cho_2008", thin, {"teacher": small("ANI", ["H", "C"])}, "does not cover O"),
        ("CHO_cho_2008", ion, {"teacher": small("ANI")}, "does not see total charges"),
        ("CHO_cho_2008", thin, {"teacher": "ani2x"}, "an ASE calculator"),
        ("CHO_cho_2008", thin, {"active": {"rounds": 1}}, "only to a fit with a teacher"),
        ("oplsaa", thin, {"teacher": teacher}, "for a ReaxFF model"),
    ]:
        with pytest.raises(FFEngineError, match=message):
            fit(model, data, **settings)
