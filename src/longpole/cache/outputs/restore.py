"""Makes a task's outputs equal the stored ones, destroying nothing that has no copy."""

import os
from collections.abc import Callable, Sequence
from stat import S_IFMT, S_IMODE, S_IRWXU, S_ISDIR, S_ISLNK, S_ISREG

from longpole.cache.outputs.items import BEYOND_LINK
from longpole.files.digests import EMPTY, hash_file
from longpole.files.tree import Tree
from longpole.store.aside import move_aside
from longpole.store.blobs import Blobs
from longpole.store.ownership import Item
from longpole.store.state import Store


def to_write(present: Sequence[Item], wanted: Sequence[Item]) -> list[Item]:
    """The wanted items that are absent, or that differ in more than their permissions."""
    have = {(path, S_IFMT(mode), content) for path, mode, _, content, _ in present}
    return [item for item in wanted if (item[0], S_IFMT(item[1]), item[3]) not in have]


def first_lost(items: Sequence[Item], blobs: Blobs) -> str | None:
    """The path of a file whose stored copy is missing or damaged."""
    return next(
        (path for path, mode, _, digest, _ in items if S_ISREG(mode) and not blobs.is_sound(digest)), None
    )


def restore(
    tree: Tree,
    store: Store,
    present: Sequence[Item],
    wanted: Sequence[Item],
    moved: Callable[[str, str], object],
) -> None:
    """Both lists are in path order. `moved` is told what was moved aside, and to where.

    A restore that is cut short leaves outputs that match no entry, so the next run restores them again.
    """
    full_path, blobs = tree.full_path, store.blobs
    for path, mode, *_ in present:
        if S_ISDIR(mode) and mode & S_IRWXU != S_IRWXU:
            os.chmod(full_path(path), mode | S_IRWXU)
    for path, mode, _, content, _ in reversed(to_write(wanted, present)):
        if S_ISDIR(mode):
            os.rmdir(full_path(path))
        elif S_ISREG(mode) and blobs.is_sound(content):
            os.unlink(full_path(path))
        elif mode != BEYOND_LINK:
            moved(path, move_aside(store.folder, tree.root, path))
    folders = set()
    for path, mode, _, content, _ in to_write(present, wanted):
        place = full_path(path)
        if mode != BEYOND_LINK and (folder := os.path.dirname(place)) not in folders:
            os.makedirs(folder, exist_ok=True)
            folders.add(folder)
        if S_ISDIR(mode):
            os.mkdir(place, S_IRWXU)
        elif S_ISLNK(mode):
            os.symlink(content, place)
        elif S_ISREG(mode):
            descriptor = os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                if content != EMPTY:
                    hash_file(blobs.path(content), descriptor)
            finally:
                os.close(descriptor)
    unchanged = set(present)
    for item in reversed(wanted):
        if S_ISDIR(item[1]) or (S_ISREG(item[1]) and item not in unchanged):
            os.chmod(full_path(item[0]), S_IMODE(item[1]))
