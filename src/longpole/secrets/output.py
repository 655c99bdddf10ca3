"""Masks one task's output, which arrives in pieces that end in a newline."""

import os
from typing import Final

from longpole.secrets.values import SecretValues, Spellings

ADD_MASK: Final = b"::add-mask::"
# A line this long may have been broken by the reader, with a newline that the task never wrote.
_BROKEN_LINE: Final = 60 << 10


class OutputMask:
    """Holds back lines that end in the start of a secret, until the next piece shows whether it goes on."""

    def __init__(self, secrets: SecretValues) -> None:
        self._secrets = secrets
        self._held = b""

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def feed(self, lines: bytes) -> bytes:
        """The whole lines that are safe to show now, if any."""
        learn_masks(self._secrets, lines)
        secrets = self._secrets.all
        lines = secrets.mask_bytes(self._held + lines)
        if (line_start := lines.rfind(b"\n", 0, -1) + 1) < len(lines) - _BROKEN_LINE:
            # The start of a secret moves to the next piece, and the break comes before it.
            cut = max(_unfinished_at(lines[:-1], secrets), line_start + 1)
            self._held = lines[cut:-1]
            return lines[:cut] + b"\n"
        cut = lines.rfind(b"\n", 0, _unfinished_at(lines, secrets)) + 1
        self._held = lines[cut:]
        return lines[:cut]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held if held.endswith(b"\n") or not held else held + b"\n"


def learn_masks(secrets: SecretValues, lines: bytes) -> None:
    """The rest of a line after `::add-mask::` is a secret, as in GitHub Actions."""
    if ADD_MASK not in lines:
        return
    before, *rests = lines.split(ADD_MASK)
    for rest in rests:
        text = rest.partition(b"\n")[0]
        # `set -x` shows the line as echo '::add-mask::text' just before it is printed.
        secrets.add(os.fsdecode(text.removesuffix(b"'") if before.endswith(b"'") else text))
        before = rest


def _unfinished_at(data: bytes, secrets: Spellings) -> int:
    """Where the earliest secret begins that the data ends in the middle of, or else the data's length."""
    earliest = len(data)
    for spelling in secrets.each:
        at = max(len(data) - len(spelling), -1)
        while 0 <= (at := data.find(spelling[:1], at + 1)) < earliest:
            if spelling.startswith(data[at:]):
                earliest = at
    return earliest
