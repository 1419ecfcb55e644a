"""Exports against OpenMM, LAMMPS and GROMACS."""

import copy
import re
import shlex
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
    run_inputs(engine, tmp_path, steps=20)


def run_inputs(engine, folder, steps):
    if script := {"lammps": "in.lammps", "openmm": "system.py"}.get(engine):
        text = (folder / script).read_text().replace("run 20000", f"run {steps}")
        (folder / script).write_text(re.sub("(minimize 0 1 |maxIterations=)200", rf"\g<1>{10 * steps}", text))
    commands = {
        "openmm": [sys.executable, "system.py", str(5 * steps)],
        "lammps": ["lmp", "-in", "in.lammps"],
        "gromacs": ["sh", "run.sh", "-nsteps", str(steps), "-ntmpi", "1"],
    }
    done = subprocess.run(commands[engine], cwd=folder, capture_output=True, text=True)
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


def polar_slab(pbc=(True, False, True)):
    """An ion pair across a film of water, in a skewed and turned cell with no vector along its open axis."""
    slab = liquid(["[Na+]", "O", "O", "[Cl-]", "O", "O", "O", "O"], 2, 4.2)
    slab.positions = model().system(slab).boxed(0).atoms.positions
    slab.cell, slab.pbc = np.array([[8.4, 0, 0], [0, 8.4, 0], [9.4, 0, 8.4]]) * np.array(pbc)[:, None], pbc
    slab.rotate(40, (1, 2, 3), rotate_cell=True)
    return slab


def test_a_slab_keeps_its_energy_and_forces(engine, tmp_path):
    slab = polar_slab()
    system = opls.write_inputs(model(), slab, engine, tmp_path)
    terms, forces, _ = opls.ENGINES[engine].evaluate(system, tmp_path)
    expected = model().evaluate(slab)
    assert sum(terms.values()) * len(slab) / len(forces) == pytest.approx(expected["energy"].item(), abs=5e-4)
    np.testing.assert_allclose(np.linalg.norm(forces[: len(slab)], axis=1), expected["forces"].norm(dim=1), atol=3e-4)
    assert opls.compare(model(), system, engine, tmp_path).agrees
    run_inputs(engine, tmp_path, steps=2)


def test_wires_are_refused(tmp_path):
    with pytest.raises(FFEngineError, match="add vacuum"):
        opls.write_inputs(model(), polar_slab((True, False, False)), "lammps", tmp_path)


def test_names_stay_text(engine, tmp_path):
    name = 'x---><a/>&$(1/0)${v}\\"""`false`;[atoms]é' + "y" * 300 + "&"
    model().library.save_frc(tmp_path / "plain.frc")
    text = (tmp_path / "plain.frc").read_text("utf-8").replace("#define oplsaa", f"#define {name}")
    (path := tmp_path / "odd.frc").write_text(
        re.sub(r"opls_800\b", lambda _: name.replace('"', "").replace("\\", ""), text)
    )
    out = tmp_path / "my run; $(false)"
    assert max(differences(OPLS(path), conformer("ClCCl"), engine, out).values()) < 1e-6
    assert str(out) in " ".join(shlex.split(opls.ENGINES[engine].command(out)))


def test_omitted_offsets_are_stated(tmp_path):
    shifted = copy.deepcopy(model())
    shifted.offsets[8] = -2000.0
    opls.write_inputs(shifted, conformer("O"), "lammps", tmp_path)
    assert "without its energy offsets" in (tmp_path / "in.lammps").read_text()
