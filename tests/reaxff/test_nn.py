import json

import ase.build
import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from numpy.testing import assert_allclose

import ffengine
from ffengine import Batch, FFEngineError, FFEngineWarning
from ffengine.core.fusion import eager
from ffengine.engines import lammps_reaxff
from ffengine.parsers.nn_networks import Shape
from ffengine.reaxff.networks import Networks
from tests.contract import PotentialContract
from tests.reaxff import irff_peer
from tests.reaxff.nn_samples import EVALUATED, grown, published, variant
from tests.structures import labelled_by, rattled, wet_crystal
from tests.support import shared

VARIANTS = [
    {"EnergyFunction": 0},
    {"EnergyFunction": 2, "messages": 2},
    {"EnergyFunction": 1, "MessageFunction": 3},
    {"VdwFunction": 1, "vdw_layer": [4, 0]},
]


class TestGrown(PotentialContract):
    cutoff = 10.0

    @pytest.fixture
    def model(self):
        return ffengine.load(grown())

    @pytest.fixture
    def molecule(self):
        return rattled("CH3COOH", seed=1)

    @pytest.fixture
    def crystal(self):
        return wet_crystal()


class TestEveryNetworkUncompiled(TestGrown):
    """The route that a GPU takes."""

    cutoff = None  # the network that replaces the taper does not reach zero

    @pytest.fixture
    def model(self):
        with eager():
            yield ffengine.load(variant(MessageFunction=3, messages=2, VdwFunction=1, vdw_layer=[4, 0]))


def assert_matches_irff(jobs, precision="double", tolerance=1e-6):
    for (library, _), largest in zip(jobs, irff_peer.differences(jobs, precision), strict=True):
        assert {name: gap for name, gap in largest.items() if not gap < tolerance} == {}, library


def molecules_of(library):
    names = ("CH3NO2", "CH3CONH2", "C6H6", "H2O2", "CO2", "O3")
    frames = [rattled(name) for name in names] + [rattled(Atoms("C4", np.eye(4, 3) * 1.4))]
    return [atoms for atoms in frames if {*atoms.symbols} <= {*ffengine.load(library).elements}]


def test_published_libraries_match_irff_as_it_is():
    assert_matches_irff([(published(name), molecules_of(published(name))) for name in EVALUATED], "single", 1e-4)


def test_published_libraries_match_irff_in_double_precision():
    jobs = [(published(n), lammps_reaxff.random_clusters(ffengine.load(published(n)), 3, 12)) for n in EVALUATED]
    jobs.append((published("CHNO"), [rattled("C2H2")]))  # in single precision, its nearly straight angles are rounded
    assert_matches_irff(jobs)


def test_small_cell_has_the_energy_of_irff_on_its_supercell():
    water = ase.io.read(shared("data/reaxff-nn/trajectories/h2o16.extxyz"), 0)
    cells = {"ch4h2o": (water[:12], (1, 2, 1)), "graphene": (rattled(ase.build.graphene(vacuum=8)), (5, 5, 1))}
    jobs = [(published(name), [cell * counts]) for name, (cell, counts) in cells.items()]
    for (name, (cell, counts)), (theirs,) in zip(cells.items(), irff_peer.evaluate(jobs, "double"), strict=True):
        ours = ffengine.load(published(name)).evaluate(cell)["energy"].item()
        assert ours / len(cell) == pytest.approx(theirs["energy"] / np.prod(counts) / len(cell), abs=1e-6)


def test_every_function_and_every_changed_value_reaches_irff(tmp_path):
    frames = [rattled("CH3COOH"), rattled("H2O2"), *lammps_reaxff.random_clusters(ffengine.load(grown()), 2, 12)]
    models = [ffengine.load(variant(**members)) for members in [*VARIANTS, {"m": None}, {}]]
    rng, changed = np.random.default_rng(0), models[-1]
    for name, table in changed.tables.items():
        for row in range(len(table)):
            movable = [not isinstance(span, str) for span in changed.ranges(name, row, {*"CHO"}).values()]
            table[row] += torch.tensor(movable * rng.uniform(0, 0.02, len(movable))) * (table[row] + 0.1)
    changed.offsets[[1, 8]] = torch.tensor([-13.6, -430.0], dtype=torch.float64)
    for index, model in enumerate(models):
        model.export_library().save_json(tmp_path / f"{index}.json")
    assert_allclose(
        ffengine.load(tmp_path / f"{index}.json").evaluate(frames)["energy"],
        changed.evaluate(frames)["energy"],
        rtol=1e-13,
    )
    assert_matches_irff([(tmp_path / f"{index}.json", frames) for index in range(len(models))])


def test_early_message_function_loads_but_is_refused_by_name():
    model = ffengine.load(published("h22"))
    with pytest.raises(FFEngineError, match='early form of MessageFunction 1, with "f1" networks'):
        model.evaluate(rattled("H2"))


@pytest.mark.parametrize(
    "members",
    [{"MessageFunction": 2}, {"EnergyFunction": 4}, {"BOFunction": 1}, {"VdwFunction": 2, "vdw_layer": [4, 0]}],
)
def test_other_functions_are_refused_by_name(members):
    name, number = next(iter(members.items()))
    with pytest.raises(FFEngineError, match=f"uses {name} {number} "):
        ffengine.load(variant(**members)).evaluate(rattled("H2"))


def test_lone_atoms_and_straight_molecules():
    model, turned = ffengine.load(grown()), ase.build.molecule("C2H2")
    turned.rotate(37, (1, 2, 3))
    assert not model.evaluate(Atoms("C"))["forces"].any()
    sizes = [model.evaluate(atoms)["forces"].norm(dim=1) for atoms in (ase.build.molecule("C2H2"), turned)]
    assert_allclose(*sizes, atol=1e-8)


def test_each_item_gets_its_own_network():
    rng, shape = np.random.default_rng(0), Shape.of("f", [5, 0], 3, 2)
    weights, kinds = rng.normal(size=(6, sum(shape.sizes))), rng.choice(6, 700, p=[0.7, 0.2, 0.05, 0, 0.04, 0.01])
    inputs = torch.tensor(rng.normal(size=(3, 700)))
    outputs = Networks(torch.tensor(weights), shape)(inputs, kinds)
    for x, row, y in zip(inputs.T, torch.tensor(weights[kinds]), outputs.T, strict=True):
        hidden = (x @ row[:15].view(3, 5) + row[15:20]).sigmoid()
        assert torch.allclose(y, (hidden @ row[20:30].view(5, 2) + row[30:]).sigmoid())


def test_each_structure_reads_its_own_copy_of_the_weights():
    model, frames = ffengine.load(grown()), [rattled("H2O"), rattled("CH4"), rattled("H2O", seed=1)]
    copies = {f"tables.{name}": table.repeat(3, 1, 1).requires_grad_() for name, table in model.tables.items()}
    torch.func.functional_call(model, copies, (Batch.from_atoms(frames),)).total().backward()
    model.requires_grad_(True).evaluate(frames[2], forces=False)["energy"].backward()
    for name in grown().shapes:
        assert model.tables[name].grad.any()
        assert_allclose(copies[f"tables.{name}"].grad[2], model.tables[name].grad, atol=1e-10)


def test_grown_model_starts_near_its_field(cho):
    frames = [rattled(name) for name in ("H2", "H2O", "CH4", "C2H4", "CH3COOH", "C6H6")]
    gaps = ffengine.load(grown()).evaluate(frames)["energy"] - cho.evaluate(frames)["energy"]
    assert (gaps.abs() / torch.tensor([len(atoms) for atoms in frames])).max() < 0.25


@pytest.mark.filterwarnings("ignore:.*the inner wall")
def test_growing_names_what_it_leaves_out(tmp_path):
    with pytest.warns(FFEngineWarning, match="leaves out ACKS2"):
        water = ffengine.load(shared("data/ffield/acks2_ff.water"), networks=True)
    assert water.elements == ["H", "O"]
    assert_allclose(ffengine.load("CH_2018", networks=True).evaluate(rattled("CH4"))["charges"], 0, atol=1e-6)


def test_networks_and_classical_parameters_train_together(cho, tmp_path):
    frames = labelled_by(cho, [rattled(name, 0.08, seed) for name in ("H2O", "H2O2") for seed in range(12)])
    result = ffengine.fit(ffengine.load(grown()), frames, max_steps=6, out=tmp_path, progress=False)
    before, after = (part["training"].metrics()["force_rmse"] for part in (result.before, result.after))
    assert after < before / 2
    old, new = grown().document, json.loads((tmp_path / "fitted.json").read_text())
    assert [
        new[part][name] != old[part][name] for part, name in [("p", "bo1_H-O"), ("m", "fmwi_O"), ("m", "fmwi_C")]
    ] == [True, True, False]
    reloaded = ffengine.load(tmp_path / "fitted.json").evaluate(frames)
    assert_allclose(reloaded["energy"], result.model.evaluate(frames)["energy"], rtol=0, atol=1e-9)


def test_lammps_is_refused(tmp_path):
    model = ffengine.load(grown())
    with pytest.raises(FFEngineError, match="LAMMPS cannot evaluate"):
        lammps_reaxff.write_inputs(model, rattled("H2O"), tmp_path / "inputs")
    assert not (tmp_path / "inputs").exists()
