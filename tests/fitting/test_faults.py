"""Interruptions, full disks, and files that are not what they should be."""

import errno
import os
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import ffengine
from ffengine import FFEngineError, FitConfig
from ffengine.fitting import FitResult
from ffengine.fitting.optimize import checkpoint, loop, optimizers
from ffengine.fitting.strategies import single
from tests.fitting.samples import BONDS, TINY, molecules, values
from tests.fitting.samples import free_fit as fit

FIELD = "CHO_cho_2008"


@pytest.fixture(autouse=True)
def quick_reports(monkeypatch, no_check):
    monkeypatch.setattr("ffengine.fitting.results.report.render", lambda result: f"{len(result.history)} steps")


@pytest.fixture(scope="module")
def data():
    return molecules(4)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_fails_at_any_write_leaves_the_earlier_results_whole(data, tmp_path, monkeypatch, code):
    fit(FIELD, data, free=BONDS, max_steps=0, out=tmp_path)
    later, earlier, sync = fit(FIELD, data, free=BONDS, max_steps=1), contents(tmp_path), os.fsync
    assert set(earlier) == {"checkpoint.npz", "fitted.frc", "ffield", "metrics.json", "report.html"}
    for successes in (0, 2, 5) if code == errno.ENOSPC else (3,):
        count = iter(range(100))

        def failing(descriptor, count=count, successes=successes):
            if next(count) >= successes:
                raise OSError(code, os.strerror(code))
            sync(descriptor)

        monkeypatch.setattr(os, "fsync", failing)
        with pytest.raises(FFEngineError, match=os.strerror(code).lower()):
            later.save(tmp_path)
        assert contents(tmp_path) == earlier


def test_a_folder_that_cannot_be_written_is_refused_before_the_first_step(data, tmp_path, monkeypatch):
    (tmp_path / "file").write_text("mine")
    monkeypatch.setattr(optimizers.LevenbergMarquardt, "step", None)
    with pytest.raises(FFEngineError, match="cannot write"):
        fit(FIELD, data, free=BONDS, out=tmp_path / "file")
    assert contents(tmp_path) == {"file": b"mine"}


def test_an_interrupted_fit_remembers_the_step_that_validated_best(cho, data, tmp_path, monkeypatch):
    monkeypatch.setattr(single, "FEWEST_FRAMES_TO_JUDGE", 1)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_REPORTS", 0)
    monkeypatch.setattr(loop, "MOST_SECONDS_UNSAVED", 0)
    monkeypatch.setattr(FitResult, "save", lambda *_: None)
    settings = {"free": BONDS, "optimizer": "lbfgs", "max_steps": 4}
    settings["validation"] = ffengine.read_dataset(data)
    settings["validation"] = [frame.atoms for frame in settings["validation"]]
    for atoms in settings["validation"]:
        atoms.arrays["forces"] = cho.evaluate(atoms)["forces"].numpy()
    unbroken, step, count = fit(cho, data, **settings), optimizers.LBFGS.step, iter(range(100))

    def step_or_stop(*arguments):
        loss = step(*arguments)
        if next(count) == 2:
            raise KeyboardInterrupt
        return loss

    monkeypatch.setattr(optimizers.LBFGS, "step", step_or_stop)
    with pytest.raises(KeyboardInterrupt):
        fit(cho, data, out=tmp_path, **settings)
    resumed = fit(cho, data, out=tmp_path, **settings)
    assert "went back to step 1" in unbroken.stop_reason
    assert resumed.stop_reason == unbroken.stop_reason
    assert_allclose(values(resumed.model), values(unbroken.model), atol=1e-7)


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("inside_an_array", [False, True])
def test_a_checkpoint_cannot_run_code(tmp_path, inside_an_array):
    payload, path = MakesAFolder(tmp_path / "ran"), tmp_path / checkpoint.FILE_NAME
    if inside_an_array:
        np.savez(path, format_version=1, fingerprint="", history=np.zeros((1, 3)), x=np.array([payload]))
    else:
        path.write_bytes(pickle.dumps(payload))
    with pytest.raises(FFEngineError, match="damaged or not a checkpoint"):
        checkpoint.load(tmp_path)
    assert not (tmp_path / "ran").exists()


TOML = 'max_time = 2.5\noptimizer = "lbfgs"  # Ångström\n\n[[free]]\ntable = "bonds"\nbounds = [-1.5, 2]\n'


@pytest.mark.parametrize(
    "variant",
    [
        TOML.replace("\n", "\r\n").encode("utf-8-sig"),
        TOML.encode("utf-16"),
        TOML.encode("cp1252"),
        TOML.replace(" = ", "\u00a0=\t").replace("-1.5", "\u22121.5").encode(),
        TOML.replace('"lbfgs"', "\u201clbfgs\u201d").encode(),
        TOML.replace("lbfgs", "L-BFGS").replace("max_time", "Max-Time").replace("free", "FREE").encode(),
        TOML.replace("[[free]]", "[free]").encode(),
    ],
)
def test_settings_as_people_save_them(tmp_path, variant):
    (tmp_path / "my fit.toml").write_bytes(variant)
    expected = FitConfig(max_time=2.5, optimizer="lbfgs", free=[{"table": "bonds", "bounds": (-1.5, 2)}])
    assert FitConfig.read(tmp_path / "my fit.toml") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_time = 2,5", "line 1"),
        ("max_time = true", "max_time"),
        ("max_time = nan", "max_time"),
        ("seed = 1\nSeed = 2", "seed is given twice"),
        ("[weights]\nenergy = 1\nmax_time = 5", "max_time belongs above the first"),
        ("[offsets]\nHx = 1", "'Hx' is not an element"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
)
def test_faulty_settings_name_their_cause(tmp_path, text, message):
    (tmp_path / "fit.toml").write_text(text)
    with pytest.raises(FFEngineError, match=message):
        FitConfig.read(tmp_path / "fit.toml")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (FIELD, {"free": BONDS}),
        ("oplsaa", {}),
        ("ani", {"neural": TINY}),
        (f"{FIELD}+ani", {"neural": TINY, "rounds": 1}),
    ],
)
def test_fit_and_score_on_a_gpu(data, name, settings):
    on_cpu, on_gpu = (fit(ffengine.load(name, device=x), data, max_steps=1, **settings).model for x in ("cpu", "cuda"))
    assert on_gpu.device.type == "cuda"
    assert ffengine.score(on_gpu, data)["loss"] == pytest.approx(ffengine.score(on_cpu, data)["loss"], rel=1e-2)
