"""Picks how a run is shown."""

import os
import sys
from typing import TYPE_CHECKING

from longpole.project.launch import Launch
from longpole.views.terminal_text import is_capable_terminal

if TYPE_CHECKING:
    from longpole.views.exports.events_json import JsonView
    from longpole.views.terminal.plain import PlainView


def run_view(
    run: Launch, *, as_json: bool, resume_command: str | None, library: bool = False
) -> "JsonView | PlainView":
    """A listener that must be closed however the run ends. With `library`, all goes to standard error."""
    if as_json:
        from longpole.views.exports.events_json import JsonView

        return JsonView(sys.stdout, sys.stderr, resume_command=resume_command)
    out, err = sys.stderr if library else sys.stdout, sys.stderr
    if is_capable_terminal(out) and is_capable_terminal(err) and not _in_ci():
        from longpole.views.terminal.live import LiveView

        return LiveView(out, err, resume_command=resume_command, run=run)
    from longpole.views.terminal.labels import GitHubStreams
    from longpole.views.terminal.plain import PlainView
    from longpole.views.terminal.streams import Streams

    streams = (GitHubStreams if os.environ.get("GITHUB_ACTIONS") == "true" else Streams)(out, err)
    return PlainView(streams, names=run.program.graph, resume_command=resume_command, run=run)


def _in_ci() -> bool:
    """Some CI services give a job a terminal, and keep all that is written to it as a log."""
    return any(
        os.environ.get(name, "").lower() not in ("", "0", "false") for name in ("CI", "GITHUB_ACTIONS")
    )
