"""Tables of targets, and targets of every kind in one fit, for every kind of model."""

import json
import sys

import ase.build
import ase.io
import numpy as np
import pytest
import safetensors.torch
import torch
from ase import Atoms, units
from numpy.testing import assert_allclose

import ffengine
from ffengine import FFEngineError, read_targets
from ffengine.cli import main
from ffengine.core.energy import Energy, Term
from ffengine.fitting.parameters.selection import select
from ffengine.fitting.targets import properties
from ffengine.properties import relaxation
from tests.fitting.samples import BONDS, TINY, atomisation_energy, fit, free_fit, molecules
from tests.fitting.test_trainset import bgf
from tests.structures import labelled_by, rattled
from xnn_ml.layers.graph import pairs_within

KCAL = units.kcal / units.mol
REACTIONS = "# in kcal/mol\nH2O -> OH + H    126 kcal/mol ± 2\n2 H2 + O2 -> 2 H2O   -126 kcal/mol\n"


def table(folder, text, name="targets.txt"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def lines(model, path):
    return ffengine.score(model, path, lines=True)["targets"]


def test_lines_on_molecules_against_direct_evaluation(cho, tmp_path):
    water, twisted, other = rattled("H2O"), rattled("H2O", seed=1), rattled("CH3OH")
    other.translate([0, 0, 3.5])
    water.info["name"], twisted.info["name"] = "first", "second"
    ase.io.write(tmp_path / "set.extxyz", [water, twisted])
    ase.io.write(tmp_path / "pair.xyz", water + other)
    ase.io.write(tmp_path / "POSCAR", ase.build.molecule("H2O", vacuum=6, pbc=True))
    np.savetxt(tmp_path / "h.dat", np.eye(9))
    text = """structures set.extxyz
    H2O -> OH + H   5.4 eV
    barrier first -> second  0.1 eV
    relative set.extxyz@1 -> set.extxyz@0  1 kJ/mol
    interaction pair  -5 kcal/mol
    reaction POSCAR -> H2O  0 eV
    distance first 1 2  96 pm
    angle first 2 1 3  104.5°
    geometry second
    hessian first h.dat eV/Å^2
    """
    found = lines(cho, table(tmp_path, text))
    first, second, third, pair = cho.evaluate([water, twisted, other, water + other])["energy"].numpy()
    dissociation = atomisation_energy(cho, "H2O") - atomisation_energy(cho, "OH")
    expected = np.array([dissociation, second - first, first - second, pair - first - third, 0]) / KCAL
    assert_allclose([line["value"] for line in found[:5]], expected, atol=0.02)
    assert_allclose([line["reference"] for line in found[:4]], [5.4 / KCAL, 0.1 / KCAL, 1 / 4.184, -5])
    lowest = ffengine.relax(cho, water, fmax=1e-3, progress=False)
    assert_allclose(
        [line["value"] for line in found[5:7]], [lowest.get_distance(0, 1), lowest.get_angle(1, 0, 2)], 1e-3
    )
    assert_allclose(
        [x["reference"] for x in found[7:10]], [*twisted.get_distances(0, [1, 2]), twisted.get_angle(1, 0, 2)]
    )
    moved = [water.copy(), water.copy()]
    moved[0].positions[0, 0] -= 1e-4
    moved[1].positions[0, 0] += 1e-4
    forces = cho.evaluate(moved)["forces"].numpy().reshape(2, 9)
    assert_allclose([line["value"] for line in found[10:19]], (forces[0] - forces[1]) / 2e-4, atol=0.02)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.txt", REACTIONS.replace("\n", "\r\n").encode("utf-16")),
        ("t.txt", "My reactions\nH2O → OH + H = 126 ± 2 kcal/mol\n\nreaction: 2H2 + O2 => 2H2O\t−126\tkcal/mol\n"),
        ("t.txt", "H2O->OH+H 126 kcal/mol +/- 2\n2 H2 + 2/2 O2 --> 2 H2O -527.184 kJ/mol ! W4-11\n"),
        (
            "t.csv",
            "reaction,energy,unit,tolerance\nH2O -> OH + H,126,kcal/mol,2\n2 H2 + O2 -> 2 H2O,-126,kcal/mol,\n,,,\n",
        ),
        (
            "t.csv",
            "Reaction;ΔE (kcal/mol);error\nH2O -> OH + H;126,0;2\n2 H2 + O2 -> 2 H2O;-126,0;\n".encode("utf-8-sig"),
        ),
    ],
)
def test_tables_as_people_type_them(cho, tmp_path, name, text):
    clean = ffengine.score(cho, table(tmp_path, REACTIONS))
    assert ffengine.score(cho, table(tmp_path, text, name))["loss"] == pytest.approx(clean["loss"], rel=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("H2O -> OH + H 126", "a value and its unit"),
        ("H2O -> OH 126 eV", "does not balance: the right has -1 H"),
        ("H2O -> OH + H 1,5 eV", "decimal point"),
        ("H2O -> OH + H 1 GPa", "expected a unit such as kcal/mol"),
        ("H2O -> OH + H 1 eV ± 0", "must be positive"),
        ("H2o -> OH + H 1 eV", "no structure 'H2o'. Is it H2"),
        ("distance H2O 1 4 1 Å", "there is no atom 4"),
        ("frequencies H2O 1595 3657 cm-1", "has 3 frequencies, but the line has 2"),
        ("lattice H2O 3 Å", "is no crystal"),
        ("lattice Si:quartz 3 Å", "with one of fcc"),
        ("interaction H2O -1 eV", "is one molecule"),
        ("latice Si 5.43 Å", "expected a reaction with '->', or a line that starts with"),
    ],
)
def test_faults_name_their_line(tmp_path, text, message):
    with pytest.raises(FFEngineError, match=f"targets.txt, line 2: .*{message}"):
        read_targets(table(tmp_path, f"O2 -> 2 O 5 eV\n{text}"))


CRYSTAL = """lattice Si 5.43 Å
cohesive Si 4.63 eV
elastic Si C11 166 GPa
elastic Si C44 80 GPa
formation SiC:zincblende -0.34 eV/atom
surface Si 111 1.24 J/m2
vacancy Si 3.6 eV
frequencies Si2 511 cm-1
"""


def test_derivatives_follow_the_minimum_of_a_parent(tmp_path, monkeypatch):
    """Elastic constants, defects and frequencies are measured on structures made from another's relaxed geometry."""
    monkeypatch.setattr(relaxation, "TOLERANCE", 1e-6)
    monkeypatch.setattr(relaxation, "_SMALLEST_RADIUS", 1e-10)
    monkeypatch.setattr("ffengine.properties.crystals.VACANCY_ATOMS", 8)
    model = ffengine.load("CLiSi_Guifo_2023")
    target = properties.PropertyTarget(model, read_targets(table(tmp_path, CRYSTAL)).properties)
    rule = ffengine.FitConfig(free={"rows": "Si Si", "columns": ["de_sigma", "p_bo1", "p_be1"]}).free
    selection = select(model, target.influence(np.random.default_rng(0)), {"Si", "C"}, rule, [])
    direction = np.array([0.5, -0.7, 0.9])
    ahead, behind = (target.residuals(selection, step * direction) for step in (1e-3, -1e-3))
    slopes = target.jacobian(selection, np.zeros(3)) @ direction
    assert np.abs(slopes).min() > 0.1
    assert_allclose(slopes, (ahead - behind) / 2e-3, rtol=0.01)


def test_a_crystal_is_fitted_to_its_measured_properties(tmp_path):
    path = table(tmp_path, "".join(CRYSTAL.splitlines(keepends=True)[:4]))
    for line in lines(free_fit("CLiSi_Guifo_2023", path, max_steps=6).model, path):
        assert line["value"] == pytest.approx(line["reference"], abs=line["tolerance"])


def test_forces_reactions_and_a_trainset_all_fall_in_one_fit(tmp_path, monkeypatch, capsys, no_check):
    ase.io.write(tmp_path / "frames.extxyz", molecules())
    (tmp_path / "geo").write_text(bgf("water", ase.build.molecule("H2O")) + bgf("hydrogen", ase.build.molecule("H2")))
    (tmp_path / "trainset.in").write_text("GEOMETRY\nwater 1 2 1 3 104.5\nhydrogen 0.01 1 2 0.741\nENDGEOMETRY\n")
    table(tmp_path, REACTIONS)
    monkeypatch.chdir(tmp_path)
    data = "frames.extxyz targets.txt trainset.in"
    for command in (f"fit CHO_cho_2008 {data} --out fit --max-steps 8", f"score fit/fitted.frc {data} --lines"):
        monkeypatch.setattr(sys, "argv", ["ffengine", *command.split()])
        with pytest.raises(SystemExit, match=r"^0$"):
            main()
    metrics = json.loads((tmp_path / "fit/metrics.json").read_text())
    for part in ("training", "targets.txt", "trainset.in"):
        assert metrics["after"][part]["loss"] < 0.3 * metrics["before"][part]["loss"], part
    (line,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("H2O -> OH + H")]
    value, reference, tolerance = map(float, line.split()[5:8])
    assert (value, reference, tolerance) == (pytest.approx(126, abs=3), 126, 2)


@pytest.mark.parametrize("model", ["ani", "CHO_cho_2008+ani"])
def test_a_network_and_a_sum_take_a_table_beside_frames(tmp_path, model):
    path = table(tmp_path, "relative CH3OH -> H2CO + H2   28 kcal/mol\nrelative H2O -> OH + H  126 kcal/mol\n")
    settings = {"rounds": 1, "free": BONDS} if "+" in model else {}
    metrics = free_fit(model, [molecules(), path], neural=TINY, max_steps=4, **settings).metrics
    assert metrics["after"]["targets.txt"]["loss"] < 0.8 * metrics["before"]["targets.txt"]["loss"]
    assert metrics["after"]["training"]["loss"] < metrics["before"]["training"]["loss"]


def test_opls_is_fitted_to_a_geometry(tmp_path):
    path = table(tmp_path, "distance smiles:CO 1 2  1.45 Å ± 0.001\n")
    assert lines(fit("oplsaa", path, max_steps=4).model, path)[0]["value"] == pytest.approx(1.45, abs=0.002)


class Morse(ffengine.Potential):
    def __init__(self, depth=0.3, length=2.6, n_unused=0):
        super().__init__()
        self.depth, self.length = torch.nn.Parameter(torch.tensor(depth)), torch.nn.Parameter(torch.tensor(length))
        self.decay = torch.nn.Parameter(torch.tensor(1.4), requires_grad=False)
        self.unused = torch.nn.Parameter(torch.zeros(n_unused))
        self.double()

    def interactions(self, batch):
        atoms, _, distances = pairs_within(batch, 8.0)
        decay = (self.decay * (self.length - distances)).exp()
        return Energy({"morse": Term(self.depth * decay * (decay - 2), torch.as_tensor(atoms).long())})


def clusters():
    frames = [rattled(Atoms("Cu3", [[0, 0, 0], [2.5, 0, 0], [1.2, 2.2, 0]]), 0.15, seed) for seed in range(12)]
    return labelled_by(Morse(0.4, 2.5).requires_grad_(False), frames)


@pytest.mark.parametrize("from_table", [False, True])
def test_any_potential_with_parameters_is_fitted(tmp_path, from_table):
    ase.io.write(tmp_path / "Cu2.xyz", Atoms("Cu2", [[0, 0, 0], [2.5, 0, 0]]))
    data = table(tmp_path, "Cu2 -> 2 Cu  0.4 eV\ngeometry Cu2\n") if from_table else clusters()
    result = fit(Morse(), data, out=tmp_path / "fit", prior=0)
    assert {change.table: change.value for change in result.changes} == pytest.approx(
        {"depth": 0.4, "length": 2.5}, abs=2e-3
    )
    again = Morse()
    again.load_state_dict(safetensors.torch.load_file(tmp_path / "fit/fitted.safetensors"))
    assert (again.depth.item(), again.decay.item()) == (result.model.depth.item(), pytest.approx(1.4))


def test_a_potential_with_many_parameters_is_fitted_by_adam():
    metrics = fit(Morse(n_unused=500), clusters(), max_steps=40, neural={"learning_rate": 20}).metrics
    assert metrics["optimizer"] == "adam"
    assert metrics["after"]["training"]["force_rmse"] < 0.3 * metrics["before"]["training"]["force_rmse"]
