"""Lists a task's inputs and outputs as they are now."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Final

from longpole.files import paths
from longpole.files.digests import Stat, stat_of
from longpole.files.packing import digest_of
from longpole.files.tree import Tree
from longpole.files.walk import walk
from longpole.model.program import Files
from longpole.store.blobs import Blobs
from longpole.store.cache import Item

# The mode of an item that stands for what an output links to outside the project. That is checked by its
# timestamps, and never stored.
BEYOND_LINK: Final = 0


class ProjectFiles:
    """A listing given `most` is cut short after that many files."""

    def __init__(self, root: str, state_folder: str, digests: Tree) -> None:
        self.root = root
        self.state_folder = state_folder
        self.digests = digests
        self._prefix = os.path.join(root, "")
        self._state_pattern = paths.from_root(root, paths.escape(state_folder))
        self._state_path = paths.literal(self._state_pattern)

    def inputs(self, patterns: Sequence[str], outputs: Sequence[str], most: int | None = None) -> list[Stat]:
        """The files that the patterns name, apart from `outputs`, `.git` and the state folder."""
        stats = self._named_files(patterns, outputs)
        if stats is not None:
            return stats
        excepts = any(pattern.startswith("!") for pattern in outputs)
        found = walk(self.root, patterns, ("**/.git", self._state_pattern, *(() if excepts else outputs)))
        if excepts:
            found = (file for file in found if not paths.matches(outputs, file.path))
        return list(islice(found, most))

    def outputs(self, patterns: Sequence[str], most: int | None = None) -> list[Stat]:
        """Files, links and folders. Links are not followed."""
        stats: list[Stat] = []
        for pattern in patterns:
            if not paths.is_plain(pattern):
                found = walk(self.root, patterns, ("**/.git", self._state_pattern), follow_links=False)
                return list(islice(found, most))
            path = paths.literal(pattern)
            try:
                status = os.lstat(path if path[0] == "/" else self._prefix + path)
            except OSError:
                continue
            if S_ISDIR(status.st_mode):
                stats += islice(self._tree(path, status), most)
            else:
                stats.append(stat_of(path, status))
                if S_ISLNK(status.st_mode):
                    stats += self._beyond_link(path, pattern)
        return stats

    def named(self, files: Files) -> tuple[Sequence[Stat], Sequence[Stat]] | None:
        """What `inputs` and `outputs` give if each pattern is a file's bare path. None if one is missing."""
        prefix, inputs, outputs = self._prefix, [], []
        try:
            for path in files.inputs or ():
                got = os.stat(prefix + path)
                inputs.append(stat_of(path, got))
            for path in files.outputs:
                got = os.lstat(prefix + path)
                outputs.append(stat_of(path, got))
        except OSError:
            return None
        return inputs or (), outputs or ()

    def bytes_to_read(self, stats: Iterable[Stat]) -> int:
        return sum([stat.size for stat in stats if not self.digests.digests.known(stat)])

    def items(self, outputs: Iterable[Stat], keep_in: Blobs | None = None) -> list[Item]:
        """The contents of these outputs, in path order."""
        items = {}
        for stat in outputs:
            path, mode, size = stat[:3]
            if S_ISLNK(mode):
                content = os.fsencode(os.readlink(self.digests.full_path(path)))
            elif mode == BEYOND_LINK:
                content = digest_of(stat)
            elif keep_in and size and S_ISREG(mode):
                content = self.digests.digests.read(stat, keep_in.add_file)
            else:
                content = self.digests.digest(stat)
            items[path] = path, mode, size if S_ISREG(mode) else 0, content
        return sorted(items.values())

    def _named_files(self, patterns: Sequence[str], outputs: Sequence[str]) -> list[Stat] | None:
        """The common case, which needs no matching: each pattern is a file's path, and none is excluded."""
        for output in outputs:
            if not paths.is_plain(output):
                return None
        excluded = (self._state_path, *map(paths.literal, outputs))
        stats = []
        for pattern in patterns:
            path = paths.literal(pattern)
            if not paths.is_plain(pattern) or path.startswith(excluded) or ".git" in path:
                return None
            try:
                status = os.stat(path if path[0] == "/" else self._prefix + path)
            except OSError:
                return None
            if S_ISDIR(status.st_mode):
                return None
            stats.append(stat_of(path, status))
        return stats

    def _tree(self, top: str, status: os.stat_result) -> Iterator[Stat]:
        folders = [(top, status.st_mode)]
        while folders:
            folder, mode = folders.pop()
            yield Stat(folder, mode, 0, 0, 0, 0)
            with os.scandir(self.digests.full_path(folder)) as entries:
                for entry in entries:
                    path, status = f"{folder}/{entry.name}", entry.stat(follow_symlinks=False)
                    if not S_ISDIR(status.st_mode):
                        yield stat_of(path, status)
                    elif path != self._state_path:
                        folders.append((path, status.st_mode))

    def _beyond_link(self, path: str, pattern: str) -> list[Stat]:
        target = os.path.realpath(self.digests.full_path(path))
        if os.path.join(target, "").startswith(os.path.join(os.path.realpath(self.root), "")):
            return []
        if not os.path.exists(target):
            return []
        beyond = sorted(walk(self.root, [pattern], (self._state_pattern,)))
        return [Stat(path + "/", BEYOND_LINK, 0, int.from_bytes(digest_of(beyond)[:7]), 0, 0)]
