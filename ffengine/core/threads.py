"""Compiled loops on several cores. They use as many threads as torch does, and share its OpenMP pool."""

from __future__ import annotations

import os
import threading
import time
from functools import cache, cached_property
from types import FunctionType
from typing import Any

import numpy as np
import torch

from ffengine.core.compiled import Kernel, kernel

LEAST_PAIRS = 20_000  # that are worth a thread
LATE = 1e-3  # s; a thread that takes this long to start is waiting for a core

_ANSWERS, _alone_until = np.zeros(1), 0.0
_pool = threading.Lock()  # whoever finds it taken works alone
if hasattr(os, "register_at_fork"):  # OpenMP's threads do not survive a fork
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))


class Team:
    """``with Team(items, least) as n_parts`` gives the number of threads that get at least ``least`` items each.

    That is None rather than one, because Numba compiles no branch that an argument's being None rules out.
    """

    def __init__(self, items: int, least: int):
        self._size = items // least

    def __enter__(self) -> int | None:
        if self._size > 1 and (threads := torch.get_num_threads()) > 1 and _pool.acquire(blocking=False):
            numba = _started_numba()
            self._size = min(self._size, threads, numba.config.NUMBA_NUM_THREADS)
            _staff(numba, self._size)
            return self._size
        self._size = 0
        return None

    def __exit__(self, *error: object) -> None:
        if self._size:
            _pool.release()


def _staff(numba: Any, n_parts: int) -> None:
    """Give each part a thread, or all parts one thread while other programs hold the cores.

    Threads that wait for one that is not running make a step many times slower. The parts, and so the results, are
    the same either way.
    """
    global _alone_until
    began = time.perf_counter()
    if began > _alone_until:
        numba.set_num_threads(n_parts)
        _roll_call(n_parts, (_ANSWERS,))
        if (delay := time.perf_counter() - began) < LATE:
            return
        _alone_until = began + min(100 * delay, 1.0)
    numba.set_num_threads(1)


@cache
def _started_numba() -> Any:
    import numba

    threads = torch.get_num_threads()
    numba.get_num_threads()  # starts Numba's pool, which resets OpenMP's thread count
    torch.set_num_threads(threads)
    return numba


class InParts(Kernel):
    """Of a kernel ``(part, n_parts, *arguments)``, the kernel ``(n_parts, arguments)`` that runs all parts at once.

    The arguments are arrays and numbers. Call it inside a ``Team``; from Python, ``n_parts`` may be None.
    """

    def __init__(self, one_part: Kernel):
        super().__init__(one_part.function)
        self._one_part = one_part

    @cached_property
    def compiled(self) -> Any:
        """A copy of ``_all_parts`` that Numba caches under the kernel's own name and file."""
        numba, source = _started_numba(), self.function.__code__
        code = _all_parts.__code__.replace(co_filename=source.co_filename, co_firstlineno=source.co_firstlineno)
        names = {"__name__": self.function.__module__, "np": np, "_prange": numba.prange, "_one_part": self._one_part}
        copy = FunctionType(code, names)
        copy.__qualname__ = f"{source.co_name}_in_parts_{self.digest}"
        return numba.njit(cache=True, nogil=True, parallel=True)(copy)

    def __call__(self, *args: Any) -> None:
        n_parts, arguments = args
        return self._one_part(0, 1, *arguments) if n_parts is None else self.compiled(n_parts, arguments)


_prange: Any = None  # each copy of ``_all_parts`` has its own
_one_part: Any = None


def _all_parts(n_parts: int, arguments: tuple[Any, ...]) -> None:
    for part in _prange(n_parts):
        _one_part(np.int64(part), n_parts, *arguments)


@InParts
@kernel
def _roll_call(part: int, n_parts: int, answers: np.ndarray) -> None:
    answers[0] = part


def summed(parts: np.ndarray) -> np.ndarray:
    """The sum of what each part has added to its own array."""
    return parts[0] if len(parts) == 1 else parts.sum(0)


@kernel
def share_of(row_starts: np.ndarray, part: int, n_parts: int) -> range:
    """The rows of one part, such that all parts have about as many entries."""
    n_rows, first, end = len(row_starts) - 1, 0, 0
    while end < n_rows and (part == n_parts - 1 or row_starts[end] * n_parts < row_starts[n_rows] * (part + 1)):
        first += row_starts[end] * n_parts < row_starts[n_rows] * part
        end += 1
    return range(first, end)
