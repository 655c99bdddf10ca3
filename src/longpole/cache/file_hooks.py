"""Sees to the files of attempts in a run that has no store, and so knows of no file as its own."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from longpole.core.errors import TaskError, describe_os_error, some_names
from longpole.executors.protocol import Attempt, Execution

if TYPE_CHECKING:
    from longpole.cache.outputs.workspace import Workspace


class FileHooks:
    """Any run whose calls may return tasks has one, and few of those have files. So it imports late."""

    def __init__(self, root: str, notice: Callable[[str], object]) -> None:
        self._root = root
        self._notice = notice
        self._workspaces: dict[Attempt, Workspace] = {}

    def begin(self, attempt: Attempt) -> str:
        from longpole.cache.outputs.workspace import Workspace
        from longpole.files.tree import Tree

        spec = attempt.job
        assert spec.files is not None
        workspace = Workspace(Tree(self._root), None, spec.files)
        workspace.open(spec.command(attempt.name, attempt.host.values).cwd if spec.is_command else "")
        self._workspaces[attempt], attempt.root = workspace, workspace.private_root
        return "there is no store"

    def finish(self, attempt: Attempt, execution: Execution) -> None:
        workspace = self._workspaces.pop(attempt)
        try:
            if execution.error is None:
                workspace.collect(partial(self._make_room, attempt.name))
        except OSError as error:
            raise TaskError(f"cannot collect its outputs: {describe_os_error(error)}") from None
        finally:
            workspace.close()

    def _make_room(self, task: str, coming: Sequence[str]) -> None:
        import tempfile

        from longpole.store.aside import move_aside

        if taken := [path for path in coming if os.path.lexists(os.path.join(self._root, path))]:
            folder = tempfile.mkdtemp(prefix="longpole-")
            self._notice(
                f"moving {some_names(taken)} aside, because it is in the way of '{task}'; see {folder}"
            )
            for path in taken:
                move_aside(folder, os.path.join(self._root, path), path)
