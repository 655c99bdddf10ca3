"""Picks how a run is shown."""

import os
import sys
from contextlib import ExitStack, closing

from longpole.core.events import Listener
from longpole.project.launch import Launch
from longpole.views.terminal.labels import LabelledOutput
from longpole.views.terminal.plain import PlainView
from longpole.views.terminal.streams import Streams
from longpole.views.terminal_text import is_capable_terminal


def run_views(
    run: Launch, stack: ExitStack, *, as_json: bool, resume_command: str | None, library: bool = False
) -> list[Listener]:
    """JSON, a live display or plain lines. With `library`, all goes to standard error.

    Leaving `stack` leaves the terminal as it was found, however the run ended.
    """
    out, err = sys.stderr if library else sys.stdout, sys.stderr
    listeners: list[Listener] = []
    if on_github := os.environ.get("GITHUB_ACTIONS") == "true":
        from longpole.views.terminal import github

        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            listeners.append(github.StepSummary(run, path, Streams(out, err)))
    if as_json:
        from longpole.views.exports.events_json import JsonView

        events = JsonView(out, err, resume_command=resume_command, label=run.program.label_of)
        return [*listeners, stack.enter_context(closing(events))]
    if is_capable_terminal(out) and is_capable_terminal(err) and not _in_ci():
        from longpole.views.terminal.live import LiveView

        view: PlainView = LiveView(out, err, resume_command=resume_command, run=run)
    else:
        view = PlainView(
            (github.GitHubStreams if on_github else Streams)(out, err),
            names=run.program.graph,
            resume_command=resume_command,
            run=run,
            output=github.GitHubOutput if on_github else LabelledOutput,
        )
    return [*listeners, stack.enter_context(closing(view))]


def _in_ci() -> bool:
    """Some CI services give a job a terminal, and keep all that is written to it as a log."""
    return any(
        os.environ.get(name, "").lower() not in ("", "0", "false") for name in ("CI", "GITHUB_ACTIONS")
    )
