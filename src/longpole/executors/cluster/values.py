"""Results that stay on workers, as the engine sees them, and the coordinator's copies."""

import asyncio
import os
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from typing import Any

from longpole.core.units import format_size
from longpole.executors.cluster.requests import DaskValue
from longpole.executors.protocol import Remote


class Copies:
    """Keeps copies of results, in a file with no name if there is a folder for it, and otherwise in memory."""

    def __init__(self, folder: str | None) -> None:
        self._size = 0
        self._file = None
        with suppress(OSError):
            self._file = tempfile.TemporaryFile(dir=folder) if folder else None  # noqa: SIM115

    def keep(self, data: bytes) -> Callable[[], bytes]:
        """Returns the way to read it back."""
        file, start, size = self._file, self._size, len(data)
        with suppress(OSError):  # The disk is full.
            if file and os.pwrite(file.fileno(), data, start) == size:
                self._size += size
                return lambda: os.pread(file.fileno(), size, start)
        return lambda: data

    def close(self) -> None:
        if self._file:
            self._file.close()


class RemoteValue(Remote):
    """What the engine holds in place of a result. The workers drop the result when the engine drops this."""

    def __init__(
        self, held: DaskValue, fetch: Callable[[DaskValue], Any], loop: asyncio.AbstractEventLoop
    ) -> None:
        self.held = held
        self._fetch = fetch
        self._loop = loop

    @property
    def nbytes(self) -> int:
        return self.held.size

    def fetch(self) -> Any:
        return self._fetch(self.held)

    def identity(self) -> object:
        held = self.held
        # Tokens mean something only in this run, so a pickle with tokens says too little.
        return self.fetch() if held.read_copy or held.tokens else ("pickle", held.digest)

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.held.read_copy:
            size = format_size(self.held.size)
            raise pickle.PicklingError(
                f"it is {size}, and stays on the cluster unless its task says cache=True"
            )
        return next, (iter([self.fetch()]),)

    def __repr__(self) -> str:
        return f"<the value of '{self.held.name}', on the cluster>"

    def __del__(self) -> None:
        try:
            self._loop.call_soon_threadsafe(self.held.release)
        except RuntimeError:  # The run is over, and the connection with it.
            pass


def localise(value: Any, fetch: Callable[[RemoteValue], Any], seen: dict[int, Any] | None = None) -> Any:
    """The value with each remote one inside it brought here. Merges and returned containers put them there."""
    if not isinstance(value, RemoteValue | list | tuple | dict):
        return value
    seen = {} if seen is None else seen
    if id(value) in seen:
        return seen[id(value)]
    seen[id(value)] = local = value
    if isinstance(value, RemoteValue):
        local = fetch(value)
    else:
        members = list(value.values() if isinstance(value, dict) else value)
        brought = [localise(member, fetch, seen) for member in members]
        if any(after is not before for after, before in zip(brought, members, strict=True)):
            if isinstance(value, tuple):
                local = getattr(value, "_make", type(value))(brought)
            else:
                local = copy(value)
                for key, member in zip(
                    value if isinstance(value, dict) else range(len(value)), brought, strict=True
                ):
                    local[key] = member
    seen[id(value)] = local
    return local
