import gzip

import ase.io
import numpy as np
import pytest
from ase import units
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from numpy.testing import assert_allclose

from ffengine import FFEngineError, FFEngineWarning, read_dataset
from ffengine.fitting.data.splitting import set_aside
from tests.structures import rattled

FRAME = """3
Properties=species:S:1:pos:R:3:forces:R:3 energy=-14.2 pbc="F F F"
O 0.000 0.000 0.119  0.100 -0.200  0.300
H 0.000 0.763 -0.47  0.400  0.500 -0.600
H 0.000 -0.76 -0.47 -0.500 -0.300  0.375
"""
FORCES = np.array([[0.1, -0.2, 0.3], [0.4, 0.5, -0.6], [-0.5, -0.3, 0.375]])
PERIODIC = FRAME.replace('pbc="F F F"', 'Lattice="4 0 0 0 5 0 0 0 5" {}')
STRESS = [0.01, 0.02, 0.03, 0.004, 0.005, 0.006]
STRESS_MATRIX = "0.01 0.006 0.005 0.006 0.02 0.004 0.005 0.004 0.03"
VIRIAL = "-1 -2 -3 -0.4 -0.5 -0.6"


@pytest.fixture
def read(tmp_path):
    def read(text, name="data.extxyz", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_dataset(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    ("energy", "forces"),
    [("energy", "forces"), ("REF_energy", "REF_forces"), ("Energy", "force"), ("dft_energy", "Forces")],
)
def test_usual_keys_are_found_and_shown(read, energy, forces):
    dataset = read(2 * FRAME.replace("energy", energy).replace("forces", forces))
    assert dataset[1].labels["energy"] == -14.2
    assert_allclose(dataset[1].labels["forces"], FORCES)
    assert f"energy from '{energy}' in 2 frames" in str(dataset)
    assert f"forces from '{forces}' in 2 frames" in str(dataset)


def test_reference_key_beats_a_prediction_and_gradients_change_sign(read):
    (frame,) = read(FRAME.replace("energy=", "REF_energy=-15 energy=").replace("forces", "gradient"))
    assert frame.labels["energy"] == -15
    assert_allclose(frame.labels["forces"], -FORCES)


def test_unusual_keys_are_mapped_or_listed(read):
    text = FRAME.replace("energy", "E_ccsd").replace("forces", "push")
    assert read(text, energy_key="E_ccsd")[0].labels["energy"] == -14.2
    with pytest.raises(FFEngineError, match="Its keys are: E_ccsd, push"):
        read(text)
    with pytest.raises(FFEngineError, match="no frame has the forces_key 'pull'"):
        read(text, energy_key="E_ccsd", forces_key="pull")
    with pytest.raises(FFEngineError, match="enrgy_key: no such setting"):
        read(text, enrgy_key="E_ccsd")


@pytest.mark.parametrize("suffix", ["traj", "extxyz", "db"])
def test_calculator_results_and_forces_on_fixed_atoms(tmp_path, suffix):
    molecule, crystal = rattled("H2O"), rattled("H2O")
    crystal.cell, crystal.pbc = [4, 4, 4], True
    molecule.set_constraint(FixAtoms([0]))
    results = {"energy": -14.2, "forces": FORCES, "charges": [-0.8, 0.4, 0.4]}
    molecule.calc = SinglePointCalculator(molecule, dipole=[0, 0, 0.4], **results)
    crystal.calc = SinglePointCalculator(crystal, stress=STRESS, **results)
    assert_allclose(read_dataset(molecule)[0].labels["forces"], FORCES)
    del molecule.constraints
    ase.io.write(tmp_path / f"data.{suffix}", [molecule, crystal])
    first, second = read_dataset(tmp_path / f"data.{suffix}")
    assert set(first.labels) == {"energy", "forces", "charges", "dipole"}
    assert_allclose(second.labels["stress"], [STRESS])


def test_forces_of_fixed_atoms_in_a_file(read):
    text = FRAME.replace(":forces:R:3", ":forces:R:3:move_mask:L:1").replace("300\n", "300 F\n", 1)
    text = text.replace("600\n", "600 T\n").replace("375\n", "375 T\n")
    assert_allclose(read(text)[0].labels["forces"], FORCES)


@pytest.mark.parametrize(
    "keys",
    [
        f'stress="{STRESS_MATRIX}"',
        f'stress="{" ".join(map(str, STRESS))}"',
        f'REF_stress="{STRESS_MATRIX}"',
        f'virial="{VIRIAL}"',
        'virials="-1 -0.6 -0.5 -0.6 -2 -0.4 -0.5 -0.4 -3"',
        f'stress="{STRESS_MATRIX}" virial="{VIRIAL}"',
        f'stress="{" ".join(str(x / units.GPa * 10) for x in STRESS)}" stress_unit=kbar',
    ],
)
def test_stress_in_any_form(read, keys):
    assert_allclose(read(PERIODIC.format(keys))[0].labels["stress"], [STRESS])


def test_stress_and_virial_are_cross_checked(read):
    with pytest.raises(FFEngineError, match="frame 0: Stress and Virial disagree"):
        read(PERIODIC.format(f'stress="{STRESS_MATRIX}" virial="{VIRIAL.replace("-", "")}"'))


def test_declared_units_are_converted(read):
    for frame in (
        read(FRAME, energy_unit="Hartree", length_unit="bohr", forces_unit="kcal/mol/Å")[0],
        read(FRAME.replace("pbc", 'energy_units=Ha length_unit=Bohr force_unit="kcal/mol/A" pbc'))[0],
    ):
        assert_allclose(frame.labels["energy"], -14.2 * 27.211386, rtol=1e-7)
        assert_allclose(frame.labels["forces"], FORCES * 0.0433641, rtol=1e-6)
        assert_allclose(frame.atoms.positions[0, 2], 0.119 * 0.52917721, rtol=1e-7)
    with pytest.raises(FFEngineError, match="unknown energy unit 'calories'"):
        read(FRAME, energy_unit="calories")


@pytest.mark.parametrize(
    ("text", "options", "hint"),
    [
        (FRAME.replace("-14.2", "-76.3"), {}, "look like Hartree"),
        (FRAME, {"forces_unit": "hartree/bohr"}, "kcal/mol"),
        (FRAME.replace("0.763 -0.47", "1.442 -1.09").replace("-0.76 -0.47", "-1.44 -1.09"), {}, "Bohr"),
        (PERIODIC.format('stress="12 9 30 0 0 1"'), {}, "kbar"),
    ],
)
def test_suspicious_magnitudes_draw_a_warning(read, text, options, hint):
    with pytest.warns(FFEngineWarning, match=hint):
        read(text, **options)


@pytest.mark.parametrize(
    "variant",
    [
        lambda text: text.replace("\n3\n", "\n\n3\n") + "\n\n",
        lambda text: "\n" + text.rstrip(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("-", "\u2212").replace("O ", "O\t"),
        lambda text: text.replace("-14.2", "-1.42D+01").replace("0.100", "1.0d-1"),
        lambda text: text.replace("Properties", "properties"),
    ],
)
def test_files_as_people_save_them(read, variant):
    dataset = read(variant(3 * FRAME))
    assert [frame.labels["energy"].item() for frame in dataset] == [-14.2] * 3
    assert_allclose(dataset[2].labels["forces"], FORCES)


@pytest.mark.parametrize("key", ["total_charge", "Total_Charge", "Charge", "net_charge"])
def test_an_ion_keeps_its_charge_under_any_usual_key(read, key):
    assert read(FRAME.replace("pbc", f"{key}=-1 pbc"))[0].atoms.info["total_charge"] == -1


def test_an_ion_is_known_by_its_reference_charges():
    atoms = rattled("OH")
    atoms.arrays["mulliken_charges"] = np.array([-1.2, 0.201])
    assert read_dataset(atoms)[0].atoms.info["total_charge"] == -1


def test_compressed_file_with_an_awkward_name(read):
    assert len(read(gzip.compress((FRAME + "\n" + FRAME).encode()), "run @ 300 K.xyz.gz")) == 2


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (FRAME[:-45], "cut short"),
        (FRAME[:-41], "cut short"),
        (FRAME[:-3], "cut short"),
        (FRAME.replace("-14.2", "-14,2"), "not a comma"),
        (FRAME.replace("-14.2", "nan"), "energy is not finite"),
        (FRAME.replace("-14.2", "failed"), "not a number"),
        (FRAME.replace(" 0.400", "   nan"), "forces is not finite"),
        (FRAME.replace(" 0.400", ""), "atom 1 has 6 values"),
        (FRAME.replace("0.400", "0,400"), "0,400"),
        (FRAME.replace("O ", "Q "), "'Q'"),
        (FRAME.replace("3\n", "three\n", 1), "expected the number of atoms"),
    ],
)
def test_damage_names_the_frame(read, last, cause):
    with pytest.raises(FFEngineError, match=f"data.extxyz.*frame 2: .*{cause}"):
        read(2 * FRAME + last)


@pytest.mark.parametrize(
    ("name", "content"), [("a.extxyz", b""), ("a.traj", b"junk"), ("a.what", b"junk"), ("a.xyz.gz", b"x")]
)
def test_unreadable_files(read, name, content):
    with pytest.raises(FFEngineError, match=name):
        read(content, name)


def test_split_keeps_every_formula_in_training(read):
    lone = "".join(f"1\nenergy=-1.5\n{symbol} 0 0 0\n" for symbol in "HCNO")
    dataset = read(lone + 36 * FRAME)
    for seed in range(10):
        aside = set_aside(0.5, seed, [outline.formula for outline in dataset.outlines])
        training, validation = dataset[~aside], dataset[aside]
        assert (len(training), len(validation)) == (20, 20)
        assert training.elements == ["H", "C", "N", "O"]
        assert not {frame.name for frame in training} & {frame.name for frame in validation}
