"""`run`, `run_graph`, and their async forms."""

import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from longpole.api.result import Result, result_of
from longpole.api.sources import (
    Folder,
    Nodes,
    Resources,
    capacities_of,
    flatten,
    names_of,
    open_store,
    secrets_of,
    warn,
)
from longpole.core.errors import UsageError, suggest
from longpole.core.events import Event, Listener, Notice, TaskOutput
from longpole.core.graph import Graph
from longpole.core.retry import RetryOn
from longpole.core.units import parse_size
from longpole.engine.engine import Engine, Outcome
from longpole.engine.sizes import DEFAULT_BUDGET
from longpole.frontends.python.compiler import NodeProgram
from longpole.frontends.python.jobs import NameBinder
from longpole.frontends.python.options import Duration, convert, settle
from longpole.model.functions import is_async
from longpole.model.program import Program
from longpole.model.spec import Call
from longpole.project.choices import Choices
from longpole.project.launch import Launch

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class RunOptions(TypedDict, total=False):
    jobs: int | Literal["auto"] | None
    policy: str
    first: Any
    fail_fast: bool
    resources: Resources | None
    store: Folder | None
    resume: bool
    force: bool
    rerun: Any
    ignore_env: str | Iterable[str]
    on_event: Listener | None
    progress: bool
    cluster: Any
    memory_budget: int | str
    secrets: str | Iterable[str]


class GraphOptions(RunOptions, total=False):
    executor: Literal["thread", "async", "process"]
    retries: int
    retry_delay: Duration
    retry_on: RetryOn | Iterable[RetryOn]
    timeout: Duration | None


def run(*nodes: Nodes, **options: Unpack[RunOptions]) -> Result:
    """Runs these nodes and all that they need. Raises `RunFailed` if a task fails."""
    return _run(*compile_nodes(nodes, options))


async def run_async(*nodes: Nodes, **options: Unpack[RunOptions]) -> Result:
    """As `run`, with async tasks on the caller's loop. Cancelling it stops the run."""
    return await _run_async(*compile_nodes(nodes, options))


def run_graph(graph: Graph, work: Callable[[Any], Any], **options: Unpack[GraphOptions]) -> Result:
    """Calls `work(name)` for each task, at most `jobs` at once. A decider's call returns its branch."""
    return _run(*_compile_graph(graph, work, options))


async def run_graph_async(
    graph: Graph, work: Callable[[Any], Any], **options: Unpack[GraphOptions]
) -> Result:
    """As `run_graph`, with async work on the caller's loop."""
    return await _run_async(*_compile_graph(graph, work, options))


def compile_nodes(
    nodes: Iterable[Nodes], options: RunOptions
) -> tuple[NodeProgram, dict[Any, str], RunOptions]:
    _refuse_unknown(options, RunOptions.__optional_keys__)
    wanted = flatten(nodes)
    program = NodeProgram(wanted, os.getcwd(), secrets=secrets_of(options.get("secrets", ())))
    _name_tasks(options, program.naming.names)
    return program, dict(zip(wanted, program.targets, strict=True)), options


def _compile_graph(
    graph: Graph, work: Callable[[Any], Any], options: GraphOptions
) -> tuple[Program, None, RunOptions]:
    _refuse_unknown(options, GraphOptions.__optional_keys__)
    if not callable(work):
        raise TypeError(f"work must be a function that takes a task's name, not {work!r}")
    graph = graph if isinstance(graph, Graph) else Graph(graph)
    of_tasks = {key: value for key, value in options.items() if key not in RunOptions.__optional_keys__}
    settings = settle("work", convert("work", of_tasks), "async" if is_async(work) else "thread")
    job = settings.spec(Call(work, executor=settings.executor), NameBinder(work), None, settings.traits)
    _name_tasks(options, {})
    secrets = secrets_of(options.get("secrets", ()))
    return Program(graph, [job] * len(graph.names), root=os.getcwd(), secrets=secrets), None, options


def _name_tasks(options: RunOptions, names: Mapping[Any, str]) -> None:
    options["first"] = names_of(options.get("first"), names)
    options["rerun"] = names_of(options.get("rerun"), names)


def _refuse_unknown(options: Iterable[str], known: frozenset[str]) -> None:
    for key in options:
        if key not in known:
            raise TypeError(f"unknown option '{key}'{suggest(key, sorted(known))}")


def _run(program: Program, asked_for: Mapping[Any, str] | None, options: RunOptions) -> Result:
    with open_engine(program, options, None) as engine:
        outcome = engine.run([signal.SIGINT])
    if outcome.signal:
        raise KeyboardInterrupt
    return result_of(outcome, asked_for)


async def _run_async(program: Program, asked_for: Mapping[Any, str] | None, options: RunOptions) -> Result:
    return result_of(await run_on_loop(program, options), asked_for)


async def run_on_loop(
    program: Program, options: RunOptions, on_start: Callable[[Engine], object] = lambda engine: None
) -> Outcome:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    loop = asyncio.get_running_loop()
    # A thread of its own waits for timers, since runs inside runs could use up the loop's default pool.
    with open_engine(program, options, loop) as engine, ThreadPoolExecutor(1, "longpole-timers") as thread:
        on_start(engine)
        running = loop.run_in_executor(thread, engine.run)
        cancellation = None
        while not running.done():
            try:
                await asyncio.wait([running])
            except asyncio.CancelledError as error:
                if cancellation:
                    engine.kill()
                else:
                    engine.cancel()
                cancellation = error
        outcome = running.result()
    if cancellation:
        raise cancellation
    return outcome


@contextmanager
def open_engine(program: Program, options: RunOptions, loop: "AbstractEventLoop | None") -> Iterator[Engine]:
    if options.get("resume") and options.get("store") is None:
        raise UsageError("resume=True needs store=, the folder in which runs are recorded")
    budget = options.get("memory_budget", DEFAULT_BUDGET)
    choices = Choices(
        options.get("jobs"),
        options.get("policy", "auto"),
        options["first"],
        capacities_of(options.get("resources")),
        options.get("fail_fast", False),
        options.get("force", False),
        options.get("resume", False),
        options.get("cluster"),
        parse_size(budget) if isinstance(budget, str) else budget,
        options["rerun"],
    )
    if ignored := options.get("ignore_env"):
        names = [ignored] if isinstance(ignored, str) else list(ignored)
        program.settings = program.settings._replace(ignore_env=names)
    with ExitStack() as stack:
        request = None
        if store := open_store(options.get("store")):
            from longpole.api.requests import request_for

            stack.callback(store.close)
            request = request_for(program, store)
        if choices.jobs == "auto" and choices.cluster is None:
            from longpole.project.planner import make_plan

            choices = choices._replace(jobs=make_plan(program, choices, store).jobs)
        launch = stack.enter_context(Launch(program, choices, notice=warn, store=store, request=request))
        listeners = [listener] if (listener := options.get("on_event")) else []
        if options.get("progress"):
            from longpole.views.terminal.choose import run_views

            listeners += run_views(launch, stack, as_json=False, resume_command=None, library=True)
        yield launch.engine(listeners, None if options.get("progress") else _echo, loop)


def _echo(event: Event) -> None:
    if isinstance(event, Notice):
        warn(event.message)
    elif isinstance(event, TaskOutput):
        sys.stdout.write("".join(f"{event.task} | {line}\n" for line in event.text[:-1].split("\n")))
        sys.stdout.flush()
