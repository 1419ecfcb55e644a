"""Read what ``torch.save`` wrote without running any of it.

No name in the pickle is imported. Tensors and plain containers are rebuilt here, and every other object becomes an
inert stand-in that only holds its state.
"""

from __future__ import annotations

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ffengine.parsers.errors import FFEngineError
from xnn_ml.pretrained import MAX_CHECKPOINT_BYTES

_PACKAGES = ("mace", "e3nn", "torch", "__torch__", "numpy", "opt_einsum_fx")  # whose objects get stand-ins
_STORAGES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
}


class StandIn:
    """Named like what it stands for. As in a module, parameters, buffers and children are attributes."""

    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any, **_: Any) -> StandIn:
        self = super().__new__(cls)
        vars(self).update(arguments=arguments)
        return self

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {"state": state})

    def __getattr__(self, name: str) -> Any:
        for group in ("_parameters", "_buffers", "_modules"):
            if name in vars(self).get(group, ()):
                return vars(self)[group][name]
        raise AttributeError(f"{type(self).__name__} has no {name}")


class _Tuple(tuple[Any, ...]):
    """e3nn's irreps are tuples."""


def _tensor(storage: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any) -> Tensor:
    tensor = storage.as_strided(shape, strides, offset)
    if tensor.nbytes > MAX_CHECKPOINT_BYTES:
        raise ValueError(f"a tensor has the shape {shape}")
    return tensor


def _numpy_scalar(dtype: StandIn, data: bytes) -> Any:
    return np.frombuffer(
        data, {"f8": "<f8", "f4": "<f4", "i8": "<i8", "i4": "<i4", "b1": "?"}[dtype.arguments[0]]
    ).item()


_REBUILT: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "builtins.set": set,
    "builtins.slice": slice,
    "builtins.getattr": lambda _, name: type(name, (StandIn,), {}),  # how some of torch's functions are pickled
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "numpy.core.multiarray.scalar": _numpy_scalar,
    "numpy._core.multiarray.scalar": _numpy_scalar,
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile):
        name = min((name for name in archive.namelist() if name.endswith("/data.pkl")), key=len)
        super().__init__(io.BytesIO(archive.read(name)))
        self._archive, self._folder = archive, name.removesuffix(".pkl")
        self._storages: dict[str, Tensor] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (rebuild := _REBUILT.get(f"{module.replace('__builtin__', 'builtins')}.{name}")) is not None:
            return lambda *arguments: rebuild(*arguments)  # a fresh function, so the pickle cannot alter ours
        if module.partition(".")[0] not in _PACKAGES:
            raise FFEngineError(f"it refers to {module}.{name}, which is no part of a supported model")
        return type(name, (_Tuple if name in ("Irrep", "Irreps", "_MulIr") else StandIn,), {})

    def persistent_load(self, identifier: Any) -> Tensor:
        _, kind, key, *_ = identifier
        if key not in self._storages:
            data, dtype = bytearray(self._archive.read(f"{self._folder}/{key}")), _STORAGES[kind.__name__]
            self._storages[key] = torch.frombuffer(data, dtype=dtype) if data else torch.zeros(0, dtype=dtype)
        return self._storages[key]


def unpickle(data: bytes) -> Any:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_CHECKPOINT_BYTES:
                raise FFEngineError(f"it unpacks to over {MAX_CHECKPOINT_BYTES >> 30} GiB")
            return _Unpickler(archive).load()
    except FFEngineError:
        raise
    except Exception as error:  # a damaged pickle can fail in any way
        raise FFEngineError(f"it is damaged, or was not written by torch.save ({error})") from error


def state_dict(module: StandIn, prefix: str = "") -> dict[str, Tensor]:
    """What the module's own ``state_dict`` would give."""
    state = vars(module)
    own = {**state.get("_parameters", {}), **state.get("_buffers", {})}
    hidden = state.get("_non_persistent_buffers_set", ())
    tensors = {prefix + name: x for name, x in own.items() if isinstance(x, Tensor) and name not in hidden}
    for name, child in state.get("_modules", {}).items():
        if isinstance(child, StandIn):
            tensors |= state_dict(child, f"{prefix}{name}.")
    for name, stored in state.get("__codegen__", {}).items():  # e3nn keeps its coupling coefficients in TorchScript
        script = stored[-1] if isinstance(stored, tuple) else stored
        if script.startswith(b"PK"):
            tensors |= {
                f"{prefix}{name}.{key}": x for key, x in vars(unpickle(script)).items() if isinstance(x, Tensor)
            }
    return tensors
