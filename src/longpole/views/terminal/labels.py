"""Task output with the task's name in front of each line."""

from collections.abc import Iterable
from functools import cached_property
from typing import Final

from longpole.views.terminal.streams import OUT, Backlog, Streams
from longpole.views.terminal_text import Paint, printable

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
            text = self._paint(f"{self._shown(task):{self._width}} |", colour) + " "
            label = self._labels[task] = self._streams.encode(OUT, text)
        return label

    def _shown(self, task: str) -> str:
        return printable(task)

    @cached_property
    def _width(self) -> int:
        return min(max(map(len, map(str, self._names)), default=0), _WIDEST_PADDING)


class GitHubStreams(Streams):
    """GitHub Actions obeys `##[command]` anywhere in a line of either stream."""

    def write(self, channel: int, data: bytes) -> None:
        super().write(channel, data.replace(b"##[", b"## ["))


class GitHubOutput(LabelledOutput):
    """Prints each attempt's output in one piece when it ends, folded unless it failed.

    GitHub obeys a line that starts with `::`, so every line starts with a label that does not.
    """

    folds = True

    def __init__(self, streams: Streams, names: Iterable[str]) -> None:
        super().__init__(streams, names)
        self._running: dict[str, Backlog | None] = {}

    def begin(self, task: str) -> None:
        self._running[task] = None

    def write(self, task: str, data: bytes) -> None:
        # GitHub also ends a line at a carriage return.
        super().write(task, data.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))

    def end(self, task: str, *, failed: bool) -> None:
        if (backlog := self._running.pop(task, None)) is None:
            return
        if not failed:
            title = printable(task).replace("%", "%25")
            self._streams.write(OUT, self._streams.encode(OUT, f"::group::{title}\n"))
        for channel, lines in backlog.drain():
            self._streams.write(channel, lines)
        if not failed:
            self._streams.write(OUT, b"::endgroup::\n")

    def close(self) -> None:
        for task in list(self._running):
            self.end(task, failed=True)

    def _send(self, task: str, lines: bytes) -> None:
        if task in self._running:
            backlog = self._running[task] = self._running[task] or Backlog()
            backlog.add(OUT, lines)
        else:  # From a process that the task left in the background.
            super()._send(task, lines)

    def _shown(self, task: str) -> str:
        name = printable(task)
        return f"'{name}'" if name.lstrip().startswith("::") else name
