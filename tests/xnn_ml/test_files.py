"""Saved models, transplant errors, checkpoints and downloads."""

import contextlib
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import ffengine
import xnn_ml
from ffengine import FFEngineError, FFEngineWarning
from tests.support import shared
from tests.xnn_ml.support import SMALL, as_arrays, deviation, frames, rattled, small
from xnn_ml import pretrained

SAVED = Path(__file__).with_name("saved")


def pickled(value):
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


def forces(model):
    return model.evaluate(frames())["forces"]


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_round_trips(name, dtype, tmp_path):
    model = small(name, seed=3).to(dtype)
    model.offsets[model.numbers] = torch.tensor([-13.6, -1029.9, -1485.3, -2042.6], dtype=torch.float64)
    model.save(tmp_path / "model")
    has_offsets = name not in ("BAMBOO", "CACE")
    with pytest.warns(FFEngineWarning, match="no energy offsets") if not has_offsets else contextlib.nullcontext():
        expected, weights = model.evaluate(frames()), as_arrays(model.to_upstream())
    for other in (ffengine.load(tmp_path / "model"), xnn_ml.from_upstream(name, weights, model.upstream_hyper())):
        assert type(other) is type(model) and other.dtype == dtype
        assert not any(parameter.requires_grad for parameter in other.parameters())
        out = other.evaluate(frames())
        if other.offsets.any() or has_offsets:
            assert deviation(out["energy"], expected["energy"]) < torch.finfo(dtype).eps
        assert deviation(out["forces"], expected["forces"]) < 10 * torch.finfo(dtype).eps
    assert ffengine.load(tmp_path / "model", dtype="float32").dtype == torch.float32


@pytest.mark.parametrize("name", [*SMALL, "D3", "LatentEwald"])
def test_files_of_format_version_1_still_open(name):
    """Never rewrite these files: they stand for the ones that users have stored."""
    expected = json.loads((SAVED / "energies.json").read_text())[name]
    model = ffengine.load(SAVED / f"{name.lower()}.safetensors")
    assert model.evaluate(rattled("H2O"))["energy"].item() == pytest.approx(expected, rel=1e-10)


def test_damaged_and_foreign_files(tmp_path):
    small("ANI").save(path := tmp_path / "model.safetensors")
    data, tensors = path.read_bytes(), safetensors.torch.load(path.read_bytes())
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
    for content, message in [
        (data[:-9], "is damaged or not a safetensors file"),
        (safetensors.torch.save(tensors), "was not saved by ffengine"),
        (data.replace(b'format_version\\":1', b'format_version\\":9'), "format version 9, from a newer ffengine"),
        (data.replace(b"config", b"konfig"), "configuration is damaged"),
        (data.replace(b"networks.0.weights.1", b"networks.0.weights.7"), "missing: networks.0.weights.1; extra"),
        (safetensors.torch.save(tensors | {"offsets": tensors["offsets"] / 0}, header), "not finite: offsets"),
    ]:
        path.write_bytes(content)
        with pytest.raises(FFEngineError, match=f"model.safetensors.*{message}"):
            ffengine.load(path)
    with pytest.raises(FFEngineError, match=r"absent\.safetensors: no such file"):
        ffengine.load(tmp_path / "absent.safetensors")


def test_options_of_a_saved_model(tmp_path):
    for name in ("ANI", "NequIP"):
        small(name).save(tmp_path / name)
    assert torch.equal(forces(ffengine.load(tmp_path / "ANI", member=1)), forces(small("ANI").member(1)))
    with pytest.raises(FFEngineError, match="no option 'member'; it has none"):
        ffengine.load(tmp_path / "NequIP", member=1)


@pytest.mark.parametrize("name", SMALL)
def test_faulty_tensors_are_named(name):
    model = small(name)
    weights, hyper = as_arrays(model.to_upstream()), model.upstream_hyper()
    for key in [key for key, value in weights.items() if ("weight" in key or key.endswith("/W")) and value.size > 1][
        ::4
    ]:
        for faulty in (
            {other: value for other, value in weights.items() if other != key},
            weights | {key: weights[key][..., :-1]},
            weights | {key: weights[key] * np.nan},
        ):
            with pytest.raises(FFEngineError, match=key):
                xnn_ml.from_upstream(name, faulty, hyper)
    with pytest.raises(FFEngineError, match=r"extra: stray\.weight"):
        xnn_ml.from_upstream(name, weights | {"stray.weight": np.ones(2)}, hyper)


def test_faulty_hyper_parameters():
    weights, hyper = small("MACE").to_upstream(), small("MACE").upstream_hyper()
    for changes, message in [
        ({"r_max": 4.0}, r"r_max is \[3.5\], but the hyper-parameters make it \[4.\]"),
        ({"max_ell": None}, "the hyper-parameters lack max_ell"),
        ({"max_ell": 1}, "instead of"),
        ({"interaction_cls": "RealAgnosticAttResidualInteractionBlock"}, "interaction_cls: .*got 'RealAgnosticAtt"),
    ]:
        with pytest.raises(FFEngineError, match=message):
            xnn_ml.from_upstream("mace", weights, hyper | changes)
    with pytest.warns(FFEngineWarning, match="no hyper-parameter apply_cutof"):
        xnn_ml.from_upstream("mace", weights, hyper | {"apply_cutof": False})
    with pytest.raises(FFEngineError, match=r"no model 'maze'; choose one of .*mace"):
        xnn_ml.from_upstream("maze", weights, hyper)
    with pytest.raises(FFEngineError, match=r"nequip-allegro 0\.3"):
        xnn_ml.from_upstream("allegro", {"model.func.allegro.env_embed_mlps.0._forward._weight_0": np.ones(2)}, {})


def test_a_pickle_runs_none_of_its_code(tmp_path):
    class Calls:
        def __init__(self, *call):
            self.call = call

        def __reduce__(self):
            return self.call

    marker, path = str(tmp_path / "marker"), tmp_path / "checkpoint.model"
    for call, message in [((os.mkdir, (marker,)), r"refers to \w+\.mkdir"), ((torch.save, (1, marker)), "got save")]:
        path.write_bytes(pickled(Calls(*call)))
        with pytest.raises(FFEngineError, match=f"cannot load .*checkpoint.model: .*{message}"):
            xnn_ml.MACE.from_foundation(path)
    assert not Path(marker).exists()


def test_damaged_checkpoints(tmp_path, monkeypatch):
    data, path = pickled(small("ANI").to_upstream()), tmp_path / "weights.pt"
    flipped = bytearray(data)
    flipped[len(data) // 2] ^= 1
    for content in (b"", b"<html>Not here</html>", data[: len(data) // 2], flipped):
        path.write_bytes(content)
        with pytest.raises(FFEngineError, match=r"cannot load .*weights.pt: it is damaged"):
            ffengine.load(path)
    path.write_bytes(data)
    with pytest.raises(FFEngineError, match="expected a MACE or ScaleShiftMACE energy model, got"):
        xnn_ml.MACE.from_foundation(path)
    with pytest.raises(FFEngineError, match="is for H, C, N, O, so it is not ani2x"):
        xnn_ml.ANI.ani2x(path)
    with pytest.raises(FFEngineError, match="neither a file nor one of the aliases mace-mp-0-small"):
        ffengine.load("mace-mp-0-tiny")
    monkeypatch.setattr(pretrained, "MAX_CHECKPOINT_BYTES", 100)
    with pytest.raises(FFEngineError, match="is over the limit"):
        ffengine.load(path)


def test_download_is_converted_once(server, model_cache):
    model = small("ANI", activation="celu")
    with pytest.raises(
        FFEngineError, match=r"cannot download http://127.0.0.1.*ani1x_state_dict.pt: .*404.*give its path"
    ):
        xnn_ml.ANI.ani1x()
    assert not model_cache.exists()
    (path := server.folder / server.asked.pop().lstrip("/")).parent.mkdir(parents=True)
    path.write_bytes(pickled(model.to_upstream()))
    assert torch.equal(forces(xnn_ml.ANI.ani1x()), forces(model))
    assert torch.equal(forces(ffengine.load("ani1x", member=1)), forces(model.member(1)))
    assert len(server.asked) == 1
    (cached,) = model_cache.iterdir()
    cached.write_bytes(cached.read_bytes()[:100])
    assert torch.equal(forces(xnn_ml.ANI.ani1x()), forces(model)) and len(server.asked) == 2


def test_neurochem_folders(tmp_path):
    model = ffengine.load(shared("golden/ani/ani-1ccx_8x"))
    assert (model.elements, model.config.members, model.cutoff) == (["H", "C", "N", "O"], 2, 5.2)
    assert torch.equal(forces(model), forces(xnn_ml.ANI.ani1ccx(shared("golden/ani"))))
    folder = shutil.copytree(shared("golden/ani/ani-1ccx_8x"), tmp_path / "copy", copy_function=shutil.copyfile)
    for name, message in [
        ("train1/networks/ANN-O.nnf-l2.wparam", r"ANN-O.nnf-l2.wparam is damaged: it has 20 bytes"),
        ("train0/networks/ANN-C.nnf", r"ANN-C.nnf is damaged"),
        ("sae_linfit.dat", r"not a whole NeuroChem ensemble \(no 'C'\)"),
    ]:
        (folder / name).write_bytes((folder / name).read_bytes()[:20])
        with pytest.raises(FFEngineError, match=message):
            xnn_ml.ANI.from_file(folder)


def test_the_how_to_of_transplanting(pytestconfig, tmp_path, monkeypatch):
    manual, names = (pytestconfig.rootpath / "docs/transplanting.md").read_text("utf-8"), {}
    monkeypatch.chdir(tmp_path)
    exec("\n".join(block.partition("```")[0] for block in manual.split("```python")[1:]), names)
    assert names["weights"].keys() == np.load("weights.npz").keys()
