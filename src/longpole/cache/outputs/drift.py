"""Compares the outputs on disk with those of a result. It changes nothing."""

import os
from collections.abc import Iterator, Mapping, Sequence
from stat import S_IFMT, S_ISDIR, S_ISREG, S_IXUSR
from typing import Any, Final, NamedTuple

from longpole.cache.outputs.declared import DeclaredOutputs
from longpole.cache.outputs.items import BEHIND_LINK, OTHER_NAMES, behind_link, content_of, other_names
from longpole.cache.outputs.own_files import OwnFiles
from longpole.files import effort, paths
from longpole.files.tree import Tree
from longpole.store.ownership import Item, Owned


class Drift(NamedTuple):
    changes: Sequence[tuple[str, str]] = ()  # Each path, and how it differs.
    lost: str | None = None  # Why the result cannot be restored.


INTACT: Final = Drift()


def are_plainly_intact(
    files: OwnFiles, task: str, patterns: Sequence[str], items: Sequence[Sequence[Any]]
) -> bool:
    """The usual case, in which no record has to be read: each item is as it was, and the task has no others."""
    tree, are_named = files.tree, len(items) == len(patterns)
    if not are_named:
        effort.spend(len(items) * effort.FILE_COST)
    for path, mode, size, content, _ in items:
        if not ((stat := tree.stat(path, follow=False)) and stat.mode == mode):
            return False
        if S_ISREG(mode):
            if stat.size != size or (tree.digests.known(stat) or content_of(tree, stat)) != content:
                return False
            are_named = are_named and path in patterns
        elif os.fsencode(stat.link) == content:
            are_named = False
        else:
            return False
    return are_named or files.records.paths_of(task) <= {item[0] for item in items}


def drift_of(files: OwnFiles, outputs: DeclaredOutputs, wanted: Sequence[Item], has_copies: bool) -> Drift:
    tree, records = files.tree, files.records.under(outputs.patterns)
    effort.spend(len(wanted) * effort.FILE_COST)
    untouchable = intact_bookkeeping(tree, outputs, wanted, records)
    changed = {
        item: how
        for item in wanted
        if outputs.bookkeeping(item.path) not in untouchable and (how := difference(tree, item, records))
    }
    changes = [(item.path, how) for item, how in changed.items()]
    changes += [(path, "is left over") for path in _leftovers(files, outputs, wanted, records, untouchable)]
    return Drift(
        sorted(changes), _why_lost(files, outputs, wanted, list(changed), has_copies) if changes else None
    )


def difference(tree: Tree, item: Item, records: Mapping[str, Owned]) -> str | None:
    if item.mode == BEHIND_LINK:
        return None if item == behind_link(tree, item.path[:-1]) else "changed"
    if item.mode == OTHER_NAMES:
        return None if item == other_names(tree, item.path[:-1], records) else "changed"
    if (stat := tree.stat(item.path, follow=False)) is None:
        return "is gone"
    if stat.link and S_ISDIR(item.mode):  # A person's link to a folder is followed.
        is_own_link = item.path in records and not S_ISDIR(records[item.path].mode)
        return None if os.path.isdir(tree.full_path(item.path)) and not is_own_link else "changed"
    counted_bits = ~0 if item.own else S_IFMT(stat.mode | item.mode) | S_IXUSR
    if (stat.mode ^ item.mode) & counted_bits or (S_ISREG(stat.mode) and stat.size != item.size):
        return "changed"
    return None if content_of(tree, stat) == item.content else "changed"


def intact_bookkeeping(
    tree: Tree, outputs: DeclaredOutputs, wanted: Sequence[Item], records: Mapping[str, Owned]
) -> set[str]:
    """The `.git` folders and tool caches that came with this result. What tools did to them since is kept."""
    is_intact: dict[str, bool] = {}
    for item in wanted:
        if top := outputs.bookkeeping(item.path):
            record = records.get(item.path)
            is_intact[top] = is_intact.get(top, True) and (record is None or record.content == item.content)
    return {top for top in is_intact if is_intact[top] and tree.stat(top)}


def _leftovers(
    files: OwnFiles,
    outputs: DeclaredOutputs,
    wanted: Sequence[Item],
    records: Mapping[str, Owned],
    untouchable: set[str],
) -> Iterator[str]:
    """What another execution of the task made, and this one did not."""
    for path in records.keys() - {item.path for item in wanted}:
        if (
            files.is_of(outputs.task, records[path])
            and not outputs.is_in_place(path)
            and outputs.bookkeeping(path) not in untouchable
            and (stat := files.tree.stat(path, follow=False))
            and not (S_ISDIR(stat.mode) and files.tree.names(path))
        ):
            yield path


def _why_lost(
    files: OwnFiles,
    outputs: DeclaredOutputs,
    wanted: Sequence[Item],
    changed: Sequence[Item],
    has_copies: bool,
) -> str | None:
    effort.slow()
    if stray := _stray(outputs, wanted):
        return f"'{stray}' is not among its outputs"
    held = files.records.held(outputs.task)
    absent = {item.path + "/" for item in changed if item.own}
    for item in changed:
        if item.mode == BEHIND_LINK and item.path in absent:
            continue  # Only once the link is back can that be told.
        if not (item.own or S_ISDIR(item.mode)):
            return f"'{item.path.rstrip('/')}' is not a file that the cache keeps"
        if S_ISREG(item.mode) and not (
            has_copies
            or files.store.blobs.exists(item.content)
            or files.held_copy(outputs.task, held, item.path, item.content)
            or has_contents(files.tree, item)
        ):
            return f"the cache has no copy of '{item.path}'"
    return None


def has_contents(tree: Tree, item: Item) -> bool:
    """Whether it is there, if perhaps with other permissions."""
    stat = tree.stat(item.path, follow=False)
    if stat is None or S_IFMT(stat.mode) != S_IFMT(item.mode):
        return False
    return (not S_ISREG(stat.mode) or stat.size == item.size) and content_of(tree, stat) == item.content


def _stray(outputs: DeclaredOutputs, wanted: Sequence[Item]) -> str | None:
    """A result may come from another machine, so it is not trusted to write only within the declared outputs."""
    real = [item for item in wanted if item.mode not in (BEHIND_LINK, OTHER_NAMES)]
    files = {item.path for item in real if not S_ISDIR(item.mode)}
    seen: set[str] = set()
    for item in real:
        path = folder = item.path
        if path in seen or path != os.path.normpath(path) or not paths.matches(outputs.patterns, path):
            return path
        if item.own and outputs.is_in_place(path):
            return path
        seen.add(path)
        while folder := folder.rpartition("/")[0]:
            if folder in files:
                return path
    return None
