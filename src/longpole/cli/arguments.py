"""What the subcommands share: their arguments as the layers below take them, and messages."""

import sys
from argparse import Namespace

from longpole.core.errors import UsageError
from longpole.model.program import Program, Request
from longpole.project.choices import Choices
from longpole.project.project import Project
from longpole.secrets.values import SECRETS


def warn(message: str) -> None:
    print(f"longpole: {message}", file=sys.stderr)


def open_project(args: Namespace, *, read_only: bool = True) -> Project:
    return Project(args.file, read_only=read_only, notice=warn)


def is_param(word: str) -> bool:
    name, equals, _ = word.partition("=")
    return bool(equals) and name.replace("-", "_").isidentifier()


def request_of(args: Namespace) -> Request:
    targets: list[str] = []
    params: dict[str, str] = {}
    for word in args.words:
        name, _, value = word.partition("=")
        if not is_param(word):
            targets.append(word)
        elif params.setdefault(name, value) != value:
            raise UsageError(f"param '{name}' is given twice, with different values")
    everything = getattr(args, "all", False)
    if everything and targets:
        raise UsageError(f"--all takes every task, so it cannot go with the target '{targets[0]}'")
    return Request(targets, everything, params, args.args)


def choices_of(args: Namespace) -> Choices:
    choices = Choices(**{key: value for key, value in vars(args).items() if key in Choices._fields})
    choices.check()
    return choices


def program_to_study(project: Project, request: Request) -> Program:
    program = project.program_to_study(request)
    for warning in program.warnings:
        warn(warning)
    return program


def write_file(path: str, text: str) -> None:
    try:
        with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(SECRETS.long.mask(text))
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None
