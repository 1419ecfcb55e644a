"""Two ranks under torchrun, against one process."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from ase.build import molecule
from numpy.testing import assert_allclose, assert_array_equal

from ffengine.fitting import FitResult
from tests.fitting import rank_worker
from tests.fitting.samples import fit, molecules, values
from tests.fitting.test_trainset import bgf

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "geo").write_text(bgf("water", molecule("H2O")) + bgf("hydroxyl", molecule("OH")))
    (folder / "trainset.in").write_text("GEOMETRY\nwater 0.01 1 2 0.99\nhydroxyl 0.01 1 2 1.0\nENDGEOMETRY\n")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    done = subprocess.run(
        [sys.executable, "-m", *launcher, "-m", rank_worker.__name__, str(folder)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert "SIGKILL" in done.stderr, done.stderr
    return folder, done


def test_every_kind_of_fit_gives_the_one_rank_result(run):
    first, second = (dict(np.load(run[0] / f"rank{rank}.npz")) for rank in (0, 1))
    with joblib.parallel_config(backend="sequential"):
        for name, alone in rank_worker.fits(run[0]).items():
            assert_array_equal(first[name], second[name], err_msg=name)
            assert_allclose(first[name], values(alone().model), rtol=1e-5, atol=1e-5, err_msg=name)
    assert first["refusal"] == second["refusal"] == rank_worker.refusal() is not None


def test_a_killed_rank_ends_the_run_with_a_checkpoint_that_resumes(run, monkeypatch):
    folder, done = run
    assert done.returncode != 0
    assert len(np.load(folder / "killed/checkpoint.npz")["history"]) == 3
    monkeypatch.setattr(FitResult, "save", lambda *_: None)
    resumed, unbroken = (
        fit(rank_worker.FIELD, molecules(), out=x, **rank_worker.KILLED) for x in (folder / "killed", None)
    )
    assert len(resumed.history) == 5
    assert_allclose(values(resumed.model), values(unbroken.model), rtol=1e-5, atol=1e-5)
