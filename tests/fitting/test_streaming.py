import sqlite3

import ase.db
import numpy as np
import pytest
from ase.build import molecule
from numpy.testing import assert_allclose

import ffengine
from ffengine import FFEngineError, read_dataset
from ffengine.fitting.data import chunks, dataset
from ffengine.fitting.targets import frame_errors
from tests.fitting.samples import BONDS, TINY, molecules, values
from tests.fitting.samples import free_fit as fit


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path, frames = tmp_path_factory.mktemp("data") / "my frames.db", molecules(25)
    with ase.db.connect(path) as rows:
        for atoms in frames:
            rows.write(atoms)
    ase.db.connect(path).delete([3])
    return path, frames[:2] + frames[3:]


def as_if_large(monkeypatch):
    monkeypatch.setattr(dataset, "STREAMED_BYTES", 0)
    monkeypatch.setattr(chunks, "KEPT_ATOMS", 0)
    monkeypatch.setattr(chunks, "ATOMS_PER_CHUNK", 40)
    monkeypatch.setattr(frame_errors, "SAMPLED_ATOMS", 5)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("CHO_cho_2008", {"free": BONDS}),
        ("oplsaa", {}),
        ("CHO_cho_2008+ani", {"free": BONDS, "neural": TINY, "rounds": 1}),
    ],
)
def test_a_fit_from_disk_equals_one_in_memory(database, monkeypatch, model, settings):
    path, frames = database
    in_memory = fit(model, frames, max_steps=1, **settings)
    as_if_large(monkeypatch)
    streamed = fit(model, path, max_steps=1, **settings)
    assert "read from disk" in streamed.data.summary
    assert_allclose(values(streamed.model), values(in_memory.model), atol=1e-4)
    assert streamed.metrics["after"]["training"] == pytest.approx(in_memory.metrics["after"]["training"], rel=1e-4)


def test_scores_cover_every_value_though_only_a_sample_is_kept(cho, database, monkeypatch):
    path, frames = database
    errors = cho.evaluate(frames)["forces"].numpy() - np.concatenate([atoms.get_forces() for atoms in frames])
    as_if_large(monkeypatch)
    scores = ffengine.score(cho, path)
    assert_allclose(
        [scores["force_rmse"], scores["force_mae"]], [np.mean(errors**2) ** 0.5, np.abs(errors).mean()], 1e-5
    )


def test_keys_and_data_of_a_row_are_read(tmp_path):
    forces = np.arange(9.0).reshape(3, 3)
    ase.db.connect(tmp_path / "a.db").write(
        molecule("H2O"), total_charge=1, REF_energy=-3.5, data={"REF_forces": forces}
    )
    (frame,) = read_dataset(tmp_path / "a.db")
    assert (frame.atoms.info["total_charge"], frame.labels["energy"]) == (1, -3.5)
    assert_allclose(frame.labels["forces"], forces)


def test_other_files_named_db_are_refused_and_left_alone(tmp_path):
    with sqlite3.connect(tmp_path / "notes.db") as other:
        other.execute("CREATE TABLE notes (text)")
    (tmp_path / "text.db").write_text("no database" * 100)
    (tmp_path / "empty.db").touch()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in [*before, tmp_path / "missing.db"]:
        with pytest.raises(FFEngineError, match=path.name):
            read_dataset(path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
