"""Notes how a command leaves each file that it edits, so that a later edit can be told to be someone else's.

Closing a file does not stop for the supervisor. So when the command next stops, its descriptors are looked at.
"""

import os
import time
from collections.abc import Callable, Iterable
from typing import Final

from longpole.model.accesses import Fingerprint, fingerprint

_MOST_SHARE_OF_TIME: Final = 0.05  # A database may stay open for a million calls.


class Edits:
    def __init__(self) -> None:
        self.left: dict[bytes, Fingerprint] = {}
        self.unfinished: dict[
            bytes, int
        ] = {}  # With the thread whose call has yet to be carried out, or zero.
        self.thread = 0  # The one whose call is being noted.
        self._next_look = 0.0

    def begin(self, path: bytes) -> None:
        self.left.pop(path, None)
        self.unfinished[path] = self.thread

    def look(self, stopped: int, threads: Callable[[], Iterable[int]]) -> None:
        """`stopped` has stopped again, or ended. `threads` gives all those of the command."""
        unfinished = self.unfinished
        unfinished.update({path: 0 for path, thread in unfinished.items() if thread == stopped})
        if (began := time.monotonic()) < self._next_look:
            return
        held = {inode for thread in threads() for inode in _open_inodes(thread)}
        for path in [path for path, thread in unfinished.items() if not thread]:
            try:
                if (status := os.stat(path)).st_ino in held:
                    continue
                self.left[path] = fingerprint(status)
            except OSError:
                pass
            del unfinished[path]
        self._next_look = began + (time.monotonic() - began) / _MOST_SHARE_OF_TIME


def _open_inodes(thread: int) -> Iterable[int]:
    try:
        descriptors = os.listdir(f"/proc/{thread}/fd")
    except OSError:
        return
    for descriptor in descriptors:
        try:
            yield os.stat(f"/proc/{thread}/fd/{descriptor}").st_ino
        except OSError:
            pass
