"""Describes what is on disk as the items of a result."""

import os
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Final

from longpole.files import paths
from longpole.files.digests import Stat, chunks_of, hash_file
from longpole.files.packing import digest_of
from longpole.files.tree import BOOKKEEPING, Tree, state_of
from longpole.files.walk import look_at, walk
from longpole.secrets.values import SECRETS
from longpole.store.ownership import Item

# The modes of items that stand for no one file. Their paths end in a slash, and they are only ever checked.
BEHIND_LINK: Final = 0  # All that an output which is a link leads to.
OTHER_NAMES: Final = (
    1  # The names of a person's files in an output folder that the task also takes as a source.
)


def scan(
    tree: Tree, patterns: Sequence[str], follows: bool | Callable[[str], bool] = False
) -> dict[str, Stat]:
    """Files, links and folders. A link to a folder counts as a folder if `follows` says so."""
    if all(map(paths.is_bare, patterns)):
        stats = [stat for path in patterns if (stat := look_at(tree.full_path(path), path, False))]
        if all(S_ISREG(stat.mode) for stat in stats):
            return {stat.path: stat for stat in stats}
    found = walk(tree.root, patterns, tree.hidden, follow_links=follows, folders=True)
    # Devices, sockets and pipes hold no bytes. A link that is followed on the way to a match is no match itself.
    return {
        stat.path: stat
        for stat in found
        if S_ISREG(stat.mode)
        or S_ISLNK(stat.mode)
        or (S_ISDIR(stat.mode) and (not stat.link or paths.matches(patterns, stat.path)))
    }


def content_of(tree: Tree, stat: Stat) -> bytes:
    if S_ISREG(stat.mode):
        try:
            return tree.digest(stat)
        except PermissionError:  # As when a container made it. It counts as changed whenever it is touched.
            return digest_of(stat)
    return os.fsencode(stat.link) if S_ISLNK(stat.mode) else b""


def item_of(stat: Stat, content: bytes, *, own: bool) -> Item:
    return Item(stat.path, stat.mode, stat.size if S_ISREG(stat.mode) else 0, content, own)


def behind_link(tree: Tree, link: str) -> Item:
    """Outside the project there may be any amount of data, so there only timestamps are looked at."""
    listing = tree.listing([paths.escape(link)])
    target = os.path.realpath(tree.full_path(link))
    is_inside = f"{target}/".startswith(f"{os.path.realpath(tree.root)}/")
    return Item(link + "/", BEHIND_LINK, 0, listing.digest if is_inside else listing.fingerprint, own=False)


def other_names(tree: Tree, folder: str, own: Container[str]) -> Item:
    names = [
        name for name in tree.names(folder) or () if not (name in BOOKKEEPING or f"{folder}/{name}" in own)
    ]
    return Item(folder + "/", OTHER_NAMES, 0, digest_of(names), own=False)


def is_same_file(one: str, other: str) -> bool:
    """By contents, or for links by target."""
    try:
        if os.path.islink(one) or os.path.islink(other):
            return os.readlink(one) == os.readlink(other)
        return os.path.getsize(one) == os.path.getsize(other) and hash_file(one) == hash_file(other)
    except OSError:
        return False


def secrets_in(full_path: str) -> Collection[str]:
    try:
        return SECRETS.found_in(chunks_of(full_path))
    except PermissionError:  # Then it cannot be copied either.
        return ()


def digest_of_items(items: Iterable[Item]) -> bytes:
    """What the outputs are to a task that reads them, whoever they belong to."""
    return digest_of([(item.path, state_of(item.mode, item.content)) for item in items])
