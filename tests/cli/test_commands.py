import json
import subprocess
import sys

import ase.io
import pytest
from numpy.testing import assert_allclose

import ffengine
from ffengine.cli import fitting, main
from ffengine.engines import lammps
from tests.structures import labelled_by, rattled, wet_crystal
from tests.support import peer_program


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command in an empty folder; give what it printed, or its error message."""
    monkeypatch.chdir(tmp_path)

    def run(command, *more, fails=False):
        monkeypatch.setattr(sys, "argv", ["ffengine", *command.split(), *more])
        with pytest.raises(SystemExit) as stop:
            main()
        assert bool(stop.value.code) == fails, stop.value.code
        return str(stop.value.code) if fails else capsys.readouterr().out

    return run


def test_help_and_catalogue_do_not_import_torch():
    script = "from ffengine.cli import app; app(['libraries'], standalone_mode=False)"
    script += "; import sys; sys.exit('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "CHO_cho_2008" in done.stdout


def test_demo_then_score_and_diff(run, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "DEMO_STEPS", 6)
    printed = run("demo")
    folder = tmp_path / "ffengine-demo"
    metrics = json.loads((folder / "metrics.json").read_text())
    before, after = (metrics[when]["validation"]["force_rmse"] for when in ("before", "after"))
    assert after < before / 2
    assert f"{before:.4f}" in printed
    assert f"{after:.4f}" in printed
    assert {"fitted.frc", "ffield", "report.html"} <= {path.name for path in folder.iterdir()}
    assert "de_sigma" in run("diff CHO_cho_2008 ffengine-demo/fitted.frc")
    assert run("diff CHO_cho_2008 cho_cho_2008") == "No differences\n"


def test_fit_and_score_with_options(run, cho, tmp_path):
    ase.io.write(tmp_path / "my data.xyz", labelled_by(cho, [rattled("H2O", seed=seed) for seed in range(6)]))
    scores = json.loads(run("score CHO_cho_2008 --json", "my data.xyz"))
    assert max(scores["loss"], scores["energy_rmse"], scores["force_rmse"]) < 1e-5
    (tmp_path / "fit.toml").write_text('optimizer = "lbfgs"\nmax_steps = 50\n')
    run("fit HOZn_ZNOH_2010 --out fit --config fit.toml --max-steps 2", "my data.xyz")
    metrics = json.loads((tmp_path / "fit/metrics.json").read_text())
    assert (metrics["optimizer"], metrics["steps"]) == ("lbfgs", 2)
    rescored = json.loads(run("score fit/fitted.frc --json", "my data.xyz"))
    assert rescored["loss"] == pytest.approx(metrics["after"]["training"]["loss"], rel=1e-5)


def test_energy_writes_results_and_keeps_the_references(run, cho, tmp_path):
    frames = labelled_by(ffengine.load("CHOFe_FeOH_2010"), [wet_crystal(0), wet_crystal(1)])
    ase.io.write(tmp_path / "in.extxyz", frames)
    printed, expected = run("energy CHO_cho_2008 in.extxyz --terms -o out.extxyz"), cho.evaluate(frames, stress=True)
    written = ase.io.read(tmp_path / "out.extxyz", 1)
    assert f"{expected['terms']['hydrogen_bond'][1]:.5f}"[:-1] in printed
    assert_allclose(written.get_stress(), expected["stress"][1], atol=1e-6)
    assert_allclose(written.get_forces(), expected["forces"][len(written) :], atol=1e-5)
    assert written.info["REF_energy"] == pytest.approx(frames[1].get_potential_energy())
    assert "--overwrite" in run("energy CHO_cho_2008 in.extxyz -o in.extxyz", fails=True)


@pytest.mark.parametrize("spelling", ["frc", "json", "ffield"])
def test_export_and_verify(run, spelling):
    peer_program("lmp")
    printed = run(f"export CHOFe_FeOH_2010 --to {spelling} -o exported --verify")
    assert printed.count(" ok") == 14
    assert run("diff CHOFe_FeOH_2010 exported") == "No differences\n"


def test_verify_reports_a_wrong_export_or_a_missing_lammps(run, monkeypatch):
    peer_program("lmp")
    other = ffengine.load("CHOFe_FeOH_2010").library
    monkeypatch.setattr(ffengine.ReaxFF, "export_library", lambda self: other)
    assert "does not reproduce" in run("export CHO_cho_2008 --to frc -o a.frc --verify", fails=True)
    monkeypatch.setenv("FFENGINE_LAMMPS", "no-such-program")
    assert "Not verified" in run("export CHO_cho_2008 --to frc -o b.frc --verify")


def test_lammps_inputs_run_as_written(run, cho, tmp_path):
    peer_program("lmp")
    ase.io.write(tmp_path / "crystal.extxyz", wet_crystal())
    assert "repeated to" in run("export CHO_cho_2008 crystal.extxyz --to lammps -o run --verify")
    script = (tmp_path / "run/in.lammps").read_text().replace("run 1000", 'run 0\nprint "per atom $(pe/atoms)"\nrun 3')
    per_atom = float(lammps.run(tmp_path / "run", script).split("per atom ")[-1].split()[0])
    assert per_atom * 0.04336410 == pytest.approx(cho.evaluate(wet_crystal())["energy"].item() / 8, abs=1e-5)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("energy CHO_2008 a.xyz", "Did you mean"),
        ("energy CHO_cho_2008 missing.xyz", "cannot read missing.xyz"),
        ("energy a.xyz a.xyz", "a.xyz"),
        ("energy CH_2018 a.xyz", "no parameters for O"),
        ("score CHO_cho_2008 a.xyz", "has no energies"),
        ("fit CHO_cho_2008 a.xyz --out fit --max-time -1", "max_time"),
        ("fit CHO_cho_2008 a.xyz --out fit --config a.xyz", "not valid TOML"),
        ("fit CHO_cho_2008 a.xyz --out fit --train network", "only to a sum"),
        ("fit oplsaa a.xyz --out fit --teacher CHO_cho_2008", "for a ReaxFF model"),
        ("score CHO_cho_2008 a.xyz --device gpu", "device"),
        ("export CHO_cho_2008 --to lammps -o run", "need a structure"),
        ("export CHO_cho_2008 --to frc -o a.xyz", "already exists"),
        ("demo --out a.xyz", "cannot write"),
    ],
)
def test_bad_input_gets_a_message(run, tmp_path, command, message):
    ase.io.write(tmp_path / "a.xyz", rattled("H2O"))
    error = run(command, fails=True)
    assert error.startswith("Error: ")
    assert message in error
