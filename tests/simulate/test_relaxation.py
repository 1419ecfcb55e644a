import ase.build
import numpy as np
import pytest
from ase import units
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms, FixInternals
from ase.optimize import BFGS
from numpy.testing import assert_allclose

import ffengine
from ffengine import FFEngineError, FFEngineWarning
from ffengine.simulate.coordinates import measure
from tests.contract import moved
from tests.opls.samples import KCAL, conformer, model


@pytest.mark.parametrize("width", [2, 3, 4])
def test_coordinates_against_ase_and_finite_differences(width):
    atoms = ase.Atoms("C" * width, np.random.default_rng(width).normal(size=(width, 3)))
    value, gradient = measure(atoms.positions)
    expected = getattr(atoms, {2: "get_distance", 3: "get_angle", 4: "get_dihedral"}[width])(*range(width))
    assert (value if width == 2 else np.degrees(value) % 360) == pytest.approx(expected)
    steps = 1e-6 * np.eye(3 * width).reshape(-1, width, 3)
    slopes = [(measure(atoms.positions + step)[0] - measure(atoms.positions - step)[0]) / 2e-6 for step in steps]
    assert_allclose(gradient.ravel(), slopes, atol=1e-7)


def test_the_tip3p_dimer():
    """Jorgensen et al., J. Chem. Phys. 79, 926 (1983), table II: −6.50 kcal/mol at 2.74 Å, with a straight bond."""
    dimer = ase.build.molecule("H2O")
    dimer += moved(dimer, [0.3, 2.3, -1.9])
    found = ffengine.relax(model("oplsaa-tip3p"), dimer, fmax=1e-3)
    assert found.get_potential_energy() / KCAL == pytest.approx(-6.5, abs=0.06)
    assert found.get_distance(0, 3) == pytest.approx(2.74, abs=0.01)
    assert found.get_distance(0, 1) == pytest.approx(0.9572, abs=1e-8)


def test_a_cell_relaxes_to_the_pressure():
    found = ffengine.relax(EMT(), ase.build.bulk("Cu", a=3.7), cell=True, pressure=5e4, fmax=1e-4)
    found.calc = EMT()
    assert_allclose(found.get_stress() / units.bar, [-5e4] * 3 + [0] * 3, atol=20)


def test_fixed_atoms_stay_and_a_short_relaxation_warns():
    atoms = conformer("CCO")
    atoms.set_constraint(FixAtoms([0, 2]))
    with pytest.warns(FFEngineWarning, match="not relaxed after 3 steps"):
        found = ffengine.relax(model(), atoms, steps=3)
    assert not found.info["converged"] and (found.positions[[0, 2]] == atoms.positions[[0, 2]]).all()


def test_labels_of_the_old_geometry_are_dropped():
    atoms = conformer("CO")
    atoms.info.update(REF_energy=-3.0, total_charge=0, name="methanol")
    atoms.arrays.update(dft_forces=np.ones((6, 3)), momenta=np.ones((6, 3)))
    found = ffengine.relax(model(), atoms)
    assert {*found.info, *found.arrays} == {
        "total_charge",
        "name",
        "converged",
        "steps",
        "fmax",
        "numbers",
        "positions",
    }


def test_a_relaxed_scan_against_ases_constraint():
    found = ffengine.scan(model(), conformer("CCCO"), [0, 1, 2, 3], [180, 120, -60], fmax=1e-3)
    assert_allclose([atoms.get_dihedral(0, 1, 2, 3) for atoms in found.frames], [180, 120, 300], atol=1e-6)
    again = moved(found.frames[1], np.random.default_rng(0).normal(0, 0.01, (12, 3)))
    again.set_constraint(FixInternals(dihedrals_deg=[[120, [0, 1, 2, 3]]]))
    again.calc = model().calculator()
    BFGS(again, logfile=None).run(3e-3)
    assert found.frames[1].get_potential_energy() == pytest.approx(again.get_potential_energy(), abs=1e-4)


@pytest.mark.parametrize(("indices", "value"), [([0, 1, 2, 3], 75.0), ([0, 1, 2], 125.0), ([1, 2], 1.7)])
def test_a_rigid_scan_moves_one_side_also_across_a_cell_face(indices, value):
    atoms = conformer("CCCC")
    expected = atoms.copy()
    side = [2, 3, *range(9, 14)]
    setter = {4: expected.set_dihedral, 3: expected.set_angle, 2: expected.set_distance}[len(indices)]
    setter(*indices, value, indices=side, **({"fix": 0} if len(indices) == 2 else {}))
    atoms.cell, atoms.pbc = [14, 14, 14], True
    atoms.wrap()
    (found,) = ffengine.scan(model(), atoms, indices, [value], relaxed=False).frames
    assert_allclose(found.get_all_distances(mic=True), expected.get_all_distances(), atol=1e-8)


@pytest.mark.parametrize(
    ("smiles", "arguments", "message"),
    [
        ("CCO", ([0, 1, 9],), "from 0 to 8"),
        ("CCO", ([0, 1],), "needs values"),
        ("CCO", ([0, 1, 2], [180]), "between 0 and 180"),
        ("C1CCC1", ([0, 1, 2, 3], [10]), "in a ring"),
    ],
)
def test_refusals(smiles, arguments, message):
    with pytest.raises(FFEngineError, match=message):
        ffengine.scan(model(), conformer(smiles), *arguments, relaxed=False)
