"""Sees to the files of attempts in a run that has no store."""

from collections.abc import Callable

from longpole.cache.outputs import Outputs
from longpole.executors.protocol import Attempt, Execution
from longpole.files.tree import Tree


class FileHooks:
    def __init__(self, root: str, notice: Callable[[str], object]) -> None:
        self._outputs = Outputs(Tree(root), None, None, notice)

    def begin(self, attempt: Attempt) -> str:
        spec = attempt.job
        assert spec.files is not None
        cwd = spec.command(attempt.name, attempt.host.values).cwd if spec.is_command else ""
        attempt.root = self._outputs.begin(attempt.name, spec.files, cwd=cwd)
        return "there is no store"

    def finish(self, attempt: Attempt, execution: Execution) -> None:
        try:
            if execution.error is None:
                self._outputs.collect(attempt.name)
        finally:
            self._outputs.end(attempt.name)
