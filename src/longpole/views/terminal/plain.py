"""A run as lines of text: task output on one stream, and Longpole's own words on the other."""

from collections.abc import Callable, Iterable
from typing import Final

from longpole.core.events import (
    BranchChosen,
    Event,
    Notice,
    RunFinished,
    TaskCancelled,
    TaskFailed,
    TaskOutput,
    TaskReady,
    TaskRetrying,
    TaskStarted,
    TaskSucceeded,
)
from longpole.core.units import format_duration
from longpole.project.launch import Launch
from longpole.views.terminal.failures import Failures, what_happened
from longpole.views.terminal.labels import LabelledOutput
from longpole.views.terminal.progress import Progress
from longpole.views.terminal.streams import ERR, Streams
from longpole.views.terminal_text import BOLD, DIM, GREEN, RED, YELLOW, Paint, printable
from longpole.views.wording import titled

# In a larger run a success gets a line only if it was slow, or if none has had one for a while.
_MOST_TASKS_LISTED: Final = 100
_SLOW_SECONDS: Final = 1.0
_QUIET_SECONDS: Final = 5.0

_LONG_RUN_SECONDS: Final = 10.0


class PlainView:
    """`names` set the width of the labels. With `run`, a long run ends with its critical path."""

    def __init__(
        self,
        streams: Streams,
        *,
        names: Iterable[str],
        resume_command: str | None,
        run: Launch | None = None,
        output: type[LabelledOutput] = LabelledOutput,
    ) -> None:
        self._run = run
        self._label: Callable[[str], str] = run.program.label_of if run else lambda name: ""
        self._progress = Progress()
        self._failures = Failures(resume_command, self._label)
        self._paint = Paint(streams.files[ERR])
        self._last_listed = 0.0
        self._streams = streams
        self._output = output(streams, names)

    def __call__(self, event: Event) -> None:
        self._failures.observe(event)
        if type(event) is TaskOutput:
            self._output.write(event.task, event.data)
            return
        self._progress.observe(event)
        if start := self._progress.end_attempt(event):
            self._end_attempt(start, event)
        elif type(event) is TaskStarted:
            self._begin_attempt(event)
        elif type(event) is TaskFailed:
            self._list_failure(event)
        elif type(event) is BranchChosen:
            self._streams.say(printable(f"task '{event.task}' chose '{event.branch}'"))
        elif type(event) is Notice:
            self._streams.say(f"{self._paint('longpole:', YELLOW)} {printable(event.message)}")
        elif type(event) is RunFinished:
            self.close()
            self._streams.say(*self._ending(event))

    def close(self) -> None:
        self._output.close()
        self._streams.close()

    def _begin_attempt(self, event: TaskStarted) -> None:
        self._output.begin(event.task)
        # Folded output is not seen until the task ends, so a task that hangs would leave no trace.
        if event.interactive or (self._output.folds and self._progress.total <= _MOST_TASKS_LISTED):
            self._list("started", DIM, self._titled(event.task))
        if event.interactive:
            self._streams.hold()

    def _end_attempt(self, start: TaskStarted, event: Event) -> None:
        if start.interactive:
            self._streams.release()
        self._output.end(start.task, failed=isinstance(event, (TaskFailed, TaskCancelled)))
        if type(event) is TaskSucceeded:
            if (
                self._progress.total <= _MOST_TASKS_LISTED
                or event.duration >= _SLOW_SECONDS
                or event.time - max(self._last_listed, self._progress.started) >= _QUIET_SECONDS
            ):
                self._last_listed = event.time
                took = self._paint(f"({format_duration(event.duration)})", DIM)
                self._list("ok", GREEN, f"{self._titled(event.task)} {took}")
        elif type(event) is TaskReady:
            took = self._paint(f"({format_duration(event.duration)})", DIM)
            self._list("ready", GREEN, f"{self._titled(event.task)} {took}")
        elif type(event) is TaskFailed:
            self._list_failure(event)
        elif type(event) is TaskCancelled:
            self._list("cancelled", YELLOW, self._titled(event.task))
        elif type(event) is TaskRetrying:
            line = (
                f"{what_happened(event.task, event.error, self._label(event.task))}"
                f" (attempt {event.attempt} of {event.attempts}); retrying in {format_duration(event.delay)}"
            )
            self._streams.say(self._paint(line, YELLOW))

    def _list_failure(self, event: TaskFailed) -> None:
        word, style, note = ("failed", YELLOW, " (allowed)") if event.allowed else ("FAILED", RED, "")
        self._list(word, style, what_happened(event.task, event.error, self._label(event.task)) + note)

    def _list(self, word: str, style: str, rest: str) -> None:
        total = str(self._progress.total)
        position = self._paint(f"[{self._progress.ended:{len(total)}}/{total}]", DIM)
        self._streams.say(f"{position} {self._paint(word, style)} {rest}")

    def _titled(self, task: str) -> str:
        return titled(task, self._label(task))

    def _ending(self, event: RunFinished) -> list[str]:
        lines = []
        if self._run is not None and event.duration > _LONG_RUN_SECONDS:
            from longpole.views.terminal.summary import advice, critical_path

            lines = critical_path(self._run, self._progress) + advice(self._run, self._progress, event)
        succeeded, (verdict, counts) = event.status == "succeeded", self._progress.outcome(event)
        style = f"{BOLD};{GREEN if succeeded else RED}"
        lines.append(f"{self._paint(f'{verdict}:', style)} {counts}")
        return lines if succeeded else lines + self._failures.report(self._paint)
