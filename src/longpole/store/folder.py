"""The state folder itself: private, ignored by git, and perhaps on a network."""

import errno
import os
from contextlib import suppress
from typing import Final

from longpole.files.paths import escape
from longpole.files.walk import walk

DATABASE: Final = "state.db"
LOCKS: Final = "state.lock"
BLOBS: Final = "blobs"
RUNS: Final = "runs"
LOGS: Final = "logs"
ASIDE: Final = "aside"
HELD: Final = "held"
CLAIMS: Final = "claims"
ISOLATED: Final = "isolated"

_OURS: Final = ("state.", BLOBS, RUNS, LOGS, ASIDE, HELD, CLAIMS, ISOLATED, ".gitignore")
_NETWORK_TYPES: Final = frozenset(
    {"nfs", "nfs4", "cifs", "smb3", "smbfs", "9p", "afs", "ceph", "lustre", "gpfs", "beegfs", "virtiofs"}
    | {"fuse.sshfs", "fuse.glusterfs", "fuse.gcsfuse", "fuse.s3fs", "fuse.rclone", "fuse.juicefs"}
)


def create_private(state_folder: str, path: str, flags: int = os.O_TRUNC) -> int:
    """Opens a file in the state folder to write, which only its owner can read."""
    try:
        return os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o600)
    except FileNotFoundError:
        make_private(state_folder, os.path.dirname(path))
        return os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o600)


def make_private(state_folder: str, folder: str) -> None:
    """Makes a folder within the state folder, and the state folder too if somebody has deleted it."""
    prepare_folder(state_folder)
    top = os.path.relpath(folder, state_folder).partition(os.sep)[0]
    os.makedirs(os.path.join(state_folder, top), 0o700, exist_ok=True)
    os.makedirs(folder, 0o700, exist_ok=True)


def remove_file(path: str) -> None:
    """Housekeeping never fails a run: what cannot be removed now is tried again later."""
    with suppress(OSError):
        os.unlink(path)


def move(source: str, place: str) -> None:
    """Renames a file, link or folder, or copies it to another file system."""
    try:
        os.rename(source, place)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        import shutil

        shutil.move(source, place)


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def sizes_in(state_folder: str) -> dict[str, int]:
    """The bytes in each of the store's folders, and in the database with the files that go with it."""
    sizes = dict.fromkeys((BLOBS, DATABASE, LOGS, RUNS, ISOLATED, HELD, ASIDE), 0)
    for name in names_in(state_folder):
        part = DATABASE if name.startswith("state.") else RUNS if name == CLAIMS else name
        if part in sizes:
            sizes[part] += sum(stat.size for stat in walk(state_folder, [escape(name)], follow_links=False))
    return sizes


def prepare_folder(folder: str) -> None:
    """Makes the folder ready for use. One that holds other things keeps its mode, and those stay in git."""
    ignore_file = os.path.join(folder, ".gitignore")
    if os.path.exists(ignore_file):
        return
    os.makedirs(folder, 0o700, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise PermissionError(13, "Permission denied", folder)
    patterns = "".join(f"/{name}*\n" for name in _OURS)
    if all(name.startswith(_OURS) for name in os.listdir(folder)):
        patterns = "*\n"
        if os.stat(folder).st_uid == os.getuid():
            os.chmod(folder, 0o700)
    draft = os.path.join(folder, f"state.{os.urandom(8).hex()}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write(patterns)
    os.replace(draft, ignore_file)


def network_type(folder: str) -> str | None:
    """The name of the network file system that holds the folder. Elsewhere than on Linux, SQLite finds out."""
    try:
        with open("/proc/self/mountinfo", errors="replace") as mounts:
            return network_type_in(mounts.read(), os.stat(folder).st_dev)
    except OSError:
        return None


def network_type_in(mountinfo: str, device: int) -> str | None:
    for line in mountinfo.splitlines():
        if line.split(" ", 3)[2] == f"{os.major(device)}:{os.minor(device)}":
            kind = line.partition(" - ")[2].partition(" ")[0]
            return kind if kind in _NETWORK_TYPES else None
    return None
