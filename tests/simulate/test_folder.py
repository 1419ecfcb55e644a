import sys

import ase.io
import numpy as np
import pytest
import torch
from filelock import FileLock
from numpy.testing import assert_allclose

import ffengine
from ffengine import FFEngineError
from ffengine.simulate import plots, run
from tests.simulate import faults
from tests.structures import rattled, wet_crystal

SETTINGS = {"temperature": 1500, "interval": 4, "checkpoint": 6, "progress": False}
forks = pytest.mark.skipif(sys.platform != "linux", reason="these faults are made in forked processes")


@pytest.fixture(scope="module")
def model():
    return ffengine.load("CHO_cho_2008")


@pytest.fixture
def md(model, monkeypatch, tmp_path):
    monkeypatch.setattr(run, "_SECONDS_UNSAVED", 0.0)
    monkeypatch.setattr(plots, "run_figure", lambda log, species: repr([log, species]))
    monkeypatch.setattr(plots, "png", str.encode)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # a thread pool does not survive a fork

    def md(folder, steps=30, atoms=None, model=model, **changes):
        return ffengine.md(model, atoms or wet_crystal(), steps, out=tmp_path / folder, **SETTINGS | changes)

    yield md
    torch.set_num_threads(threads)


@forks
def test_faults_damage_nothing_and_the_run_resumes_to_the_same_bytes(md, tmp_path):
    md("straight", ensemble="npt")
    finished, folder, rng = faults.contents(tmp_path / "straight"), tmp_path / "faulty", np.random.default_rng(0)

    def go():
        return md("faulty", ensemble="npt")

    trials = [(faults.interrupted, int(n)) for n in rng.integers(300, 1200, 3)]
    trials += [(faults.disk_full, 1500), (faults.disk_full, 6000), (faults.read_only, folder)]
    trials += [(faults.killed, seconds) for seconds in rng.uniform(0, 0.08, 3)]
    struck = []
    for fault, when in trials:
        struck.append(fault(go, when))
        faults.assert_undamaged(folder, finished)
    assert all(struck[:6])
    go()
    faults.assert_same(folder, finished)


def test_a_finished_run_is_left_alone_or_extended(md, tmp_path):
    first, straight = md("a", 12), md("b", 24)
    stamps = [path.stat().st_mtime_ns for path in sorted(tmp_path.glob("a/[!.]*"))]
    assert_allclose(md("a", 12).log["potential_eV"], first.log["potential_eV"], rtol=0, atol=0)
    assert stamps == [path.stat().st_mtime_ns for path in sorted(tmp_path.glob("a/[!.]*"))]
    assert (md("a", 24).atoms.positions == straight.atoms.positions).all()
    faults.assert_same(tmp_path / "a", faults.contents(tmp_path / "b"))
    assert [atoms.info["step"] for atoms in ase.io.read(tmp_path / "a/trajectory.extxyz", ":")] == [*range(0, 25, 4)]


def test_nothing_is_overwritten_unasked(md, tmp_path):
    md("a", 8)
    before = faults.contents(tmp_path / "a")
    for changes, message in [
        ({"temperature": 400}, "a run with temperature 1500"),
        ({"atoms": wet_crystal(seed=1)}, "another starting structure"),
        ({"model": ffengine.load("CHNO_RDX_2003")}, "another model"),
        ({"steps": 4}, "8 steps, more than 4"),
        ({"atoms": rattled("CH3Cl"), "overwrite": True}, "Cl"),
    ]:
        with pytest.raises(FFEngineError, match=message):
            md("a", **changes)
    with FileLock(tmp_path / "a/.lock"), pytest.raises(FFEngineError, match="another run is writing"):
        md("a")
    assert faults.contents(tmp_path / "a") == before
    for name, text, message in [("log.csv", "mine" * 500, "was changed"), ("restart.npz", "PK", "damaged")]:
        (tmp_path / "a" / name).write_text(text)
        with pytest.raises(FFEngineError, match=message):
            md("a")
    (tmp_path / "a/restart.npz").unlink()
    with pytest.raises(FFEngineError, match=r"log\.csv already exists"):
        md("a")
    assert (tmp_path / "a/log.csv").read_text() == "mine" * 500
    md("a", 4, overwrite=True, trajectory="none")
    assert not (tmp_path / "a/trajectory.extxyz").exists()


def test_dcd_holds_the_frames_of_extxyz(md, tmp_path):
    md("a", 8), md("b", 8, trajectory="dcd")
    expected = ase.io.read(tmp_path / "a/trajectory.extxyz", ":")
    data, size = (tmp_path / "b/trajectory.dcd").read_bytes(), len(expected[0])
    assert data[4:8] == b"CORD" and np.frombuffer(data[188:192], "<i4") == size
    column = [("open", "<i4"), ("values", "<f4", size), ("close", "<i4")]
    frames = np.frombuffer(data[196:], [("open", "<i4"), ("cell", "<f8", 6), ("close", "<i4"), ("xyz", column, 3)])
    assert_allclose(frames["xyz"]["values"].swapaxes(1, 2), [atoms.positions for atoms in expected], atol=1e-6)
    assert_allclose(np.degrees(np.arccos(frames["cell"][0, [4, 3, 1]])), expected[0].cell.angles())
