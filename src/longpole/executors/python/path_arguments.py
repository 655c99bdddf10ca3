"""A call depends on the contents of its `Path` arguments, even if code in C reads them unseen."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Final

from longpole.executors.python.recorder import Recorder

_ATOMS: Final = frozenset({type(None), bool, int, float, str, bytes})
_DEEPEST: Final = 8

_Snapshot = dict[str, tuple[int, ...] | None]  # Each file's timestamps, and None for each folder.


class PathArguments:
    """Make it before the call, so that it can tell afterwards which paths the call wrote."""

    def __init__(self, arguments: Iterable[Any], root: str) -> None:
        pathlib = sys.modules.get("pathlib")
        found = set(_paths_in(arguments, pathlib.Path, set(), 0)) if pathlib else set()
        # The project's folder is where to look for things, and holds all that other tasks write.
        self._before = {path: _snapshot(path) for path in found if os.path.commonpath([path, root]) != path}

    def add_to(self, recorder: Recorder) -> None:
        written = recorder.paths["replaced"] | recorder.paths["edited"] | recorder.paths["removed"]
        for path, before in self._before.items():
            if any(other == path or other.startswith(path + os.sep) for other in written):
                continue
            after = _snapshot(path)
            if changed := {file for file, stamps in after.items() if stamps and stamps != before.get(file)}:
                recorder.paths["edited"] |= changed
            else:
                recorder.paths["read"].update(file for file, stamps in after.items() if stamps is not None)
                recorder.paths["listed"].update(folder for folder, stamps in after.items() if stamps is None)


def _paths_in(values: Iterable[Any], kind: type, seen: set[int], depth: int) -> Iterator[str]:
    if depth > _DEEPEST or _ATOMS.issuperset(map(type, values)):
        return
    for value in values:
        if type(value) in _ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, kind):
            yield os.path.abspath(str(value))
        elif isinstance(value, list | tuple | set | frozenset):
            yield from _paths_in(value, kind, seen, depth + 1)
        elif isinstance(value, dict):
            yield from _paths_in([*value, *value.values()], kind, seen, depth + 1)
        elif fields := getattr(type(value), "__dataclass_fields__", None):
            yield from _paths_in([getattr(value, name, None) for name in fields], kind, seen, depth + 1)
        elif type(value).__dictoffset__ and not callable(value) and not isinstance(value, type(os)):
            yield from _paths_in(list(vars(value).values()), kind, seen, depth + 1)


def _snapshot(path: str) -> _Snapshot:
    snapshot: _Snapshot = {path: _stamps(path)}
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        snapshot[folder] = None
        snapshot.update((file, _stamps(file)) for file in (os.path.join(folder, name) for name in names))
    return snapshot


def _stamps(path: str) -> tuple[int, ...]:
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return ()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino
