"""Finds the *orphans* that a task would see: own files of tasks that no longer exist, or were pruned in this run.

A clean run would not have them, so they are taken away before a task reads the glob or folder that they are in.
"""

import threading
from bisect import bisect_left
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import islice

from longpole.cache.disk import Disk
from longpole.cache.outputs.other_tasks import OtherTasks
from longpole.core.decision import Outcomes
from longpole.files import paths
from longpole.model.program import Program
from longpole.model.spec import Command, TaskSpec


class Orphans:
    def __init__(self, program: Program, outcomes: Outcomes, disk: Disk) -> None:
        self._program = program
        self._outcomes = outcomes
        self._disk = disk
        self._tasks = OtherTasks(program, outcomes)
        self._mutex = threading.Lock()
        self._owners: set[str] | None = None  # The tasks that have files, and are not known to be gone.
        self._undecided: dict[str, list[str]] = {}  # Those of them that this run does not have, by family.
        self._graph: object = None
        self._skips = 0
        self._paths: list[str] = []  # In order.
        self._read: set[object] = set()  # The patterns and observed sets that have no orphans left.

    def seen_by(self, task: int, spec: TaskSpec) -> tuple[list[str], list[str]]:
        """The orphans, and the folders that the task reads. The caller then tells of them to `forget`."""
        if spec.files is None and not spec.cacheable:
            return [], []
        with self._mutex:
            self._catch_up()
            if not self._paths:
                return [], []
            found: set[str] = set()
            folders: list[str] = []
            if (inputs := tuple((spec.files and spec.files.inputs) or ())) not in self._read:
                found.update(self._named_by(inputs))
                folders += [paths.folder_of(pattern) for pattern in inputs]
            latest = spec.cacheable and self._disk.results.latest(self._program.graph.names[task])
            if latest and latest.observed not in self._read:
                observed = self._disk.observed(latest)
                if listed := self._disk.dependencies.folders(observed):
                    found.update(self._within(listed, self._disk.dependencies.files(observed).keys()))
                    folders += [folder for folder in listed if folder.rpartition("/")[0] not in listed]
            if not found:
                self._read.update((inputs, latest and latest.observed))
            return sorted(found), folders

    def globbed_by(self, command: Callable[[], Command | None]) -> list[str]:
        """For a task that is about to run. If it is new or edited, no observation tells what it will list."""
        with self._mutex:
            orphans = self._paths
        if not (orphans and (given := command())):
            return []
        return sorted(self._disk.dependencies.globbed(given).intersection(orphans))

    def forget(self, taken: Sequence[str]) -> None:
        with self._mutex:
            self._paths = sorted(set(self._paths).difference(taken))

    def _named_by(self, patterns: Sequence[str]) -> Iterator[str]:
        """A file that is named exactly is wanted, whoever made it."""
        for pattern, _ in paths.includes(patterns):
            start = paths.plain_start(pattern)
            yield from (
                path
                for path in self._starting(start)
                if not (path == start and paths.is_plain(pattern)) and paths.matches(patterns, path)
            )

    def _within(self, listed: Sequence[str], used: Container[str]) -> Iterator[str]:
        """What is deeper in a listed folder counts only if the task found its way there."""
        for folder in listed:
            start = "" if folder in ("", ".") else folder + "/"
            yield from (
                path for path in self._starting(start) if "/" not in path[len(start) :] or path in used
            )

    def _starting(self, start: str) -> list[str]:
        return self._paths[bisect_left(self._paths, start) : bisect_left(self._paths, start + "\U0010ffff")]

    def _catch_up(self) -> None:
        """More tasks may be gone once one is skipped or a family has fanned out."""
        graph, skipped = self._outcomes.graph, self._outcomes.reasons
        if graph is self._graph and len(skipped) == self._skips:
            return
        if self._owners is None:
            self._owners = self._disk.outputs.owners()
            for name in self._owners.difference(graph.index):
                self._undecided.setdefault(graph.id_of(name).family, []).append(name)
        news = list(islice(skipped, self._skips, None))
        suspects = [graph.names[task] for task in news]
        decided = [
            family
            for family, names in self._undecided.items()
            if self._tasks.is_gone(names[0]) or self._program.declares(names[0]) is not None
        ]
        suspects += [name for family in decided for name in self._undecided[family]]
        # This may be given up as too slow, so nothing else changes before it is done.
        if gone := [name for name in suspects if name in self._owners and self._tasks.is_gone(name)]:
            self._paths = sorted({*self._paths, *self._disk.outputs.made_by(gone)})
            self._owners.difference_update(gone)
            self._read = set()
        for family in decided:
            del self._undecided[family]
        self._graph, self._skips = graph, self._skips + len(news)
