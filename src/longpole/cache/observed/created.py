"""Files that a task looked for, did not find, and then created outside its outputs.

Such a file may be scratch, or a default that the task will read next time, as a lock file or a copied `.env` is.
Which it is shows only on the next attempt. So the result holds until somebody else gives the file other contents.
"""

from collections.abc import Iterable

from longpole.files.packing import digest_of
from longpole.files.tree import Tree
from longpole.store.memo import Memo


class Overwritten:
    """How each task left the files that it wrote without reading them. That is nobody else's change."""

    def __init__(self, tree: Tree, memo: Memo) -> None:
        self._tree = tree
        self._memo = memo

    def note(self, task: str, written: Iterable[str]) -> None:
        if left := {path: mark for path in written if (mark := self._mark(path))}:
            earlier = {path: mark for path, mark in self._of(task).items() if mark == self._mark(path)}
            self._memo.put(self._key(task), earlier | left)

    def is_as_left(self, task: str, path: str) -> bool:
        return self._tree.once((Overwritten, task), self._of, task).get(path, b"") == self._mark(path)

    def _of(self, task: str) -> dict[str, bytes]:
        return self._memo.get(self._key(task)) or {}

    def _key(self, task: str) -> bytes:
        return digest_of((self._tree.root, task))

    def _mark(self, path: str) -> bytes | None:
        stat = self._tree.stat(path)
        return digest_of((stat.mtime, stat.size, stat.inode)) if stat else None
