"""Read an ANI ensemble in NeuroChem's files, as a torchani state dict."""

from __future__ import annotations

import bz2
import re
from pathlib import Path
from typing import Any

import numpy as np

from ffengine.parsers.errors import FFEngineError
from ffengine.parsers.files import read_text
from xnn_ml.pretrained import read_bytes
from xnn_ml.transplant.ani import AEV, CONSTANTS, SELF_ENERGIES, layer_name

_CELU, _LINEAR = "9", "6"  # NeuroChem's codes of activations
_MAX_DESCRIPTION = 2**20


def read_neurochem(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Weights and hyper-parameters, from an ``.info`` file or from the folder that one points to."""
    try:
        parameters, self_energies, members = _contents(path)
        values = dict(re.findall(r"(\w+)\s*=\s*\[?([^\]\n]*)", read_text(parameters)))
        symbols = [symbol.strip() for symbol in values["Atyp"].split(",")]
        weights = {AEV + name: np.array(values[key].split(","), np.float32) for name, key in CONSTANTS.values()}
        energies = dict(re.findall(r"(\w+),\d+\s*=\s*(\S+)", read_text(self_energies)))
        weights[SELF_ENERGIES] = np.array([energies[symbol] for symbol in symbols], float)
        for place, folder in enumerate(members):
            for symbol in symbols:
                layers = _layers(folder / "networks" / f"ANN-{symbol}.nnf")
                for layer, (weight, bias) in enumerate(layers):
                    name = layer_name(place if len(members) > 1 else None, symbol, layer, len(layers))
                    weights |= {f"{name}.weight": weight, f"{name}.bias": bias}
        return weights, {"symbols": symbols, "Rcr": float(values["Rcr"]), "Rca": float(values["Rca"])}
    except FFEngineError:
        raise
    except (KeyError, ValueError) as error:
        cause = f"no {error}" if isinstance(error, KeyError) else error
        raise FFEngineError(f"{path} is not a whole NeuroChem ensemble ({cause}). Copy it again.") from error


def _contents(path: Path) -> tuple[Path, Path, list[Path]]:
    if path.is_dir():
        (parameters,), (self_energies,) = (
            sorted(path.glob(pattern))[:1] or _lacks(pattern) for pattern in ("*.params", "sae*.dat")
        )
        members = sorted((x.parent for x in path.glob("train*/networks")), key=lambda x: (len(x.name), x.name))
        return parameters, self_energies, members or _lacks("train*/networks")
    if not (lines := read_text(path).split()) and path.with_suffix("").is_dir():  # as in the wheel of torchani 2.2.4
        return _contents(path.with_suffix(""))
    first, second, prefix, count = lines
    return path.parent / first, path.parent / second, [path.parent / f"{prefix}{k}" for k in range(min(int(count), 64))]


def _lacks(pattern: str) -> list[Path]:
    raise KeyError(pattern)


def _layers(path: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    """An ``.nnf`` file is a length, then a compressed description that names a file of float32 for each tensor."""
    try:
        text = bz2.BZ2Decompressor().decompress(read_bytes(path).partition(b"=\n")[2], _MAX_DESCRIPTION).decode("ascii")
        layers = [dict(re.findall(r"(\w+)=(?:FILE:)?([^;\[]+)", block)) for block in text.split("layer [")[1:]]
        if [layer["activation"] for layer in layers] != [_CELU] * (len(layers) - 1) + [_LINEAR]:
            raise ValueError("expected CELU layers and a linear last one")
        return [
            (
                _floats(path, x["weights"], int(x["nodes"]), int(x["blocksize"])),
                _floats(path, x["biases"], int(x["nodes"])),
            )
            for x in layers
        ]
    except FFEngineError:
        raise
    except (OSError, KeyError, ValueError) as error:
        raise FFEngineError(f"{path} is damaged or not an ANI network ({error}). Copy it again.") from error


def _floats(description: Path, name: str, *shape: int) -> np.ndarray:
    data = read_bytes(path := description.with_name(name))
    if len(data) != 4 * np.prod(shape):
        raise FFEngineError(f"{path} is damaged: it has {len(data)} bytes, not {4 * np.prod(shape)}. Copy it again.")
    return np.frombuffer(data, "<f4").reshape(shape)
