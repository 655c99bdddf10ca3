"""Gives their full names to the tasks that a user names from the folder of a package."""

from argparse import Namespace

from longpole.cli.arguments import is_param, open_project
from longpole.frontends.pipeline.names import qualified

# Given no target, these mean the package's default. The others are about the whole project.
_FOR_THE_DEFAULT = ("run", "plan", "graph", "adopt")


def name_in_full(args: Namespace, command: str) -> None:
    with open_project(args) as project:
        if not project.package:
            return
        package, packages = project.package, project.pipeline.packages

    def full(name: str) -> str:
        return qualified(name, package, packages) or ":"

    given = vars(args)
    if "words" in given:
        asks_for_none = all(map(is_param, args.words)) and not (given.get("all") or given.get("resume"))
        words = [*args.words, ""] if asks_for_none and command in _FOR_THE_DEFAULT else args.words
        args.words = [word if is_param(word) else full(word) for word in words]
    if "task" in given:
        args.task = full(args.task)
    for option in given.keys() & {"first", "rerun"}:
        given[option] = list(map(full, given[option]))
    if "what_if" in given:
        args.what_if = [(full(name), seconds) for name, seconds in args.what_if]
