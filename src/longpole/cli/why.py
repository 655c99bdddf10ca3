"""`why` and `run --dry-run`."""

import json
import sys
from argparse import Namespace
from collections.abc import Mapping
from typing import Final

from longpole.cache.predict import Verdict
from longpole.cache.usage import UsedFiles
from longpole.cli.arguments import open_project, program_to_study, request_of, warn
from longpole.core.errors import UsageError
from longpole.model.program import Program, Request
from longpole.model.reasons import Reason, Why
from longpole.project.choices import Choices
from longpole.project.planner import verdicts
from longpole.project.project import Project
from longpole.views.terminal.verdicts import reasons_of, render_verdict

_CLEANUP: Final = ":cleanup"


def why(args: Namespace) -> int:
    request = request_of(args)
    if not request.targets:
        raise UsageError("name a task, as in `longpole why compile`")
    with open_project(args) as project:
        program, asked = _asked(project, request)
        answers = verdicts(program, project.store, Choices())
        names = [program.graph.names[task] for task in program.graph.visible(asked)]
        usage = UsedFiles(program, project.store) if args.files else None
        _print_verdicts(program, {name: _noted(answers[name]) for name in names}, usage, as_json=args.json)
    return 0


def dry_run(project: Project, request: Request, choices: Choices, *, as_json: bool) -> int:
    from longpole.project.launch import Launch

    to_run = project.program_to_run(request)
    program = to_run.as_last_time()
    for warning in program.warnings:
        warn(warning)
    # Entering a launch makes the checks that come before a run. Without a cluster or store it does no more.
    jobs = 2 if choices.cluster or choices.jobs == "auto" else choices.jobs
    with Launch(to_run, choices._replace(cluster=None, jobs=jobs), notice=warn):
        _print_verdicts(program, verdicts(program, project.store, choices, request), None, as_json=as_json)
    return 0


def _noted(verdict: Verdict) -> Verdict:
    """Says so if the task was not observed, which a dry run does not repeat for every task."""
    if verdict.result and verdict.result.unobserved:
        return verdict._replace(
            reasons=[*verdict.reasons, Reason(Why.NOT_OBSERVED, verdict.result.unobserved)]
        )
    return verdict


def _asked(project: Project, request: Request) -> tuple[Program, list[int]]:
    """The tasks that the user named. A clean-up is no target, so it is found through its task."""
    try:
        program = program_to_study(project, request)
        return program, program.graph.named(program.targets)
    except UsageError:
        owners = {typed: typed.removesuffix(_CLEANUP) for typed in request.targets}
        if all(typed == owner for typed, owner in owners.items()):
            raise
    program = program_to_study(project, request._replace(targets=list(owners.values())))
    graph, asked = program.graph, []
    for typed, owner in owners.items():
        tasks = graph.named([owner])
        cleanups = [task for task, rule in graph.rules.items() if rule.undoes in tasks]
        asked += tasks if typed == owner else cleanups or [graph.find(typed)]
    return program, asked


def _print_verdicts(
    program: Program, answers: Mapping[str, Verdict], usage: UsedFiles | None, *, as_json: bool
) -> None:
    for name, verdict in answers.items():
        fields: dict[str, object] = {
            "task": name,
            "will_run": verdict.will_run,
            "reasons": reasons_of(verdict),
        }
        used = usage.described(verdict.manifest, verdict.result) if usage and verdict.manifest else []
        if usage:
            fields["files"] = [{"kind": kind, "name": subject} for kind, subject in used]
        print(json.dumps(fields) if as_json else render_verdict(name, verdict, used))
    if program.assumptions and any("@?" in name for name in answers):
        sys.stdout.flush()
        warn("'?' stands for items that are not known until the run")
