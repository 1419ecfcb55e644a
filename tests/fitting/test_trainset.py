import json
import sys

import ase.build
import numpy as np
import pytest
from ase import Atoms, units
from ase.constraints import FixAtoms, FixInternals
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from numpy.testing import assert_allclose

import ffengine
from ffengine import FFEngineError, FFEngineWarning, FitConfig, read_trainset
from ffengine.cli import main
from ffengine.fitting.data.fit_data import FitData
from ffengine.fitting.data.references import References
from ffengine.fitting.strategies.setup import Setup
from ffengine.fitting.targets import properties
from ffengine.parsers.geo import read_geo
from ffengine.parsers.params import read_params
from ffengine.properties import relaxation
from tests.structures import rattled
from tests.support import shared

KCAL = units.kcal / units.mol


def bgf(name, atoms, *records):
    rows = [
        f"HETATM {i + 1:5d} {atom.symbol:<17}{atom.x:10.5f}{atom.y:10.5f}{atom.z:10.5f} {atom.symbol:>5}  0 0  0.00000"
        for i, atom in enumerate(atoms)
    ]
    return "\n".join(["BIOGRF 200", f"DESCRP {name}", *records, *rows, "CONECT 1 2", "END", "", ""])


def rounded(atoms):
    atoms.positions = atoms.positions.round(5)
    return atoms


WATER, PEROXIDE = rounded(rattled("H2O")), rattled("H2O2", 0.02)
PEROXIDE.set_dihedral(2, 0, 1, 3, 175, indices=[3])
rounded(PEROXIDE)
DIAMOND = ase.build.bulk("C", a=3.6, cubic=True)
GEO = (
    bgf("water", WATER, "RUTYPE NORMAL RUN")
    + bgf("frozen", WATER, "RUTYPE SINGLE POINT")
    + bgf("ion", WATER, "RUTYPE MAXIT     0", "MOLCHARGE   1    3  1.00")
    + bgf("pulled", WATER, "BOND RESTRAINT    1   2  1.2000 7500.00  5.0000  0.0000000       0       0")
    + bgf("bent", WATER + Atoms("X", [[1, 1, 1]]), "ANGLE RESTRAINT    2   1   3   90.00 7500.00  5.0000 0.000000")
    + bgf("pinned", WATER, "FIXATOMS 1 2")
    + bgf("h2-o2", PEROXIDE)
    + bgf("twisted", PEROXIDE, "TORSION RESTRAINT 3 1 2 4 -170.0 2000 0.1 0.0")
    + bgf("diamond", DIAMOND, "CRYSTX 3.6 3.6 3.6 90 90 90")
)
TRAINSET = """# a note
CHARGE
water 0.1 1 -0.6
ion 0.1 2 0.5
ENDCHARGE
GEOMETRY
water 0.01 1 2 0.96
water 1.0 2 1 3 104.5  # the angle
twisted 5.0 3 1 2 4 175.0
pulled 0.1 1 3 0.96
frozen 10.0 0.0
ENDGEOMETRY
FORCES
frozen 5.0 2 1.0 -2.0 3.0
ENDFORCES
CELL PARAMETERS
diamond 0.05 a 3.567
ENDCELL PARAMETERS
HEATFO
water 2.0 -57.8
ENDHEATFO
ENERGY
1.0 + pulled/1 - water/1 20.0
1.0 bent /1 - water /1 4.0
1.0 + pinned - water 1.0
1.0 + twisted/2 - h2-o2/ 2 0.5
ENDENERGY
"""
PARAMS = "3 6 1 0.1 220 140 ! De of O-H\n5 15 1 0.1 60 90\n2 3 14 0.1 7 10\n3 1 1 0.1 140 170\n"


@pytest.fixture
def folder(tmp_path, cho):
    """A training set with every kind of line, beside an ffield and its params."""
    cho.library.save_ffield(tmp_path / "ffield")
    rows = {name: table.keys for name, table in cho.loaded.items()}
    params = PARAMS.replace("3 6 1", f"3 {rows['bonds'].index(('H', 'O')) + 1} 1")
    params = params.replace("5 15 1", f"5 {rows['angles'].index(('H', 'O', 'H')) + 1} 1")
    for name, text in {"geo": GEO, "trainset.in": TRAINSET, "params": params}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def relaxed(model, atoms, constraint=None, cell=False):
    atoms = atoms.copy()
    atoms.calc = model.calculator()
    atoms.set_constraint(constraint)
    BFGS(FrechetCellFilter(atoms) if cell else atoms, logfile=None).run(fmax=1e-4, steps=200)
    return atoms


def prepared(folder):
    data = FitData(References(sets=[read_trainset(folder / "trainset.in")]))
    return Setup(ffengine.load(folder / "ffield"), FitConfig(), data)


def test_every_kind_of_line_against_ase(cho, folder):
    errors = prepared(folder).errors(cho)["training"]
    ours = {kind: compared.reference + compared.error for kind, compared in errors.labels.items()}
    water, peroxide, ion = relaxed(cho, WATER), relaxed(cho, PEROXIDE), WATER.copy()
    ion.info["charge"] = 1
    pulled = relaxed(cho, WATER, FixInternals(bonds=[[1.2, [0, 1]]]))
    others = [
        pulled,
        relaxed(cho, WATER, FixInternals(angles_deg=[[90, [1, 0, 2]]])),
        relaxed(cho, WATER, FixAtoms([0, 1])),
    ]
    twisted = relaxed(cho, PEROXIDE, FixInternals(dihedrals_deg=[[190, [2, 0, 1, 3]]]))
    energies = [atoms.get_potential_energy() - water.get_potential_energy() for atoms in others]
    energies.append((twisted.get_potential_energy() - peroxide.get_potential_energy()) / 2)
    forces, increments = cho.evaluate(WATER)["forces"].numpy(), (60.8726 + 2 * 62.4879) * KCAL
    assert_allclose(ours["energy"], energies, rtol=0.02, atol=1e-3)  # a restraint gives a little
    assert_allclose(ours["charge"], [water.get_charges()[0], cho.evaluate(ion)["charges"][1]], atol=1e-4)
    assert_allclose(ours["distance"], [water.get_distance(0, 1), pulled.get_distance(0, 2)], atol=5e-4)
    assert_allclose(ours["angle"], water.get_angle(1, 0, 2), atol=0.1)
    assert_allclose(ours["torsion"] % 360, 190, atol=0.5)
    assert_allclose(errors.labels["torsion"].error, 15, atol=0.5)
    assert_allclose(ours["force"], forces[1], atol=1e-6)
    assert_allclose(ours["rms_force"], np.sqrt(np.mean(forces**2)), atol=1e-6)
    assert_allclose(ours["cell_length"], relaxed(cho, DIAMOND, cell=True).cell.lengths()[0], atol=1e-3)
    assert_allclose(ours["heat_of_formation"], water.get_potential_energy() + increments + 2.37 * KCAL, atol=1e-3)
    assert errors.unconverged == {}


def test_jacobian_through_the_minima_matches_finite_differences(folder, monkeypatch):
    monkeypatch.setattr(relaxation, "TOLERANCE", 1e-7)
    monkeypatch.setattr(properties, "NEGLIGIBLE_SIGMAS", 0)
    monkeypatch.setattr(properties, "WARM_ITERATIONS", 100)
    monkeypatch.setattr(relaxation, "_SMALLEST_RADIUS", 1e-10)
    setup = prepared(folder)
    selection, target = setup.parameters(), setup.targets["training"]
    x, direction = np.zeros(len(selection)), np.array([0.5, -0.7, 0.9, 0.3])
    slopes = target.jacobian(selection, x) @ direction
    ahead, behind = (target.residuals(selection, step * direction) for step in (1e-3, -1e-3))
    assert np.median(np.abs(slopes)) > 0.1
    assert_allclose(slopes, (ahead - behind) / 2e-3, rtol=5e-3, atol=2e-3)


def test_unconverged_relaxations_are_reported(cho, folder, monkeypatch, no_check):
    monkeypatch.setattr(relaxation, "MAX_ITERATIONS", 2)
    assert "pulled" in ffengine.score(cho, folder / "trainset.in")["unconverged"]
    result = ffengine.fit(cho, folder / "trainset.in", max_steps=0, anchor=0, progress=False, out=folder / "fit")
    assert any("did not converge" in remark for remark in result.remarks)
    assert "did not converge" in (folder / "fit/report.html").read_text()


def test_commands_fit_within_bounds_and_score_agrees(folder, monkeypatch, capsys, no_check):
    (folder / "geo").rename(folder / "structures.bgf")
    (folder / "trainset.in").write_text(TRAINSET.replace("twisted 5.0", "#").replace("1.0 + twisted", "#"))
    monkeypatch.chdir(folder)
    for command in ("fit ffield trainset.in --out fit --starts 1 --max-steps 1", "score fit/ffield trainset.in --json"):
        monkeypatch.setattr(sys, "argv", ["ffengine", *command.split(), "--geo", "structures.bgf"])
        capsys.readouterr()
        with pytest.raises(SystemExit, match="0"):
            main()
    scores, metrics = json.loads(capsys.readouterr().out), json.loads((folder / "fit/metrics.json").read_text())
    assert scores["loss"] == pytest.approx(metrics["after"]["training"]["loss"], rel=1e-3)
    assert scores["loss"] < 0.95 * metrics["before"]["training"]["loss"]
    depth = next(each for each in metrics["parameters"] if (each["row"], each["column"]) == ("H O", "de_sigma"))
    assert (depth["lower"], depth["upper"]) == pytest.approx((140 * KCAL, 220 * KCAL))
    assert len(metrics["parameters"]) == 4


def test_without_params_the_data_decides_what_is_free(folder):
    (folder / "params").unlink()
    (folder / "trainset.in").write_text("GEOMETRY\nwater 0.01 1 2 0.96\nENDGEOMETRY\n")
    setup = prepared(folder)
    keys = {setup.start.loaded[entry.table].keys[entry.row] for entry in setup.parameters().entries}
    assert ("H", "O") in keys
    assert not any("C" in key for key in keys)


@pytest.mark.parametrize("in_params", [True, False])
def test_linked_entries_stay_equal(folder, in_params):
    (folder / "params").write_text("2 3 26 0.1 1.5 4\n" + "2 2 26 0 0 0 2 3 26\n" * in_params)
    if not in_params:
        (folder / "koppel2").write_text("2 3 26 1 ! p_val3 of O and H\n2 2 26\n")
    setup = prepared(folder)
    selection, model = setup.parameters(), setup.start
    selection.assign(model, np.array([0.7]))
    assert model.tables["atoms"][1, 25] == model.tables["atoms"][2, 25] == pytest.approx(2.7025 + 0.7 * 2.5 / 6)


def test_entries_that_cannot_move_or_start_outside_are_named(folder):
    (folder / "params").write_text("2 1 28 0.1 1 5\n2 3 14 0.1 5 6\n1 1 1 0.1 25 75\n")
    setup = prepared(folder)
    assert [(entry.table, entry.start) for entry in setup.parameters().entries] == [("atoms", 6), ("general", 50)]
    assert "line 1: this entry stays as it is" in setup.remarks[1]
    assert "line 2: chi starts outside its bounds" in setup.remarks[2]


def test_params_count_rows_as_the_file_does(tmp_path):
    """Silica's field repeats an angle and some torsions, so its tables and our export number them otherwise."""
    source = shared("data/reaxff-training/silica")
    model, lines = ffengine.load(source / "ffield_edu"), (source / "ffield_edu").read_text().splitlines()
    (tmp_path / "params").write_text("5 51 1 1 0 90\n6 41 2 1 0 90\n3 18 2 1 0 90\n")
    places = [each.place for each in read_params(tmp_path / "params", model.library, model.loaded)]
    expected = [
        float(lines[142 + 51].split()[3]),
        *(float(x) * KCAL for x in (lines[225 + 41].split()[5], lines[113].split()[3])),
    ]
    assert [model.tables[table][row, column].item() for table, row, column in places] == pytest.approx(expected)


def test_cell_follows_the_bgf_convention():
    quartz = read_geo(shared("data/reaxff-training/silica/geo"))["quartz_geo"].atoms
    distances = quartz.repeat(2).get_all_distances(mic=True)[np.tile(quartz.symbols == "Si", 8)]
    assert_allclose(np.sort(distances)[:, 1:5], 1.61, atol=0.1)


def test_cobalt_score_matches_the_literature():
    source = shared("data/reaxff-training/cobalt")
    assert ffengine.score(ffengine.load(source / "ffield_lit"), source / "trainset.in")["loss"] == pytest.approx(
        1436, rel=0.05
    )


def test_files_as_people_save_them(folder):
    clean = read_trainset(folder / "trainset.in")
    for name, text in {
        "geo": GEO,
        "trainset.in": TRAINSET.replace("ENERGY", "energy").replace("-57.8", "\u22125.78D1"),
    }.items():
        (folder / name).write_bytes(
            text.replace("\n", " \r\n").replace("RUTYPE NORMAL RUN", "rutype\tnormal run").encode("utf-16")
        )
    assert read_trainset(folder / "trainset.in").digest() == clean.digest()


def test_lines_for_missing_structures_are_left_out_by_name(folder):
    (folder / "trainset.in").write_text(TRAINSET.replace("pinned", "pined"))
    with pytest.warns(FFEngineWarning, match="line 25 is left out: geo has no structure 'pined'; is it pinned"):
        assert len(read_trainset(folder / "trainset.in").lines) == 15


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("trainset.in", "ENDENERGY\n", "", "line 22: this section has no ENDENERGY"),
        ("trainset.in", "ENDCHARGE\n", "", "line 5: the section from line 2 has not been closed"),
        ("trainset.in", "HEATFO\nw", "FREQUENCIES\nw", "line 19: expected a section"),
        ("trainset.in", "0.01 1 2", "0,01 1 2", "line 7: .*decimal point"),
        ("trainset.in", "0.01 1 2", "0 1 2", "line 7: the weight divides"),
        ("trainset.in", "0.01 1 2", "0.01 1 4", "line 7: there is no atom 4"),
        ("trainset.in", "pulled/1", "pulled/0", "line 23: pulled is divided by zero"),
        ("trainset.in", "diamond 0.05", "water 0.05", "line 17: expected a periodic structure"),
        ("geo", "RUTYPE NORMAL RUN", "RUTYPE MD", "line 3: cannot use 'RUTYPE MD'"),
        ("geo", "FIXATOMS 1 2", "VCHANGE 0.9", "cannot use 'VCHANGE"),
        ("geo", "MOLCHARGE   1    3", "MOLCHARGE 1 2", "one MOLCHARGE for all"),
        ("geo", "DESCRP ion", "DESCRP water", "water is already defined"),
        ("geo", "CONECT 1 2\nEND\n", "", "has no END"),
        ("geo", "90 90 90", "90 90 180", "enclose no volume"),
        ("params", "2 3 14", "2 9 14", "line 3: atoms has no row 9"),
        ("params", "2 3 14", "8 1 1", "line 3: there is no section 8"),
        ("params", "7 10", "7", "line 3: expected: section"),
    ],
)
def test_faults_name_file_and_line(folder, name, old, new, message):
    (folder / name).write_text((folder / name).read_text().replace(old, new))
    with pytest.raises(FFEngineError, match=f"{name}, .*{message}"):
        prepared(folder)
