"""How CPU kernels are compiled, and how arrays cross between them and torch."""

import hashlib
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor


class Kernel:
    def __init__(self, function: Callable[..., Any]):
        self.function = function

    @cached_property
    def compiled(self) -> Any:
        import numba  # it takes longer to load than a force field, and exporting one needs none of it

        self.function.__qualname__ = f"{self.function.__name__}_{self.digest}"  # names the cache file
        flags = {"contract", "reassoc", "arcp"}
        return numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=flags)(self.function)

    @cached_property
    def digest(self) -> str:
        """Of the source, constants and other kernels that are compiled into this one.

        Numba watches only the function's own file, so after an update it would run stale code from any other.
        """
        names, scope = self.function.__code__.co_names, self.function.__globals__
        used, files = [scope.get(name) for name in names], [scope["__file__"]]
        for module in [x for x in used if isinstance(x, ModuleType) and x.__name__.startswith(("ffengine", "xnn_ml"))]:
            used, files = used + [vars(module).get(name) for name in names], [*files, module.__file__]
        parts = [Path(file).read_bytes() for file in files]
        parts += [x.digest.encode() for x in used if isinstance(x, Kernel) and x is not self]
        parts += [np.asarray(x).tobytes() for x in used if isinstance(x, int | float | np.ndarray)]
        return hashlib.sha256(b"".join(parts)).hexdigest()[:12]

    def __call__(self, *args: Any) -> Any:
        return self.compiled(*args)

    @property
    def _numba_type_(self) -> Any:
        """Lets one kernel call another."""
        return self.compiled._numba_type_


def kernel(function: Callable[..., Any]) -> Kernel:
    """Compile with Numba on first use and cache on disk. Sums may be reordered; NaN and infinity stay visible."""
    return Kernel(function)


def to_array(tensor: Tensor) -> np.ndarray:
    """A float tensor's values as the contiguous float64 array that kernels take.

    Each copy from a GPU waits for it, so the copy stays with the tensor until that changes.
    """
    if tensor.is_cpu or tensor.is_inference():
        return np.ascontiguousarray(tensor.numpy(force=True), dtype=np.float64)
    if vars(tensor).get("_on_host", [None])[0] != tensor._version:
        vars(tensor)["_on_host"] = tensor._version, to_array(tensor.detach().cpu())
    return vars(tensor)["_on_host"][1]


def to_tensor(array: np.ndarray, like: Tensor) -> Tensor:
    """An array on the device of ``like``, keeping its own dtype."""
    tensor = torch.from_numpy(array)
    return tensor if like.is_cpu else tensor.to(like.device)
