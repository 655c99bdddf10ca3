"""What a run knows of the task that made a file, which it has only the name of."""

from longpole.core.decision import Outcomes
from longpole.core.states import CACHED, RUNNING, SKIPPED, SUCCEEDED
from longpole.files import paths
from longpole.model.program import Program


class OtherTasks:
    def __init__(self, program: Program, outcomes: Outcomes) -> None:
        self._program = program
        self._outcomes = outcomes

    def has_made(self, name: str, path: str) -> bool:
        """Whether the task has this output, and has run or been reused in this run."""
        task = self._outcomes.graph.index.get(name)
        if task is None or self._outcomes.states[task] not in (RUNNING, SUCCEEDED, CACHED):
            return False
        spec = self._program.specs[task]
        return bool(spec and spec.files and paths.matches(spec.files.outputs, path))

    def is_gone(self, name: str) -> bool:
        """Whether it no longer exists, or was pruned in this run."""
        outcomes, graph = self._outcomes, self._outcomes.graph
        # A family that is pruned before it fans out has no instances.
        task = graph.index.get(name, graph.index.get(graph.id_of(name).family))
        is_pruned = task is not None and outcomes.states[task] == SKIPPED and task not in outcomes.causes
        return is_pruned or (name not in graph.index and self._program.declares(name) is False)
