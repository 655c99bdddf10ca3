"""Names of tasks as people write them: relative to a package, and with `*` in them.

A *pattern* is the plain parts of a name between its wildcards, so `a@*@x` is ("a@", "@x").
"""

import posixpath
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase

Pattern = Sequence[str]


def full_name(package: str, name: str) -> str:
    return f"{package}:{name}" if package else name


def qualified(name: str, package: str, packages: Collection[str]) -> str:
    """The full name of what a package calls `build` or `../core:build`. A full name stays as it is."""
    folder, colon, rest = name.partition(":")
    if not colon or not (package or folder.startswith(".")):
        return full_name(package, name)
    path = posixpath.normpath(posixpath.join(package, folder))
    candidates = ["" if path == "." else path, folder]
    for candidate in candidates:
        if candidate in packages:
            return full_name(candidate, rest)
    if package and folder.startswith(("./", "../")):
        return full_name(path, rest)
    for candidate in candidates if "*" in folder else ():
        if any(fnmatchcase(other, candidate) for other in packages if other):
            return full_name(candidate, rest)
    return full_name(package, name)  # The colon is part of the task's name, or of an item.


class NameIndex:
    """Finds what a pattern matches, in time that follows the answer rather than the size of a family.

    A `*` matches any text, but not across the `:` or an `@` that the pattern has itself. A pattern with fewer
    items than an instance matches it by its first ones. `items_of` gives those of each instance of a family.
    """

    def __init__(self, keys: Iterable[str], items_of: Callable[[str], Sequence[Sequence[str]]]) -> None:
        self._keys = list(keys)
        self._key_column = _Column(self._keys)
        # A folder or a task may have an `@` in its own name.
        self._most_fields = 1 + max((key.count("@") for key in self._keys), default=0)
        self._fitting: dict[Pattern, list[int]] = {}
        self._items_of = items_of
        self._families: dict[str, tuple[Sequence[Sequence[str]], list[_Column]]] = {}

    def keys(self, pattern: Pattern) -> list[tuple[str, list[Pattern]]]:
        """The tasks and families that it could name, each with the patterns that are left for its items."""
        fields = _split(pattern, "@")
        found: dict[int, list[Pattern]] = {}
        for cut in range(1, min(len(fields), self._most_fields) + 1):
            found |= dict.fromkeys(self._keys_fitting(tuple(_join(fields[:cut], "@"))), fields[cut:])
        return [(self._keys[at], found[at]) for at in sorted(found)]

    def instances(self, family: str, fields: Sequence[Pattern]) -> list[int]:
        """The positions in its family of each instance whose items fit."""
        if family not in self._families:
            rows = self._items_of(family)
            self._families[family] = rows, [_Column(column) for column in zip(*rows, strict=True)]
        rows, columns = self._families[family]
        if len(columns) == 1:  # Its one item may hold an `@`.
            fields = [_join(fields, "@")]
        if len(fields) > len(columns):
            return []
        _, near = min(map(_Column.near, columns, fields), key=lambda found: found[0])
        return sorted(at for at in near if all(map(_fits, fields, rows[at])))

    def forget(self, family: str) -> None:
        """For a family that has gained instances."""
        self._families.pop(family, None)

    def _keys_fitting(self, pattern: Pattern) -> list[int]:
        if pattern not in self._fitting:
            sides, fitting = _split(pattern, ":", 1), self._fitting.setdefault(pattern, [])
            for at in self._key_column.near(pattern)[1]:
                texts = self._keys[at].split(":", len(sides) - 1)
                if len(texts) == len(sides) and all(map(_fits, sides, texts)):
                    fitting.append(at)
        return self._fitting[pattern]


class _Column:
    """Texts, sorted by their starts and by their ends."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._sorted = [sorted((text[::step], at) for at, text in enumerate(texts)) for step in (1, -1)]

    def near(self, pattern: Pattern) -> tuple[int, Iterable[int]]:
        """How many texts start as the pattern does, or else end so if they are fewer; and their positions."""
        spans = []
        for entries, affix in zip(self._sorted, (pattern[0], pattern[-1][::-1]), strict=True):
            beyond = affix + ("\U0010ffff" if len(pattern) > 1 else "\0")
            spans.append((range(bisect_left(entries, (affix,)), bisect_left(entries, (beyond,))), entries))
        span, entries = min(spans, key=lambda each: len(each[0]))
        return len(span), (entries[at][1] for at in span)


def _fits(pattern: Pattern, text: str) -> bool:
    if len(pattern) == 1:
        return text == pattern[0]
    at, end = len(pattern[0]), len(text) - len(pattern[-1])
    if at > end or not (text.startswith(pattern[0]) and text.endswith(pattern[-1])):
        return False
    for part in pattern[1:-1]:
        if (at := text.find(part, at, end)) < 0:
            return False
        at += len(part)
    return True


def _split(pattern: Pattern, mark: str, most: int = -1) -> list[Pattern]:
    fields: list[list[str]] = [[]]
    for part in pattern:
        first, *rest = part.split(mark, most + 1 - len(fields) if most >= 0 else -1)
        fields[-1].append(first)
        fields += [[text] for text in rest]
    return list(fields)


def _join(fields: Sequence[Pattern], mark: str) -> Pattern:
    parts = list(fields[0])
    for first, *rest in fields[1:]:
        parts[-1] += mark + first
        parts += rest
    return parts
