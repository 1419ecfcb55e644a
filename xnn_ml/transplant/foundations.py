"""Pretrained models from aliases, URLs and files, converted once and cached."""

from __future__ import annotations

import contextlib
import hashlib
import warnings
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from ffengine.parsers.errors import FFEngineError, FFEngineWarning
from xnn_ml import pretrained, storage
from xnn_ml.transplant import from_upstream
from xnn_ml.transplant.pickles import StandIn, state_dict, unpickle

CONVERSION = 1  # raise it to have cached models converted anew
_PRESET_SIZES = {"ani1x": 4, "ani1ccx": 4, "ani2x": 7}  # elements


def load_foundation(source: Any) -> Any:
    if isinstance(source, torch.nn.Module):
        return _mace(source)
    if not isinstance(source, str | PathLike):
        raise FFEngineError(f"expected an alias, a URL, a path or a mace-torch module, got a {type(source).__name__}")
    published = None if pretrained.is_file(source) else pretrained.FOUNDATIONS.get(str(source).lower())
    if (
        published is None
        and not pretrained.is_url(source)
        and not Path(source).suffix
        and not pretrained.is_file(source)
    ):
        raise FFEngineError(f"{source} is neither a file nor one of the aliases {', '.join(pretrained.FOUNDATIONS)}")
    if published is not None and published.licence != "MIT":
        warnings.warn(f"{source} is under {published.licence}.", FFEngineWarning, stacklevel=3)
    return _cached(source if published is None else published.url, _mace)


def load_ani(preset: str | None, source: str | PathLike[str] | None) -> Any:
    if source is None or pretrained.is_url(source):
        model = _cached(source or pretrained.ani_url(str(preset)), _ani)
    elif (path := _ani_files(preset, Path(source))).is_dir() or path.suffix == ".info":
        from xnn_ml.transplant.neurochem import read_neurochem

        model = from_upstream("ani", *read_neurochem(path))
        model.upstream_constants = {}  # so that to_upstream gives a whole state dict
    else:
        model = _converted(path, pretrained.read_bytes(path), _ani)
    if preset is not None and len(model.elements) != _PRESET_SIZES[preset]:
        raise FFEngineError(f"{source} is for {', '.join(model.elements)}, so it is not {preset}. Use ANI.from_file.")
    return model


def _ani_files(preset: str | None, path: Path) -> Path:
    """In a folder of several models, the preset's."""
    names = [] if preset is None else [f"{preset}_state_dict.pt", pretrained.ANI_PRESETS[preset]]
    return next((path / name for name in names if (path / name).exists()), path)


def _mace(module: Any) -> Any:
    from xnn_ml.transplant.mace import hyper_of_module

    try:
        hyper = hyper_of_module(module)
        weights = state_dict(module) if isinstance(module, StandIn) else module.state_dict()
    except FFEngineError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise FFEngineError(f"it is not a supported mace-torch model ({error})") from error
    return from_upstream("mace", weights, hyper)


def _ani(weights: Any) -> Any:
    if not isinstance(weights, Mapping):
        raise FFEngineError("it is not a torchani state dict (the name of a mace-torch model must end in .model)")
    return from_upstream("ani", weights)


def _converted(source: object, data: bytes, convert: Callable[[Any], Any]) -> Any:
    try:
        model = convert(unpickle(data))
    except FFEngineError as error:
        raise FFEngineError(
            f"cannot load {source}: {str(error).rstrip('.')}. Check that it is the right file, and whole."
        ) from error
    model.provenance = f"Converted from {Path(str(source)).name}."
    return model


def _cached(source: str | PathLike[str], convert: Callable[[Any], Any]) -> Any:
    """A URL is known by its address and a file by its contents. A damaged entry is replaced."""
    data = None if pretrained.is_url(source) else pretrained.read_bytes(Path(source))
    key = hashlib.sha256(str(source).encode() if data is None else data).hexdigest()
    path = pretrained.cache_folder() / f"{convert.__name__.strip('_')}-{CONVERSION}-{key[:32]}.safetensors"
    with contextlib.suppress(FFEngineError):
        return storage.load(path)
    model = _converted(source, pretrained.download(str(source)) if data is None else data, convert)
    with contextlib.suppress(FFEngineError):  # without a writable cache, the next call converts again
        model.save(path)
    return model
