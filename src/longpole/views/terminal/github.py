"""A run under GitHub Actions: folded output, annotations, and the step's summary."""

import re
from collections.abc import Iterable, Iterator
from html import escape
from typing import Final

from longpole.core.events import Event, RunFinished
from longpole.project.launch import Launch
from longpole.secrets.values import SECRETS
from longpole.views.terminal.failures import Failures
from longpole.views.terminal.labels import LabelledOutput
from longpole.views.terminal.progress import Progress
from longpole.views.terminal.streams import OUT, Backlog, Streams
from longpole.views.terminal.summary import critical_path
from longpole.views.terminal_text import printable

# The workflow commands that only annotate. The others change how the job runs, so a task may not give them.
_ANNOTATION: Final = re.compile(rb"^[ \t]*(::(?:error|warning|notice)(?: [^\n]*?)?::[^\n]*\n)", re.MULTILINE)


class GitHubStreams(Streams):
    """GitHub Actions obeys `##[command]` anywhere in a line of either stream."""

    def write(self, channel: int, data: bytes) -> None:
        super().write(channel, data.replace(b"##[", b"## ["))


class GitHubOutput(LabelledOutput):
    """Prints each attempt's output in one piece when it ends, folded unless it failed.

    GitHub obeys a line that starts with `::`, so every line but an annotation starts with a label that does not.
    """

    folds = True

    def __init__(self, streams: Streams, names: Iterable[str]) -> None:
        super().__init__(streams, names)
        self._running: dict[str, Backlog | None] = {}

    def begin(self, task: str) -> None:
        self._running[task] = None

    def write(self, task: str, data: bytes) -> None:
        # GitHub also ends a line at a carriage return.
        pieces = _ANNOTATION.split(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
        for position, piece in enumerate(pieces):
            (self._send if position % 2 else super().write)(task, piece)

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


class StepSummary:
    """Follows a run, and at its end adds an account of it to the file that GitHub shows on the run's page."""

    def __init__(self, run: Launch, path: str, streams: Streams) -> None:
        self._run = run
        self._path = path
        self._streams = streams
        self._progress = Progress()
        self._failures = Failures(None, run.program.label_of)

    def __call__(self, event: Event) -> None:
        self._failures.observe(event)
        self._progress.observe(event)
        self._progress.end_attempt(event)
        if type(event) is RunFinished:
            try:
                with open(self._path, "a", encoding="utf-8") as file:
                    file.write("".join(f"{block}\n\n" for block in self._blocks(event)))
            except OSError as error:
                self._streams.say(
                    printable(f"longpole: cannot write the step summary {self._path}: {error.strerror}")
                )

    def _blocks(self, finished: RunFinished) -> Iterator[str]:
        """HTML, since Markdown is not read inside it and users' text so stays text."""

        def block(tag: str, text: str) -> str:
            return f"<{tag}>{escape(SECRETS.long.mask(text), quote=False)}</{tag}>"

        verdict, counts = self._progress.outcome(finished)
        yield block("h3", f"Longpole: {verdict}")
        yield block("p", counts)
        for line in critical_path(self._run, self._progress):
            yield block("p", line)
        for headline, skipped, output in self._failures.accounts():
            yield block("h4", headline)
            yield from (
                block(tag, text) for tag, text in (("p", skipped), ("pre", "\n".join(output))) if text
            )
        if others := self._failures.others():
            yield block("p", others)
