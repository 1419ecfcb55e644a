"""How CPU kernels are compiled, and how arrays cross between them and torch."""

from collections.abc import Callable
from functools import cached_property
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

        flags = {"contract", "reassoc", "arcp"}
        return numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=flags)(self.function)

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
