import ase.build
import ase.io
import numpy as np
import pytest
from ase import Atoms

import ffengine
from ffengine.engines import lammps_reaxff
from ffengine.libraries import catalogue
from tests.structures import rattled, wet_crystal
from tests.support import peer_program, shared

LAMMPS_FIELDS = ["AB", "AuO", "FC", "Fe_O_C_H", "V_O_C_H", "ZnOH", "budzien", "cho", "mattsson", "rdx"]
SHIPPED = [entry.name for entry in catalogue() if entry.form == "reaxff"]

pytestmark = pytest.mark.filterwarnings("ignore::ffengine.FFEngineWarning")


@pytest.fixture(autouse=True)
def _lammps():
    peer_program("lmp")


def assert_agrees(model, frames):
    comparison = lammps_reaxff.compare(model, model.export_library(), frames)
    assert {name: x for name, x in comparison.deviations.items() if not x.acceptable} == {}


def clusters_and_cells(model):
    frames = lammps_reaxff.random_clusters(model, count=20, seed=1)
    for atoms, pbc in zip(frames, [True, True, (True, False, True)], strict=False):
        atoms.center(vacuum=0.9)
        atoms.cell[1, 0] += 0.4
        atoms.pbc = pbc
    frames[3].info["total_charge"] = -1 * model.equilibrates_charges
    return frames


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_field(name):
    model = ffengine.load(name)
    assert_agrees(model, clusters_and_cells(model))


@pytest.mark.parametrize("name", LAMMPS_FIELDS)
def test_field_that_comes_with_lammps(name, monkeypatch):
    """LAMMPS reads the original file here, not our copy of it."""
    path = shared(f"data/ffield/ffield.reax.{name}")
    monkeypatch.setattr(ffengine.Library, "save_ffield", lambda self, copy: copy.write_bytes(path.read_bytes()))
    model = ffengine.load(path)
    assert_agrees(model, clusters_and_cells(model))


def test_molecules_with_every_special_term(cho):
    frames = [rattled(name) for name in ("CO", "CO2", "C2H2", "C3H4_C3v", "C6H6", "O3", "CH3COOH", "C3H6_D3h")]
    frames += [Atoms("C2", [[0, 0, 0], [1.2, 0, 0]]), Atoms("C"), wet_crystal()]
    terms = cho.evaluate(frames)["terms"]
    assert all(values.abs().max() > 1e-3 for name, values in terms.items() if name != "offset")
    assert_agrees(cho, frames)


def test_petn_crystal():
    model = ffengine.load(shared("data/ffield/ffield.reax.mattsson"))
    assert_agrees(model, [ase.io.read(shared("data/ffield/petn.extxyz"))])


@pytest.mark.parametrize(
    ("field", "cell"),
    [
        ("CHOFe_FeOH_2010", ase.build.bulk("Fe")),
        ("CHO_cho_2008", ase.build.bulk("C")),
        ("CHO_cho_2008", ase.build.graphene()),
        ("HOAu_AuO_2010", ase.build.bulk("Au")),
    ],
)
def test_primitive_cell_has_the_energy_of_lammps_on_its_supercell(field, cell):
    model, supercell = ffengine.load(field), lammps_reaxff.safe_supercell(cell)
    (theirs,) = lammps_reaxff.evaluate(model.library, [supercell])
    ours = model.evaluate(cell)["energy"].item() / len(cell)
    assert ours == pytest.approx(sum(theirs["terms"].values()) / len(supercell), abs=1e-6)


@pytest.mark.parametrize(("lower", "upper"), [(0.0, 7.0), (1.5, 9.0), (0.0, 4.5)])
def test_taper_radii_of_the_file(cho, lower, upper, tmp_path):
    columns = cho.loaded["general"].columns
    cho.tables["general"][0, columns.index("taper_lower")] = lower
    cho.tables["general"][0, columns.index("taper_upper")] = upper
    cho.export_library().save_ffield(tmp_path / "ffield")
    model = ffengine.load(tmp_path / "ffield")
    assert model.taper_radii == (lower, upper)
    assert_agrees(model, [wet_crystal(), *lammps_reaxff.random_clusters(model, 3)])


@pytest.mark.parametrize(
    ("table", "changes"),
    [
        ("atoms", {"r_core": 1.4, "e_core": 0.004, "a_core": 10.0}),
        ("atoms", {"r_core": 1.4, "e_core": 0.004, "a_core": 10.0, "gamma_w": 0.0}),
        ("atoms", {"valency_boc": 3.0}),
        ("angles", {"p_val1": -0.3}),
        ("angles", {"p_val1": 0.0}),
        ("general", {"triple_bond_flag": 2.0}),
    ],
)
def test_forms_that_few_published_fields_use(cho, table, changes):
    for column, value in changes.items():
        cho.tables[table][:, cho.loaded[table].columns.index(column)] = value
    assert_agrees(cho, [rattled("C2H2"), rattled("CO2"), *lammps_reaxff.random_clusters(cho, 4)])


def test_both_rows_of_a_repeated_angle_count_after_every_export(tmp_path):
    model = ffengine.load("CHOFe_FeOH_2010")
    atoms = Atoms("HFe2", [[-0.9, 1.3, 0], [0, 0, 0], [2.3, 0, 0]])
    (theirs,) = lammps_reaxff.evaluate(ffengine.read_library(shared("data/ffield/ffield.reax.Fe_O_C_H")), [atoms])
    for spelling in ("frc", "json", "ffield"):
        getattr(model.export_library(), f"save_{spelling}")(tmp_path / spelling)
        angle = ffengine.load(tmp_path / spelling).evaluate(atoms)["terms"]["angle"].item()
        assert angle == pytest.approx(theirs["terms"]["angle"], abs=1e-9)
    one_row = ffengine.load(shared("data/frc/reaxff/CHOFe_FeOH_2010.frc"))
    assert abs(one_row.evaluate(atoms)["terms"]["angle"].item() - angle) > 1e-3


def test_lammps_forces_are_not_the_gradient(cho):
    atoms = rattled("CH3COOH")
    (theirs,) = lammps_reaxff.evaluate(cho.library, [atoms])
    assert 1e-4 < np.abs(cho.evaluate(atoms)["forces"].numpy() - theirs["forces"]).max() < 0.05
