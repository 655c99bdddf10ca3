"""Runs services: commands that go on running once their `ready` command has succeeded.

The attempt ends at that point, and leaves a `Service` in `attempt.handle` for the engine to stop later. Each
service has a command executor of its own, so closing that ends all that the service started and nothing else.
"""

import threading
from collections.abc import Callable
from time import monotonic
from typing import Final, cast

from longpole.core.errors import CommandFailed, TaskError
from longpole.executors.command.executor import CommandExecutor
from longpole.executors.protocol import GRACE_SECONDS, Attempt, Execution, Host, Stop
from longpole.executors.standalone import StandaloneHost
from longpole.model.spec import Command, TaskSpec

# The pause between checks is a share of the time waited so far, within bounds.
_PAUSE_SHARE: Final = 1 / 10
_SHORTEST_PAUSE: Final = 0.02
_LONGEST_PAUSE: Final = 0.5
# A check may hang on a server that is half up. Each one that is cut short doubles the limit for the next.
_FIRST_CHECK_SECONDS: Final = 5.0
_CHECK_TAIL_BYTES: Final = 1024
_CHECK_TAIL_LINES: Final = 8


class Service:
    """`attempt` is the latest to have started or reused it. The service's output is shown as that one's."""

    is_kept = False  # It stays up when the run ends.

    def __init__(self, attempt: Attempt, command: Command, definition: object, may_be_kept: bool) -> None:
        self.attempt = attempt
        self.definition = definition
        self.may_be_kept = may_be_kept
        self.error: BaseException | None = None  # Set if it exits without being asked to.
        self.gone = threading.Event()
        self._command = command
        self._grants = attempt.host.grants(attempt)
        self._executor = CommandExecutor()
        self._process = self._new_attempt(command, self._show)
        self._check: Attempt | None = None
        self._cleanup: Attempt | None = None
        self._on_exit: Callable[[], object] | None = None
        self._exited = threading.Event()
        threading.Thread(target=self._serve, name="longpole-service", daemon=True).start()

    def wait_until_ready(self, script: str) -> None:
        """Raises what the service ended with, having shown what the check last said."""
        began, limit = monotonic(), _FIRST_CHECK_SECONDS
        said, result = b"", "had not ended"
        while not self._exited.is_set():
            self.attempt.probe = self._process.probe
            output = bytearray()
            error = self._run_check(script, output, limit)
            if error is None and not self._exited.is_set():
                return
            if self._check and self._check.stopping:
                limit *= 2
                said, result = (bytes(output), "had not ended") if output else (said, result)
            elif error:
                said, result = bytes(output), str(error)
            self._exited.wait(min(max((monotonic() - began) * _PAUSE_SHARE, _SHORTEST_PAUSE), _LONGEST_PAUSE))
        self.gone.wait()
        if self.error is None or said:
            lines = [f"last try: {result}".encode(), *said.splitlines()[-_CHECK_TAIL_LINES:]]
            self._show(b"".join(b"[ready] %s\n" % line for line in lines))
        raise _worded(self.error, "before it was ready") if self.error else TaskError("was stopped")

    def on_exit(self, call: Callable[[], object] | None) -> None:
        self._on_exit = call
        if call and self.gone.is_set():
            call()

    def failure(self) -> BaseException | None:
        return self.error and _worded(self.error, "while it was still needed")

    def keep(self, cleanup: TaskSpec | None) -> None:
        self.is_kept = True
        if cleanup:
            command = cleanup.command(self.attempt.name, self.attempt.host.values)
            self._cleanup = self._new_attempt(command, self._show)

    def stop(self, how: Stop) -> None:
        if how > (self._process.stopping or 0):
            self._stop(self._process, how)
            if how is not Stop.KILL:
                _after(GRACE_SECONDS, lambda: self._stop(self._process, Stop.KILL))
        if self._cleanup and how is Stop.KILL:
            self._stop(self._cleanup, how)

    def _serve(self) -> None:
        error = self._run(self._process)
        if not self._process.stopping:
            self.error = error or CommandFailed("exited with code 0", 0)
        self._exited.set()
        if check := self._check:
            self._stop(check, Stop.KILL)
        self._executor.close(lambda: self._process.stopping is Stop.KILL)
        if self.error and self.is_kept and not self._on_exit:
            self._notice(f"{_worded(self.error, 'while waiting for changes')}; the next run starts it again")
        if self._cleanup:
            self._executor = CommandExecutor()
            if failure := self._run(self._cleanup):
                self._notice(f"was not cleaned up: {failure}")
            self._executor.close(lambda: True)
        self.gone.set()
        if call := self._on_exit:
            call()

    def _run_check(self, script: str, output: bytearray, seconds: float) -> BaseException | None:
        def keep_tail(lines: bytes) -> None:
            output[:] = (output + lines)[-_CHECK_TAIL_BYTES:]

        self._check = check = self._new_attempt(self._command._replace(script=script, args=()), keep_tail)
        timer = _after(seconds, lambda: self._stop(check, Stop.KILL))
        error = TaskError("was not started") if self._exited.is_set() else self._run(check)
        timer.cancel()
        return error

    def _new_attempt(self, command: Command, output: Callable[[bytes], object]) -> Attempt:
        owner = self.attempt
        host = cast(Host, StandaloneHost(owner.host.root, self._grants, output, owner.host.notice))
        spec = TaskSpec(command._replace(captured=False), traits=owner.job.traits)
        attempt = Attempt(host, owner.task, owner.name, spec)
        attempt.env = owner.env
        return attempt

    def _run(self, attempt: Attempt) -> BaseException | None:
        try:
            return self._executor.run(attempt).error
        except Exception as error:
            return error

    def _stop(self, attempt: Attempt, how: Stop) -> None:
        attempt.stopping = how
        self._executor.stop(attempt)

    def _show(self, lines: bytes) -> None:
        self.attempt.host.output(self.attempt, lines)

    def _notice(self, what: str) -> None:
        self.attempt.host.notice(f"service '{self.attempt.name}' {what}")


class ServiceExecutor:
    """One that `spans_runs` serves several runs in turn, and its owner calls `stop_all` after the last."""

    kills = True
    awaits = False

    def __init__(self, *, spans_runs: bool = False) -> None:
        self._spans_runs = spans_runs
        self._services: dict[str, Service] = {}  # In order of starting.

    def run(self, attempt: Attempt) -> Execution:
        assert attempt.job.ready is not None
        command = attempt.job.command(attempt.name, attempt.host.values)
        manifest = attempt.manifest
        definition = command, attempt.job.ready, manifest and (manifest.parts(), manifest.input_digests())
        attempt.handle = service = self._services.get(attempt.name)
        if service and service.is_kept and not service.error:
            service.attempt = attempt
            if service.definition == definition and not service.gone.is_set():
                return Execution("", left_processes=True, seconds=0.0)
            attempt.host.notice(f"restarting service '{attempt.name}'")
        if service:
            service.stop(Stop.TERMINATE)
            service.gone.wait()
            del self._services[attempt.name]
        service = Service(attempt, command, definition, self._spans_runs)
        attempt.handle = self._services[attempt.name] = service
        self.stop(attempt)
        service.wait_until_ready(attempt.job.ready)
        return Execution("", left_processes=True)

    def stop(self, attempt: Attempt) -> None:
        if (service := attempt.handle) and attempt.stopping:
            service.stop(attempt.stopping)

    def close(self, hurried: Callable[[], bool]) -> None:
        self.stop_all(hurried, but=lambda name: self._services[name].is_kept)

    def stop_all(
        self, hurried: Callable[[], bool] = bool, but: Callable[[str], bool] = lambda _: False
    ) -> None:
        """One by one, the latest first, since it may need the earlier ones."""
        for name in [name for name in reversed(self._services) if not but(name)]:
            service = self._services[name]
            while not service.gone.is_set():
                service.stop(Stop.KILL if hurried() else Stop.TERMINATE)
                service.gone.wait(_SHORTEST_PAUSE)
            del self._services[name]


def _worded(error: BaseException, when: str) -> BaseException:
    if not isinstance(error, CommandFailed) or not str(error).startswith(("exited", "was killed")):
        return error
    hint = "" if error.code else "; a service's command must stay in the foreground"
    return CommandFailed(f"{error} {when}{hint}", error.code)


def _after(seconds: float, call: Callable[[], object]) -> threading.Timer:
    timer = threading.Timer(seconds, call)
    timer.daemon = True
    timer.start()
    return timer
