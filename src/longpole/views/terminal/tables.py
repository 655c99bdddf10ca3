"""Plain columns of text."""

from collections.abc import Container, Sequence
from itertools import starmap
from typing import Final

from longpole.views.terminal_text import printable, width

_WIDEST_PADDING: Final = 48  # One long name should not push every row across the screen.


def table(rows: Sequence[Sequence[str]], numbers: Container[int] = ()) -> str:
    """The columns in `numbers` are aligned on the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(width, column)), _WIDEST_PADDING) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - width(cell))
        return padding + cell if column in numbers else cell + padding

    return "\n".join("  ".join(starmap(padded, enumerate(row))).rstrip() for row in cells)
