"""The project's files as one run sees them. Each question goes to the disk once, however many tasks ask it."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from stat import S_ISDIR, S_ISREG, S_IXUSR
from typing import Any, Final, TypeVar

from longpole.files import effort, paths
from longpole.files.digests import Digests, DigestTable, Stat
from longpole.files.packing import digest_of
from longpole.files.walk import look_at, walk

T = TypeVar("T")
_UNASKED: Final = object()

# Folders in which tools keep what they can make again, and which they change merely by running.
TOOL_CACHES: Final = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"})
BOOKKEEPING: Final = TOOL_CACHES | {".git"}


class Tree:
    """Paths are from the root, or absolute. Answers hold until `forget`. Any thread may use it."""

    def __init__(self, root: str, state_folder: str | None = None, table: DigestTable | None = None) -> None:
        self.root = root
        self.digests = Digests(root, table)
        # The patterns of what is never listed.
        self.hidden = (paths.from_root(root, paths.escape(state_folder)),) if state_folder else ()
        self._prefix = os.path.join(root, "")
        self._answers: dict[Hashable, Any] = {}

    def forget(self) -> None:
        """Files may have changed."""
        self._answers = {}

    def save(self) -> None:
        self.digests.save()

    def once(self, question: Hashable, answer: Callable[..., T], *arguments: object) -> T:
        answers = self._answers  # An answer that was begun before `forget` must not outlive it.
        found: T = answers.get(question, _UNASKED)
        if found is _UNASKED:
            found = answers[question] = answer(*arguments)
        return found

    def full_path(self, path: str) -> str:
        return path if path.startswith("/") else self._prefix + path

    def stat(self, path: str, follow: bool = True) -> Stat | None:
        answers = self._answers
        stat: Stat | None = answers.get(path, _UNASKED)
        if stat is _UNASKED:
            stat = answers[path] = look_at(path if path[:1] == "/" else self._prefix + path, path, False)
        return look_at(self.full_path(path), path, True) if stat and stat.link and follow else stat

    def names(self, folder: str) -> Sequence[str] | None:
        """In order. None if it cannot be listed."""

        def listed() -> list[str] | None:
            try:
                return sorted(os.listdir(self.full_path(folder)))
            except OSError:
                return None

        return self.once((os.listdir, folder), listed)

    def digest(self, stat: Stat) -> bytes:
        """Of the contents. Raises `OSError` if they cannot be read."""
        return self.digests.known(stat) or self.digests.read_once(stat)

    def state(self, stat: Stat) -> bytes:
        """All about a path that a result may depend on: its contents, kind, executable bit and link."""
        try:
            content = self.digest(stat)
        except OSError:  # No task can read it either. It counts as changed whenever it is touched.
            content = digest_of(stat)
        return state_of(stat.mode, content, stat.link)

    def listing(self, patterns: Sequence[str], skip: Sequence[str] = ()) -> "Listing":
        """What the patterns name, less `skip`, the state folder, and `BOOKKEEPING` that they do not spell."""
        if (named := self._named_files(patterns, skip)) is not None:
            return Listing(self, named)
        if not any(
            pattern.startswith("!") for pattern in skip
        ):  # Then tasks with other outputs can share it.
            skip = [other for other in skip if any(paths.may_overlap(other, pattern) for pattern in patterns)]
        return self.once((*patterns, None, *skip), lambda: Listing(self, self._walk(patterns, skip)))

    def _named_files(self, patterns: Sequence[str], skip: Sequence[str]) -> list[Stat] | None:
        """The usual case, which needs no matching: each pattern is the path of a file that is not skipped."""
        if not all(map(paths.is_bare, skip)):
            return None
        skipped, stats = (*self.hidden, *skip), []
        effort.spend(len(patterns) * effort.FILE_COST)
        for path in patterns:
            if not paths.is_bare(path) or path.startswith(skipped):
                return None
            if stat := self.stat(path):
                if S_ISDIR(stat.mode):
                    return None
                stats.append(stat)
        return stats

    def _walk(self, patterns: Sequence[str], skip: Sequence[str]) -> list[Stat]:
        has_exceptions = any(pattern.startswith("!") for pattern in skip)
        left_out = self.hidden if has_exceptions else (*self.hidden, *skip)
        found = walk(self.root, patterns, left_out, folders=True, pass_over=BOOKKEEPING)
        if has_exceptions:
            found = (stat for stat in found if not paths.matches(skip, stat.path))
        return [
            stat._replace(size=0) if S_ISDIR(stat.mode) else stat
            for stat in found
            if not S_ISDIR(stat.mode)
            or stat.link
            # A folder that holds something goes without saying, as does one that is there for what is skipped.
            or not (stat.size or any(pattern.startswith(stat.path + "/") for pattern in skip))
        ]


class Listing:
    """Files, empty folders and links to folders."""

    __slots__ = ("_digest", "_digests", "_fingerprint", "_size", "_tree", "stats")

    def __init__(self, tree: Tree, stats: Sequence[Stat]) -> None:
        self.stats = stats  # In no set order.
        self._tree = tree
        self._size = 0
        self._fingerprint = self._digest = b""
        self._digests: dict[str, bytes] | None = None

    def with_digests(self, digests: Mapping[str, bytes]) -> "Listing":
        """The listing as it will be once its files have these states."""
        listing = Listing(self._tree, self.stats)
        listing._digests = dict(sorted(digests.items()))
        return listing

    @property
    def size(self) -> int:
        self._size = self._size or sum([stat.size for stat in self.stats])
        return self._size

    @property
    def fingerprint(self) -> bytes:
        """It changes if any of them is touched, and no file is read for it."""
        self._fingerprint = self._fingerprint or digest_of(self.stats)
        return self._fingerprint

    @property
    def digests(self) -> dict[str, bytes]:
        """The `Tree.state` of each, in path order."""
        if self._digests is None:
            state = self._tree.state
            self._digests = {stat.path: state(stat) for stat in sorted(self.stats)}
        return self._digests

    @property
    def digest(self) -> bytes:
        self._digest = self._digest or digest_of(self.digests)
        return self._digest


def state_of(mode: int, content: bytes, link: str = "") -> bytes:
    """For a plain file, this is the digest of its contents."""
    if not (mode & S_IXUSR or link or S_ISDIR(mode)):
        return content
    kind = b"/" if S_ISDIR(mode) else b"*" if S_ISREG(mode) and mode & S_IXUSR else b""
    return content + kind + (b"->" + os.fsencode(link) if link else b"")
