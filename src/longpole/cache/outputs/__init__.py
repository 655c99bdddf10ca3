"""All that is done to tasks' outputs: locking, checking, storing and restoring them."""

import os
from collections.abc import Callable, Sequence
from stat import S_ISREG
from typing import TYPE_CHECKING, Any, NamedTuple

from longpole.cache.outputs.items import items_of, scan
from longpole.cache.outputs.locks import OutputLocks
from longpole.cache.outputs.restore import first_lost, restore, to_write
from longpole.core.errors import TaskError, some_names
from longpole.files import effort, paths
from longpole.files.digests import hash_file
from longpole.files.packing import digest_of
from longpole.files.tree import Tree
from longpole.files.walk import walk
from longpole.model.accesses import Accesses
from longpole.model.spec import Files
from longpole.store.ownership import Item
from longpole.store.state import Store

if TYPE_CHECKING:
    from longpole.executors.command.isolation import PrivateCopy

StoredItems = Sequence[Sequence[Any]]  # The fields of each `Item`, in path order.


class Drift(NamedTuple):
    """How the outputs on disk differ from those of a result."""

    changes: Sequence[tuple[str, str]] = ()  # Each path, and how.
    lost: str | None = None  # Why they cannot be restored.


class Made(NamedTuple):
    items: Sequence[Item]
    digest: bytes  # Empty unless the contents were read.
    stored: bool  # Whether they can be restored.


class Outputs:
    """Several threads may use it at once, each for its own task. `mark` names the run; a prediction has none."""

    def __init__(
        self, tree: Tree, store: Store | None, mark: str | None, notice: Callable[[str], object]
    ) -> None:
        self._tree = tree
        self._store = store
        self._notice = notice
        self._writable = store if store and store.database.writable else None
        self._locks = OutputLocks(
            self._writable.database.locks if self._writable else None, tree.root, mark or ""
        )
        self._begun: dict[str, tuple[Files, bool]] = {}
        self._copies: dict[str, PrivateCopy] = {}

    def lock(self, task: str, files: Files) -> None:
        """Raises `Busy` if another run is at work on these files, or `TaskError` if that run encloses this."""
        self._locks.take(task, files.outputs)
        self._tree.forget()

    def unlock(self, task: str) -> None:
        self._locks.release(task)

    def digest(self, files: Files) -> bytes:
        return digest_of(self._present(files))

    def drift(self, task: str, files: Files, items: StoredItems) -> Drift:
        present, wanted = self._present(files), list(map(Item._make, items))
        if present == wanted:
            return Drift()
        effort.slow()
        assert self._store
        before, now = ({item.path: item for item in each} for each in (wanted, present))
        changes = [
            (path, "is new" if path not in before else "is gone" if path not in now else "changed")
            for path in sorted(before.keys() | now.keys())
            if before.get(path) != now.get(path)
        ]
        lost = first_lost(to_write(present, wanted), self._store.blobs)
        return Drift(changes, lost and f"the stored copy of '{lost}' is missing or damaged")

    def restore(self, task: str, files: Files, items: StoredItems) -> None:
        assert self._store
        wanted, moved = list(map(Item._make, items)), dict[str, str]()
        try:
            restore(self._tree, self._store, self._present(files), wanted, moved.__setitem__)
        finally:
            self._tree.forget()
            if moved:
                where = os.path.commonpath(list(moved.values()))
                self._notice(f"to restore '{task}', moved {some_names(sorted(moved))} aside, to {where}")
        if self._present(files) != wanted:
            raise OSError("its outputs could not be made equal to the stored ones")

    def begin(
        self, task: str, files: Files, *, cacheable: bool = False, incremental: bool = False, cwd: str = ""
    ) -> str | None:
        """Before an attempt. Returns the root of its private copy, if any. If this raises, `end` is not due."""
        self._begun[task] = files, cacheable
        root = self._tree.root
        try:
            if files.isolated:
                from longpole.executors.command.isolation import PrivateCopy

                self._copies[task] = copy = PrivateCopy(
                    root, self._writable.folder if self._writable else None, files
                )
                copy.fill(cwd)
                root = copy.root
            for pattern in files.outputs:
                if (parent := _parent(pattern)) and not os.path.isdir(folder := os.path.join(root, parent)):
                    os.makedirs(folder, exist_ok=True)
        except OSError as error:
            self.end(task)
            what = "its private copy" if files.isolated else "the folder for its output"
            raise TaskError(f"cannot make {what}: {_describe(error)}") from None
        return root if files.isolated else None

    def collect(self, task: str, accesses: Accesses | None = None, *, store_copies: bool = True) -> Made:
        """After an attempt succeeded. Raises `TaskError` if an output is missing or cannot be read."""
        (files, cacheable), copy = self._begun[task], self._copies.get(task)
        root = copy.root if copy else self._tree.root
        if missing := [pattern for pattern in files.outputs if not _exists(root, pattern)]:
            plural = "s" if len(missing) > 1 else ""
            raise TaskError(f"ended without making its declared output{plural} {some_names(missing)}")
        try:
            if copy:
                from longpole.cache.outputs.placement import place_outputs

                place_outputs(task, copy, self._has_copy, self._notice)
            self._tree.forget()
            return self._made(task, files, cacheable, store_copies)
        except OSError as error:
            raise TaskError(f"cannot collect its outputs: {_describe(error)}") from None

    def end(self, task: str) -> None:
        """After every attempt that began."""
        self._begun.pop(task, None)
        self._tree.forget()
        if copy := self._copies.pop(task, None):
            copy.remove()

    def close(self) -> None:
        self._locks.release_all()

    def _made(self, task: str, files: Files, cacheable: bool, store_copies: bool) -> Made:
        tree, store = self._tree, self._writable
        stats = scan(tree, files.outputs) if self._store else []
        if not cacheable:
            return Made(
                [Item(path, mode, size * S_ISREG(mode), b"") for path, mode, size, *_ in stats], b"", False
            )
        if store_copies and store and sum(stat.size for stat in stats) <= store.eviction.largest:
            try:
                items = items_of(tree, files.outputs, stats, store.blobs)
                return Made(items, digest_of(items), True)
            except OSError as error:
                self._notice(
                    f"'{task}' cannot have its outputs stored ({error.strerror}); they are only checked"
                )
        items = items_of(tree, files.outputs, stats)
        return Made(items, digest_of(items), False)

    def _present(self, files: Files) -> list[Item]:
        return items_of(self._tree, files.outputs, scan(self._tree, files.outputs))

    def _has_copy(self, path: str) -> bool:
        path = self._tree.full_path(path)
        return bool(self._store and os.path.isfile(path) and self._store.blobs.is_sound(hash_file(path)))


def _parent(pattern: str) -> str:
    """The folder that a plain path is in, or the deepest one that all of a glob's matches are in."""
    if "/" not in pattern or pattern.startswith("!"):
        return ""
    return os.path.dirname(paths.literal(pattern)) if paths.is_plain(pattern) else paths.folder_of(pattern)


def _exists(root: str, pattern: str) -> bool:
    if paths.is_plain(pattern):
        return os.path.lexists(os.path.join(root, paths.literal(pattern)))
    return pattern.startswith("!") or any(walk(root, [pattern]))


def _describe(error: OSError) -> str:
    if isinstance(error, FileExistsError | NotADirectoryError):
        return f"a file is in the way of '{error.filename}'"
    return (
        f"{error.strerror.lower()}: '{error.filename}'" if error.strerror and error.filename else str(error)
    )
