"""Lends the terminal to an interactive command, as a shell does to a foreground job."""

import os
import signal
import termios
import time
from typing import Any


class Terminal:
    """Raises `OSError` if the runner has no controlling terminal."""

    def __init__(self) -> None:
        self._descriptor = os.open("/dev/tty", os.O_RDWR)
        self._own_modes = self._modes()
        self._lent = False

    def lend(self, group: int, modes: list[Any] | None = None) -> None:
        """A runner that is itself in the background has nothing to lend."""
        try:
            if os.tcgetpgrp(self._descriptor) == os.getpgrp():
                self._lent = True
                self._hand_to(group, modes)
            os.killpg(group, signal.SIGCONT)  # It was stopped if it reached for the terminal too soon.
        except OSError:
            pass  # The command has ended, or the terminal has hung up.

    def suspend(self, group: int, cause: int) -> None:
        """The command was stopped, as by Ctrl-Z. The runner follows, so the user's shell can resume both."""
        modes = None
        if not self._lent or cause not in (signal.SIGTTIN, signal.SIGTTOU):
            modes = self._modes() if self._lent else None
            self._take_back()
            os.killpg(0, signal.SIGTSTP)
            time.sleep(0.1)  # Another thread may be the one to act on the signal.
        self.lend(group, modes)

    def close(self) -> None:
        self._take_back()
        os.close(self._descriptor)

    def _modes(self) -> list[Any] | None:
        try:
            return termios.tcgetattr(self._descriptor)
        except termios.error:
            return None

    def _take_back(self) -> None:
        if self._lent:
            self._lent = False
            self._hand_to(os.getpgrp(), self._own_modes)

    def _hand_to(self, group: int, modes: list[Any] | None) -> None:
        # From the background, these calls would stop the runner unless the signal is blocked.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
        try:
            os.tcsetpgrp(self._descriptor, group)
            if modes is not None:
                termios.tcsetattr(self._descriptor, termios.TCSANOW, modes)
        except (OSError, termios.error):
            pass  # As in `lend`.
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
