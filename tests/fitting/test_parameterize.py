import json

import numpy as np
import pytest
from ase.calculators.emt import EMT
from ase.calculators.morse import MorsePotential

import ffengine
from ffengine import FFEngineError
from ffengine.fitting.strategies.parameterize.rotors import find_rotors
from ffengine.opls import OPLS
from ffengine.opls.specific import with_molecules
from tests.hybrid.samples import network
from tests.opls.samples import KCAL, conformer, energy, model
from tests.support import shared


@pytest.mark.parametrize(
    ("smiles", "folds"),
    [("c1ccccc1-c1ccccc1", [2]), ("CCCC", [1, 3]), ("CC#CC", []), ("C1CCCCC1", []), ("CC(=O)N", [1, 3]), ("C=C", [])],
)
def test_rotors(smiles, folds):
    ((assignment, (index,)),) = model().typer(smiles).groups
    assert sorted(rotor.fold for rotor in find_rotors(assignment, index).values() if not rotor.is_copy) == folds


def test_a_teacher_with_known_parameters_is_recovered(tmp_path):
    """The teacher is an ASE calculator of the same form, with other torsions and another value for an estimate."""
    atoms = conformer("CSN=O", bonds=True)
    ((assignment, (index,)),) = model().typer(atoms).groups
    teacher = OPLS(with_molecules(model().typer, {assignment: set(find_rotors(assignment, index))}, ()))
    for table, column, change in [("torsion_opls", 2, 0.3 * KCAL), ("quadratic_bond", 0, 0.04)]:
        own = [key[0].startswith("m") for key in teacher.loaded[table].keys]
        assert any(own)
        teacher.tables[table][own, column] += change
    name = "<script>alert(1)</script>\n#end"
    result = ffengine.parameterize(
        atoms, teacher.calculator(), model=model(), spacing=45, teacher_name=name, out=tmp_path
    )
    fitted, metrics = ffengine.load(tmp_path / "overlay.frc"), json.loads((tmp_path / "metrics.json").read_text())
    assert all(errors["after"] < 0.05 < 0.1 < errors["before"] for errors in metrics["torsion_rmse_kcal_mol"])
    unseen = [conformer("CSN=O", 0.04, seed, bonds=True) for seed in range(8)]
    errors = [np.std(energy(each, unseen) - energy(teacher, unseen)) for each in (model(), fitted)]
    assert errors[1] < errors[0] / 10
    assert energy(fitted, unseen) == pytest.approx(energy(result.model, unseen), abs=1e-9)
    others = [conformer(smiles) for smiles in ("CSC", "CCSN=O")]
    assert energy(fitted, others) == pytest.approx(energy(model(), others), abs=1e-12)
    assert "<script>" not in (tmp_path / "report.html").read_text() and (tmp_path / "lammps/in.lammps").exists()
    with pytest.raises(FFEngineError, match="already exists"):
        ffengine.parameterize(atoms, teacher, out=tmp_path)


@pytest.mark.parametrize(
    ("smiles", "teacher", "message"),
    [
        ("CCCl", network, "has Cl, but MACE knows only H, C, N, O"),
        ("CC(=O)[O-]", network, "charge of -1, but MACE knows only neutral"),
        ("CCCl", EMT, "the teacher EMT fails on this molecule"),
        ("CC(=O)[O-]", MorsePotential, "gives it the energy of the neutral one"),
        ("CC(=O)[O-]", lambda: MorsePotential(charge=0), "the teacher is set to 0"),
        ("CO.O", network, "one molecule"),
        ("CO", lambda: 3, "or an ASE calculator, got int"),
    ],
)
def test_refusals(smiles, teacher, message):
    with pytest.raises(FFEngineError, match=message):
        ffengine.parameterize(smiles, teacher(), model=model())


def test_no_torsion_of_linezolid_ends_worse():
    teacher = ffengine.load(shared("golden/ani/ani-2x_8x.info"))
    result = ffengine.parameterize("CC(=O)NC[C@H]1CN(c2ccc(N3CCOCC3)c(F)c2)C(=O)O1", teacher, progress=False)
    errors = [profile.errors() for profile in result.profiles]
    print(errors)
    assert [each["after"] < each["before"] for each in errors] == [True] * 6
