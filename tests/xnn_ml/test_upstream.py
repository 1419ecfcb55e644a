"""Against the upstream codes, which run once for each of their environments."""

import functools
from pathlib import Path

import numpy as np
import pytest
import torch
from ase import units
from ase.md.verlet import VelocityVerlet

import ffengine
import xnn_ml
from ffengine import FFEngineError, FFEngineWarning
from tests.support import shared
from tests.xnn_ml import support
from tests.xnn_ml.support import PEERS, as_arrays, deviation, deviations, frames, labelled, rattled, small, upstream
from tests.xnn_ml.variants import VARIANTS
from xnn_ml import pretrained

STEPS, TIME_STEP = 25, 0.5 * units.fs
HOMES = {"MACE": "mace", "ANI": "mace", "NequIP": "nequip", "Allegro": "nequip"}
PRESETS = {"ani1x": "ani-1x_8x.info", "ani1ccx": "ani-1ccx_8x.info", "ani2x": "ani-2x_8x.info"}
MACE_VARIANTS = [name for name, (_, model, _) in VARIANTS.items() if model == "mace" and "chebyshev" not in name]


@functools.cache
def trained(name):
    return ffengine.fit(small(name), labelled(12), max_steps=1, progress=False).model


def moving():
    atoms = rattled("CH3CONH2")
    atoms.set_velocities(0.03 * np.random.default_rng(0).normal(size=(len(atoms), 3)))
    return atoms


def info_file(preset):
    """All of ANI-1x is in the wheel of torchani 2.2.4; the others have two members."""
    if preset == "ani1x":
        support.python_of("older")
        return next(PEERS.glob(f"older/lib/*/site-packages/torchani/resources/{PRESETS[preset]}"))
    return shared(f"golden/ani/{PRESETS[preset]}")


def ani_frames(preset):
    molecules = ["CH3CH2OH", "C5H5N", *["CH3SH", "CF3CN", "CH3Cl"] * (preset == "ani2x")]
    return [*map(rattled, molecules), support.crystal()]


def requests(environment, folder):
    wanted = {
        name: ("evaluate", {"name": model, "hyper": hyper, "frames": frames(), "head": int("heads" in hyper)})
        for name, (home, model, hyper) in VARIANTS.items()
        if home == environment
    }
    for name, (_, arguments) in wanted.items():
        arguments["save"] = folder / f"{name}.model" if arguments["name"] == "mace" else None
    for name in (name for name, home in HOMES.items() if home == environment):
        given = {"name": name.lower(), "hyper": trained(name).upstream_hyper()}
        given["weights"] = as_arrays(trained(name).to_upstream())
        if name in ("MACE", "ANI"):
            wanted[name] = "trajectory", given | {"atoms": moving(), "steps": STEPS, "timestep": TIME_STEP}
        else:
            wanted[name] = "evaluate", given | {"frames": frames()}
    if environment == "older":
        wanted["state dict"] = (
            "older_torchani",
            {"folder": info_file("ani1x").with_suffix(""), "save": folder / "ani1x_state_dict.pt"},
        )
    if environment == "mace":
        for preset in PRESETS:
            wanted[preset] = (
                "evaluate",
                {"name": "ani", "hyper": {"folder": info_file(preset).with_suffix("")}, "frames": ani_frames(preset)},
            )
        hyper, checkout = VARIANTS["mace-one-layer"][2], str(Path(xnn_ml.__file__).parents[1])
        wanted["live"] = "converted_live", {"hyper": hyper, "frames": frames(), "checkout": checkout}
        single = {"name": "mace", "hyper": hyper | {"max_ell": 1, "num_interactions": 2}, "frames": frames()}
        wanted["float32"] = "evaluate", single | {"dtype": "float32", "save": folder / "float32.model"}
    return wanted


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("upstream")


@pytest.fixture(scope="module")
def results(folder):
    found = {}

    def of(environment):
        support.python_of(environment)
        if environment not in found:
            found[environment] = None  # so that a failure is not repeated for every test
            wanted = requests(environment, folder)
            found[environment] = dict(zip(wanted, upstream(environment, *wanted.values()), strict=True))
        assert found[environment], "upstream failed in an earlier test"
        return found[environment]

    return of


@pytest.mark.parametrize("variant", VARIANTS)
def test_transplant_both_ways(variant, results, tmp_path):
    environment, name, hyper = VARIANTS[variant]
    expected = results(environment)[variant]
    model = xnn_ml.from_upstream(name.removesuffix("-0.6"), expected["weights"], hyper)
    (model.with_head("scan") if "heads" in hyper else model).save(tmp_path / "model.safetensors")
    model = ffengine.load(tmp_path / "model.safetensors")
    found = deviations(model, frames(), expected)
    # mace-torch's forces leave out the derivative of its Chebyshev basis.
    assert (found["energy"] if "chebyshev" in variant else max(found.values())) < 1e-12
    np.testing.assert_equal(as_arrays(model.to_upstream()), expected["weights"])
    again = xnn_ml.from_upstream(
        name, model.to_upstream(), model.upstream_hyper() | {"head": 1} if "heads" in hyper else model.upstream_hyper()
    )
    assert deviation(again.evaluate(frames())["energy"], expected["energy"]) < 1e-12


@pytest.mark.parametrize("name", ["NequIP", "Allegro"])
def test_upstream_loads_a_model_trained_here(name, results):
    assert max(deviations(trained(name), frames(), results(HOMES[name])[name]).values()) < 1e-12


@pytest.mark.parametrize("name", ["MACE", "ANI"])
def test_trajectory_in_lock_step(name, results):
    expected, atoms = results(HOMES[name])[name], moving()
    atoms.calc = trained(name).calculator()
    positions = np.array([atoms.get_positions() for _ in VelocityVerlet(atoms, TIME_STEP).irun(STEPS)])
    coasting = moving().positions + STEPS * TIME_STEP * moving().get_velocities()
    assert np.abs(positions - expected).max() < 1e-11 < 1e-3 < np.abs(positions[-1] - coasting).max()


@pytest.mark.parametrize("preset", PRESETS)
def test_trained_ani_ensembles(preset, results):
    expected, info = results("mace")[preset], info_file(preset)
    for source in (info, info.with_suffix("")):
        model = getattr(xnn_ml.ANI, preset)(source).double()
        out = model.evaluate(ani_frames(preset))
        assert np.abs(out["energy"].numpy() - expected["energy"]).max() < 1e-8 * units.Hartree
        assert np.abs(out["forces"].numpy() - expected["forces"]).max() < 2e-7 * units.Hartree
    assert model.to_upstream().keys() == expected["weights"].keys()


def test_state_dict_of_the_older_torchani(results, folder):
    results("older")
    model, reference = xnn_ml.ANI.ani1x(folder), xnn_ml.ANI.ani1x(info_file("ani1x"))
    assert model.config == reference.config and model.config.members == 8
    assert all(map(torch.equal, model.state_dict().values(), reference.state_dict().values()))
    np.testing.assert_equal(as_arrays(model.to_upstream()), as_arrays(torch.load(folder / "ani1x_state_dict.pt")))


@pytest.mark.parametrize("variant", MACE_VARIANTS)
def test_pickled_mace_modules(variant, results, folder):
    environment, _, hyper = VARIANTS[variant]
    expected = results(environment)[variant]
    model = ffengine.load(folder / f"{variant}.model", head="scan" if "heads" in hyper else None)
    assert max(deviations(model, frames(), expected).values()) < 1e-12
    assert model.to_upstream().keys() == expected["weights"].keys()


def test_float32_checkpoint_keeps_its_rounded_constants(results, folder):
    expected, model = results("mace")["float32"], xnn_ml.MACE.from_foundation(folder / "float32.model")
    assert model.dtype == torch.float32
    assert max(deviations(model.double(), frames(), expected).values()) < 1e-12


def test_loaded_mace_module(results):
    assert deviation(*results("mace")["live"]) < 1e-12


def test_aliases_urls_and_heads(results, folder, server, monkeypatch):
    expected, url = results("mace")["mace-mp-0b3-heads"], f"{server.url}/heads.model"
    (server.folder / "heads.model").write_bytes((folder / "mace-mp-0b3-heads.model").read_bytes())
    monkeypatch.setitem(pretrained.FOUNDATIONS, "mace-off23-small", pretrained.Published(url, pretrained.ACADEMIC))
    for head, message in ((None, "has several heads"), ("hse", "has no head 'hse'")):
        with pytest.raises(FFEngineError, match=f"{message}; choose one of pbe, scan"):
            xnn_ml.MACE.from_foundation(url, head=head)
    with pytest.warns(FFEngineWarning, match="Academic Software License"):
        model = ffengine.load("MACE-OFF23-small", head="scan")
    assert deviation(model.evaluate(frames())["energy"], expected["energy"]) < 1e-12
    assert deviation(model.with_head("pbe").evaluate(frames())["energy"], expected["energy"]) > 1e-3
    assert server.asked == ["/heads.model"]
