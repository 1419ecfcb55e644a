import json

import pytest
from numpy.testing import assert_allclose

from ffengine import Region
from ffengine.engines import drivers
from tests.hybrid.samples import network
from tests.opls.samples import liquid, model
from tests.simulate import engines
from tests.structures import rattled, wet_crystal
from tests.support import peer_module, peer_program


def test_aligned_keeps_the_structure_in_any_cell(cho):
    atoms = wet_crystal()
    atoms.cell = [[1, 0, 0], [3, 1, 0], [-2, 1, -1]] @ atoms.cell.array
    atoms.rotate(40, (1, 2, 3), rotate_cell=True)
    cell = (turned := drivers.aligned(atoms)).cell.array
    assert (
        not cell[[0, 0, 1], [1, 2, 2]].any()
        and (2 * abs(cell[[1, 2, 2], [0, 0, 1]]) <= cell.diagonal()[[0, 0, 1]]).all()
    )
    assert_allclose(*cho.evaluate([atoms, turned])["energy"], atol=1e-7)


@pytest.mark.parametrize("kind", ["molecule", "region in rigid water"])
def test_openmm_follows_ase(kind, cho):
    peer_module("openmm")
    water = Region(network(), model("oplsaa-tip3p"), molecules=0), liquid(["O"], 2, 3.2)
    found = engines.openmm_differences(*((cho, rattled("CH3OH")) if kind == "molecule" else water), 15, 0.25)
    assert max(found.values()) < 1e-6


def test_lammps_follows_ase_and_stops_at_an_error():
    done = engines.with_lammps(peer_program("lmp"), "-m", "tests.simulate.engines")
    if "package lammps is missing" in done.stderr:
        peer_module("lammps")
    found = json.loads(done.stdout or pytest.fail(done.stderr))
    for run in found["runs"]:
        assert run["positions"] < 1e-6 and run["energy"] < 1e-5 and run.get("pressure", 0) < 1
    assert found["stopped_at"] <= 2 and "FFEngineError" in done.stderr
