"""The processes that ``torchrun`` starts for one fit.

Every rank runs the same optimiser on its share of the data, and they meet in the functions below, which all must call
in the same order. Outside ``together()``, or in a single process, these functions just do the work.
"""

from __future__ import annotations

import atexit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch.distributed as dist
from torch import Tensor

from ffengine.parsers.errors import FFEngineError

T = TypeVar("T")

PATIENCE = timedelta(days=1)  # for a slower rank; one that has died is noticed at once

_group: Any = None  # ours for the life of the process
_joined = False


class RankLost(ConnectionError):
    """Not an ``FFEngineError``, which optimisers take for a bad step."""


def launched() -> bool:
    """Whether this is one of several ranks."""
    global _group
    if _group is None and dist.is_available():
        if dist.is_initialized():
            _group = dist.new_group(backend="gloo", timeout=PATIENCE)
        elif dist.is_torchelastic_launched():
            dist.init_process_group("gloo", timeout=PATIENCE)
            _group = dist.group.WORLD
    return _group is not None and _group.size() > 1


@atexit.register
def _leave() -> None:
    """End Gloo's threads while Python still runs: one that frees a tensor after that aborts the process."""
    global _group
    if _group is not None and dist.is_initialized():
        dist.destroy_process_group(_group)
    _group = None


@contextmanager
def _joining(joined: bool) -> Iterator[None]:
    global _joined
    before, _joined = _joined, joined
    try:
        yield
    finally:
        _joined = before


def together() -> Any:
    return _joining(launched())


def alone() -> Any:
    return _joining(False)


def size() -> int:
    return _group.size() if _joined else 1


def rank() -> int:
    return _group.rank() if _joined else 0


def is_leader() -> bool:
    """The leader prints, and reads and writes the output folder."""
    return _group is None or _group.rank() == 0


def share(costs: Sequence[float] | np.ndarray) -> slice:
    """This rank's run of some items, with about its share of their cost."""
    middles = np.cumsum(costs) - np.divide(costs, 2)
    return slice(*np.searchsorted(middles, np.sum(costs) * np.array([rank(), rank() + 1]) / size()).tolist())


def gathered(work: Callable[[], T]) -> list[T]:
    """What ``work`` gives on each rank. If it raises an ``FFEngineError`` on any, every rank does."""
    if not _joined:
        return [work()]
    outcomes: list[Any] = [None] * size()
    try:
        own: tuple[Any, str | None] = work(), None
    except FFEngineError as error:
        own = None, str(error)
    _meet(dist.all_gather_object, outcomes, own)
    for _, message in outcomes:
        if message is not None:
            raise FFEngineError(message)
    return [result for result, _ in outcomes]


def checked(work: Callable[[], T]) -> T:
    """What ``work`` gives here, provided that it succeeds everywhere."""
    own: list[T] = []
    gathered(lambda: own.append(work()))
    return own[0]


def joined(work: Callable[[], list[T]]) -> list[T]:
    """Every rank's list, end to end."""
    return [item for items in gathered(work) for item in items]


def from_leader(work: Callable[[], T]) -> T:
    """Only the leader does the work, and by itself."""

    leads = rank() == 0

    def lead() -> Any:
        with alone():
            return work() if leads else None

    return gathered(lead)[0]


def total(values: Tensor) -> Tensor:
    """The sum over ranks, in place."""
    if _joined:
        _meet(dist.all_reduce, values)
    return values


def _meet(collective: Callable[..., Any], *arguments: Any) -> None:
    try:
        collective(*arguments, group=_group)
    except RuntimeError as error:
        raise RankLost("another rank has stopped. Run the same command again to resume from the checkpoint.") from error
