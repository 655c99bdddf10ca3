"""Path patterns: what they match. Nothing here looks at the disk.

A pattern is a `/`-separated path. `*`, `?`, `[a-z]` and `{c,h}` match within one name, hidden names included,
and `**` matches any number of folders. A pattern that matches a folder matches all that is in it. One that
starts with `!` excludes, unless a later pattern starts inside what it excludes.

Matching goes one name at a time. Its state is the *tails*: what is left to match of each pattern.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Final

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
        for base in [base_of(split(pattern))]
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
        tails = step(tails, name)
    return () in tails


@lru_cache(maxsize=4096)
def name_test(pattern: str) -> Callable[[str], object]:
    """Tests a name against one part of a pattern."""
    return _any_name_test((pattern,))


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


def folder_of(pattern: str) -> str:
    """The deepest folder that all of a glob's matches are in."""
    return "/".join(base_of(split(pattern)))


def plain_start(pattern: str) -> str:
    """The text that all of a pattern's matches start with."""
    if is_plain(pattern):
        return "" if (path := literal(pattern)) == "." else path
    names = split(pattern)
    base = base_of(names)
    return "/".join((*base, *(re.split(r"[*?\[{]", name)[0] for name in names[len(base) : len(base) + 1])))


def may_overlap(one: str, other: str) -> bool:
    """False if the plain names that the two start with show that no path is in both."""
    return all(a == b for a, b in zip(base_of(split(one)), base_of(split(other)), strict=False))


def base_of(names: Tail) -> Tail:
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


def step(tails: Tails, name: str) -> Tails:
    """What is left of the tails inside the folder `name`."""
    if () in tails:
        return ((),)
    return tuple(
        tail if tail[0] == DEEP else tail[1:]
        for tail in _opened(tails)
        if tail[0] == name != DEEP or (name not in ("", "..") and name_test(tail[0])(name))
    )


@lru_cache(maxsize=4096)
def file_test(tails: Tails) -> Callable[[str], object] | None:
    """Tests the name of a file in a folder where these tails are left. None if no file can match."""
    last_names = tuple(tail[0] for tail in _opened(tails) if len(tail) == 1)
    return _any_name_test(last_names) if last_names else None
