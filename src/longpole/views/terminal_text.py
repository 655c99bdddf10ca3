"""Text that is safe to put on a terminal or in a log, and its colours."""

import os
from functools import cache
from typing import Final, TextIO

BOLD: Final = "1"
DIM: Final = "2"
RED: Final = "31"
GREEN: Final = "32"
YELLOW: Final = "33"

# What can drive a terminal, end a line, turn the rest of a line round, or not be encoded.
_UNSAFE: Final = ((0, 0x1F), (0x7F, 0x9F), (0x2028, 0x202E), (0x2066, 0x2069), (0xD800, 0xDFFF))


def printable(text: object) -> str:
    """One line in which control characters are spelled out. The joiners and spaces of any script stay."""
    plain = str(text)
    return plain if plain.isprintable() else plain.translate(_escapes())


@cache
def _escapes() -> dict[int, str]:
    return {code: ascii(chr(code))[1:-1] for first, last in _UNSAFE for code in range(first, last + 1)}


def width(text: str) -> int:
    """The columns that printable text takes on a terminal."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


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
