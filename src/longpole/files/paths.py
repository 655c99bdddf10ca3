"""Path patterns: what they match, and the files that they name.

A pattern is a `/`-separated path. `*`, `?`, `[a-z]` and `{c,h}` match within one name, hidden names included,
and `**` matches any number of folders. A pattern that matches a folder matches all that is in it. One that
starts with `!` excludes, unless a later pattern starts inside what it excludes.

Matching goes one name at a time. Its state is the *tails*: what is left to match of each pattern.
"""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from stat import S_ISDIR
from typing import Final

from longpole.core.errors import suggest

Tail = tuple[str, ...]
Tails = tuple[Tail, ...]

DEEP: Final = "**"
_MOST_ALTERNATIVES: Final = 1000
_SPECIAL: Final = frozenset("*?[{")
_ESCAPED: Final = r"\[([*?\[{])\]"
_CHOICE: Final = r"(?<!\[)\{([^{}/]*,[^{}/]*)\}"
_WILDCARD: Final = rf"[*?]|\[[^/]+?\]|{_CHOICE}"


def escape(text: str) -> str:
    """A pattern for this very text."""
    if not _SPECIAL.isdisjoint(text):
        text = re.sub(r"[*?\[{]", r"[\g<0>]", text)
    return text


def is_plain(pattern: str) -> bool:
    """Whether the pattern names one file or folder: it is neither a glob nor an exclusion."""
    return is_bare(pattern) or not (pattern.startswith("!") or is_glob(pattern))


def is_bare(pattern: str) -> bool:
    """Whether it is a path in the project as it stands, with nothing to match, unescape or tidy. Most are."""
    if "*" in pattern or "?" in pattern or "[" in pattern or "{" in pattern or "//" in pattern:
        return False
    return pattern[:1] not in "!/" and pattern[-1] not in "./" and "./" not in pattern


def is_glob(text: str) -> bool:
    return not _SPECIAL.isdisjoint(text) and re.search(_WILDCARD, re.sub(_ESCAPED, "_", text)) is not None


def literal(pattern: str) -> str:
    """The path that a plain pattern names."""
    return pattern if is_bare(pattern) else posixpath.normpath(unescape(pattern))


def unescape(text: str) -> str:
    return re.sub(_ESCAPED, r"\1", text) if "[" in text else text


def split(pattern: str) -> Tail:
    """The names in a pattern. The root has none, and an absolute pattern starts with an empty one."""
    names = posixpath.normpath(pattern).rstrip("/").split("/")
    while names and names[-1] in (DEEP, "."):  # A folder stands for all that is in it already.
        names.pop()
    return tuple(names)


def includes(patterns: Sequence[str]) -> list[tuple[str, Tails]]:
    """Each pattern that is not an exclusion, with the exclusions that apply to it."""
    included: list[tuple[str, Tails]] = []
    for pattern in patterns:
        if pattern[:1] == "!":
            break
        included.append((pattern, ()))
    else:
        return included
    exclusions = [(at, split(pattern[1:])) for at, pattern in enumerate(patterns) if pattern.startswith("!")]
    return [
        (pattern, tuple(tail for at, tail in exclusions if at > position or not covers((tail,), base)))
        for position, pattern in enumerate(patterns)
        if not pattern.startswith("!")
        for base in [_base(split(pattern))]
    ]


def matches(patterns: Sequence[str], path: str) -> bool:
    """Whether the patterns name this path, or a folder that holds it."""
    names = split(path)
    return any(
        covers((split(pattern),), names) and not covers(excluded, names)
        for pattern, excluded in includes(patterns)
    )


def covers(tails: Tails, names: Iterable[str]) -> bool:
    for name in names:
        if not tails or () in tails:
            break
        tails = _step(tails, name)
    return () in tails


@lru_cache(maxsize=4096)
def name_test(pattern: str) -> Callable[[str], object]:
    """Tests a name against one part of a pattern."""
    return _any_name_test((pattern,))


def walk(
    root: str, patterns: Sequence[str], skip: Iterable[str] = (), *, follow_links: bool = True
) -> Iterator[tuple[str, os.stat_result]]:
    """Each file that the patterns name, once and in no set order, with its path from `root`.

    `skip` holds more patterns to leave out. What is missing is passed over, and a broken link stands for
    itself. A link to a folder is entered unless it leads back to a folder on the way to it.
    """
    skipped = tuple(split(from_root(root, pattern)) for pattern in skip if not pattern.startswith("!"))
    searches: dict[tuple[Tail, Tails], list[Tail]] = {}
    for pattern, excluded in includes(patterns):
        names = split(pattern)
        base = _base(names)
        searches.setdefault((base, excluded + skipped), []).append(names[len(base) :])
    walks = (
        _search(root, base, tuple(tails), excluded, follow_links)
        for (base, excluded), tails in searches.items()
    )
    if len(searches) == 1:
        return next(walks)
    return iter({path: status for found in walks for path, status in found}.items())


def glob(root: str, patterns: Sequence[str], skip: Iterable[str] = ()) -> list[str]:
    """The files and folders that a shell would list for the patterns, in path order.

    So a wildcard passes over hidden names, a folder stands for itself, and a final `/` asks for folders.
    """
    skipped = tuple(split(from_root(root, pattern)) for pattern in skip)
    found: set[str] = set()
    for pattern, excluded in includes(patterns):
        exists = os.path.isdir if pattern.endswith("/") else os.path.exists
        names = (*split(pattern), DEEP, "*") if pattern.rstrip("/").endswith(DEEP) else split(pattern)
        paths = [""]
        for name in names:
            paths = [match for path in paths for match in _listed(root, path, name)]
        found.update(
            path.removesuffix("/")
            for path in paths
            if exists(os.path.join(root, path[:-1])) and not covers(excluded + skipped, split(path))
        )
    return sorted(found - {""}, key=split)


def from_root(root: str, pattern: str) -> str:
    """The pattern tidied, and relative if it lies in `root`, so that a path has one spelling."""
    tidy = posixpath.normpath(pattern)
    if tidy.startswith(("/", "..")):
        inside = escape(root.rstrip("/")) + "/"
        whole = posixpath.normpath(posixpath.join(inside, tidy)) + "/"
        if whole.startswith(inside):
            tidy = whole[len(inside) : -1] or "."
    return "./" + tidy if tidy.startswith("!") else tidy


def holds_root(root: str, pattern: str) -> bool:
    """Whether a pattern from `from_root` names all that is in the project."""
    if pattern[0] not in "./*":
        return False
    whole = posixpath.join(escape(root), pattern)
    return set(split(pattern)) <= {"*", DEEP} or covers((split(whole),), split(root))


def describe_missing(root: str, path: str, *, was_typed: bool = True) -> str:
    folder, name = posixpath.split(path)
    hint = suggest(name, (entry.name for entry in _entries(os.path.join(root, folder)))) if was_typed else ""
    return f"input '{path}' does not exist, and no task has it among its outputs{hint}"


def folder_of(pattern: str) -> str:
    """The deepest folder that all of a glob's matches are in."""
    return "/".join(_base(split(pattern)))


def _base(names: Tail) -> Tail:
    """The plain names that a pattern starts with."""
    count = next((at for at, name in enumerate(names) if is_glob(name)), len(names))
    return tuple(map(unescape, names[:count]))


def _alternatives(pattern: str) -> list[str]:
    done: list[str] = []
    waiting = [pattern]
    while waiting:
        text = waiting.pop()
        if len(done) + len(waiting) < _MOST_ALTERNATIVES and (choice := re.search(_CHOICE, text)):
            waiting += [text[: choice.start()] + word + text[choice.end() :] for word in choice[1].split(",")]
        else:
            done.append(text)
    return done


@lru_cache(maxsize=4096)
def _any_name_test(patterns: tuple[str, ...]) -> Callable[[str], object]:
    if not any(map(is_glob, patterns)):
        return frozenset(map(unescape, patterns)).__contains__
    from fnmatch import translate

    globs = [translate(text) for pattern in patterns for text in _alternatives(pattern)]
    # A name such as `[id].tsx` is more likely meant as it stands.
    as_typed = [re.escape(unescape(text)) + r"\Z" for text in patterns if not {"[", "{"}.isdisjoint(text)]
    return re.compile("|".join(globs + as_typed)).match


@lru_cache(maxsize=4096)
def _opened(tails: Tails) -> Tails:
    """The tails, and what is left of each if its leading `**` matches no folder."""
    opened = list(tails)
    for tail in opened:
        if tail and tail[0] == DEEP:
            opened.append(tail[1:])
    return tuple(dict.fromkeys(opened))


def _step(tails: Tails, name: str) -> Tails:
    """What is left of the tails inside the folder `name`."""
    if () in tails:
        return ((),)
    return tuple(
        tail if tail[0] == DEEP else tail[1:]
        for tail in _opened(tails)
        if tail[0] == name != DEEP or (name not in ("", "..") and name_test(tail[0])(name))
    )


@lru_cache(maxsize=4096)
def _file_test(tails: Tails) -> Callable[[str], object] | None:
    """Tests the name of a file in a folder where these tails are left. None if no file can match."""
    last_names = tuple(tail[0] for tail in _opened(tails) if len(tail) == 1)
    return _any_name_test(last_names) if last_names else None


def _search(
    root: str, base: Tail, tails: Tails, excluded: Tails, follow_links: bool
) -> Iterator[tuple[str, os.stat_result]]:
    for name in base:
        excluded = _step(excluded, name)
    if () in excluded:
        return
    start = "/".join(base) or "/" * len(base)
    if (status := _status(os.path.join(root, start), follow_links or () not in tails)) is None:
        return
    if not S_ISDIR(status.st_mode):
        if () in tails:
            yield start, status
        return
    way: tuple[tuple[int, int], ...] = ((status.st_dev, status.st_ino),)
    stack = [(start and start.rstrip("/") + "/", tails, excluded, way)]
    while stack:
        prefix, tails, excluded, way = stack.pop()
        takes_all = () in tails
        takes, leaves = None if takes_all else _file_test(tails), _file_test(excluded)
        for entry in _entries(os.path.join(root, prefix)):
            name = entry.name
            try:
                if entry.is_dir(follow_symlinks=follow_links):
                    inner, inner_excluded = _step(tails, name), _step(excluded, name)
                    if inner and () not in inner_excluded:
                        status = entry.stat()
                        if (identity := (status.st_dev, status.st_ino)) not in way:
                            stack.append((f"{prefix}{name}/", inner, inner_excluded, (*way, identity)))
                elif (takes_all or (takes and takes(name))) and not (leaves and leaves(name)):
                    yield prefix + name, entry.stat(follow_symlinks=follow_links)
            except OSError:  # It has just gone, or is a link to nothing or to itself.
                wanted = () in _step(tails, name) and () not in _step(excluded, name)
                if wanted and (status := _status(entry.path, follow_links=False)):
                    yield prefix + name, status


def _status(path: str, follow_links: bool) -> os.stat_result | None:
    try:
        return os.stat(path, follow_symlinks=follow_links)
    except OSError:
        return _status(path, follow_links=False) if follow_links else None


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """A folder that cannot be read counts as empty, as it does for the task and for a shell."""
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _listed(root: str, folder: str, pattern: str) -> list[str]:
    """What one part of a pattern matches in `folder`. Paths here end in `/`, unless they are empty."""
    if not is_glob(pattern):
        return [f"{folder}{unescape(pattern)}/"]
    if pattern != DEEP:
        names = filter(name_test(pattern), (entry.name for entry in _entries(os.path.join(root, folder))))
        return [f"{folder}{name}/" for name in names if pattern[0] == "." or name[0] != "."]
    folders = [folder]
    for outer in folders:
        folders.extend(
            f"{outer}{entry.name}/"
            for entry in _entries(os.path.join(root, outer))
            if entry.name[0] != "." and entry.is_dir(follow_symlinks=False)
        )
    return folders
