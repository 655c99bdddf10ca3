"""Plain columns of text."""

from collections.abc import Container, Sequence
from typing import Final

from longpole.views.terminal_text import printable

_WIDEST_PADDING: Final = 48  # One long name should not push every row across the screen.


def table(rows: Sequence[Sequence[str]], numbers: Container[int] = ()) -> str:
    """The columns in `numbers` are aligned on the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*cells, strict=True)]
    formats = [f"{'>' if column in numbers else '<'}{width}" for column, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in cells)
