"""The runner's side: starts supervisors, has commands started under them, and takes their reports."""

import marshal
import os
import select
import signal
import struct
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Final

from longpole.executors.command import spawn
from longpole.executors.command.observation.syscalls import ARCHITECTURES, INNER_REQUESTS
from longpole.model.accesses import Accesses

SUPERVISOR_LOST: Final = "the process that observed it was killed"

# A supervisor serves about 50,000 calls a second, and a compiler makes a few thousand.
_CPUS_A_SUPERVISOR: Final = 4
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
        self._most = 1 if self._obstacle else -(-len(os.sched_getaffinity(0)) // _CPUS_A_SUPERVISOR)

    def acquire(self, skips_realpath: bool) -> "Tracer | EnclosingTracer":
        """The tracer with the fewest commands, for one more. Raises `Unavailable`."""
        with self._lock:
            if self._enclosing:
                return self._enclosing
            if self._obstacle:
                raise Unavailable(self._obstacle)
            living = [
                tracer
                for tracer in self._tracers
                if tracer.skips_realpath == skips_realpath and tracer.is_alive()
            ]
            if len(living) < self._most and all(tracer.commands for tracer in living):
                try:
                    living.append(Tracer(skips_realpath))
                    self._tracers.append(living[-1])
                except OSError as error:
                    if not living:
                        reason = f"this system does not allow it ({error.strerror})"
                        if error.errno in spawn.SHORTAGES:
                            raise Unavailable(f"its observer could not start ({error.strerror})") from None
                        self._obstacle = reason
                        raise Unavailable(reason) from None
            tracer = min(living, key=lambda each: each.commands)
            tracer.commands += 1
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


class Tracer:
    """A supervisor, and the spawner thread that it traces."""

    def __init__(self, skips_realpath: bool) -> None:
        self.skips_realpath = skips_realpath
        self.commands = 0
        self._requests: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._reading = threading.Lock()
        self._unclaimed: dict[int, bytes] = {}  # Reports that were read on the way to another.
        self._spawner = threading.Thread(target=self._serve, name="longpole-spawner", daemon=True)
        opened = [*os.pipe()]
        try:
            opened += os.pipe()
            its_input, greeting, reports, its_output = opened
            self.pid = spawn.start_helper(
                [sys.executable, "-I", "-S", "-c", _PROGRAM, _PACKAGES],
                # Unmarked, so that it is not taken for one of the run's own processes and stopped too early.
                {name: value for name, value in os.environb.items() if name.startswith(b"LD_")},
                (its_input, its_output, None),
            )
            self._reports = open(os.dup(reports), "rb")  # noqa: SIM115
            os.close(opened.pop())
            try:
                self._spawner.start()
                self.call(lambda: self._attach(greeting))
            except BaseException:
                self.close()
                raise
        finally:
            for descriptor in opened:
                os.close(descriptor)

    def call(self, function: Callable[[], int]) -> int:
        """Calls it on the spawner thread, so that a process which it starts is observed."""
        result: Future[int] = Future()
        self._requests.put((function, result))
        return result.result()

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
        if self._spawner.is_alive():
            self._spawner.join()
        self._reports.close()

    def _attach(self, greeting: int) -> int:
        from longpole.executors.command.observation import kernel

        with _attaching:
            kernel.allow_tracer(self.pid)
            os.write(greeting, b"%d" % threading.get_native_id())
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
    if tuple(int(part) for part in system.release.replace("-", ".").split(".")[:2]) < _OLDEST_KERNEL:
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
