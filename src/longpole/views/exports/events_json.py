"""A run as one JSON object a line."""

import json
from collections.abc import Callable
from typing import TextIO

from longpole.core.errors import CommandFailed
from longpole.core.events import Event, Notice, RunFinished, TaskFailed, TaskOutput, TaskRetrying
from longpole.secrets.values import SECRETS
from longpole.views.terminal.failures import Failures, error_text
from longpole.views.terminal.streams import OUT, Streams
from longpole.views.terminal_text import Paint, printable


class JsonView:
    """Events go to `stream`. Notices and the account of a failed run are for people, and go to `err`."""

    def __init__(
        self, stream: TextIO, err: TextIO, *, resume_command: str | None, label: Callable[[str], str]
    ) -> None:
        self._streams = Streams(stream, err)
        self._paint = Paint(err)
        self._failures = Failures(resume_command, label)
        self._encode = json.JSONEncoder(default=str).encode

    def __call__(self, event: Event) -> None:
        self._failures.observe(event)
        if type(event) is Notice:
            self._streams.say(f"longpole: {printable(event.message)}")
            return
        text = self._output_lines(event) if type(event) is TaskOutput else self._encode(_fields(event)) + "\n"
        self._streams.write(OUT, SECRETS.long.mask_bytes(text.encode()))
        if type(event) is RunFinished and event.status != "succeeded":
            self._streams.say(*self._failures.report(self._paint))

    def close(self) -> None:
        self._streams.close()

    def _output_lines(self, event: TaskOutput) -> str:
        # The lines of a chunk differ only in their last field, so the rest is encoded once.
        opening = (
            self._encode({"event": event.event, "time": event.time, "task": event.task})[:-1] + ', "line": '
        )
        lines = map(json.encoder.encode_basestring_ascii, event.text.removesuffix("\n").split("\n"))
        return opening + f"}}\n{opening}".join(lines) + "}\n"


def _fields(event: Event) -> dict[str, object]:
    fields = event.as_dict()
    if isinstance(event, (TaskFailed, TaskRetrying)):
        fields["error"] = error_text(event.error)
        if isinstance(event.error, CommandFailed):
            fields["exit_code"] = event.error.code
    elif isinstance(event, RunFinished):
        fields["states"] = dict(event.states)
    return fields
