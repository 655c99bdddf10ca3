"""What an attempt was seen to do. An executor reports it, and the cache decides which of it matters."""

from collections.abc import Mapping, Set
from types import MappingProxyType
from typing import NamedTuple


class Accesses(NamedTuple):
    """Paths are absolute and spelt as the task spelt them, so a link on the way is not resolved."""

    read: Set[str] = frozenset()  # Opened for reading before any write, whether or not they exist.
    examined: Set[str] = frozenset()  # Only asked about, as by `stat`, whether or not they exist.
    executed: Set[str] = frozenset()  # Programs, and their interpreters.
    listed: Set[str] = frozenset()  # Folders.
    replaced: Set[str] = frozenset()  # Created, truncated or renamed onto.
    edited: Set[str] = frozenset()  # Opened for writing in a way that keeps what was there.
    removed: Set[str] = frozenset()
    # What a Python call read from the environment. None stands for a variable that was not set.
    variables: Mapping[str, str | None] = MappingProxyType({})
    connected: bool = False  # It opened a connection, so running it twice may not be harmless.
    unseen: str | None = None  # Why the above may be incomplete.
