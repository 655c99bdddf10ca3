"""Estimates for a program's tasks, from what its store knows."""

from typing import TYPE_CHECKING

from longpole.files import effort
from longpole.model.program import Program
from longpole.model.spec import TaskSpec
from longpole.planning.costs import Estimator, TaskFacts

if TYPE_CHECKING:
    from longpole.store.state import Store


def estimator(program: Program, store: "Store | None") -> Estimator:
    if store is None:
        return Estimator(program.graph)
    timings = store.history.timings()
    if remote := store.remote(program.settings.remote, program.root):
        names = (program.history_name(task) for task, spec in enumerate(program.specs) if spec)
        if not all(map(timings.__contains__, names)):
            from longpole.store.remote.history import SharedHistory

            timings = SharedHistory(remote, store.pipeline).timings() | timings
    return Estimator(program.graph, timings, _ProgramFacts(program, store))


class _ProgramFacts(TaskFacts):
    """It reads the program afresh each time, since a run may add tasks to it."""

    def __init__(self, program: Program, store: "Store") -> None:
        self._program = program
        self._store = store
        self._tree = store.tree(program.root)
        self._tasks_seen = len(program.specs)
        self._limit = effort.Briefly()

    def history_name(self, name: str) -> str:
        task = self._program.graph.index.get(name)
        return name if task is None else self._program.history_name(task)

    def has_version(self, name: str, version: bytes) -> bool:
        spec = self._spec(name)
        return spec is None or self._store.version_digest(spec.version()) == version

    def input_size(self, name: str) -> int | None:
        spec = self._spec(name)
        if spec is None or spec.files is None or not spec.files.inputs:
            return None
        if self._tasks_seen != len(self._program.specs):  # What added them may have written their inputs.
            self._tasks_seen, self._limit = len(self._program.specs), effort.Briefly()
            self._tree.forget()
        try:
            with self._limit:  # A size is only a hint, and nothing starts while it is being found.
                return self._tree.listing(spec.files.inputs, spec.files.outputs).size
        except (OSError, effort.TooSlow):
            return None

    def _spec(self, name: str) -> TaskSpec | None:
        task = self._program.graph.index.get(name)
        return None if task is None else self._program.specs[task]
