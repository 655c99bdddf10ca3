"""Shell completion. The script only hands the line to `longpole`, so it never goes out of date."""

import os
from argparse import Namespace
from typing import Any, Final, cast

import argcomplete
from argcomplete.completers import BaseCompleter, FilesCompleter

from longpole.cli.parser import whole_parser
from longpole.core.errors import UsageError
from longpole.core.order import POLICIES
from longpole.project.project import Project
from longpole.views.terminal_text import printable

_FILE_ARGUMENTS: Final = ("file", "html", "trace", "timings")


def script(args: Namespace) -> int:
    print(argcomplete.shellcode(["longpole"], shell=args.shell))
    return 0


def complete() -> None:
    """Answers the shell, and ends the process."""
    completer = cast(BaseCompleter, _candidates)  # Any function will do, whatever the annotation says.
    argcomplete.autocomplete(whole_parser(), always_complete_options=False, default_completer=completer)


def _candidates(*, action: Any, parsed_args: Namespace, prefix: str, **_: object) -> dict[str, str]:
    """Each with its description."""
    if action.dest in _FILE_ARGUMENTS:
        return dict.fromkeys(FilesCompleter()(prefix), "")
    if action.dest == "policy":
        return dict.fromkeys(POLICIES, "")
    if action.dest not in ("words", "task", "first", "what_if"):
        return {}
    try:
        with Project(parsed_args.file, read_only=True, notice=lambda _: None) as project:
            names = _task_names(project, prefix)
            if action.dest == "words" and not project.is_python:
                params = project.pipeline.params
                names |= {f"{name}=": printable(f"param, by default {text}") for name, text in params.items()}
    except UsageError:
        return {}
    return {name: text for name, text in names.items() if printable(name) == name}


def _task_names(project: Project, prefix: str) -> dict[str, str]:
    """Instances and Python tasks come from history, since pressing Tab must not run anyone's code."""
    with_instances = "@" in prefix or project.is_python
    names = dict.fromkeys((row.task for row in project.store.history.rows()) if with_instances else (), "")
    if not project.is_python:
        for name, task in project.pipeline.tasks.items():
            names[name] = printable(task.description.strip().partition("\n")[0])
    if not project.package:
        return names
    # In a package, its own tasks go by their bare names, and those of the root need the way up.
    shown = {}
    for name, text in names.items():
        folder, _, bare = name.partition(":")
        if folder not in project.pipeline.packages:
            folder, bare = ".", name
        if folder == project.package:
            name = bare
        elif folder == "." or prefix.startswith("."):
            name = f"{os.path.relpath(folder, project.package)}:{bare}"
        shown[name] = text
    return shown
