"""The files on disk that patterns name."""

import os
import posixpath
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from stat import S_ISDIR, S_ISLNK

from longpole.core.errors import suggest
from longpole.files import effort, paths
from longpole.files.digests import Stat, stat_of
from longpole.files.paths import DEEP, Tail, Tails


def walk(
    root: str,
    patterns: Sequence[str],
    skip: Iterable[str] = (),
    *,
    follow_links: bool | Callable[[str], bool] = True,
    folders: bool = False,
    pass_over: Container[str] = (),
) -> Iterator[Stat]:
    """Each file that the patterns name, once and in no set order. What is missing is passed over.

    `skip` holds more patterns to leave out, and `pass_over` names that count only if a pattern spells them.
    `follow_links` may be a test of a link's path: then only links to folders that pass it are followed.
    With `folders`, the folders that are named come too, with the number of their entries as their size, and so
    do the links that lead to folders on the way.
    """
    skipped = tuple(paths.split(paths.from_root(root, text)) for text in skip if not text.startswith("!"))
    searches: dict[tuple[Tail, Tails], list[Tail]] = {}
    for pattern, excluded in paths.includes(patterns):
        names = paths.split(pattern)
        base = paths.base_of(names)
        searches.setdefault((base, excluded + skipped), []).append(names[len(base) :])
    walks = (
        _search(root, base, tuple(tails), excluded, follow_links, folders, pass_over)
        for (base, excluded), tails in searches.items()
    )
    if len(searches) == 1:
        return next(walks)
    return iter({stat.path: stat for found in walks for stat in found}.values())


def glob(root: str, patterns: Sequence[str], skip: Iterable[str] = ()) -> list[str]:
    """The files and folders that a shell would list for the patterns, in path order.

    So a wildcard passes over hidden names, a folder stands for itself, and a final `/` asks for folders.
    """
    skipped = tuple(paths.split(paths.from_root(root, pattern)) for pattern in skip)
    found: set[str] = set()
    for pattern, excluded in paths.includes(patterns):
        exists = os.path.isdir if pattern.endswith("/") else os.path.exists
        matches = [""]
        for name in paths.split(pattern) + ((DEEP, "*") if pattern.rstrip("/").endswith(DEEP) else ()):
            matches = [match for folder in matches for match in _listed(root, folder, name)]
        found.update(
            path.removesuffix("/")
            for path in matches
            if exists(os.path.join(root, path[:-1]))
            and not paths.covers(excluded + skipped, paths.split(path))
        )
    return sorted(found - {""}, key=paths.split)


def look_at(full_path: str, path: str, follow_links: bool) -> Stat | None:
    """None if nothing is there. A broken link stands for itself."""
    try:
        got = os.lstat(full_path)
        if not S_ISLNK(got.st_mode):
            return stat_of(path, got)
        link = os.readlink(full_path)
        return stat_of(path, os.stat(full_path) if follow_links and os.path.exists(full_path) else got, link)
    except OSError:
        return None


def describe_missing(root: str, path: str, *, was_typed: bool = True) -> str:
    folder, name = posixpath.split(path)
    hint = suggest(name, (entry.name for entry in _entries(os.path.join(root, folder)))) if was_typed else ""
    return f"input '{path}' does not exist, and no task has it among its outputs{hint}"


def _search(
    root: str,
    base: Tail,
    tails: Tails,
    excluded: Tails,
    follow_links: bool | Callable[[str], bool],
    folders: bool,
    pass_over: Container[str],
) -> Iterator[Stat]:
    """Each folder is searched once, however many links lead to it. Links wait until last, in order of name, so
    that a file goes by its own path if it can, and always by the same one."""
    for name in base:
        excluded = paths.step(excluded, name)
    start = "/".join(base) or "/" * len(base)
    enters = follow_links if callable(follow_links) else lambda _: bool(follow_links)
    if () in excluded or not (top := look_at(full_path := os.path.join(root, start), start, False)):
        return
    if top.link and (follow_links is True or () not in tails or (os.path.isdir(full_path) and enters(start))):
        top = look_at(full_path, start, True) or top
    if not S_ISDIR(top.mode):
        if () in tails:
            yield top
        return
    searched: set[tuple[int, int, frozenset[Tail], frozenset[Tail]]] = set()
    pending = deque([(start, top.link, tails, excluded)])
    while pending:
        folder, link, tails, excluded = pending.popleft()
        try:
            got = os.stat(full_path := os.path.join(root, folder))
        except OSError:
            continue
        is_new = (search := (got.st_dev, got.st_ino, frozenset(tails), frozenset(excluded))) not in searched
        searched.add(search)
        entries = _entries(full_path) if is_new else []
        takes_all = () in tails
        if folders and folder and (takes_all or link):
            yield Stat(folder, got.st_mode, len(entries), 0, 0, 0, link)
        prefix = folder and folder.rstrip("/") + "/"
        takes, leaves = None if takes_all else paths.file_test(tails), paths.file_test(excluded)
        if takes and all(len(tail) == 1 for tail in tails):  # It is much faster to sift a large folder first.
            entries = [entry for entry in entries if takes(entry.name)]
        inner_folders = []
        for entry in entries:
            name = entry.name
            if name in pass_over and not any(name in tail for tail in tails):
                continue
            try:
                if entry.is_dir() and (not entry.is_symlink() or enters(prefix + name)):
                    inner_folders.append((name, entry.is_symlink() and os.readlink(entry)))
                    continue
            except OSError:  # A link to itself.
                pass
            wanted = (takes_all or (takes and takes(name))) and not (leaves and leaves(name))
            if wanted and (stat := look_at(entry.path, prefix + name, follow_links is True)):
                yield stat
        for name, target in sorted(inner_folders):
            inner, inner_excluded = paths.step(tails, name), paths.step(excluded, name)
            if inner and () not in inner_excluded:
                add = pending.append if target else pending.appendleft
                add((prefix + name, target or "", inner, inner_excluded))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """A folder that cannot be read counts as empty, as it does for the task and for a shell."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return []
    effort.spend((len(entries) + 1) * effort.FILE_COST)
    return entries


def _listed(root: str, folder: str, pattern: str) -> list[str]:
    """What one part of a pattern matches in `folder`. Paths here end in `/`, unless they are empty."""
    if not paths.is_glob(pattern):
        return [f"{folder}{paths.unescape(pattern)}/"]
    if pattern != DEEP:
        names = (entry.name for entry in _entries(os.path.join(root, folder)))
        matching = filter(paths.name_test(pattern), names)
        return [f"{folder}{name}/" for name in matching if pattern[0] == "." or name[0] != "."]
    folders = [folder]
    for outer in folders:
        folders.extend(
            f"{outer}{entry.name}/"
            for entry in _entries(os.path.join(root, outer))
            if entry.name[0] != "." and entry.is_dir(follow_symlinks=False)
        )
    return folders
