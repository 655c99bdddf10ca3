"""`longpole run --watch`.

The system's notifications only say when to look. What changed is always decided by comparing snapshots, so a
renamed folder, an editor's temporary file and an edit in the middle of a run need no cases of their own. It also
looks now and then unprompted, for what they miss: files outside the project, or on a network file system.
"""

import os
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from importlib import invalidate_caches
from typing import Final, NoReturn

import watchfiles

import longpole
from longpole.cli.arguments import choices_of, open_project, request_of, warn
from longpole.cli.run import run_program
from longpole.cli.watched_files import CLOCK_LAG_SECONDS, Snapshot, WatchedFiles, Writers
from longpole.core.errors import UsageError, some_names
from longpole.engine.signals import CaughtSignals
from longpole.executors.command.services import ServiceExecutor
from longpole.model.program import Program
from longpole.project.project import Project
from longpole.views.terminal_text import counted, printable

_BAD_USAGE: Final = 2
_SIGNALLED: Final = 128
_TICK_SECONDS: Final = 0.25
# The most of the time that goes on looking unprompted, with and without notifications.
_IDLE_SHARE: Final = 0.02
_POLLING_SHARE: Final = 0.2
# A file that changes during this many runs in a row is taken to be written by a task that does not declare it.
_MOST_ECHOES: Final = 5
_SETTLE_SECONDS: Final = 0.5


def watch(args: Namespace) -> int:
    """A mistake at the start ends it as it would end a run. A later one is shown, and waited out."""
    if args.dry_run or args.resume:
        raise UsageError("--watch cannot go with --dry-run or --resume")
    sys.dont_write_bytecode = True  # Python would take a second edit within one second for no edit.
    services = ServiceExecutor(spans_runs=True)
    session = _Watch(args, services)
    ended_by: int = signal.SIGINT

    def interrupt(number: int) -> NoReturn:
        nonlocal ended_by
        ended_by = number
        raise KeyboardInterrupt  # `watchfiles` would turn any other exception into this one.

    try:
        while (status := session.run()) <= _SIGNALLED:
            with CaughtSignals((signal.SIGTERM, signal.SIGHUP), interrupt):
                warn(printable(f"{some_names(session.next_changes(), 3)} changed"))
        return status
    except KeyboardInterrupt:
        return _SIGNALLED + ended_by
    finally:
        interrupts: list[int] = []
        with CaughtSignals([signal.SIGINT], interrupts.append):
            services.stop_all(hurried=lambda: bool(interrupts))


class _Watch:
    def __init__(self, args: Namespace, services: ServiceExecutor) -> None:
        self._args = args
        self._services = services
        self._request, self._choices = request_of(args), choices_of(args)
        self._folder, self._stdout = os.getcwd(), os.dup(1)
        self._project = open_project(args)
        self._wake_ups = _wake_ups(self._project.root)
        self._is_first = True
        self._code: set[str] = set()
        self._watched = WatchedFiles(self._project, None)
        self._seen: Snapshot = {}
        self._edited_meanwhile: list[str] = []
        self._echoes: dict[str, int] = {}
        self._by_products: set[str] = set()

    def run(self) -> int:
        began = time.time() - CLOCK_LAG_SECONDS
        program: Program | None = None
        writers: Writers | None = None
        before: Snapshot = {}
        try:
            with open_project(self._args, read_only=False) as project:
                compiled = project.program_to_run(self._request)
                graph = compiled.graph
                self._services.stop_all(but=lambda name: graph.id_of(name).family in graph or name in graph)
                self._project, writers = project, Writers(compiled)
                before = WatchedFiles(project, compiled).snapshot()
                status = run_program(
                    project,
                    compiled,
                    self._request,
                    self._choices,
                    self._args,
                    [writers],
                    services=self._services,
                )
                if status == 0:  # By now it is known which instances there are.
                    self._services.stop_all(but=compiled.graph.__contains__)
                program = compiled
        except UsageError as error:
            if self._is_first:
                raise
            print(error, file=sys.stderr)
            status, before = _BAD_USAGE, {}
        finally:
            # A Python pipeline moves to its own folder, and for JSON it diverts standard output.
            os.chdir(self._folder)
            os.dup2(self._stdout, 1)
        if status <= _SIGNALLED:
            self._code.update(_forget_modules(self._project) if self._project.is_python else ())
            self._watched = WatchedFiles(self._project, program, self._code)
            self._take_stock(before, began, writers)
        self._is_first = False
        self._choices = self._choices._replace(force=False, rerun=())
        return status

    def next_changes(self) -> list[str]:
        if self._edited_meanwhile:
            return self._edited_meanwhile
        self._echoes = {}
        what = "the project" if self._watched.whole_project else counted(len(self._seen), "file")
        warn(f"watching {what} for changes; Ctrl-C ends it")
        settled = time.time() + _SETTLE_SECONDS
        due = 0.0
        for notified, share in self._wake_ups:
            if notified or time.monotonic() >= due:
                began = time.monotonic()
                before, self._seen = self._seen, self._watched.snapshot()
                changed = self._watched.changes(before, self._seen)
                due = began + (time.monotonic() - began) / share
                # The line above may itself be on its way to a file, as with `| tee log`.
                if changed := [path for path in changed if not self._is_late_by_product(path, settled)]:
                    self._by_products.difference_update(changed)
                    return changed
        raise KeyboardInterrupt

    def _is_late_by_product(self, path: str, settled: float) -> bool:
        return path in self._by_products and path in self._seen and self._seen[path].changed < settled

    def _take_stock(self, before: Snapshot, began: float, writers: Writers | None) -> None:
        """Finds what the user changed during the run."""
        self._seen = now = self._watched.snapshot()
        # Files that only the run brought to light, and code, which was read before `before` was taken.
        code = {os.path.relpath(path, self._project.root) for path in (self._project.path, *self._code)}
        known = {path: each for path, each in now.items() if 0 < each.changed < began}
        known |= {
            path: each for path, each in self._watched.comparable(before, now).items() if path not in code
        }
        changed = [
            path for path in self._watched.changes(known, now) if not (writers and writers.wrote(path, now))
        ]
        if self._watched.whole_project:
            # Nothing says what the tasks write, so go by what appears in a run, or changes in the first.
            self._by_products.update(
                path for path in changed if path not in code and (self._is_first or path not in known)
            )
        self._echoes = {
            path: self._echoes.get(path, 0) + 1 for path in changed if path not in self._by_products
        }
        if looping := [path for path, count in self._echoes.items() if count >= _MOST_ECHOES]:
            self._by_products.update(looping)
            warn(
                printable(f"{some_names(looping, 3)} changed during each of the last {_MOST_ECHOES} runs;")
                + " if a task writes there, say so in its `outputs` or `writes`"
            )
        self._edited_meanwhile = [path for path in self._echoes if path not in self._by_products]


def _wake_ups(root: str) -> Iterator[tuple[bool, float]]:
    """Whether anything in the folder is known to have changed, and the share of time for looking regardless."""
    try:
        ticks = int(_TICK_SECONDS * 1000)
        for changes in watchfiles.watch(root, watch_filter=None, rust_timeout=ticks, yield_on_timeout=True):
            yield bool(changes), _IDLE_SHARE
    except (OSError, RuntimeError, ValueError) as error:
        # A folder is unreadable, the system's limit is reached, or a name is not UTF-8.
        warn(printable(f"the system cannot report changes ({error}), so files are polled instead"))
    yield True, _POLLING_SHARE
    while True:
        time.sleep(_TICK_SECONDS)
        yield False, _POLLING_SHARE


def _forget_modules(project: Project) -> Iterator[str]:
    """Unloads the project's own Python modules, so that the next run reads them again. Yields their files."""
    installed = (sys.prefix, sys.base_prefix, os.path.dirname(longpole.__file__))
    inside = os.path.join(project.root, "")
    libraries = tuple(os.path.join(folder, "") for folder in installed if folder.startswith(inside))
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if (
            isinstance(file, str)
            and file.endswith(".py")
            and file.startswith(inside)
            and not file.startswith(libraries)
        ):
            del sys.modules[name]
            yield file
    invalidate_caches()
