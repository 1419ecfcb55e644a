"""ACKS2 charges and low-gradient dispersion."""

import ase.io
import numpy as np
import pytest
from ase import Atoms
from numpy.testing import assert_allclose

import ffengine
from ffengine import FFEngineError
from ffengine.engines import lammps, lammps_reaxff
from tests.contract import PotentialContract
from tests.reaxff.test_against_lammps import assert_agrees
from tests.reaxff.test_model import set_value
from tests.structures import rattled, wet_crystal
from tests.support import peer_program, shared

pytestmark = pytest.mark.filterwarnings("ignore::ffengine.FFEngineWarning")


@pytest.fixture
def acks2(cho):
    """A shipped field, given a bond softness."""
    set_value(cho, "general", (), "bond_softness", 500.0)
    for symbol, cutoff in {"C": 3.5, "H": 3.2, "O": 2.4}.items():
        set_value(cho, "atoms", (symbol,), "softness_cutoff", cutoff)
    return ffengine.load(cho.export_library())


class TestAcks2(PotentialContract):
    cutoff = 10.0

    @pytest.fixture
    def model(self, acks2):
        return acks2

    @pytest.fixture
    def molecule(self):
        ion = rattled("CH3COOH")
        ion.info["total_charge"] = -1
        return ion

    @pytest.fixture
    def crystal(self):
        return wet_crystal()


@pytest.mark.parametrize(
    ("name", "bulk"), [("acks2_ff.water", "dft/water/train.extxyz"), ("ffield.reax.lg", "ffield/petn.extxyz")]
)
def test_against_lammps_on_the_original_file(name, bulk, monkeypatch):
    peer_program("lmp")
    path = shared(f"data/ffield/{name}")
    monkeypatch.setattr(ffengine.Library, "save_ffield", lambda self, copy: copy.write_bytes(path.read_bytes()))
    model = ffengine.load(path)
    assert_agrees(model, [*lammps_reaxff.random_clusters(model), ase.io.read(shared(f"data/{bulk}"), 0)])


def test_changed_dispersion_reaches_lammps():
    peer_program("lmp")
    model = ffengine.load(shared("data/ffield/ffield.reax.lg"))
    set_value(model, "general", (), "lg_scale", 1.1)
    set_value(model, "low_gradient_atoms", ("C",), "c_lg", 9.0)
    set_value(model, "low_gradient_pairs", ("C", "O"), "c_lg", -1.0)  # asks for the mixing rule
    assert_agrees(model, [wet_crystal()])
    set_value(model, "atoms", ("C",), "r_core", 0.0)
    with pytest.raises(FFEngineError, match="no inner wall"):
        model.evaluate(Atoms("C"))


def test_exported_acks2_inputs_run(acks2, tmp_path):
    peer_program("lmp")
    assert_agrees(acks2, [wet_crystal()])
    lammps_reaxff.write_inputs(acks2, rattled("CH3COOH"), tmp_path)
    script = (tmp_path / "in.lammps").read_text()
    assert "acks2/reaxff" in script
    lammps.run(tmp_path, script.replace("run 1000", "run 5"))


def test_acks2_moves_no_charge_between_distant_fragments(acks2):
    pair = Atoms("HO", [[0, 0, 0], [6, 0, 0]])
    assert ffengine.load("CHO_cho_2008").evaluate(pair)["charges"].abs().min() > 0.05
    assert_allclose(acks2.evaluate(pair)["charges"], 0, atol=1e-12)
    pair.info["total_charge"] = 1
    assert_allclose(acks2.evaluate(pair)["charges"], 0.5, atol=1e-12)


@pytest.mark.parametrize("response", [True, False])
def test_both_routes_give_the_same_acks2_forces(acks2, response):
    acks2.charge_response = response
    tabulated, direct = acks2.evaluate(wet_crystal()), acks2.requires_grad_(True).evaluate(wet_crystal())
    assert_allclose(tabulated["forces"], direct["forces"].detach(), rtol=0, atol=1e-6)


def test_acks2_without_a_minimum_is_refused(acks2):
    acks2.tables["atoms"][:, acks2.loaded["atoms"].columns.index("eta")] = 0.5
    with pytest.raises(FFEngineError, match="no minimum"):
        acks2.evaluate(Atoms("OH", np.eye(3)[:2] * 0.7))
