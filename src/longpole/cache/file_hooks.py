"""Sees to the files of attempts in a run that has no store, and so knows of no file as its own."""

import os
import tempfile
from collections.abc import Callable, Sequence
from functools import partial

from longpole.cache.outputs.workspace import Workspace
from longpole.core.errors import TaskError, describe_os_error, some_names
from longpole.executors.protocol import Attempt, Execution
from longpole.files.tree import Tree
from longpole.store.aside import move_aside


class FileHooks:
    def __init__(self, root: str, notice: Callable[[str], object]) -> None:
        self._tree = Tree(root)
        self._notice = notice
        self._workspaces: dict[Attempt, Workspace] = {}

    def begin(self, attempt: Attempt) -> str:
        spec = attempt.job
        assert spec.files is not None
        workspace = Workspace(self._tree, None, spec.files)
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
        if taken := [path for path in coming if os.path.lexists(self._tree.full_path(path))]:
            folder = tempfile.mkdtemp(prefix="longpole-")
            self._notice(
                f"moving {some_names(taken)} aside, because it is in the way of '{task}'; see {folder}"
            )
            for path in taken:
                move_aside(folder, self._tree.full_path(path), path)
