"""Saved hybrids: a safetensors file whose header holds a versioned tree of parts. Opening one runs no code.

Each library or network is one tensor of bytes: the file that it would be saved as on its own.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

import ffengine.hybrid
from ffengine.core.potential import Potential
from ffengine.core.table_potential import TablePotential
from ffengine.hybrid.composite import HEADER_KEY, Composite, options_of
from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import decode, write_atomically
from ffengine.parsers.reading import parse_library

FORMAT_VERSION = 1


class _Version(BaseModel):
    format_version: int


class _Part(BaseModel):
    kind: Literal["Sum", "Region", "library", "network"]
    dtype: Literal["float32", "float64"]
    settings: dict[str, Any] = {}
    parts: list[_Part] = []


class _Header(_Version):
    model: _Part


def save(model: Composite, path: str | PathLike[str]) -> None:
    tensors: dict[str, Tensor] = {}
    with tempfile.TemporaryDirectory() as folder:
        header = _Header(format_version=FORMAT_VERSION, model=_packed(model, "model", tensors, Path(folder)))
    write_atomically(path, safetensors.torch.save(tensors, {HEADER_KEY: header.model_dump_json()}))


def _packed(model: Any, place: str, tensors: dict[str, Tensor], folder: Path) -> _Part:
    dtype, file = "float32" if model.dtype == torch.float32 else "float64", folder / place
    part: dict[str, Any]
    if isinstance(model, Composite):
        tensors[place] = model.offsets.detach().cpu().clone()
        parts = [_packed(part, f"{place}.{index}", tensors, folder) for index, part in enumerate(model.parts)]
        part = {"kind": type(model).__name__, "settings": model.settings, "parts": parts}
    elif isinstance(model, TablePotential):
        model.export_library().save_json(file)
        part = {"kind": "library", "settings": options_of(model)}
    elif hasattr(model, "save"):
        model.save(file)
        part = {"kind": "network"}
    else:
        raise FFEngineError(f"a {type(model).__name__} has no save method, so no hybrid with it can be saved")
    if file.exists():
        tensors[place] = torch.frombuffer(bytearray(file.read_bytes()), dtype=torch.uint8)
    return _Part.model_validate(part | {"dtype": dtype})


def load(path: str | PathLike[str], open_part: Callable[..., Potential]) -> Potential:
    """``open_part`` makes a model of a library or a network's file, with options."""
    with safetensors.safe_open(path, "pt") as stream, tempfile.TemporaryDirectory() as folder:

        def unpacked(part: _Part, place: str) -> Potential:
            tensor = stream.get_tensor(place)
            if part.kind == "library":
                library = parse_library(decode(tensor.numpy().tobytes(), path), str(path))
                return open_part(library, dtype=part.dtype, **part.settings)
            if part.kind == "network":
                (file := Path(folder, f"{place}.safetensors")).write_bytes(tensor.numpy().tobytes())
                return open_part(file)
            parts = [unpacked(inner, f"{place}.{index}") for index, inner in enumerate(part.parts)]
            model = getattr(ffengine.hybrid, part.kind)(*parts, **part.settings)
            model.offsets.copy_(tensor)
            return model

        text = stream.metadata()[HEADER_KEY]
        try:
            if (version := _Version.model_validate_json(text).format_version) > FORMAT_VERSION:
                raise FFEngineError(f"it has format version {version}, from a newer ffengine. Upgrade to open it.")
            return unpacked(_Header.model_validate_json(text).model, "model")
        except FFEngineError as error:
            raise FFEngineError(f"{path}: {error}") from error
        except (ValidationError, safetensors.SafetensorError, TypeError, RuntimeError) as error:
            raise FFEngineError(f"{path}: its list of parts is damaged. Copy or save it again.") from error
