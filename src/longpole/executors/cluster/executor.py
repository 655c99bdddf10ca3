"""Packs an attempt for the cluster, on the engine's worker thread, and unpacks what comes of it."""

import asyncio
import os
import re
from collections.abc import Callable, Iterator, Mapping
from time import monotonic
from typing import Any, Final

from longpole.executors.cluster import session
from longpole.executors.cluster.dispatch import Dispatcher, Errand
from longpole.executors.cluster.link import Link
from longpole.executors.cluster.messages import Order, Report, input_token
from longpole.executors.cluster.roster import Member, Roster
from longpole.executors.cluster.values import Copies, Held, RemoteValue, localise
from longpole.executors.protocol import GRACE_SECONDS, Attempt, Execution, Executor
from longpole.executors.python import shipping
from longpole.model.program import Command, Values

# A larger value comes back to be stored only if its task says `cache=True`.
LARGEST_COPIED_VALUE: Final = 32 << 20
_CLEANUP_SUFFIX: Final = ":cleanup"
_CLOSE_POLL_SECONDS: Final = 0.05
# These describe a machine, so a command gets its worker's even if it names them.
_OF_THE_MACHINE: Final = re.compile(
    r"PATH|HOME|PWD|OLDPWD|HOSTNAME|USER|LOGNAME|SHELL|SHLVL|TMPDIR|_|CUDA_VISIBLE_DEVICES|VIRTUAL_ENV"
    r"|(LD|DYLD|SLURM|PBS|SSH|CONDA|XDG|LONGPOLE)_\w+"
)


class Shipper:
    """What a run's executors share. `is_needed_here` says whose values the coordinator reads itself."""

    def __init__(
        self,
        link: Link,
        dispatcher: Dispatcher,
        roster: Roster,
        is_needed_here: Callable[[Attempt], bool],
        state_folder: str | None,
    ) -> None:
        self._link = link
        self._dispatcher = dispatcher
        self._roster = roster
        self._is_needed_here = is_needed_here
        self._stores = state_folder is not None
        self._copies = Copies(state_folder)
        self._definitions = shipping.Definitions()
        self._command_homes: dict[str, Member] = {}

    def run(self, attempt: Attempt, executor: str) -> Execution:
        if attempt.job.timeout is not None:
            attempt.host.run_deadline(attempt, False)
        needed_here = executor == "command" or self._is_needed_here(attempt)
        copied = not needed_here and self._must_not_run_again(attempt)
        attempt.handle = errand = self._pack(attempt, executor, needed_here or copied)
        try:
            errand.stop = attempt.stopping
            work = self._see_through(errand, needed_here, copied)
            report, held, data = self._link.wait(self._dispatcher.attend(work, errand))
        finally:
            attempt.handle = None
        value = error = None
        if report.error:
            error = shipping.load_error(report.error, self._definitions.by_token)
        else:
            value = RemoteValue(held, self._fetch, self._link.loop) if held else self._load(data)
        return Execution(value, error, left_processes=report.left_processes, seconds=report.seconds)

    def stop(self, attempt: Attempt) -> None:
        if (errand := attempt.handle) and attempt.stopping:
            self._link.loop.call_soon_threadsafe(self._dispatcher.stop, errand, attempt.stopping)

    def stop_leftovers(self, hurried: Callable[[], bool]) -> None:
        """Ends what tasks left running on the workers."""
        if not self._dispatcher.failure:
            self._link.wait(self._stop_leftovers(hurried))

    def close(self) -> None:
        self._copies.close()

    def _must_not_run_again(self, attempt: Attempt) -> bool:
        """A second run, to replace a lost value, would be outside the engine's locks and counts."""
        counted_here = attempt.host.grants(attempt).keys() - {"cpu", "memory", "io"}
        return (
            self._stores
            or attempt.job.files is not None
            or not self._roster.declared.issuperset(map(str.lower, counted_here))
        )

    def _pack(self, attempt: Attempt, executor: str, wanted_back: bool) -> Errand:
        job, host, name = attempt.job, attempt.host, str(attempt.name)
        definitions: dict[int, bytes] = {}
        inputs: dict[Held, int] = {}
        if executor == "command":
            command = job.command(attempt.name, _Localised(host.values))
            body = shipping.dump((_with_mentioned_variables(command), {}))
        else:
            body = self._pack_call(attempt, definitions, inputs)
        order = Order(
            name,
            attempt.number,
            executor,
            list(definitions.values()),
            attempt.root,
            dict(attempt.env) if attempt.env else None,
            job.retry.retries,
            job.timeout is not None,
            wanted_back,
        )
        errand = Errand(attempt, order, body, list(inputs), dict(host.grants(attempt)))
        if name.endswith(_CLEANUP_SUFFIX):
            errand.near = self._command_homes.get(name.removesuffix(_CLEANUP_SUFFIX))
        return errand

    def _pack_call(self, attempt: Attempt, definitions: dict[int, bytes], inputs: dict[Held, int]) -> bytes:
        function, args, kwargs = attempt.job.call(attempt.name, attempt.host.values)
        needs = attempt.host.need_values(attempt)

        def define(definition: object) -> int:
            definitions[id(definition)] = self._definitions.pickled(definition)
            return id(definition)

        def token_of(value: Any) -> int | None:
            if isinstance(value, RemoteValue):
                for token in value.held.tokens:
                    define(self._definitions.by_token[token])
                return inputs.setdefault(value.held, input_token(len(inputs)))
            return define(value) if shipping.is_copied_class(value) else None

        try:
            call = shipping.Token(define(function)), args, dict(kwargs)
            return shipping.dump((call, needs), token_of)
        except Exception as error:
            parts = shipping.call_parts(function, *localise((args, dict(kwargs)), lambda _: None))
            raise shipping.unpicklable(parts, error) from None

    async def _see_through(
        self, errand: Errand, needed_here: bool, copied: bool
    ) -> tuple[Report, Held | None, bytes]:
        """The report, and the result either as it is held on a worker or as its pickle."""
        report, flight = await self._dispatcher.carry_out(errand)
        future, flight.future = flight.future, None
        if errand.order.executor == "command":
            self._command_homes[errand.order.name] = flight.member
        needed_here |= report.is_local
        if report.error or (needed_here and report.data):
            return report, None, report.data or b""
        held = Held(errand.order.name, report)
        held.future, held.holder, held.errand = future, flight.member, errand
        if needed_here:
            try:
                return report, None, await self._dispatcher.fetch(held)
            finally:
                held.let_go()
        assert errand.attempt
        if copied and (report.size <= LARGEST_COPIED_VALUE or errand.attempt.job.cacheable):
            held.read_copy = self._copies.keep(report.data or await self._dispatcher.fetch(held))
            held.errand = None
        else:
            self._dispatcher.uncopied.add(held)
        return report, held, b""

    def _fetch(self, held: Held) -> Any:
        if held.read_copy:
            return self._load(held.read_copy())
        return self._load(self._link.wait(self._dispatcher.attend(self._dispatcher.fetch(held))))

    def _load(self, data: bytes) -> Any:
        try:
            return shipping.load(data, self._definitions.by_token)
        except Exception as error:
            raise shipping.unloadable("its result", error) from None

    async def _stop_leftovers(self, hurried: Callable[[], bool]) -> None:
        def ask(now: bool) -> "asyncio.Future[Any]":
            members = self._roster.members.values()
            calls = [
                self._link.call(each.address, session.stop_leftovers, each.session, now) for each in members
            ]
            return asyncio.gather(*calls, return_exceptions=True)

        deadline = monotonic() + GRACE_SECONDS + 1
        asked = ask(False)
        while not asked.done() and not hurried() and monotonic() < deadline:
            await asyncio.wait([asked], timeout=_CLOSE_POLL_SECONDS)
        if not asked.done():
            await asyncio.wait([ask(True)], timeout=1)
        await self._dispatcher.flights.drain_output()


class ClusterExecutor:
    """Runs one kind of task ("thread", "async", "process" or "command") on the cluster."""

    awaits = False

    def __init__(
        self,
        shipper: Shipper,
        kind: str,
        local_commands: Callable[[], Executor],
        on_close: Callable[[Callable[[], bool]], None],
    ) -> None:
        self.kills = kind in ("process", "command")
        self._shipper = shipper
        self._kind = kind
        self._local_commands = local_commands
        self._on_close = on_close

    def run(self, attempt: Attempt) -> Execution:
        if attempt.job.interactive:  # The terminal is on this machine.
            return _hand_over(attempt, self._local_commands())
        if self._kind == "thread" and attempt.job.timeout is not None:
            # A thread past its deadline would keep one of a shared worker's threads for as long as it liked.
            return _hand_over(
                attempt, ClusterExecutor(self._shipper, "process", self._local_commands, self._on_close)
            )
        return self._shipper.run(attempt, self._kind)

    def stop(self, attempt: Attempt) -> None:
        self._shipper.stop(attempt)

    def close(self, hurried: Callable[[], bool]) -> None:
        self._on_close(hurried)


def _hand_over(attempt: Attempt, executor: Executor) -> Execution:
    attempt.executor = executor
    execution: Execution = executor.run(attempt)
    return execution


class _Localised(Mapping[str, Any]):
    """Values for a command's environment, which are fetched if it reads them."""

    def __init__(self, values: Values) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Any:
        return localise(self._values[name], RemoteValue.fetch)

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def _with_mentioned_variables(command: Command) -> Command:
    """A command inherits its worker's environment, but the variables that it names are the user's."""
    names = re.findall(r"\$\{?[#!]?([A-Za-z_]\w*)", command.script)
    mentioned = {
        name: os.environ[name] for name in names if name in os.environ and not _OF_THE_MACHINE.fullmatch(name)
    }
    return command._replace(env={**mentioned, **command.env}, args=tuple(command.args))
