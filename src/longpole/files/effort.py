"""Limits on reading the disk, set by the caller for its own thread.

Walks and hashes report their work here, so one that takes long can be given up at any point.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Final

# Work is counted in bytes to hash. Looking at a file costs about as much as this many.
FILE_COST: Final = 5 << 10
_A_MILLISECOND: Final = 1 << 20


class TooSlow(Exception):
    """Work under `Quickly` would take long. It is to be done again where it holds nothing up."""


class Interrupted(Exception):
    """Work under `Until` was given up."""


class _Limit:
    def spend(self, work: int) -> None:
        raise NotImplementedError

    def __enter__(self) -> None:
        self._outer = _limit.set(self)

    def __exit__(self, *_: object) -> None:
        _limit.reset(self._outer)


class Quickly(_Limit):
    """Allows about a millisecond's work."""

    _left = _A_MILLISECOND

    def spend(self, work: int) -> None:
        self._left -= work
        if self._left < 0:
            raise TooSlow


class Briefly(Quickly):
    """Allows about a fifth of a second's work, over all the times that it is entered."""

    _left = 200 * _A_MILLISECOND


class Until(_Limit):
    def __init__(self, is_stopped: Callable[[], object]) -> None:
        self._is_stopped = is_stopped

    def spend(self, work: int) -> None:
        if self._is_stopped():
            raise Interrupted


_limit: ContextVar[_Limit | None] = ContextVar("limit", default=None)


def spend(work: int) -> None:
    """Called before the work is done."""
    if limit := _limit.get():
        limit.spend(work)


def slow() -> None:
    """What follows is too slow for `Quickly`."""
    spend(_A_MILLISECOND + 1)
