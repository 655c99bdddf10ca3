"""Learns the secrets that appear during a run, and keeps them out of each task's output."""

import os
from collections.abc import Callable
from typing import IO, Final

from longpole.executors.protocol import Attempt, Execution
from longpole.model.program import Program
from longpole.secrets.output import ADD_MASK, OutputMask, learn_masks
from longpole.secrets.values import SECRETS

_MOST_BYTES_IN_MEMORY: Final = 1 << 20
_PIECE_BYTES: Final = 1 << 16


class Masking:
    """Each attempt's methods are called on its own thread. `show` passes on masked lines."""

    def __init__(self, program: Program, show: Callable[[Attempt, bytes], None]) -> None:
        self._program = program
        self._show = show
        self._masks: dict[Attempt, OutputMask] = {}  # Of attempts with lines that are held back.
        # A task whose value is a secret may print it before it is known, so all its output waits.
        self._waiting: dict[Attempt, IO[bytes]] = {}

    def begin(self, attempt: Attempt) -> None:
        if attempt.job.is_command:
            self._program.secrets.learn(attempt.job.command(attempt.name, attempt.host.values).env)
        if self._program.has_secret_values and self._program.secret_uses(attempt.task):
            from tempfile import SpooledTemporaryFile

            self._waiting[attempt] = SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115

    def output(self, attempt: Attempt, lines: bytes) -> None:
        if waiting := self._waiting.get(attempt):
            learn_masks(SECRETS, lines)
            waiting.write(lines)
        elif SECRETS.all.each or ADD_MASK in lines:
            mask = self._masks.pop(attempt, None) or OutputMask(SECRETS)
            if safe := mask.feed(lines):
                self._show(attempt, safe)
            if mask.is_holding:
                self._masks[attempt] = mask
        else:
            self._show(attempt, lines)

    def finish(self, attempt: Attempt, execution: Execution) -> None:
        if self._program.has_secret_values:
            self._program.learn_value(attempt.task, execution.value)
        if attempt.job.is_command and execution.value:
            learn_masks(SECRETS, os.fsencode(execution.value))
        if self._waiting and (waiting := self._waiting.pop(attempt, None)):
            with waiting:
                waiting.seek(0)
                while lines := waiting.read(_PIECE_BYTES) + waiting.readline():
                    self.output(attempt, lines)
        if self._masks and (mask := self._masks.pop(attempt, None)):
            self._show(attempt, mask.flush())
        if execution.error is not None:
            SECRETS.mask_error(execution.error)

    def close(self) -> None:
        """Processes in the background may have written since their attempts ended."""
        while self._masks:
            attempt, mask = self._masks.popitem()
            self._show(attempt, mask.flush())
