"""Exports against OpenMM, LAMMPS and GROMACS."""

import subprocess
import sys
from functools import cache

import ase.io
import numpy as np
import pytest
from typer.testing import CliRunner

from ffengine import FFEngineError
from ffengine.cli import app
from ffengine.engines import opls
from ffengine.opls import OPLS
from tests.opls.samples import CAFFEINE, IBUPROFEN, PF6, TFSI, conformer, electrolyte, liquid, model
from tests.support import peer_module, peer_program, shared


@pytest.fixture(params=list(opls.ENGINES))
def engine(request):
    if request.param == "openmm":
        peer_module("openmm")
    else:
        peer_program({"lammps": "lmp", "gromacs": "gmx_d"}[request.param])
    return request.param


def differences(potential, atoms, engine, folder):
    comparison = opls.compare(potential, opls.write_inputs(potential, atoms, engine, folder), engine, folder)
    assert comparison.agrees
    return {name: deviation.largest for name, deviation in comparison.deviations.items()}


@pytest.mark.parametrize("smiles", [CAFFEINE, IBUPROFEN, TFSI, PF6, "CC#CC(=O)NS(C)(=O)=O"])
def test_molecules_agree_term_by_term(engine, smiles, tmp_path):
    assert max(differences(model(), conformer(smiles, noise=0.06), engine, tmp_path).values()) < 1e-6


def skewed():
    box = liquid(["CCO", "O"], 2, 5.2)
    box.cell = np.array([[1, 0, 0], [2, 1, 0], [-1, 1, -1]]) @ box.cell
    box.rotate(40, (1, 2, 3), rotate_cell=True)
    return box


def charged():
    return liquid(["O"] * 26 + ["[Na+]"], 3, 3.9)


@cache
def seamm_water():
    return OPLS(shared("data/frc/nacl_water.frc"))


@pytest.mark.parametrize(
    ("potential", "box"),
    [(model, electrolyte), (model, skewed), (lambda: model("oplsaa-tip3p"), charged), (seamm_water, charged)],
    ids=["electrolyte", "skewed", "rigid", "increments"],
)
def test_liquids_agree_to_the_ewald_tolerance(engine, potential, box, tmp_path):
    found = differences(potential(), box(), engine, tmp_path)
    assert found.pop("nonbonded") < 5e-3
    assert found.pop("forces") < 2e-4
    assert max(found.values()) < 1e-6


def test_a_wrong_export_is_noticed(engine, tmp_path):
    atoms = conformer("CCCC")
    system = opls.write_inputs(model("oplsaa-1996"), atoms, engine, tmp_path)
    deviations = opls.compare(model(), system, engine, tmp_path).deviations
    assert {name for name, deviation in deviations.items() if not deviation.acceptable} == {"torsion", "forces"}


def test_the_inputs_run(engine, tmp_path):
    box = liquid(["O"] * 25 + ["[Li+]", PF6], 3, 4.6, noise=0)
    opls.write_inputs(OPLS(model("oplsaa-spce").library, cutoff=5.0, ewald_tolerance=1e-3), box, engine, tmp_path)
    if engine == "lammps":
        script = tmp_path / "in.lammps"
        script.write_text(script.read_text().replace("run 20000", "run 20"))
    commands = {
        "openmm": [sys.executable, "system.py", "100"],
        "lammps": ["lmp", "-in", "in.lammps"],
        "gromacs": ["sh", "run.sh", "-nsteps", "20", "-ntmpi", "1"],
    }
    done = subprocess.run(commands[engine], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-500:] + done.stderr[-1500:]
    assert "nan" not in done.stdout.lower().split()


def test_the_command_labels_estimates_and_verifies(engine, tmp_path):
    ase.io.write(tmp_path / "in.xyz", conformer("ClCCl"))
    out = tmp_path / ("system.xml" if engine == "openmm" else "out")
    arguments = ["export", "oplsaa", str(tmp_path / "in.xyz"), "--to", engine, "-o", str(out), "--verify"]
    result = CliRunner().invoke(app, arguments)
    assert (result.exit_code, result.stdout.count(" ok")) == (0, 6)
    for text in (result.stdout, opls.ENGINES[engine].paths(out)[0].read_text()):
        assert "Status: estimated" in text
        assert "type of Cl bonded to C (atoms 0, 2): nearest type opls_800" in text


def test_slabs_are_not_exported(tmp_path):
    slab = liquid(["O"], 2, 3.3)
    slab.positions, slab.pbc = model().system(slab).boxed(0).atoms.positions, [True, True, False]
    with pytest.raises(FFEngineError, match="add vacuum"):
        opls.write_inputs(model(), slab, "lammps", tmp_path)
