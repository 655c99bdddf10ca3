"""Brings an isolated task's outputs into the project, and loses no bytes in doing so."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator

from longpole.core.errors import some_names
from longpole.executors.command.isolation import PrivateCopy
from longpole.files import paths
from longpole.files.walk import walk
from longpole.store.aside import move_aside


def place_outputs(
    task: str, copy: PrivateCopy, has_copy: Callable[[str], bool], notice: Callable[[str], object]
) -> None:
    outputs = _outputs(copy)
    moved: dict[str, str] = {}
    state_folder = copy.state_folder
    try:
        for output in outputs:
            for path in _files(copy.project, output):
                old, new = os.path.join(copy.project, path), os.path.join(copy.root, path)
                if not _same_bytes(old, new) and not has_copy(path):
                    state_folder = state_folder or tempfile.mkdtemp(prefix="longpole-")
                    moved[path] = move_aside(state_folder, copy.project, path)
            _replace(os.path.join(copy.root, output), os.path.join(copy.project, output))
    finally:
        if moved:
            where = os.path.commonpath(list(moved.values()))
            notice(f"task '{task}' replaces {some_names(list(moved))}; moved to {where}")


def _outputs(copy: PrivateCopy) -> list[str]:
    """What to rename. A folder goes whole, unless something is excluded from the outputs."""
    patterns = copy.files.outputs
    globs = [pattern for pattern in patterns if not paths.is_plain(pattern)]
    if any(pattern.startswith("!") for pattern in patterns):
        found = {stat.path for stat in walk(copy.root, patterns, follow_links=False)}
    else:
        found = {paths.literal(pattern) for pattern in patterns if paths.is_plain(pattern)}
        found.update(stat.path for stat in walk(copy.root, globs, follow_links=False))
    outermost: list[str] = []
    for path in sorted(found, key=lambda path: path.split("/")):
        # An absolute path was written in place.
        if not os.path.isabs(path) and not (outermost and path.startswith(outermost[-1] + "/")):
            outermost.append(path)
    return outermost


def _files(root: str, path: str) -> Iterator[str]:
    """Each file and link at or under the path."""
    pending = [path]
    while pending:
        path = pending.pop()
        full = os.path.join(root, path)
        if _is_real_folder(full):
            pending += (os.path.join(path, name) for name in sorted(os.listdir(full), reverse=True))
        elif os.path.lexists(full):
            yield path


def _is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _same_bytes(old: str, new: str) -> bool:
    if os.path.islink(old) or os.path.islink(new):
        return os.path.islink(old) and os.path.islink(new) and os.readlink(old) == os.readlink(new)
    filecmp.clear_cache()  # It would trust a size and a time.
    return os.path.isfile(new) and filecmp.cmp(old, new, shallow=False)


def _replace(new: str, old: str) -> None:
    """No reader sees half a file, even if the copy is on another file system."""
    parent = os.path.dirname(old)
    os.makedirs(parent, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".longpole-", dir=parent) as staging:
        staged = shutil.move(new, os.path.join(staging, "new"))
        if os.path.lexists(old) and (_is_real_folder(old) or _is_real_folder(staged)):
            os.rename(old, os.path.join(staging, "old"))
        os.replace(staged, old)
