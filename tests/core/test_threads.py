"""Threads change no result. The least shares are lowered, so that small systems are split."""

import contextlib
import multiprocessing

import numba
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import ffengine
import xnn_ml
from ffengine.core import threads
from ffengine.core.fusion import execution
from tests.core.test_fusion import relay, relay_inputs
from tests.opls.samples import model
from tests.structures import wet_crystal
from xnn_ml.layers import contraction_code


@contextlib.contextmanager
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with threads.Team(2, 1) as n_parts:
            if n_parts != 2:
                pytest.skip("one core")
        yield
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def one_thread():
    with threads._pool:
        yield


@numba.njit
def _bounds(starts, part, n_parts):
    rows = threads.share_of(starts, part, n_parts)
    return rows.start, rows.stop


@pytest.mark.parametrize("n_parts", [1, 2, 3, 7])
def test_shares_cover_every_row_once(n_parts):
    for counts in ([0, 0, 0], [5], [0, 9, 0, 0, 1, 30, 2, 0], np.random.default_rng(0).integers(9, size=50)):
        starts = np.concatenate([[0], np.cumsum(counts)])
        rows = [row for part in range(n_parts) for row in range(*_bounds(starts, part, n_parts))]
        assert rows == list(range(len(counts)))


@pytest.mark.parametrize("n_pairs", [3, 8, 13])
def test_fused_formulas_and_their_gradients(n_pairs, monkeypatch):
    def results():
        values, pairs, weights = relay_inputs(n_pairs)
        out = relay(values, pairs, weights)
        return torch.cat([*out, *torch.autograd.grad(torch.cat(out).square().sum(), (values, weights))]).detach()

    expected = results()
    monkeypatch.setattr(execution, "LEAST_SHARE", 1)
    with two_threads():
        assert_allclose(results(), expected, rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize("name", ["CHO_cho_2008", "oplsaa"])
def test_a_crystal(name):
    potential, atoms = model() if name == "oplsaa" else ffengine.load(name), wet_crystal() * (6, 6, 4)
    with one_thread():
        expected = potential.evaluate(atoms, stress=True)
    with two_threads():
        found = potential.evaluate(atoms, stress=True)
    for key in ("node_energy", "forces", "stress", "charges"):
        assert_allclose(found[key], expected[key], atol=1e-9)


@pytest.mark.parametrize("name", ["MACE", "ANI"])
def test_tensor_products(name, monkeypatch):
    network, atoms = getattr(xnn_ml, name)(["H", "C", "O"]), wet_crystal()
    expected = network.evaluate(atoms)["forces"]
    monkeypatch.setattr(contraction_code, "Team", lambda *_: threads.Team(2, 1))
    with two_threads():
        assert_allclose(network.evaluate(atoms)["forces"], expected, atol=1e-12)


def test_a_busy_machine_gives_the_same_bits(monkeypatch):
    atoms = wet_crystal() * (6, 6, 4)
    with two_threads():
        monkeypatch.setattr(threads, "LATE", np.inf)
        monkeypatch.setattr(threads, "_alone_until", 0.0)
        expected = model().evaluate(atoms)["forces"]
        monkeypatch.setattr(threads, "_alone_until", np.inf)
        assert torch.equal(model().evaluate(atoms)["forces"], expected)


def _exit_with_team_size():
    with threads.Team(2, 1) as n_parts:
        raise SystemExit(n_parts or 1)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_works_alone():
    with two_threads():
        child = multiprocessing.get_context("fork").Process(target=_exit_with_team_size)
        child.start()
        child.join()
    assert child.exitcode == 1
