"""Plain columns of text."""

from collections.abc import Sequence
from typing import Final

from longpole.views.terminal_text import printable

_WIDEST_PADDING: Final = 48  # One long name should not push every row across the screen.


def table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
