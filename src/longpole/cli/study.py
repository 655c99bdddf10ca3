"""Subcommands that look at a pipeline and change nothing."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping
from shutil import get_terminal_size
from typing import Final

from longpole.cache.preview import Verdict
from longpole.cli import warn
from longpole.cli.arguments import choices_of, open_project, request_of, write_file
from longpole.core.errors import UsageError
from longpole.core.units import parse_duration
from longpole.model.program import Program, Request
from longpole.project.launch import Choices
from longpole.project.planner import make_plan, verdicts
from longpole.project.project import Project
from longpole.views.terminal.tables import table
from longpole.views.terminal_text import counted

_CLEANUP: Final = ":cleanup"


def plan(args: Namespace) -> int:
    choices, what_if = choices_of(args), _what_ifs(args.what_if)
    html_path = args.html and os.path.abspath(args.html)
    with open_project(args) as project:
        program = _studied(project, request_of(args))
        store = project.store if project.recorded_workflow is None else None
        made = make_plan(program, choices, store, what_if=what_if, min_gain=args.min_gain, cap=args.cap)
        if html_path:
            from longpole.views.page.html import plan_page
            from longpole.views.terminal.verdicts import reasons_of

            answers = verdicts(program, store, choices) if store else {}
            reasons = {name: "; ".join(reasons_of(verdict)) for name, verdict in answers.items()}
            page = plan_page(made, project.title, descriptions=project.descriptions(program), reasons=reasons)
            write_file(html_path, page)
            warn(f"wrote {args.html}")
    if args.json:
        print(json.dumps(made.as_dict(compare=args.compare)))
    else:
        from longpole.views.terminal.plan_text import render_plan

        width = get_terminal_size().columns if sys.stdout.isatty() else 100
        print(render_plan(made, compare=args.compare, width=width))
    return 0


def check(args: Namespace) -> int:
    from longpole.model.conflicts import find_conflicts, refusal

    request = request_of(args)
    with open_project(args) as project:
        is_file = not project.is_python and project.recorded_workflow is None
        if is_file and not (request.targets or request.everything):
            from longpole.cli.selections import conflicts_of_any_target

            program = project.program_to_study(request._replace(everything=True))
            conflicts = conflicts_of_any_target(project, request, program)
            # The default may name what does not exist, or leave out what it reads.
            for doubt in (project.program_to_study(request) if project.pipeline.default else program).doubts:
                warn(doubt)
        else:
            program = _studied(project, request)
            conflicts = find_conflicts(program)
        if conflicts:
            raise refusal(conflicts)
    print(f"{project.shown_path}: {counted(len(program.graph), 'task')}, no problems")
    return 0


def list_tasks(args: Namespace) -> int:
    with open_project(args) as project:
        default: Iterable[str] = ()
        if project.is_python or project.recorded_workflow is not None:
            program = _studied(project, request_of(args))
            described = dict.fromkeys(program.graph, "") | project.descriptions(program)
        else:
            described = {name: task.description for name, task in project.pipeline.tasks.items()}
            default = project.pipeline.default
    if args.json:
        print(
            json.dumps(
                [{"name": n, "description": text, "default": n in default} for n, text in described.items()]
            )
        )
    elif described:
        first_lines = {name: text.strip().partition("\n")[0] for name, text in described.items()}
        print(
            table(
                [
                    (name, f"{text} (default)".strip() if name in default else text)
                    for name, text in first_lines.items()
                ]
            )
        )
    return 0


def graph(args: Namespace) -> int:
    from longpole.views.exports import diagrams

    with open_project(args) as project:
        program = _studied(project, request_of(args))
        made = make_plan(
            program, Choices(force=True), project.store if project.recorded_workflow is None else None
        )
    draw = diagrams.mermaid if args.format == "mermaid" else diagrams.dot
    sys.stdout.write(draw(program.graph, critical=made.critical_path))
    return 0


def why(args: Namespace) -> int:
    request = request_of(args)
    if not request.targets:
        raise UsageError("name a task, as in `longpole why compile`")
    with open_project(args) as project:
        cleanups = [] if project.is_python else [name for name in request.targets if name.endswith(_CLEANUP)]
        owners = [name.removesuffix(_CLEANUP) if name in cleanups else name for name in request.targets]
        program = _studied(project, request._replace(targets=owners))
        answers = verdicts(program, project.store, Choices())
    tasks = [name for name in program.targets if name + _CLEANUP not in cleanups or name in request.targets]
    asked = program.graph.visible(program.graph.named([*tasks, *cleanups]))
    names = [program.graph.names[task] for task in asked]
    _print_verdicts(program, {name: answers[name] for name in names}, as_json=args.json)
    return 0


def dry_run(project: Project, request: Request, choices: Choices, *, as_json: bool) -> int:
    if not project.is_python:
        project.program_to_run(request)  # Refuses what a run would.
    program = _studied(project, request)
    _print_verdicts(program, verdicts(program, project.store, choices), as_json=as_json)
    return 0


def _studied(project: Project, request: Request) -> Program:
    program = project.program_to_study(request)
    for doubt in program.doubts:
        warn(doubt)
    return program


def _print_verdicts(program: Program, answers: Mapping[str, Verdict], *, as_json: bool) -> None:
    from longpole.views.terminal.verdicts import reasons_of, render_verdict

    for name, verdict in answers.items():
        fields = {"task": name, "will_run": verdict.will_run, "reasons": reasons_of(verdict)}
        print(json.dumps(fields) if as_json else render_verdict(name, verdict))
    if program.assumptions and any("@?" in name for name in answers):
        sys.stdout.flush()
        warn("'?' stands for items that are not known until the run")


def _what_ifs(words: Iterable[str]) -> dict[str, float]:
    costs = {}
    for word in words:
        name, _, duration = word.rpartition("=")
        try:
            if not name:
                raise ValueError("write it as TASK=DURATION")
            costs[name] = parse_duration(duration)
        except ValueError as error:
            raise UsageError(f"--what-if {word}: {error}") from None
    return costs
