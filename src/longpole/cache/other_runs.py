"""Protects a task's needs' outputs from other runs, which may make other versions of the same files.

While an attempt runs, what it is known to read is locked. Between the end of a need and that moment another run
may have replaced the need's outputs, so then this run's version is restored first.
"""

import threading
from collections.abc import Callable, Sequence
from stat import S_ISDIR
from typing import Final

from longpole.cache.disk import Disk
from longpole.core.errors import TaskError
from longpole.core.topology import reachable
from longpole.core.traits import Kind
from longpole.files import paths
from longpole.model.program import Program
from longpole.model.spec import TaskSpec

_MOST_PATTERNS: Final = 50  # Of one need. A family with more is locked by the folders that they are in.


class OtherRuns:
    def __init__(self, program: Program, disk: Disk, has_had_company: Callable[[], bool]) -> None:
        self._program = program
        self._disk = disk
        self._has_had_company = has_had_company
        self._outputs_behind: dict[int, Sequence[str]] = {}
        self._files_used: dict[bytes, list[str]] = {}
        self._restoring = threading.Lock()

    def reads(self, task: int, spec: TaskSpec) -> list[str]:
        """Patterns of what the task is known to read. A service would keep other runs waiting for ever."""
        if spec.ready is not None:
            return []
        reads = [pattern for need in self._needs(task) for pattern in self._outputs_of(need)]
        if spec.cacheable and (latest := self._disk.results.latest(self._program.graph.names[task])):
            if (used := self._files_used.get(latest.observed)) is None:
                files = self._disk.dependencies.files(self._disk.observed(latest))
                is_file = (path for path in files if files[path] and path[0] != "/" and self._is_file(path))
                used = self._files_used[latest.observed] = list(map(paths.escape, is_file))
            reads += used
        # Its exclusions come first, so that they do not apply to the others.
        return [*((spec.files and spec.files.inputs) or ()), *reads]

    def restore_needs(self, task: int) -> None:
        """Raises `Busy` if the other run is still at work on them, or `TaskError` if there is no copy."""
        if not self._has_had_company():
            return
        names, specs, outputs = self._program.graph.names, self._program.specs, self._disk.outputs
        for need in self._behind(self._needs(task)):
            if (spec := specs[need]) and (files := spec.files) and files.outputs and not spec.ready:
                result = self._disk.needs.results.get(need)
                try:
                    with self._restoring:
                        outputs.take_back(
                            names[need], files, result.outputs if result and result.key else None
                        )
                except OSError as error:
                    message = (
                        f"cannot run, since another run replaced the outputs of '{names[need]}': {error}"
                    )
                    raise TaskError(message) from None

    def _is_file(self, path: str) -> bool:
        stat = self._disk.tree.stat(path)
        return stat is not None and not S_ISDIR(stat.mode)

    def _needs(self, task: int) -> Sequence[int]:
        graph = self._program.graph
        return [need for need, _ in rule.needs] if (rule := graph.rules.get(task)) else graph.waits_for[task]

    def _behind(self, needs: Sequence[int]) -> set[int]:
        """These tasks, and the members of those that are groups."""
        graph = self._program.graph
        return reachable(
            needs, lambda need: () if graph.traits(need).kind is Kind.WORK else self._needs(need)
        )

    def _outputs_of(self, need: int) -> Sequence[str]:
        if (patterns := self._outputs_behind.get(need)) is None:
            specs = (self._program.specs[member] for member in self._behind([need]))
            declared = (spec.files.outputs for spec in specs if spec and spec.files and not spec.ready)
            patterns = [pattern for outputs in declared for pattern in outputs if pattern[0] != "!"]
            while len(patterns) > _MOST_PATTERNS:
                patterns = list({pattern.rpartition("/")[0] or "." for pattern in patterns})
            self._outputs_behind[need] = patterns
        return patterns
