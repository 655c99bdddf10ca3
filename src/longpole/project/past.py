"""Finds the output of past runs."""

import os
from typing import Final

from longpole.core.errors import UsageError, suggest
from longpole.core.ids import TaskId
from longpole.project.project import Project

_TAIL_BYTES: Final = 64 * 2**10


def log_files(project: Project, task: str) -> dict[str, str]:
    """The log of a task, or each log of a family or a pattern. An unknown name is an error."""
    store = project.store
    if path := store.log(task):
        return {task: path}
    record = store.last_run()
    known = dict.fromkeys(entry.name for entry in (record.tasks if record else ()) if not entry.hidden)
    known.update(dict.fromkeys(row.task for row in store.history.rows()))
    members = [name for name in known if TaskId.parse(name).is_among([task])]
    if not members:
        if not project.is_python:
            known.update(dict.fromkeys(project.pipeline.tasks))
        if task not in known:
            raise UsageError(f"no task '{task}' has run here{suggest(task, known)}")
    return {name: path for name in members if (path := store.log(name))}


def log_tail(project: Project, task: str) -> str:
    if (path := project.store.log(task)) is None:
        return ""
    with open(path, "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
        return file.read(_TAIL_BYTES).decode(errors="replace")
