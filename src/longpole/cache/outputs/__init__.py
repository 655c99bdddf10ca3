"""All that is done to tasks' outputs: locking, clearing, checking, storing and restoring them.

The files that an attempt creates under its outputs are Longpole's own until somebody else changes them. Every
other file is a person's. Own files are taken away as needed; a person's are left alone or moved to `aside/`.

Most runs change no output, so the modules that do are imported when they are first used.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from stat import S_ISDIR, S_ISREG
from typing import TYPE_CHECKING, Any, NamedTuple

from longpole.cache.outputs.declared import DeclaredOutputs
from longpole.cache.outputs.drift import INTACT, Drift, are_plainly_intact, drift_of
from longpole.cache.outputs.items import content_of, digest_of_items, item_of, scan, secrets_in
from longpole.cache.outputs.locks import Claim, OutputLocks
from longpole.cache.outputs.other_tasks import OtherTasks
from longpole.cache.outputs.own_files import OwnFiles
from longpole.cache.protocol import Busy
from longpole.core.errors import TaskError, describe_os_error
from longpole.files import effort, paths
from longpole.files.digests import Stat
from longpole.files.tree import Tree
from longpole.model.accesses import Accesses
from longpole.model.spec import Files
from longpole.store.ownership import Item, Owned, Ownership
from longpole.store.state import Store

if TYPE_CHECKING:
    from longpole.cache.outputs.attempt import OutputAttempt
    from longpole.cache.outputs.touched import Touched
    from longpole.cache.outputs.workspace import Workspace

StoredItems = Sequence[Sequence[Any]]  # The fields of each `Item`, in path order.


class Made(NamedTuple):
    items: Sequence[Item]
    digest: bytes  # Empty unless the contents were read.
    stored: bool  # Whether the cache has copies.
    secrets: Collection[str] = ()  # Those that its files hold.


class Outputs:
    """Several threads may use it at once, each for its own task. `mark` names the run; a prediction has none."""

    def __init__(
        self,
        tree: Tree,
        store: Store,
        mark: str | None,
        notice: Callable[[str], object],
        others: OtherTasks | None = None,
    ) -> None:
        self._tree = tree
        self._store = store
        self._notice = notice
        self._files = OwnFiles(tree, store, store.ownership(tree.root), mark or "", others, notice)
        self._attempts: dict[str, tuple[OutputAttempt, Workspace]] = {}
        self._made: dict[str, list[str]] = {}  # By the tasks that are not cached.
        self._still_writing: list[str] = []  # Services, and other tasks that left processes.
        self._failed: dict[str, Files] = {}
        self._locks = None
        if mark and store.database.writable and store.database.locks:
            self._locks = OutputLocks(store.database, store.database.locks, mark, self._settle)
            self._locks.settle_dead_runs()

    def lock(self, task: str, files: Files, reads: Sequence[str] = ()) -> None:
        """Raises `Busy` if another run is at work on these files, or `TaskError` if that run encloses this."""
        if self._locks and (files.outputs or files.edits or reads):
            self._locks.take(task, task, Claim(self._tree.root, files.outputs, files.edits, reads))
        self._tree.forget()

    def unlock(self, task: str) -> None:
        if self._locks:
            self._locks.release(task)

    def digest(self, files: Files) -> bytes:
        """Of all that is at the outputs now, for a task that has no result to tell."""
        outputs, tree = DeclaredOutputs("", files), self._tree
        present = sorted(scan(tree, files.outputs, outputs.exact.__contains__).values())
        counted = (stat for stat in present if not outputs.bookkeeping(stat.path))
        followed = (tree.stat(stat.path) or stat if stat.path in outputs.exact else stat for stat in counted)
        return digest_of_items(item_of(stat, content_of(tree, stat), own=False) for stat in followed)

    def drift(self, task: str, files: Files, items: StoredItems, *, has_copies: bool = False) -> Drift:
        """With `has_copies`, every file counts as stored, as it will be once it has been downloaded."""
        if are_plainly_intact(self._files, task, files.outputs, items):
            return INTACT
        return drift_of(self._files, DeclaredOutputs(task, files), list(map(Item._make, items)), has_copies)

    def restore(self, task: str, files: Files, items: StoredItems) -> None:
        """For a result whose drift is not lost. Raises `OSError` if it cannot be done after all."""
        from longpole.cache.outputs.restore import restore

        try:
            restore(self._files, DeclaredOutputs(task, files), list(map(Item._make, items)))
        finally:
            self._tree.forget()
        if changes := self.drift(task, files, items).changes:
            raise OSError(f"'{changes[0][0].rstrip('/')}' is not as it was")

    def begin(
        self, task: str, files: Files, *, cacheable: bool = False, incremental: bool = False, cwd: str = ""
    ) -> str | None:
        """Before an attempt. Returns the root of its private copy, if any. If this raises, `end` is not due."""
        from longpole.cache.outputs import killed
        from longpole.cache.outputs.attempt import OutputAttempt
        from longpole.cache.outputs.workspace import Workspace

        attempt = OutputAttempt(self._files, DeclaredOutputs(task, files), cacheable=cacheable)
        workspace = Workspace(
            self._tree, self._store.folder if self._store.database.writable else None, files
        )
        self._failed[task] = files  # Until it is known to have succeeded.
        try:
            try:
                attempt.prepare()
                if self._locks and files.outputs:
                    self._locks.note_attempt(task, killed.note_of(self._files, attempt))
                if incremental or not (cacheable or files.isolated):
                    attempt.keep_in_place()
                else:
                    attempt.start_clean()
            except OSError as error:
                raise TaskError(f"cannot make way for its outputs: {describe_os_error(error)}") from None
            workspace.open(cwd, attempt.own)
        except BaseException:
            if self._locks:
                self._locks.note_attempt(task, None)
            raise
        finally:
            self._tree.forget()
        self._attempts[task] = attempt, workspace
        return workspace.private_root

    def ran(self, task: str, accesses: Accesses | None, left_processes: bool) -> None:
        """After an attempt of a command, however it ended: what is known of its processes."""
        attempt, _ = self._attempts[task]
        if accesses and not (accesses.unseen or attempt.outputs.files.isolated):
            attempt.traced = accesses
        if left_processes:
            self._still_writing.append(task)

    def collect(self, task: str, accesses: Accesses | None = None, *, store_copies: bool = True) -> Made:
        """After an attempt succeeded. Raises `TaskError` if an output is missing or cannot be read."""
        from longpole.cache.outputs.touched import Touched

        attempt, workspace = self._attempts[task]
        self._tree.forget()
        try:
            workspace.collect(attempt.make_room)
            root = workspace.private_root or self._tree.root
            touched = Touched(accesses, root) if accesses and not accesses.unseen else None
            made = self._result(attempt, touched, store_copies)
            self._files.release(task)
        except OSError as error:
            raise TaskError(f"cannot collect its outputs: {describe_os_error(error)}") from None
        del self._failed[task]
        if not attempt.cacheable:
            self._made[task] = [item.path for item in made.items if item.own]
        return made

    def end(self, task: str) -> None:
        """After every attempt that began."""
        attempt, workspace = self._attempts.pop(task)
        try:
            with effort.Until(lambda: False):  # Even a run that is stopping must note whose files these are.
                workspace.close()
                if task in self._failed:
                    attempt.failed()
        finally:
            self._tree.forget()
        if self._locks and attempt.outputs.patterns:
            self._locks.note_attempt(task, None)

    def adopt(self, task: str, files: Files) -> Made | None:
        """Makes a result of the outputs that are there. None if one is missing."""
        from longpole.cache.outputs.attempt import OutputAttempt
        from longpole.cache.outputs.workspace import Workspace

        if Workspace(self._tree, None, files).missing():
            return None
        attempt = OutputAttempt(self._files, DeclaredOutputs(task, files), cacheable=True)
        attempt.adopt()
        return self._result(attempt, None, True)

    def owners(self) -> set[str]:
        """The tasks that have own files."""
        return self._files.records.tasks()

    def made_by(self, gone: Iterable[str]) -> Iterable[str]:
        """The orphans that these tasks have left."""
        return self._files.orphans(gone)

    def clear_orphans(self, task: str, orphans: Sequence[str], staying: Collection[str]) -> None:
        """Before the task reads the folders `staying`. It may raise as `lock` does."""
        effort.slow()
        with self._locked(task, Files(outputs=list(map(paths.escape, orphans)))):
            try:
                self._files.remove_orphans(orphans, staying)
            except OSError as error:
                raise TaskError(
                    f"cannot take away what a task that is gone made: {describe_os_error(error)}"
                ) from None

    def take_back(self, task: str, files: Files, result: StoredItems | None) -> None:
        """Restores what a task made in this run, if another run has replaced it. Raises `Busy` or `OSError`."""
        own = self._files
        items = result or own.kept_by_another_run(task)
        changes, lost = self.drift(task, files, items) if items else ((), "there is no copy of them")
        records = own.records.under(files.outputs)
        suspects = [path for path, _ in changes] if items else self._made.get(task, ())
        if not any(self._is_of_another_run(path, records.get(path)) for path in suspects):
            return
        if lost or not items:
            raise OSError(lost)
        with self._locked(task, files):
            self.restore(task, files, items)

    def close(self) -> None:
        """Puts back what the tasks that failed did not make again."""
        self._files.refresh([path for task in self._still_writing for path in self._made.get(task, ())])
        for task in self._failed.keys() - self._attempts.keys():
            # If another run has taken the task up, they stay held for that one.
            with suppress(Busy, TaskError), self._locked(task, self._failed[task]):
                self._files.put_back(task)
        if self._locks:
            self._locks.close(all_ended=not self._attempts)

    @contextmanager
    def _locked(self, task: str, files: Files) -> Iterator[None]:
        """Apart from any lock that the task has."""
        key = os.urandom(8)
        if self._locks:
            self._locks.take(key, task, Claim(self._tree.root, files.outputs, (), ()))
        self._tree.forget()
        try:
            yield
        finally:
            self._tree.forget()
            if self._locks:
                self._locks.release(key)

    def _is_of_another_run(self, path: str, record: Owned | None) -> bool:
        stat = self._tree.stat(path, follow=False)
        if record is None or stat is None:
            return record is None and stat is None  # A person who deletes a file leaves its record.
        return (
            record.run != self._files.mark and not S_ISDIR(stat.mode) and self._files.is_intact(stat, record)
        )

    def _result(
        self,
        attempt: "OutputAttempt",
        touched: "Touched | None",
        store_copies: bool,
    ) -> Made:
        present = attempt.scan()
        if not attempt.cacheable:
            return Made(attempt.succeeded(present, None, None), b"", False)
        size = sum(stat.size for stat in present.values() if S_ISREG(stat.mode) and attempt.has_changed(stat))
        stored = store_copies and self._store.database.writable and size <= self._store.eviction.largest

        secrets: set[str] = set()

        def read(stat: Stat) -> bytes:
            nonlocal stored
            secrets.update(secrets_in(self._tree.full_path(stat.path)))
            stored = stored and not secrets
            digests, blobs = self._tree.digests, self._store.blobs
            if stored and not ((known := digests.known(stat)) and blobs.exists(known)):
                try:
                    return digests.read(stat, blobs.add)
                except OSError as error:
                    stored = False
                    why = f"cannot have its outputs stored ({error.strerror}); they are only checked"
                    self._notice(f"'{attempt.outputs.task}' {why}")
            return content_of(self._tree, stat)

        items = attempt.succeeded(present, touched, read)
        digest = digest_of_items(item for item in items if not attempt.outputs.bookkeeping(item.path))
        return Made(items, digest, stored, secrets)

    def _settle(self, fields: Sequence[Any], last_alive: int) -> None:
        from longpole.cache.outputs import killed

        note, store = killed.AttemptNote._make(fields), self._store
        tree = Tree(os.path.normpath(os.path.join(os.path.dirname(store.folder), note.place)), store.folder)
        records = Ownership(store.database, note.pipeline, note.place)
        killed.settle(OwnFiles(tree, store, records, "", None, self._notice), note, last_alive)
        self._tree.forget()
