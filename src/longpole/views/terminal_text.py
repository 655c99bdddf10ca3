"""Text that is safe to put on a terminal or in a log, and its colours."""

import os
from typing import Final, TextIO

BOLD: Final = "1"
DIM: Final = "2"
RED: Final = "31"
GREEN: Final = "32"
YELLOW: Final = "33"


def printable(text: object) -> str:
    """One line in which control characters are spelled out, so that they cannot drive a terminal."""
    plain = str(text)
    if plain.isprintable():
        return plain
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in plain)


def visible_lines(output: str) -> list[str]:
    """The lines that a terminal would be left showing, without colours."""
    import re

    text = re.sub(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)", "", output).rstrip()
    lines = text.split("\n") if text else []
    return [printable(line.rstrip("\r").rpartition("\r")[2].expandtabs()) for line in lines]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def is_capable_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


class Paint:
    """Colours text if the stream is a terminal and `NO_COLOR` is not set."""

    def __init__(self, stream: TextIO) -> None:
        self.enabled = not os.environ.get("NO_COLOR") and is_capable_terminal(stream)

    def __call__(self, text: str, style: str) -> str:
        # The leading reset ends any colour that a task left on.
        return f"\x1b[0;{style}m{text}\x1b[0m" if self.enabled else text
