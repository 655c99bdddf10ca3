"""A call depends on the files that its arguments name, even if code in C reads them unseen."""

import os
import re
from collections.abc import Collection, Iterator
from glob import glob
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any, Final

from longpole.executors.python.recorder import Recorder, fingerprint_of
from longpole.model.accesses import Fingerprint

_ATOMS: Final = frozenset({type(None), bool, int, float, bytes})
_DEEPEST: Final = 8
_SAMPLE: Final = 64
_DATA_FILE: Final = rb"[ -~]+\.(?:csv|tsv|parquet|ipc|arrow|feather|(?:nd)?jsonl?)\b"


class PathArguments:
    """Make it before the call, so that it can tell afterwards which folders the call wrote in."""

    def __init__(self, arguments: Collection[Any], recorder: Recorder) -> None:
        self._recorder = recorder
        self._folders: dict[str, dict[str, Fingerprint | None]] = {}
        for name in _names_in(arguments, set(), 0):
            if isinstance(name, str):
                recorder.mention(name)
            elif not os.path.isdir(name):
                recorder.add("examined", name)
            # The project's folder is where to look for things, and holds all that other tasks write.
            elif os.path.commonpath([folder := os.path.abspath(name), recorder.root]) != folder:
                self._folders[folder] = _snapshot(folder)

    def add_folders(self) -> None:
        """Those that the call did not write in count whole."""
        paths = self._recorder.paths
        written = paths["replaced"] | paths["edited"] | paths["removed"]
        for folder, before in self._folders.items():
            if not any(path.startswith(folder + os.sep) for path in written) and _snapshot(folder) == before:
                for path, found in before.items():
                    paths["read" if found else "listed"].add(path)


def _names_in(values: Collection[Any], seen: set[int], depth: int) -> Iterator[str | Path]:
    """A large collection is gone through only if its first members hold a `Path`. Otherwise it is data."""
    if len(values) > _SAMPLE:
        sample = _names_in(list(islice(values, _SAMPLE)), set(), depth)
        if not any(isinstance(name, Path) for name in sample):
            return
    for value in list(values) if depth <= _DEEPEST else ():
        if type(value) not in _ATOMS and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, str | Path):
                yield value
            else:
                yield from _names_in(_members(value), seen, depth + 1)


def _members(value: Any) -> Collection[Any]:
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, dict):
        return value.values()
    if type(value).__name__ == "LazyFrame" and type(value).__module__.startswith("polars."):
        return list(_scanned_by(value))
    if fields := getattr(type(value), "__dataclass_fields__", None):
        return [getattr(value, name, None) for name in fields]
    has_state = type(value).__dictoffset__ and not callable(value) and not isinstance(value, ModuleType)
    return vars(value).values() if has_state else ()


def _scanned_by(frame: Any) -> Iterator[Path]:
    """Polars has no call that lists them. Its plan holds each source as text, after a byte of length."""
    try:
        texts = set(re.findall(_DATA_FILE, frame.serialize()))
    except Exception:  # Then the frame has no key either.
        return
    for name in map(os.fsdecode, (*texts, *(text[1:] for text in texts))):
        if (files := glob(name, recursive=True)) and "*" in name:
            yield Path(os.path.dirname(name.partition("*")[0]))
        yield from map(Path, files)


def _snapshot(top: str) -> dict[str, Fingerprint | None]:
    """Each file's fingerprint, and None for each folder."""
    snapshot: dict[str, Fingerprint | None] = {}
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        snapshot[folder] = None
        files = [os.path.join(folder, name) for name in names]
        snapshot.update((file, found) for file in files if (found := fingerprint_of(file)))
    return snapshot
