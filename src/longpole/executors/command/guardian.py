"""Kills a run's processes if the runner dies without the chance to do so.

The guardian is a shell in a session of its own, asleep on a pipe that only the runner holds. It costs nothing
until that pipe closes. Then it runs `process_table` on the run's mark and on the leaders listed in a shared,
unlinked file. On Linux the mark covers the moment between starting a process and listing it.
"""

import os
import signal
import sys
from itertools import count
from typing import Final

from longpole.executors.command import process_table, spawn

# The list of leaders arrives as standard output, the one spare descriptor that is sure to be passed on.
_SCRIPT: Final = 'exec 2>/dev/null; trap "" HUP INT TERM; read _; exec "$@" <&1 >&2'
_SLOT_BYTES: Final = 12
_EMPTY_SLOT: Final = b" " * _SLOT_BYTES

_lifelines: set[int] = set()


def _drop_lifelines() -> None:
    """A fork of the runner must not keep the guardian waiting."""
    while _lifelines:
        os.close(_lifelines.pop())


os.register_at_fork(after_in_child=_drop_lifelines)


def _unlinked_file() -> int:
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        return os.memfd_create("longpole-leaders")
    import tempfile

    descriptor, path = tempfile.mkstemp()
    os.unlink(path)
    return descriptor


class Guardian:
    def __init__(self, mark: bytes) -> None:
        self._free_slots: list[int] = []
        self._new_slots = count(0, _SLOT_BYTES)
        opened = [_unlinked_file()]
        try:
            opened += os.pipe()
            self._leaders, asleep_on, self._lifeline = opened
            sweep = [sys.executable, "-I", "-S", process_table.__file__, mark.decode()]
            self.pid = spawn.start_helper(
                ["/bin/sh", "-c", _SCRIPT, "longpole-guardian", *sweep],
                # Unmarked, so that an enclosing run's guardian leaves this one to finish its work.
                {name: value for name, value in os.environb.items() if name.startswith((b"LD_", b"DYLD_"))},
                (asleep_on, self._leaders, None),
            )
        except OSError:
            for descriptor in opened:
                os.close(descriptor)
            raise
        os.close(asleep_on)
        _lifelines.add(self._lifeline)

    def watch(self, leader: int) -> int:
        """Returns the slot to pass to `forget`."""
        try:
            slot = self._free_slots.pop()
        except IndexError:
            slot = next(self._new_slots)
        os.pwrite(self._leaders, b"%*d" % (_SLOT_BYTES, leader), slot)
        return slot

    def forget(self, slot: int) -> None:
        os.pwrite(self._leaders, _EMPTY_SLOT, slot)
        self._free_slots.append(slot)

    def close(self) -> None:
        try:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
        except (ProcessLookupError, ChildProcessError):
            pass  # The host program reaps every child.
        _lifelines.discard(self._lifeline)
        os.close(self._lifeline)
        os.close(self._leaders)
