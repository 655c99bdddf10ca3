"""A cached call that returns tasks is reused whole, so its result depends on all that those tasks used."""

from collections.abc import Iterable, Mapping

from longpole.cache.disk import Disk
from longpole.core.states import SKIPPED
from longpole.core.traits import Kind
from longpole.executors.protocol import Attempt
from longpole.model.manifest import Manifest
from longpole.model.program import Program

Observed = Mapping[str, bytes]


class ReturnedTasks:
    def __init__(self, program: Program, disk: Disk) -> None:
        self._program = program
        self._disk = disk
        self.under: dict[int, Manifest] = {}  # For each such task, the nearest cached call above it.
        self.used: dict[int, Observed] = {}  # By those that are not cached themselves.

    def add(self, parent: Attempt, tasks: Iterable[int]) -> None:
        is_cached = parent.job.cacheable and parent.observed
        if manifest := parent.manifest if is_cached else self.under.get(parent.task):
            self.under.update(dict.fromkeys(tasks, manifest))

    def merged(self, own: Observed, tasks: Iterable[int]) -> dict[str, bytes] | None:
        """None if what one of them used is not known, or if two found one file in different states."""
        merged = dict(own)
        for task in tasks:
            if (used := self._used_by(task)) is None:
                return None
            for name, digest in used.items():
                # That entry lists the variables that do not count, and the parent's own serves.
                if merged.setdefault(name, digest) != digest and name != "others:":
                    return None
        return dict(sorted(merged.items()))

    def _used_by(self, task: int) -> Observed | None:
        needs, spec = self._disk.needs, self._program.specs[task]
        if task in self.used:
            return self.used.pop(task)
        if needs.outcomes.states[task] == SKIPPED or spec is None:
            return {}
        if spec.is_command:
            return None
        if (result := needs.results.get(task)) and result.key:
            return self._disk.observed(result)
        is_step = self._program.graph.traits(task).kind is not Kind.WORK and task not in needs.growers
        return {} if is_step else None
