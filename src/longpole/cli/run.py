"""`longpole run`."""

import gc
import os
import shlex
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack

from longpole.cli.arguments import choices_of, open_project, request_of, warn
from longpole.cli.streams import discard_output_once_stalled
from longpole.core.collector import PausedCollector
from longpole.core.errors import UsageError
from longpole.core.events import Listener
from longpole.engine.engine import Engine, Outcome
from longpole.engine.signals import CaughtSignals
from longpole.executors.protocol import Executor
from longpole.model.program import Program, Request
from longpole.project.choices import Choices, run_to_resume
from longpole.project.launch import Launch
from longpole.project.project import Project
from longpole.views.terminal.choose import run_views

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run(args: Namespace) -> int:
    request, choices = request_of(args), choices_of(args)
    if args.keep and not args.resume:
        raise UsageError("--keep goes with --resume")
    with open_project(args, read_only=args.dry_run) as project:
        if args.resume:
            from longpole.cli.resume import resumed_request

            if (resumed := resumed_request(project, request, choices, keep=args.keep)) is None:
                warn("nothing to resume: the latest run succeeded, is still going, or was never recorded")
                return 0
            request = resumed
        if args.dry_run:
            from longpole.cli.why import dry_run

            return dry_run(project, request, choices, as_json=args.json)
        with PausedCollector():
            program = project.program_to_run(request)
            if not project.is_python:
                gc.freeze()  # All of it lives as long as the run, so no collection need look at it.
        status = run_program(project, program, request, choices, args)
    if not project.is_python and choices.cluster is None:
        # No code but ours has run here, so taking the interpreter apart would only take time.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return status


def run_program(
    project: Project,
    program: Program,
    request: Request,
    choices: Choices,
    args: Namespace,
    observers: Sequence[Listener] = (),
    *,
    services: Executor | None = None,
) -> int:
    for warning in program.warnings:
        warn(warning)
    if choices.jobs == "auto" and choices.cluster is None:
        from longpole.project.planner import make_plan

        # Fan-outs count at their last size here, as they do in `plan`.
        studied = program if project.is_python else project.program_to_study(request)
        choices = choices._replace(jobs=make_plan(studied, choices, project.store).jobs)
    resume_command = _resume_command(args.file, args.cluster)
    with ExitStack() as stack:
        launch = Launch(
            program,
            choices,
            notice=warn,
            store=project.store,
            request=request,
            interactive_stdout=2 if args.json else 1,
            services=services,
        )
        stack.enter_context(launch)
        if not (choices.resume or observers) and (replaced := run_to_resume(project.store, request, program)):
            how = "failed" if replaced.status == "failed" else "did not finish"
            warn(f"the last run {how}; `{resume_command}` would have kept its work. Starting afresh.")
        listeners = list(observers)
        if project.is_python:
            from longpole.cli.python_output import PythonOutput

            prints = stack.enter_context(PythonOutput(keep_stdout_clean=args.json))
            listeners.append(prints)
        listeners += run_views(launch, stack, as_json=args.json, resume_command=resume_command)
        if project.is_python:
            prints.begin()
        outcome = _run_until_signalled(launch.engine(listeners))
    if outcome.aborted:
        warn(outcome.aborted)
    return 128 + outcome.signal if outcome.signal else int(outcome.status != "succeeded")


def _run_until_signalled(engine: Engine) -> Outcome:
    def on_signal(number: int) -> None:
        engine.on_signal(number)
        discard_output_once_stalled()

    with CaughtSignals(_STOP_SIGNALS, on_signal):
        return engine.run()


def _resume_command(file: str | None, cluster: str | None) -> str:
    options = [*(["-f", file] if file else []), *(["--cluster", cluster] if cluster else [])]
    return shlex.join(["longpole", "run", *options, "--resume"])
