"""Durations that machines share, so that a fresh one plans well."""

import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, Final

from longpole.files.packing import digest_of
from longpole.planning.costs import Timing
from longpole.secrets.values import SECRETS
from longpole.store.history import MOST_TASKS
from longpole.store.remote.connection import RemoteConnection, RemoteGone
from longpole.store.remote.sealing import Damaged, Unsigned

_LARGEST_FIGURE: Final = 2**53


class SharedHistory:
    def __init__(self, connection: RemoteConnection, pipeline: str) -> None:
        self._connection = connection
        self._name = f"history/{digest_of(os.path.basename(pipeline)).hex()}"

    def timings(self) -> dict[str, Timing]:
        with suppress(RemoteGone, Unsigned):
            try:
                if (sealed := self._connection.read(self._name)) is not None:
                    return _timings(self._connection.sealer.open(self._name, sealed))
            except Damaged:
                self._connection.tell("has damaged entries, which are ignored")
        return {}

    def add(self, timings: Mapping[str, Timing]) -> None:
        """Two writers at once may lose each other's news, which costs only an estimate."""
        if SECRETS.reached_call_key:  # History knows a call by a digest of its arguments.
            return
        known = self.timings()
        if any(known.get(name) != timing for name, timing in timings.items()):
            kept = (item for item in known.items() if item[0] not in timings)
            merged = {**timings, **dict(islice(kept, MOST_TASKS))}
            with suppress(RemoteGone):
                self._connection.write(self._name, self._connection.sealer.seal(self._name, merged))


def _timings(data: Any) -> dict[str, Timing]:
    try:
        timings = {str(name): Timing(*fields) for name, fields in data.items()}
        for timing in timings.values():
            optional = (each or 0 for each in timing if not isinstance(each, bytes))
            if not all(0 <= each < _LARGEST_FIGURE for each in (timing.median, timing.spread, *optional)):
                raise Damaged
    except (AttributeError, TypeError):
        raise Damaged from None
    return timings
