"""A result as it travels between machines, and the checks that it must pass when it arrives."""

import os
import posixpath
import sys
from collections.abc import Mapping, Sequence
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Any, Final, NamedTuple

from longpole.files import paths
from longpole.files.packing import pack
from longpole.store.ownership import Item
from longpole.store.remote.connection import RemoteConnection
from longpole.store.remote.sealing import Damaged, Unsigned, untrusted

MOST_UNDER_A_KEY: Final = 6

# Observation leaves out the system's libraries, so a result holds only for one kind of system.
_PLATFORM: Final = f"{sys.platform}-{os.uname().machine}"
_NONE: Final = type(None)


class RemoteEntry(NamedTuple):
    """The fields that a `Result` also has mean the same."""

    outputs: Sequence[Item]
    outputs_digest: bytes
    value: Any
    value_digest: str | None
    branch: str | None
    seconds: float | None
    unobserved: str | None
    ancestors: bytes
    folder: bytes
    dependencies: Mapping[str, bytes]
    blinded: Sequence[str]  # The dependencies whose digests are those of secrets, and so are blinded.
    small_files: Sequence[bytes]
    log: bytes


_KINDS: Final = (
    *(tuple, bytes, (tuple, _NONE), (str, _NONE), (str, _NONE), (float, _NONE), (str, _NONE), bytes, bytes),
    *(dict, tuple, tuple, bytes),
)


class Listed(NamedTuple):
    """What lies under a key, newest first."""

    entries: Sequence[tuple[RemoteEntry, bytes]] = ()  # Each with its sealed form.
    unsigned: Sequence[bytes] = ()
    is_damaged: bool = False


def object_name(key: bytes) -> str:
    return f"results/{_PLATFORM}/{key.hex()}"


def blob_name(digest: bytes) -> str:
    return f"blobs/{digest.hex()}"


def read_entries(connection: RemoteConnection, name: str) -> Listed:
    """Raises `RemoteGone`."""
    if (data := connection.read(name)) is None:
        return Listed()
    entries, unsigned = [], []
    try:
        for sealed in _each(untrusted(data), bytes)[:MOST_UNDER_A_KEY]:
            try:
                entries.append((_entry(connection.sealer.open(name, sealed)), sealed))
            except Unsigned:
                unsigned.append(sealed)
    except Damaged:
        connection.tell("has damaged entries, which are ignored")
        return Listed(is_damaged=True)
    return Listed(entries, unsigned)


def write_entries(connection: RemoteConnection, name: str, sealed: Sequence[bytes]) -> None:
    """Of two writers at once the later wins, which at worst costs a hit."""
    connection.write(name, pack(sealed[:MOST_UNDER_A_KEY]))


def stray_path(entry: RemoteEntry, outputs: Sequence[str], *, is_signed: bool) -> str | None:
    """One that lies outside the declared outputs, or unless the entry is signed, a link that leads there."""
    plain = [paths.literal(pattern) for pattern in outputs if paths.is_plain(pattern)]

    def is_inside(path: str) -> bool:
        if path != posixpath.normpath(path) or not paths.matches(outputs, path):
            return False
        leaves_project = path.startswith("/") or path.partition("/")[0] == ".."
        return not leaves_project or any(f"{path}/".startswith(f"{output}/") for output in plain)

    for path, mode, _, content, own in entry.outputs:
        if not is_inside(path if own or S_ISDIR(mode) else path.removesuffix("/")):
            return path
        if own and S_ISLNK(mode) and not is_signed:
            target = os.fsdecode(content).rstrip("/")
            # In `link/..`, the link would be followed first.
            climbs_late = ".." in target.lstrip("./").split("/")
            if climbs_late or not is_inside(
                posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
            ):
                return path
    return None


def _entry(fields: Any) -> RemoteEntry:
    entry = RemoteEntry._make(_typed(fields, _KINDS))
    outputs = [Item._make(_typed(item, (str, int, int, bytes, bool))) for item in entry.outputs]
    for path, mode, size, content, own in outputs:
        if not (0 <= mode < 1 << 16 and size >= 0 and path) or "\0" in path:
            raise Damaged
        is_link = S_ISLNK(mode) and content and b"\0" not in content
        if own and not (S_ISREG(mode) or S_ISDIR(mode) or is_link):
            raise Damaged
    if (value := entry.value) is not None:
        _typed(value, (int, object) if len(value) == 2 else (int, bytes, int))
    if not 0 <= (entry.seconds or 0) < 1 << 32:
        raise Damaged
    _each((*entry.dependencies, *entry.blinded), str)
    _each((*entry.dependencies.values(), *entry.small_files), bytes)
    return entry._replace(outputs=outputs)


def _typed(fields: Any, kinds: Sequence[Any]) -> Sequence[Any]:
    if not (isinstance(fields, tuple) and len(fields) == len(kinds) and all(map(isinstance, fields, kinds))):
        raise Damaged
    return fields


def _each(members: Any, kind: type) -> Sequence[Any]:
    return _typed(members, [kind] * len(members) if isinstance(members, tuple) else ())
