"""How CPU kernels are compiled, and how arrays cross between them and torch."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile with Numba on first use and cache on disk. Sums may be reordered; NaN and infinity stay visible."""
    return numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "arcp"})(function)


def to_array(tensor: Tensor) -> np.ndarray:
    """A float tensor's values as the contiguous float64 array that kernels take."""
    return np.ascontiguousarray(tensor.numpy(force=True), dtype=np.float64)


def to_tensor(array: np.ndarray, like: Tensor) -> Tensor:
    """An array on the device of ``like``, keeping its own dtype."""
    tensor = torch.from_numpy(array)
    return tensor if like.is_cpu else tensor.to(like.device)
