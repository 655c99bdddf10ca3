"""One run of a program: its order, its store and its executors, put together for the engine."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from longpole.cache.protocol import Keeper
from longpole.core.errors import GraphError, UsageError
from longpole.core.events import Listener
from longpole.core.machine import Machine
from longpole.core.order import Order, check_policy
from longpole.core.resources import Capacities
from longpole.core.states import CACHED
from longpole.engine.engine import Engine, Outcome
from longpole.engine.lifetimes import DEFAULT_BUDGET
from longpole.executors.protocol import Executor
from longpole.model.program import Program, Request
from longpole.planning.choice import choose_order
from longpole.planning.costs import Estimates, Estimator, Timing
from longpole.project.hardware import usable_cpus, usable_memory

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from longpole.project.cluster import Cluster
    from longpole.store.state import Store


class Choices(NamedTuple):
    """How the user wants a program run."""

    jobs: int | str | None = None  # A count, "auto" for the recommended one, or None for the usable CPUs.
    policy: str = "auto"
    first: Sequence[str] = ()
    resources: Capacities | None = None  # Laid over the program's.
    fail_fast: bool = False
    force: bool = False
    resume: bool = False
    cluster: Any = None
    memory_budget: int = DEFAULT_BUDGET

    def check(self) -> None:
        check_policy(self.policy)
        if self.jobs not in (None, "auto") and (type(self.jobs) is not int or self.jobs < 1):
            raise UsageError(f"jobs must be a whole number, 1 or more, or 'auto', not {self.jobs!r}")


def capacities(program: Program, choices: Choices) -> dict[str, int | Sequence[str]]:
    resources = {**program.resources, **(choices.resources or {})}
    if (
        "memory" not in resources
        and (program.graph.rules or program.can_grow)
        and (memory := usable_memory())
    ):
        resources["memory"] = memory
    return resources


def timings(program: Program, store: "Store | None") -> Mapping[str, Timing]:
    """History, less that of tasks that have been edited since."""

    def version(name: str) -> str | None:
        task = program.graph.index.get(name)
        job = None if task is None else program.jobs[task]
        return job.version() if job else None

    return store.timings(version) if store else {}


class Launch:
    """A context manager, since it may hold a cluster. Entering it makes every check that comes before a run."""

    machine: Machine

    def __init__(
        self,
        program: Program,
        choices: Choices,
        *,
        notice: Callable[[str], None],
        store: "Store | None" = None,
        request: Request | None = None,
        interactive_stdout: int = 1,
    ) -> None:
        choices.check()
        if not len(program.graph):
            raise GraphError("there are no tasks to run")
        self.program = program
        self.resources = capacities(program, choices)
        self._choices = choices
        self._notice = notice
        self._store = store
        self._request = request
        self._interactive_stdout = interactive_stdout
        self._first = program.graph.named(choices.first)
        self._cluster: Cluster | None = None
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        with self._exit_stack as stack:
            if self._choices.cluster is not None:
                from longpole.project.cluster import connect

                jobs = self._choices.jobs
                connection = connect(
                    self._choices.cluster,
                    self.program,
                    self._notice,
                    jobs=jobs if isinstance(jobs, int) else None,
                    resources={**self.program.resources, **(self._choices.resources or {})},
                    state_folder=self._store.folder if self._store else None,
                    interactive_stdout=self._interactive_stdout,
                )
                self._cluster = stack.enter_context(connection)
                self.resources.update(self._cluster.resources)
            self._prepare()
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    @cached_property
    def estimates(self) -> Estimates:
        return self._estimator.estimates()

    def engine(
        self,
        listeners: Sequence[Listener] = (),
        echo: Listener | None = None,
        loop: "AbstractEventLoop | None" = None,
    ) -> Engine:
        engine = Engine(
            self.program,
            self.machine,
            self._executor,
            keeper=self._keeper,
            listeners=listeners,
            echo=echo,
            estimate=self._estimate_added,
            final_order=self._final_order if self._order_waits else None,
            memory_budget=self._choices.memory_budget,
            loop=loop,
        )
        if self._cluster:
            self._cluster.watch(engine, self.estimates)
        return engine

    def run(self, listeners: Sequence[Listener] = (), signals: Iterable[int] = ()) -> Outcome:
        return self.engine(listeners).run(signals)

    def _prepare(self) -> None:
        program, choices = self.program, self._choices
        self.jobs = self._job_count()
        program.parallel = self.jobs > 1 or self._cluster is not None
        program.shared_resources = choices.resources
        distinct_jobs = set(program.jobs)
        has_files = any(job and job.files is not None for job in distinct_jobs)
        # Where tasks conflict, even a check of the cache or a restore has to take its turn in the one slot.
        takes_turns = has_files and program.may_conflict() and self._has_conflicts() and not choices.resume
        if takes_turns and self._request and self._request.targets[1:] and not self._first:
            self._first = program.graph.named(program.targets[:1])  # As in `clean all`.
        may_reuse = choices.resume or (
            not takes_turns and any(job and job.cacheable for job in distinct_jobs)
        )
        self._order_waits = bool(self._store) and may_reuse and choices.policy == "auto" and not choices.force
        self.order = Order("count", [0] * len(program.jobs)) if self._order_waits else self._chosen_order()
        self._keeper = keeper = self._make_keeper(has_files or program.can_grow)
        checks_first = may_reuse or (program.can_grow and not takes_turns)
        checks = keeper.checks if keeper and keeper.records and checks_first else None
        self.machine = Machine(
            program.graph, self.order, self.jobs, self.resources, fail_fast=choices.fail_fast, checks=checks
        )

    def _job_count(self) -> int:
        jobs = self._choices.jobs
        if self._cluster:
            return self._cluster.jobs
        if isinstance(jobs, int):
            return jobs
        if jobs is None:
            return usable_cpus()
        from longpole.project.planner import make_plan

        return make_plan(self.program, self._choices, self._store).jobs

    def _has_conflicts(self) -> bool:
        """With more than one job, they are refused."""
        from longpole.model.conflicts import find_conflicts, refusal

        conflicts = find_conflicts(self.program, self._choices.resources)
        if conflicts and self.program.parallel:
            raise refusal(conflicts)
        return bool(conflicts)

    @cached_property
    def _history(self) -> Mapping[str, Timing]:
        return timings(self.program, self._store)

    @cached_property
    def _estimator(self) -> Estimator:
        return Estimator(self.program.graph, self._history)

    def _estimate_added(self, name: str, declared: float | None) -> float:
        return self._estimator.seconds(name, declared)

    def _chosen_order(self, hits: Callable[[], Sequence[int]] = tuple) -> Order:
        branches = self._store.last_branches() if self._store and self.program.graph.conditions else None
        return choose_order(
            self.program.graph,
            self.estimates,
            self._choices.policy,
            self.jobs,
            self.resources,
            self._first,
            branches=branches,
            hits=hits,
        )

    def _final_order(self) -> Order:
        """What has been reused by now costs nothing."""
        if len(self.machine.states) != len(self.order.weights):  # The graph has grown.
            self.estimates = Estimator(self.program.graph, self._history).estimates()
        states = self.machine.states
        self.order = self._chosen_order(
            lambda: [task for task, state in enumerate(states) if state == CACHED]
        )
        if self._keeper:
            self._keeper.replan(self.order, self.estimates)
        return self.order

    def _make_keeper(self, may_have_files: bool) -> Keeper | None:
        if self._store:
            from longpole.cache.rebuilder import StoreKeeper

            assert self._request
            return StoreKeeper(
                self.program,
                self._store,
                request=self._request,
                order=self.order,
                estimates=Estimates((), (), {}) if self._order_waits else self.estimates,
                jobs=self.jobs,
                force=self._choices.force,
                resume=self._choices.resume,
            )
        if may_have_files:
            from longpole.cache.workspace import FileKeeper

            return FileKeeper(self.program)
        return None

    def _executor(self, name: str) -> Executor:
        if self._cluster and name in self._cluster.executors:
            return self._cluster.executors[name]
        if name == "command":
            from longpole.executors.command.executor import CommandExecutor

            return CommandExecutor(interactive_stdout=self._interactive_stdout)
        if name == "process":
            from longpole.executors.python.process import ProcessExecutor

            return ProcessExecutor()
        if name == "async":
            from longpole.executors.python.coroutine import CoroutineExecutor

            return CoroutineExecutor()
        from longpole.executors.python.thread import ThreadExecutor

        return ThreadExecutor()
