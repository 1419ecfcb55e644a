"""The state of torch and NumPy in which long runs compute."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits


@contextmanager
def computing() -> Iterator[None]:
    """With gradients on, and with one thread for NumPy's and SciPy's linear algebra. After each small product, their
    other threads would spin on the cores that the kernels need, which halves the speed of a fit."""
    with torch.inference_mode(False), torch.enable_grad(), threadpool_limits(1, user_api="blas"):
        yield
