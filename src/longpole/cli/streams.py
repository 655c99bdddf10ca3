"""The standard streams of the command: safe from secrets, and never a reason to fail or hang."""

import io
import os
import select
import signal
import sys
import threading
import time
from typing import Final

from longpole.secrets.values import SECRETS

_PATIENCE_MILLISECONDS: Final = 1000
_POLL_SECONDS: Final = 0.1


def open_closed_streams() -> None:
    """After `>&-`, the next file to be opened would get the stream's number, and all that is printed."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            discard(descriptor)
            setattr(sys, name, open(descriptor, "w" if descriptor else "r", errors="replace", closefd=False))  # noqa: SIM115


def mask_secrets() -> None:
    """Covers all that is printed, since a secret may be part of any name, path or message."""
    for name in ("stdout", "stderr"):
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            setattr(sys, name, _Masked(stream))


class _Masked(io.TextIOWrapper):
    def __init__(self, stream: io.TextIOWrapper) -> None:
        self._stream = stream  # Letting go of it would close the buffer.
        super().__init__(
            stream.buffer, stream.encoding, stream.errors, None, stream.line_buffering, stream.write_through
        )

    def write(self, text: str) -> int:
        super().write(SECRETS.long.mask(text))
        return len(text)


def discard_output_once_stalled() -> None:
    """From now on, a reader that has stopped reading loses the rest, so that a stopping run can end.

    It must be called on the main thread.
    """
    signal.signal(signal.SIGURG, lambda *_: None)
    threading.Thread(target=_watch_readers, name="longpole-readers", daemon=True).start()


def _watch_readers() -> None:
    while True:
        for descriptor in (1, 2):
            poll = select.poll()
            poll.register(descriptor, select.POLLOUT)
            if not poll.poll(_PATIENCE_MILLISECONDS):
                discard(descriptor)
                for (
                    thread
                ) in threading.enumerate():  # A write that is interrupted starts again, and succeeds.
                    if thread.ident and thread.is_alive():
                        signal.pthread_kill(thread.ident, signal.SIGURG)
        time.sleep(_POLL_SECONDS)


def discard(descriptor: int) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    if nowhere != descriptor:
        os.dup2(nowhere, descriptor)
        os.close(nowhere)
    os.set_inheritable(descriptor, True)
