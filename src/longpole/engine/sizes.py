"""A quick guess at the memory that a value holds."""

from itertools import islice
from sys import getsizeof
from typing import Any, Final

DEFAULT_BUDGET: Final = 256 * 2**20  # For the values that a run holds.

_PLAIN_SIZEOF: Final[object] = object.__sizeof__
_SAMPLE: Final = 6
_DEPTH: Final = 3


def size_of(value: Any, depth: int = _DEPTH) -> int:
    """Bytes. Containers and plain objects are judged by their first few members."""
    kind = type(value)
    if kind in (bytes, str, int, float, bytearray):
        return getsizeof(value)
    try:
        if hasattr(kind, "nbytes"):  # NumPy, Arrow and the like, whose views `getsizeof` takes to be empty.
            return int(value.nbytes)
        if hasattr(kind, "estimated_size"):  # Polars.
            return int(value.estimated_size())
        own = getsizeof(value)  # This is right for pandas.
        if isinstance(value, dict):
            members: Any = value.values()
        elif isinstance(value, list | tuple | set | frozenset):
            members = value
        elif kind.__sizeof__ is _PLAIN_SIZEOF:
            members = getattr(value, "__dict__", {}).values()
        else:
            return own
        if not depth or not (sample := list(islice(members, _SAMPLE))):
            return own
        return own + sum([size_of(member, depth - 1) for member in sample]) * len(members) // len(sample)
    except Exception:  # A guess is not worth failing a task for.
        return 0
