"""One run of a program: its order, its store and its executors, put together for the engine."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Self

from longpole.cache.protocol import AttemptHooks, Rebuilder
from longpole.core.errors import GraphError
from longpole.core.events import Listener
from longpole.core.machine import Machine
from longpole.core.order import Order
from longpole.core.pickers import priority_of
from longpole.core.states import CACHED
from longpole.engine.engine import Engine
from longpole.executors.protocol import Executor
from longpole.model.program import Program, Request
from longpole.planning.costs import Estimates, Estimator
from longpole.project.choices import Choices, capacities, run_to_resume, with_choices
from longpole.project.estimates import estimator
from longpole.project.hardware import SystemGauges, usable_cpus
from longpole.secrets.values import MASK

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from longpole.engine.journal import RunJournal
    from longpole.planning.snapshot import Snapshot
    from longpole.project.cluster import Cluster
    from longpole.store.state import Store


class Launch:
    """A context manager, since it may hold a cluster. Entering it makes every check that comes before a run.

    Without a cluster, "auto" jobs must have been replaced by a number.
    """

    def __init__(
        self,
        program: Program,
        choices: Choices,
        *,
        notice: Callable[[str], None],
        store: "Store | None" = None,
        request: Request | None = None,
        interactive_stdout: int = 1,
        services: Executor | None = None,
    ) -> None:
        """`services` is for those that are to stay up after the run."""
        choices.check()
        if not len(program.graph):
            raise GraphError("there are no tasks to run")
        self.program = program
        self.resources = capacities(program, choices)
        self._choices = choices
        self._notice = notice
        self._store = store
        self._request = with_choices(request or Request(), choices, program)
        self._interactive_stdout = interactive_stdout
        self._services = services
        self._first = program.graph.named(choices.first)
        self._cluster: Cluster | None = None
        self._rebuilder: Rebuilder | None = None
        self._journal: RunJournal | None = None
        self._engine: Engine | None = None
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        with self._exit_stack as stack:
            if self._choices.cluster is not None:
                from longpole.project.cluster import Cluster

                declared = {**self.program.resources, **(self._choices.resources or {})}
                self._cluster = Cluster(self.program, self._choices.jobs, declared)
                state_folder = self._store.folder if self._store else None
                self._cluster.connect(self._choices.cluster, stack, self._notice, state_folder)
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
        self._engine = engine = Engine(
            self.program,
            self._machine,
            self._executor,
            lambda name, declared: self._estimator.seconds(name, declared),
            SystemGauges(),
            hooks=self._hooks(),
            rebuilder=self._rebuilder,
            journal=self._journal,
            listeners=listeners,
            echo=echo,
            before_first_start=self._settle_order if self._store else None,
            kept_up=() if self._request.everything else self.program.targets,
            memory_budget=self._choices.memory_budget,
            loop=loop,
        )
        if self._cluster:
            self._cluster.watch(engine, self._machine, self.estimates)
        return engine

    @property
    def is_stopping(self) -> bool:
        return self._machine.halt is not None

    def request_snapshot(self, receive: Callable[["Snapshot"], object]) -> None:
        """For any thread. `receive` is called soon, unless the run ends first. It must not block."""
        from longpole.planning.snapshot import Snapshot

        if self._engine:
            self._engine.post(lambda: receive(Snapshot.of(self._machine, self.estimates, self.resources)))

    def _prepare(self) -> None:
        program, choices, store = self.program, self._choices, self._store
        self.jobs = self._cluster.jobs if self._cluster else int(choices.jobs or usable_cpus())
        self.cpus = None if self._cluster else usable_cpus()
        program.parallel = self.jobs > 1 or self._cluster is not None
        program.shared_resources = choices.resources
        has_conflicts = self._has_conflicts()
        self.by_use = by_use = choices.jobs is None and not self._cluster and not has_conflicts
        program.parallel |= by_use
        if has_conflicts and self._request.targets[1:] and not self._first:
            self._first = program.graph.named(program.targets[:1])  # As in `clean all`.
        checks = None
        if store:
            from longpole.cache.rebuilder import StoreRebuilder

            resumed = run_to_resume(store, self._request, program) if choices.resume else None
            self._rebuilder = StoreRebuilder(program, store, self._request, resumed)
            # Where tasks conflict, even a check of the cache or a restore has to take its turn in the one slot.
            checks = self._rebuilder.may_reuse if resumed or not has_conflicts else None
        # What the cache has costs nothing, so with a store the order waits until that is known.
        order = Order("count", [0] * len(program.specs)) if store else self._chosen_order()
        self._machine = Machine(
            program.graph,
            order,
            self.jobs,
            self.resources,
            fail_fast=choices.fail_fast,
            checks=checks,
            expected=self._expected if store else None,
            by_use=by_use,
        )
        if store:
            from longpole.engine.journal import RunJournal

            params = self._request.params.items()
            shown = {
                name: MASK if program.secrets.is_secret(name, value) else value for name, value in params
            }
            self._journal = RunJournal(
                store,
                program,
                self._machine,
                self._request._replace(params=shown),
                self.resources,
                resumed,
                self.cpus,
            )

    def _has_conflicts(self) -> bool:
        """With more than one job, they are refused."""
        if not (self._has_files and self.program.may_conflict()):
            return False
        from longpole.model.conflicts import find_conflicts, refusal

        conflicts = find_conflicts(self.program, self._choices.resources)
        if conflicts and self.program.parallel:
            raise refusal(conflicts)
        return bool(conflicts)

    @cached_property
    def _has_files(self) -> bool:
        return any(job and job.files is not None for job in set(self.program.specs))

    @cached_property
    def _estimator(self) -> Estimator:
        return estimator(self.program, self._store)

    def _expected(self, task: int) -> tuple[float | None, int | None]:
        spec = self.program.specs[task]
        is_measured = spec and spec.executor not in ("thread", "async")
        return self._estimator.usage(self.program.graph.names[task]) if is_measured else (None, None)

    def _chosen_order(self, hits: Callable[[], Sequence[int]] = tuple) -> Order:
        from longpole.planning.choice import choose_order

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
            cpus=self.cpus,
            by_use=self.by_use,
        )

    def _settle_order(self) -> None:
        machine = self._machine
        if len(machine.states) != len(machine.priority.order.weights):  # The graph has grown.
            self.estimates = estimator(self.program, self._store).estimates()
        order = self._chosen_order(
            lambda: [task for task, state in enumerate(machine.states) if state == CACHED]
        )
        priority = priority_of(order, machine)
        priority.input_size = self._estimator.facts.input_size
        machine.reprioritise(priority)
        if self._journal:
            self._journal.planned(order, self.estimates)

    def _hooks(self) -> AttemptHooks | None:
        if self._store or not (self._has_files or self.program.can_grow):
            return None
        from longpole.cache.file_hooks import FileHooks

        return FileHooks(self.program.root, self._notice)

    def _executor(self, name: str) -> Executor:
        if self._cluster and self._cluster.runs(name):
            return self._cluster.executor
        if name in ("command", "terminal"):
            from longpole.executors.command.executor import CommandExecutor

            return CommandExecutor(interactive_stdout=self._interactive_stdout)
        if name == "service":
            from longpole.executors.command.services import ServiceExecutor

            return self._services or ServiceExecutor()
        if name == "process":
            from longpole.executors.python.process import ProcessExecutor

            return ProcessExecutor()
        if name == "async":
            from longpole.executors.python.coroutine import CoroutineExecutor

            return CoroutineExecutor()
        from longpole.executors.python.thread import ThreadExecutor

        return ThreadExecutor()
