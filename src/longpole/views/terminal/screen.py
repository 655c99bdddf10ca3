"""A terminal with a few lines at the bottom that are redrawn while everything else scrolls above them.

The cursor rests on a blank line above those lines, and erasing them is "clear from here down". So a resize, an
echoed key or a write from another process can never make a redraw erase output. The cursor is never hidden and
no mode is set, so even `kill -9` leaves nothing to restore.
"""

import os
import sys
from collections.abc import Iterable, Sequence
from threading import RLock
from typing import Any, Final, TextIO

from longpole.views.terminal.streams import ERR, Streams

_ERASE: Final = b"\r\x1b[J"
_MOST_PENDING_BYTES: Final = 256 * 1024


class Screen(Streams):
    """Both streams must be the one terminal. While a frame shows, writes wait for the next `draw`."""

    def __init__(self, out: TextIO, err: TextIO) -> None:
        super().__init__(out, err)
        self._lock = RLock()
        self._frame = b""  # What is on the screen.
        self._pending = bytearray()
        self._mid_line = False  # The user's `print` has left a line unfinished.
        self._closed = False
        self._stand_ins = {
            name: _StandIn(self, file)
            for name, file in (("stdout", sys.stdout), ("stderr", sys.stderr))
            if file is not None and file.isatty()
        }
        for name, stand_in in self._stand_ins.items():
            setattr(sys, name, stand_in)

    def size(self) -> os.terminal_size:
        columns, lines = os.get_terminal_size(self.files[ERR].fileno())
        return os.terminal_size((columns or 80, lines or 24))

    def draw(self, lines: Sequence[str]) -> None:
        """Each line must be narrower than the terminal."""
        frame = self.encode(ERR, "".join(f"\n{line}" for line in lines) + f"\r\x1b[{len(lines)}A")
        with self._lock:
            is_free = not (self._closed or self._held or self._mid_line) and self._in_foreground()
            self._show(frame if is_free else b"")

    def print(self, file: TextIO, text: str) -> int:
        """Writes the user's own text above the frame."""
        with self._lock:
            self._show(b"")
            written = file.write(text)
            if text:
                self._mid_line = not text.endswith("\n")
            return written

    def hold(self) -> None:
        with self._lock:
            self._show(b"")
            super().hold()

    def release(self) -> None:
        with self._lock:
            super().release()

    def close(self) -> None:
        for name, stand_in in self._stand_ins.items():
            if getattr(sys, name) is stand_in:
                setattr(sys, name, stand_in.file)
        with self._lock:
            self._closed = True
            self._show(b"")
            super().close()

    def _send(self, channel: int, data: bytes) -> None:
        with self._lock:
            if not self._frame:
                self._mid_line = False
                super()._send(channel, data)
                return
            self._pending += data
            if len(self._pending) > _MOST_PENDING_BYTES:
                self._show(self._frame)

    def _show(self, frame: bytes) -> None:
        if frame != self._frame or self._pending:
            update = b"".join((_ERASE if self._frame else b"", self._pending, frame))
            self._frame = frame
            self._pending.clear()
            super()._send(ERR, update)

    def _in_foreground(self) -> bool:
        """False after `longpole run &`, when the shell's prompt has the bottom of the screen."""
        try:
            return os.tcgetpgrp(self.files[ERR].fileno()) == os.getpgrp()
        except (OSError, AttributeError):  # It is not the controlling terminal, or there is no job control.
            return True


class _StandIn:
    """Takes the place of `sys.stdout` or `sys.stderr`, so that a Python task's `print` is not drawn over."""

    def __init__(self, screen: Screen, file: TextIO) -> None:
        self._screen = screen
        self.file = file

    def write(self, text: str) -> int:
        return self._screen.print(self.file, text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.file, name)
