"""Task output with the task's name in front of each line."""

from collections.abc import Iterable
from functools import cached_property
from typing import Final

from longpole.views.terminal.streams import OUT, Streams
from longpole.views.terminal_text import Paint, printable, width

_WIDEST_PADDING: Final = 20
_COLOURS: Final = ("36", "35", "34", "33", "32")
# Labels multiply the size of short lines, so a chunk is labelled a piece at a time.
_PIECE_BYTES: Final = 64 * 1024


class LabelledOutput:
    """Passes output on as it comes, byte for byte."""

    folds = False

    def __init__(self, streams: Streams, names: Iterable[str]) -> None:
        self._streams = streams
        self._names = names
        self._paint = Paint(streams.files[OUT])
        self._labels: dict[str, bytes] = {}

    def begin(self, task: str) -> None:
        """An attempt has started."""

    def write(self, task: str, data: bytes) -> None:
        label = self._label(task)
        start = 0
        while start < len(data):
            end = data.find(b"\n", start + _PIECE_BYTES) + 1 or len(data)
            self._send(task, b"".join((label, data[start : end - 1].replace(b"\n", b"\n" + label), b"\n")))
            start = end

    def end(self, task: str, *, failed: bool) -> None:
        """An attempt has ended."""

    def close(self) -> None:
        """The run is over, perhaps with attempts that never ended."""

    def _send(self, task: str, lines: bytes) -> None:
        self._streams.write(OUT, lines)

    def _label(self, task: str) -> bytes:
        if (label := self._labels.get(task)) is None:
            colour = _COLOURS[len(self._labels) % len(_COLOURS)]
            name = self._shown(task)
            text = self._paint(f"{name}{' ' * (self._width - width(name))} |", colour) + " "
            label = self._labels[task] = self._streams.encode(OUT, text)
        return label

    def _shown(self, task: str) -> str:
        return printable(task)

    @cached_property
    def _width(self) -> int:
        return min(max(map(width, map(str, self._names)), default=0), _WIDEST_PADDING)
