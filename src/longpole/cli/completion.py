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
            names = _task_names(project, with_instances="@" in prefix or project.is_python)
            if action.dest == "words" and not project.is_python:
                params = project.pipeline.params
                names |= {f"{name}=": printable(f"param, by default {text}") for name, text in params.items()}
    except UsageError:
        return {}
    return {name: text for name, text in names.items() if printable(name) == name}


def _task_names(project: Project, *, with_instances: bool) -> dict[str, str]:
    """Instances and Python tasks come from history, since pressing Tab must not run anyone's code."""
    names = dict.fromkeys((row.task for row in project.store.history.rows()) if with_instances else (), "")
    if not project.is_python:
        for name, task in project.pipeline.tasks.items():
            names[name] = printable(task.description.strip().partition("\n")[0])
    if not project.package:
        return names
    # In a package, its own tasks go by their bare names, and those of the root need the way up.
    own, up = f"{project.package}:", f"{os.path.relpath('.', project.package)}:"
    folders = project.pipeline.packages
    return {
        name.removeprefix(own) if name.partition(":")[0] in folders else up + name: text
        for name, text in names.items()
    }
