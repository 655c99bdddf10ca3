"""`why` and `run --dry-run`."""

import json
import sys
from argparse import Namespace
from collections.abc import Mapping
from typing import Final

from longpole.cache.preview import Verdict
from longpole.cli.arguments import open_project, program_to_study, request_of, warn
from longpole.core.errors import UsageError
from longpole.model.program import Program, Request
from longpole.project.launch import Choices
from longpole.project.planner import verdicts
from longpole.project.project import Project
from longpole.views.terminal.verdicts import reasons_of, render_verdict

_CLEANUP: Final = ":cleanup"


def why(args: Namespace) -> int:
    request = request_of(args)
    if not request.targets:
        raise UsageError("name a task, as in `longpole why compile`")
    with open_project(args) as project:
        cleanups = [] if project.is_python else [name for name in request.targets if name.endswith(_CLEANUP)]
        owners = [name.removesuffix(_CLEANUP) if name in cleanups else name for name in request.targets]
        program = program_to_study(project, request._replace(targets=owners))
        answers = verdicts(program, project.store, Choices())
    tasks = [name for name in program.targets if name + _CLEANUP not in cleanups or name in request.targets]
    asked = program.graph.visible(program.graph.named([*tasks, *cleanups]))
    names = [program.graph.names[task] for task in asked]
    _print_verdicts(program, {name: answers[name] for name in names}, as_json=args.json)
    return 0


def dry_run(project: Project, request: Request, choices: Choices, *, as_json: bool) -> int:
    if not project.is_python:
        project.program_to_run(request)  # Refuses what a run would.
    program = program_to_study(project, request)
    _print_verdicts(program, verdicts(program, project.store, choices), as_json=as_json)
    return 0


def _print_verdicts(program: Program, answers: Mapping[str, Verdict], *, as_json: bool) -> None:
    for name, verdict in answers.items():
        fields = {"task": name, "will_run": verdict.will_run, "reasons": reasons_of(verdict)}
        print(json.dumps(fields) if as_json else render_verdict(name, verdict))
    if program.assumptions and any("@?" in name for name in answers):
        sys.stdout.flush()
        warn("'?' stands for items that are not known until the run")
