"""The runner's side: starts supervisors, has commands started under them, and takes their reports."""

import marshal
import os
import re
import select
import signal
import struct
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any, BinaryIO, Final

from longpole.executors.command import spawn
from longpole.executors.command.observation.syscalls import ARCHITECTURES, INNER_REQUESTS
from longpole.model.accesses import Accesses

SUPERVISOR_LOST: Final = "the process that observed it was killed"

# There is one for each CPU, up to this. Commands that share one wait for it in turn and leave their CPUs idle.
_MOST_SUPERVISORS: Final = 32
_OLDEST_KERNEL: Final = (5, 3)  # For PTRACE_GET_SYSCALL_INFO.
_TRACED: Final = "Longpole itself is being traced"
_PROGRAM: Final = (
    "import sys; sys.path.append(sys.argv[1]);"
    "from longpole.executors.command.observation.supervisor import main; main()"
)
_PACKAGES: Final = __file__.rsplit("/", __name__.count(".") + 1)[0]  # The folder that holds `longpole`.
_attaching: Final = threading.Lock()  # A process can name only one tracer to Yama at a time.


class Unavailable(Exception):
    """Commands cannot be observed here. The message says why."""


class Observer:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tracers: list[Tracer] = []
        self._obstacle = _obstacle()
        self._enclosing = EnclosingTracer() if self._obstacle == _TRACED and _ask(b"hello", 0) else None
        self._most = 1 if self._obstacle else min(len(os.sched_getaffinity(0)), _MOST_SUPERVISORS)

    def acquire(self, skips_realpath: bool) -> "Tracer | EnclosingTracer":
        """The tracer with the fewest commands, for one more. Raises `Unavailable`."""
        if self._enclosing:
            return self._enclosing
        try:
            tracer = self._least_busy(skips_realpath)
            tracer.attached.result()  # Outside the lock, so that supervisors start side by side.
        except OSError as error:
            if error.errno in spawn.SHORTAGES:
                raise Unavailable(f"its supervisor could not start ({error.strerror})") from None
            self._obstacle = f"this system does not allow it ({error.strerror})"
            raise Unavailable(self._obstacle) from None
        return tracer

    def release(self, tracer: "Tracer | EnclosingTracer") -> None:
        with self._lock:
            tracer.commands -= 1

    def close(self) -> None:
        """Kills whatever is still traced."""
        with self._lock:
            self._obstacle = "the run has ended"
            while self._tracers:
                self._tracers.pop().close()

    def _least_busy(self, skips_realpath: bool) -> "Tracer":
        with self._lock:
            if self._obstacle:
                raise Unavailable(self._obstacle)
            fit = [each for each in self._tracers if each.skips_realpath == skips_realpath]
            tracer = next(filter(Tracer.is_alive, sorted(fit, key=lambda each: each.commands)), None)
            if tracer is None or (tracer.commands and len(fit) < self._most):
                try:
                    self._tracers.append(tracer := Tracer(skips_realpath))
                except OSError:
                    if tracer is None:
                        raise
            tracer.commands += 1
            return tracer


class Tracer:
    """A supervisor, and the spawner thread that it traces."""

    def __init__(self, skips_realpath: bool) -> None:
        self.skips_realpath = skips_realpath
        self.commands = 0
        self._requests: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._reading = threading.Lock()
        self._unclaimed: dict[int, bytes] = {}  # Reports that were read on the way to another.
        self._spawner = threading.Thread(target=self._serve, name="longpole-spawner", daemon=True)
        with ExitStack() as its_ends, ExitStack() as on_failure:
            its_input, self._greeting = _pipe(its_ends, on_failure)
            self._reports, its_output = _pipe(on_failure, its_ends)
            self._spawner.start()
            on_failure.callback(self._requests.put, None)
            self.pid = spawn.start_helper(
                [sys.executable, "-I", "-S", "-c", _PROGRAM, _PACKAGES],
                # Unmarked, so that it is not taken for one of the run's own processes and stopped too early.
                {name: value for name, value in os.environb.items() if name.startswith(b"LD_")},
                (its_input.fileno(), its_output.fileno(), None),
            )
            on_failure.pop_all()
        self.attached = self._submit(self._attach)

    def call(self, function: Callable[[], int]) -> int:
        """Calls it on the spawner thread, so that a process which it starts is observed."""
        return self._submit(function).result()

    def accesses(self, pid: int) -> Accesses:
        """Once a process that was started through `call` has been reaped."""
        with self._reading:
            while pid not in self._unclaimed:
                if len(header := self._reports.read(8)) < 8:
                    return Accesses(unseen=SUPERVISOR_LOST)
                leader, size = struct.unpack("II", header)
                if len(report := self._reports.read(size)) == size:
                    self._unclaimed[leader] = report
            report = self._unclaimed.pop(pid)
        return _decoded(marshal.loads(report))

    def is_alive(self) -> bool:
        hang_up = select.poll()
        hang_up.register(self._reports, 0)
        return not hang_up.poll(0)

    def close(self) -> None:
        self._requests.put(None)
        try:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
        except (ProcessLookupError, ChildProcessError):
            pass  # The host program reaps every child.
        self._spawner.join()
        self._reports.close()

    def _submit(self, function: Callable[[], int]) -> Future[int]:
        result: Future[int] = Future()
        self._requests.put((function, result))
        return result

    def _attach(self) -> int:
        from longpole.executors.command.observation import kernel

        with _attaching, self._greeting as greeting:
            kernel.allow_tracer(self.pid)
            os.write(greeting.fileno(), b"%d" % threading.get_native_id())
            answer = self._reports.read(4)
        if len(answer) < 4:
            raise OSError(0, "the supervisor did not start")
        if number := struct.unpack("I", answer)[0]:
            raise OSError(number, f"ptrace: {os.strerror(number)}")
        kernel.install_filter(ARCHITECTURES[os.uname().machine], self.skips_realpath)
        return os.stat(
            "/"
        ).st_ino  # An emulated kernel may take the filter, and then fail the calls that it stops.

    def _serve(self) -> None:
        while request := self._requests.get():
            function, result = request
            try:
                result.set_result(function())
            except BaseException as error:
                result.set_exception(error)


class EnclosingTracer:
    """The supervisor of the task that this run is inside, since a process can have only one tracer."""

    commands = 0

    def call(self, function: Callable[[], int]) -> int:
        os.access(INNER_REQUESTS + b"begin", os.F_OK)
        try:
            return function()
        finally:
            os.access(INNER_REQUESTS + b"end", os.F_OK)

    def accesses(self, pid: int) -> Accesses:
        report = _ask(b"report", pid)
        return _decoded(marshal.loads(report)) if report else Accesses(unseen=_TRACED)

    def is_alive(self) -> bool:
        return True  # This run would have died with it.


def _pipe(closes_reading: ExitStack, closes_writing: ExitStack) -> tuple[BinaryIO, BinaryIO]:
    reading, writing = os.pipe()
    return closes_reading.enter_context(open(reading, "rb")), closes_writing.enter_context(
        open(writing, "wb")
    )


def _ask(request: bytes, pid: int) -> bytes:
    """The call stops until the supervisor has written its answer. Any other tracer writes none."""
    import tempfile

    with tempfile.TemporaryFile() as answer:
        os.access(INNER_REQUESTS + b"%s/%d/%d" % (request, pid, answer.fileno()), os.F_OK)
        return answer.read()


def _obstacle() -> str | None:
    system = os.uname()
    if sys.platform != "linux" or system.machine not in ARCHITECTURES or sys.maxsize < 1 << 32:
        return "that needs Linux on x86-64 or arm64"
    if tuple(map(int, re.findall(r"\d+", system.release)[:2])) < _OLDEST_KERNEL:
        return "that needs Linux 5.3 or later"
    try:
        with open("/proc/thread-self/status", "rb") as status:
            return None if b"TracerPid:\t0\n" in status.read() else _TRACED
    except OSError:
        return "that needs /proc"


def _decoded(report: dict[str, Any]) -> Accesses:
    decode = os.fsdecode
    for field in ("found", "left"):
        report[field] = {decode(path): fingerprint for path, fingerprint in report[field].items()}
    report["names"] = {decode(path): [*map(decode, names)] for path, names in report["names"].items()}
    report["script_folders"] -= report["listed"]
    for field, paths in report.items():
        if isinstance(paths, set):
            report[field] = frozenset(map(decode, paths))
    return Accesses(**report)
