"""Saved models: a safetensors file whose header holds a versioned configuration. Opening one runs no code."""

from __future__ import annotations

from os import PathLike
from typing import Any, Literal

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError

from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import write_atomically
from xnn_ml.layers.lone_atoms import LoneAtoms
from xnn_ml.layers.mlp import blank_weights
from xnn_ml.models import model_class
from xnn_ml.potential import NeuralPotential
from xnn_ml.transplant import layout_of
from xnn_ml.transplant.layout import check_tensors

FORMAT_VERSION = 2  # which added the term for lone atoms; a model without it is written as version 1
_HEADER_KEY, _CONSTANTS = "ffengine", "upstream/"


class _Version(BaseModel):
    format_version: int


class _Header(_Version):
    model: str
    config: dict[str, Any]
    dtype: Literal["float32", "float64"]
    is_trained: bool
    provenance: str
    upstream_names: dict[str, str]


def save(model: NeuralPotential, path: str | PathLike[str]) -> None:
    tensors = {**model.state_dict(), **{_CONSTANTS + name: value for name, value in model.upstream_constants.items()}}
    header = _Header(
        format_version=1 if model.lone_atoms is None else FORMAT_VERSION,
        model=model.name,
        config=model.config.model_dump(mode="json"),
        dtype="float32" if model.dtype == torch.float32 else "float64",
        is_trained=model.is_trained,
        provenance=model.provenance,
        upstream_names=model.upstream_names,
    )
    copies = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    write_atomically(path, safetensors.torch.save(copies, {_HEADER_KEY: header.model_dump_json()}))


def load(path: str | PathLike[str]) -> NeuralPotential:
    try:
        with safetensors.safe_open(path, "pt") as stream:
            text, tensors = (stream.metadata() or {}).get(_HEADER_KEY), {k: stream.get_tensor(k) for k in stream.keys()}  # noqa: SIM118
    except FileNotFoundError as error:
        raise FFEngineError(f"cannot read {path}: no such file. Check the path.") from error
    except (OSError, safetensors.SafetensorError) as error:
        raise FFEngineError(f"{path} is damaged or not a safetensors file ({error}). Copy or save it again.") from error
    if text is None:
        raise FFEngineError(f"{path} was not saved by ffengine. Give another code's weights to xnn_ml.from_upstream.")
    try:
        if (version := _Version.model_validate_json(text).format_version) > FORMAT_VERSION:
            raise FFEngineError(f"it has format version {version}, from a newer ffengine. Upgrade to open it.")
        with torch.inference_mode(False):
            return _restored(_Header.model_validate_json(text), tensors)
    except ValidationError as error:
        raise FFEngineError(f"{path}: its configuration is damaged. Copy or save it again.") from error
    except FFEngineError as error:
        raise FFEngineError(f"{path}: {error}") from error


def _restored(header: _Header, tensors: dict[str, Any]) -> NeuralPotential:
    dtype, stored = getattr(torch, header.dtype), [name for name in tensors if name.startswith(_CONSTANTS)]
    with blank_weights(dtype):
        model = model_class(header.model)(**header.config).to(dtype)
        if stored:
            layout_of(model).adopt(model, {name.removeprefix(_CONSTANTS): tensors.pop(name).clone() for name in stored})
    if "lone_atoms.reach" in tensors:
        model.lone_atoms = LoneAtoms()
    check_tensors(tensors, model.state_dict(), type(model).__name__)
    model.load_state_dict(tensors)
    model.is_trained, model.provenance = header.is_trained, header.provenance
    model.upstream_names = header.upstream_names
    return model
