"""What is at a task's outputs now."""

import os
from collections.abc import Iterable, Sequence
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Final

from longpole.files import paths
from longpole.files.digests import Stat
from longpole.files.packing import digest_of
from longpole.files.tree import Tree
from longpole.files.walk import walk
from longpole.store.blobs import Blobs
from longpole.store.ownership import Item

# The mode of an item that stands for what an output links to outside the project. That is checked by its
# timestamps, and never stored.
BEYOND_LINK: Final = 0


def scan(tree: Tree, patterns: Sequence[str]) -> list[Stat]:
    """Files, links and folders. Links are not followed."""
    if all(map(paths.is_bare, patterns)):
        stats = [stat for path in patterns if (stat := tree.stat(path, follow=False))]
        if not any(S_ISDIR(stat.mode) for stat in stats):
            return stats
    return list(walk(tree.root, patterns, tree.hidden, follow_links=False, folders=True))


def items_of(
    tree: Tree, patterns: Sequence[str], stats: Iterable[Stat], keep_in: Blobs | None = None
) -> list[Item]:
    """In path order."""
    items = []
    for stat in stats:
        if S_ISLNK(stat.mode):
            items.append(Item(stat.path, stat.mode, 0, os.fsencode(stat.link)))
            if (pattern := paths.escape(stat.path)) in patterns and _leaves_project(tree, stat.path):
                beyond = sorted(walk(tree.root, [pattern], tree.hidden))
                items.append(Item(stat.path + "/", BEYOND_LINK, 0, digest_of(beyond), own=False))
        elif S_ISREG(stat.mode) and stat.size and keep_in:
            items.append(Item(stat.path, stat.mode, stat.size, tree.digests.read(stat, keep_in.add)))
        else:
            items.append(Item(stat.path, stat.mode, stat.size * S_ISREG(stat.mode), tree.digest(stat)))
    return sorted(items)


def _leaves_project(tree: Tree, link: str) -> bool:
    target = os.path.realpath(tree.full_path(link))
    return os.path.exists(target) and not f"{target}/".startswith(f"{os.path.realpath(tree.root)}/")
