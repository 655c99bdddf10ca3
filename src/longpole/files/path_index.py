"""Finds the patterns that overlap another, in time that follows the answer rather than the index.

Globs are kept in a trie of their names. Plain paths, which are most, are looked up whole, and go into a trie only
once a glob or a folder is asked about. Patterns must be tidy, as `from_root` leaves them.
Nothing here looks at the disk, so a name may be a file or a folder.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import chain, islice
from operator import itemgetter
from typing import Final, Generic, TypeVar

from longpole.files.paths import (
    DEEP,
    Tail,
    Tails,
    covers,
    includes,
    is_bare,
    is_glob,
    name_test,
    split,
    unescape,
)

Owner = TypeVar("Owner")

_FEW_NAMES: Final = 8


class Overlap(IntEnum):
    PERHAPS = 1  # Only if a name that `**` passes through is a folder with a matching file in it.
    PART = 2  # The indexed pattern names something inside what was asked about.
    WHOLE = 3  # It names what was asked about, or a folder that holds that.


class Entry(Generic[Owner]):
    """One pattern, and all who declared it with the same exclusions."""

    __slots__ = ("excluded", "owners", "pattern")

    def __init__(self, pattern: str, excluded: Tails, owner: Owner) -> None:
        self.pattern = pattern
        self.excluded = excluded
        self.owners = [owner]


class _Branch(Generic[Owner]):
    """The defaults are on the class, since most branches are leaves."""

    entries: Sequence[Entry[Owner]] = ()
    children: "dict[str, _Branch[Owner]] | None" = None
    folders: dict[str, None] | None = None  # The children that could be folders.
    # Children that are globs, by the plain text that they start with and, backwards, that they end with.
    _globs: tuple[dict[str, list[str]], dict[str, list[str]]] | None = None
    _sorted: tuple[list[str], list[str]] | None = None  # The children's names, forwards and backwards.

    def file(self, entry: Entry[Owner]) -> None:
        branch, names = self, split(entry.pattern)
        for depth, name in enumerate(names, 1):
            if depth < len(names) or not _looks_like_a_file(name):
                branch.folders = branch.folders or {}
                branch.folders[name] = None
            branch = branch._child(name)
        branch.entries = (*branch.entries, entry)

    def names_like(self, pattern: str) -> list[str]:
        """The children that could be the same name as `pattern`, `**` aside."""
        children = self.children or {}
        near: Iterable[str] = children
        if len(children) > _FEW_NAMES:
            start, end = _affixes(pattern) if is_glob(pattern) else (pattern, pattern)
            sides = self._sharing(0, start, pattern), self._sharing(1, end[::-1], pattern)
            near = dict.fromkeys(min(sides, key=itemgetter(0))[1])
        return [name for name in near if name != DEEP and _same_name(pattern, name)]

    def _sharing(self, side: int, affix: str, pattern: str) -> tuple[int, Iterable[str]]:
        """How many children agree with this start, or reversed end, and which."""
        children = self.children or {}
        by_affix = self._globs[side] if self._globs else {}
        shorter = [by_affix[affix[:size]] for size in range(len(affix) + 1) if affix[:size] in by_affix]
        count = sum(map(len, shorter))
        if not is_glob(pattern):
            return count, chain([pattern] if pattern in children else [], *shorter)
        self._sorted = self._sorted or (sorted(children), sorted(name[::-1] for name in children))
        names = self._sorted[side]
        span = range(bisect_left(names, affix), bisect_left(names, f"{affix}\U0010ffff"))
        return count + len(span), chain((names[at][:: -1 if side else 1] for at in span), *shorter)

    def _child(self, name: str) -> "_Branch[Owner]":
        if self.children is None:
            self.children = {}
        elif name in self.children:
            return self.children[name]
        child = self.children[name] = _Branch()
        self._sorted = None
        if is_glob(name):
            self._globs = starts, ends = self._globs or ({}, {})
            start, end = _affixes(name)
            starts.setdefault(start, []).append(name)
            ends.setdefault(end[::-1], []).append(name)
        return child

    def below(self) -> "Iterator[_Branch[Owner]]":
        branches = [self]
        for branch in branches:
            branches += (branch.children or {}).values()
        return islice(branches, 1, None)


class PathIndex(Generic[Owner]):
    def __init__(self) -> None:
        self.entries: dict[str | tuple[str, Tails], Entry[Owner]] = {}
        self._plain: dict[str, Entry[Owner]] = {}
        self._folders: set[str] = set()  # Those that hold a plain path.
        self._plain_root: _Branch[Owner] = _Branch()
        self._unfiled: list[Entry[Owner]] = []  # Plain entries that their trie does not have yet.
        self._other_root: _Branch[Owner] | None = None

    def add(self, patterns: Sequence[str], owner: Owner) -> None:
        for pattern, excluded in includes(patterns):
            key = (pattern, excluded) if excluded else pattern
            if entry := self.entries.get(key):
                if entry.owners[-1] != owner:
                    entry.owners.append(owner)
                continue
            entry = self.entries[key] = Entry(pattern, excluded, owner)
            if excluded or not is_bare(pattern):
                self._other_root = self._other_root or _Branch()
                self._other_root.file(entry)
                continue
            self._plain[pattern] = entry
            self._unfiled.append(entry)
            while (pattern := pattern.rpartition("/")[0]) and pattern not in self._folders:
                self._folders.add(pattern)

    def overlapping(self, pattern: str, excluded: Tails = ()) -> list[tuple[Entry[Owner], Overlap]]:
        """The entries that could name a file that this pattern names."""
        found: list[tuple[Entry[Owner], Overlap]] = []
        if pattern in self._folders or not is_bare(pattern):
            for entry in self._unfiled:
                self._plain_root.file(entry)
            self._unfiled.clear()
            found += self._match(self._plain_root, split(pattern))
        else:
            path = pattern
            while path:
                if path in self._plain:
                    found.append((self._plain[path], Overlap.WHOLE))
                path = path.rpartition("/")[0]
        if not (self._other_root or excluded):
            return found
        names = split(pattern)
        if self._other_root:
            found += self._match(self._other_root, names)
        return [
            (entry, overlap)
            for entry, overlap in found
            if not (excluded and _leaves_out(excluded, split(entry.pattern)))
            and not (entry.excluded and _leaves_out(entry.excluded, names))
        ]

    def unsettled(self) -> list[Entry[Owner]]:
        """The entries whose overlaps, if asked for, cover every overlap within the index."""
        return [
            entry
            for key, entry in self.entries.items()
            if len(entry.owners) > 1 or key in self._folders or key not in self._plain
        ]

    def _match(self, root: _Branch[Owner], names: Tail) -> list[tuple[Entry[Owner], Overlap]]:
        """Walks the trie and the pattern together, until one of them ends and so holds the other."""
        found: dict[_Branch[Owner], Overlap] = {}
        # A branch, its name, the position in the pattern, and for each side whether `**` took its last name.
        states = [(root, "", 0, False, False)]
        seen = set(states)
        for branch, name, at, theirs_taken, ours_taken in states:
            reached: list[tuple[_Branch[Owner], Overlap]] = []
            moves: list[tuple[_Branch[Owner], str, int, bool, bool]] = []
            if not (theirs_taken and _looks_like_a_file(name)):
                reached.append((branch, Overlap.PERHAPS if theirs_taken else Overlap.WHOLE))
            children = branch.children or {}
            if at == len(names):
                if not (ours_taken and _looks_like_a_file(names[-1])):
                    overlap = Overlap.PERHAPS if ours_taken else Overlap.PART
                    reached += [(inner, overlap) for inner in branch.below()]
            elif names[at] in ("", ".."):  # No wildcard leads out of the project.
                reached.clear()
                moves += [
                    (children[own], own, at + 1, False, False) for own in [names[at]] if own in children
                ]
            else:
                if names[at] == DEEP:
                    moves.append((branch, name, at + 1, theirs_taken, ours_taken))
                    inner_names = [own for own in branch.folders or () if own not in ("", "..")]
                    moves += [(children[own], own, at, own != DEEP, False) for own in inner_names]
                else:
                    moves += [
                        (children[own], own, at + 1, False, False) for own in branch.names_like(names[at])
                    ]
                if DEEP in children:
                    moves.append((children[DEEP], DEEP, at, False, ours_taken))
                if name == DEEP:
                    moves.append((branch, name, at + 1, False, True))
            for end, overlap in reached:
                if end.entries and overlap > found.get(end, 0):
                    found[end] = overlap
            states += [move for move in moves if move not in seen]
            seen.update(moves)
        return [(entry, overlap) for branch, overlap in found.items() for entry in branch.entries]


def _looks_like_a_file(name: str) -> bool:
    return re.search(r"[^.]\.(?:[A-Za-z][A-Za-z0-9]*|\{.*\}|\[.*\])\Z", name) is not None


def _leaves_out(excluded: Tails, names: Tail) -> bool:
    return covers(excluded, map(unescape, names))


@lru_cache(maxsize=4096)
def _affixes(pattern: str) -> tuple[str, str]:
    """The plain text that a glob starts and ends with."""
    parts = re.split(r"[*?\[\]{}]", pattern)
    return parts[0], parts[-1]


def _same_name(one: str, other: str) -> bool:
    """Whether one name could match both. Two globs are told apart only by how they start and end."""
    if other in ("", ".."):
        return False
    if not is_glob(one):
        return one == other or bool(name_test(other)(unescape(one)))
    if not is_glob(other):
        return bool(name_test(one)(unescape(other)))
    starts, ends = zip(_affixes(one), _affixes(other), strict=True)
    return max(starts, key=len).startswith(min(starts[::-1], key=len)) and max(ends, key=len).endswith(
        min(ends[::-1], key=len)
    )
