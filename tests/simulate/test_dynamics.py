import ase.build
import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.calculator import Calculator
from ase.constraints import FixAtoms, FixBondLengths
from numpy.testing import assert_allclose

import ffengine
from ffengine import FFEngineError, Region
from ffengine.core.rigid import RigidBonds
from ffengine.simulate import Dynamics, species, working
from ffengine.simulate.barostat import Virial
from tests.hybrid.samples import crystal, network
from tests.opls.samples import conformer, liquid, model
from tests.structures import rattled, wet_crystal


class Nothing(Calculator):
    implemented_properties = ("energy", "forces", "stress")

    def get_property(self, name, atoms=None, allow_calculation=True):
        return {"energy": 0.0, "stress": np.zeros(6)}.get(name, np.zeros((len(atoms), 3)))


@pytest.mark.parametrize("kind", ["reaxff", "rigid water", "region"])
def test_the_energy_error_falls_as_the_square_of_the_timestep(kind, cho):
    """As it does only if the forces are the gradient, and the constraints do no work."""
    potential, atoms, timestep = {
        "reaxff": (cho, rattled("CH3CH2OH", 0.02), 0.1),
        "rigid water": (model("oplsaa-tip3p"), liquid(["O"], 2, 3.2), 1.0),
        "region": (Region(network(), model(), "[CH2][OH]"), crystal(), 0.25),
    }[kind]
    spreads = [
        np.ptp(
            ffengine.md(potential, atoms, 10 * n, ensemble="nve", timestep=timestep / n, interval=n).log["conserved_eV"]
        )
        for n in (1, 2)
    ]
    assert spreads[0] / spreads[1] > 3.5


def test_rigid_bonds_against_ase():
    atoms, rng = liquid(["O"], 2, 3.2), np.random.default_rng(0)
    (rigid,) = model("oplsaa-tip3p").constraints(atoms)
    moves, momenta, results = 0.03 * rng.normal(size=(24, 3)), rng.normal(size=(24, 3)), []
    for kind in (RigidBonds, FixBondLengths):
        moved = atoms.copy()
        moved.set_constraint(
            kind(rigid.pairs[rigid.pairs[:, 0] < 6], bondlengths=rigid.bondlengths[rigid.pairs[:, 0] < 6])
        )
        moved.constraints[0].tolerance = 1e-9
        moved.set_positions(atoms.positions + moves)
        moved.set_momenta(momenta)
        results.append([moved.positions, moved.get_momenta()])
    assert_allclose(*results, atol=1e-7)


def test_an_ideal_gas_of_rigid_molecules_has_its_temperature_and_volume():
    """With the centre of mass at rest, ⟨V⟩ = (N + 1) kT / P for N molecules, however many atoms each has."""
    atoms = Atoms("N8", np.random.default_rng(0).uniform(0, 9, (8, 3)), cell=[9, 9, 9], pbc=True)
    atoms.positions[1::2] = atoms.positions[::2] + np.array([1.1, 0, 0])
    atoms.set_constraint(FixBondLengths(np.arange(8).reshape(4, 2)))
    dynamics = Dynamics(Nothing(), atoms, ensemble="npt", pressure=280, thermostat_time=4, barostat_time=0.5)
    samples = []
    for _ in range(1500):
        dynamics.advance(2)
        samples.append([dynamics.atoms.get_volume(), dynamics.atoms.get_kinetic_energy()])
    volume, kinetic = np.mean(samples, axis=0) / (300 * units.kB)
    assert dynamics.degrees_of_freedom == 17
    assert (volume * 280 * units.bar, 2 * kinetic) == (pytest.approx(5, rel=0.12), pytest.approx(17, rel=0.04))


def test_the_pressure_of_rigid_water_by_finite_differences():
    atoms = working.working_copy(model("oplsaa-tip3p"), liquid(["O"], 2, 3.2))
    virial = Virial(atoms)
    arms, energies = virial.arms(atoms), []
    for scale in (1 + 1e-6, 1 - 1e-6):
        scaled = Atoms(atoms.numbers, (atoms.positions - arms) * scale + arms, cell=atoms.cell * scale, pbc=True)
        energies.append(model("oplsaa-tip3p").evaluate(scaled)["energy"].item())
    expected = (energies[1] - energies[0]) / (6e-6 * atoms.get_volume())
    assert virial.pressure(atoms) == pytest.approx(expected, rel=1e-4)
    assert -atoms.get_stress()[:3].mean() == pytest.approx(expected, rel=1e-4)


def test_the_start(cho):
    atoms = conformer("CCO")
    dynamics = Dynamics(model(), atoms, temperature=450)
    assert (dynamics.timestep, dynamics.degrees_of_freedom) == (0.5, 21)
    assert dynamics.observe()["temperature_K"] == pytest.approx(450)
    assert_allclose([dynamics.atoms.get_momenta().sum(0), dynamics.atoms.get_angular_momentum()], 0, atol=1e-12)
    assert not atoms.has("momenta") and "mapped_smiles" not in dynamics.frame().info
    atoms.set_velocities(np.full((9, 3), 0.01))
    assert_allclose(Dynamics(cho, atoms, ensemble="NVE").atoms.get_velocities(), 0.01)
    atoms.set_constraint(FixAtoms([0, 1]))
    assert (ffengine.md(cho, atoms, 5).atoms.positions[:2] == atoms.positions[:2]).all()


def test_species_follow_a_reaction(cho):
    atoms = Atoms("H2", [[0, 0, 0], [0, 0, 0.74]]) + rattled("H2O")
    atoms.positions[2:] += [6, 0, 0]
    atoms.set_velocities(np.outer([-1, 1, 0, 0, 0], [0, 0, 3.5]))
    found = ffengine.md(cho, atoms, 40, ensemble="nve", timestep=0.1, interval=20).species
    assert {name: counts[[0, -1]].tolist() for name, counts in found.items()} == {
        "H2": [1, 0],
        "H2O": [1, 1],
        "H": [0, 2],
    }
    wrapped = wet_crystal().repeat((2, 1, 1))
    wrapped.wrap()
    assert species(wrapped) == species(wrapped, cho) == {"CH2O2": 2, "H2O": 2}


def test_progress_is_shown(cho, monkeypatch, capsys):
    monkeypatch.setattr(working, "_QUIET_SECONDS", 0.0)
    ffengine.md(cho, rattled("H2O"), 20)
    assert "step 10 of 20: " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("atoms", "settings", "message"),
    [
        (rattled("CH4"), {"timestep": 8}, "unstable after step .* use a timestep under 8 fs"),
        (rattled("CH4"), {"ensemble": "npt"}, "npt needs a cell"),
        (rattled("CH4"), {"pressure": 10}, "nvt has no pressure"),
        (rattled("CH4"), {"temperature": float("nan")}, "temperature: .*finite"),
        (rattled("CH4"), {"temprature": 10}, "temprature: "),
        (ase.build.molecule("C"), {}, "nothing in this structure can vibrate"),
        ("methane.xyz", {}, "read files with ase.io.read"),
    ],
)
def test_refusals(cho, atoms, settings, message):
    with pytest.raises(FFEngineError, match=message):
        ffengine.md(cho, atoms, 100, **settings)
