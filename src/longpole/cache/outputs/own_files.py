"""Tells Longpole's own files from a person's, and is the only code that takes files out of a project.

An own file is taken away outright, or *held* in the state folder until its task succeeds. Anything else that has
to go is moved to `aside/`.
"""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from stat import S_IFMT, S_IMODE, S_IRWXU, S_ISDIR, S_ISLNK, S_ISREG
from typing import Final, NamedTuple

from longpole.cache.outputs.declared import DeclaredOutputs
from longpole.cache.outputs.items import content_of, is_same_file, item_of, scan, secrets_in
from longpole.cache.outputs.other_tasks import OtherTasks
from longpole.core.errors import some_names
from longpole.files import effort, paths
from longpole.files.digests import Stat
from longpole.files.packing import digest_of
from longpole.files.tree import Tree
from longpole.files.walk import look_at
from longpole.store.aside import move_aside
from longpole.store.eviction import LARGEST_STORED
from longpole.store.folder import make_private, move, remove_file
from longpole.store.ownership import Item, Origin, Owned, Ownership
from longpole.store.state import Store

_REPLACED: Final = "replaced outputs"


class Survey(NamedTuple):
    """What is under a task's outputs. What is in neither `own` nor `in_the_way` is to be left alone."""

    present: dict[str, Stat]
    records: dict[str, Owned]  # Of every task, whether or not they still hold.
    own: dict[str, Owned]  # The task may take these away.
    in_the_way: list[str]  # Outputs that a person has edited, and unknown files that are named exactly.


class OwnFiles:
    def __init__(
        self,
        tree: Tree,
        store: Store,
        records: Ownership,
        mark: str,
        others: OtherTasks | None,
        notice: Callable[[str], object],
    ) -> None:
        self.tree = tree
        self.store = store
        self.records = records
        self.mark = mark
        self.notice = notice
        self._others = others

    def survey(self, outputs: DeclaredOutputs) -> Survey:
        records = self.records.under(outputs.patterns)
        present = scan(self.tree, outputs.patterns, lambda path: not _is_link(records.get(path)))
        own: dict[str, Owned] = {}
        in_the_way: list[str] = []
        changed_repositories: set[str] = set()
        for path, stat in sorted(present.items()):
            record, bookkeeping = records.get(path), outputs.bookkeeping(path)
            if outputs.is_in_place(path) or (record and not self._may_take(outputs, path, record)):
                continue
            if record and self.is_intact(stat, record):
                own[path] = record
            elif bookkeeping and (holder := own.get(bookkeeping) or own.get(os.path.dirname(bookkeeping))):
                # Tool caches in an own folder go with it. Even `git status` writes the index.
                if not bookkeeping.endswith(".git") or path == bookkeeping + "/index":
                    own[path] = holder._replace(mode=stat.mode, fingerprint=stat.fingerprint, content=b"")
                elif bookkeeping in own:
                    changed_repositories.add(bookkeeping)
            elif not S_ISDIR(stat.mode) and (record or path in outputs.exact):
                in_the_way.append(path)
        if changed_repositories:  # A repository is only of use whole.
            own = {path: own[path] for path in own if outputs.bookkeeping(path) not in changed_repositories}
            in_the_way += changed_repositories
        return Survey(present, records, own, in_the_way)

    def is_intact(self, stat: Stat, record: Owned) -> bool:
        if S_IFMT(stat.mode) != S_IFMT(record.mode):
            return False
        if S_ISDIR(stat.mode):
            return not stat.link
        if not record.content:  # A new ctime alone is most likely a hard link, or a change of permissions.
            size, mtime, _, inode = record.fingerprint or (None,) * 4
            return (stat.size, stat.mtime, stat.inode) == (size, mtime, inode)
        try:
            return stat.fingerprint == record.fingerprint or content_of(self.tree, stat) == record.content
        except OSError:
            return False

    def record_of(self, outputs: DeclaredOutputs, stat: Stat, origin: int, content: bytes = b"") -> Owned:
        content = content or os.fsencode(stat.link)
        pipeline, task = self.records.pipeline, outputs.task
        return Owned(pipeline, task, outputs.digest, origin, stat.mode, stat.fingerprint, content, self.mark)

    def is_of(self, task: str, record: Owned) -> bool:
        return record.task == task and record.pipeline == self.records.pipeline

    def set_aside(self, found: Iterable[str], reason: str, *, copy: bool = False) -> None:
        """Raises `OSError` if a file has to stay where it is. `reason` completes "because …"."""
        self._set_aside({path: self.tree.full_path(path) for path in found}, reason, copy=copy)

    def take_away(self, task: str, own: Mapping[str, Owned], *, hold: bool = False) -> None:
        """With `hold`, the files of attempts that succeeded can be put back. Folders go if that empties them."""
        if not own:
            return
        if late := [
            path for path in own if own[path].origin == Origin.FAILED_LATE and not S_ISDIR(own[path].mode)
        ]:
            self.notice(
                f"taking away {some_names(late)}, which an unfinished attempt of '{own[late[0]].task}' left."
                " If it can go on from such files, say `incremental: true`"
            )
        full_path = self.tree.full_path
        held = {path: record for path, record in own.items() if hold and not _has_failed(record)}
        if held:  # What has been held longer is the last good one.
            held = {path: held[path] for path in held.keys() - self.records.held(task).keys()}
        if held and not self.records.update({}, self.records.holding(task, held)):
            held = {}
        folders = sorted((path for path in own if S_ISDIR(own[path].mode)), reverse=True)
        for folder in reversed(folders):
            if (mode := os.lstat(full_path(folder)).st_mode) & S_IRWXU != S_IRWXU:
                os.chmod(full_path(folder), mode | S_IRWXU)
        unsafe = []
        for path, record in own.items():
            effort.spend(effort.FILE_COST)
            if S_ISDIR(record.mode) or (path in held and self._hold(task, path)):
                continue
            if self._can_be_made_again(task, record):
                os.unlink(full_path(path))
            else:
                unsafe.append(path)
        self.set_aside(unsafe, f"'{task}' replaces it, and it has no other copy")
        for folder in folders:
            if not _remove_if_empty(full_path(folder)):
                _remove_with_sockets(full_path(folder))
        if not hold:  # Otherwise an attempt follows, whose end sees to the records.
            self.records.update(dict.fromkeys(own))

    def put_back(self, task: str) -> None:
        """After a failure: returns the held files that nothing has taken the place of."""
        returned, full_path = {}, self.tree.full_path
        for path, record in sorted(self.records.held(task).items()):
            if os.path.lexists(full_path(path)):
                self._drop_if_secret(task, path, record)
                continue
            try:
                os.makedirs(os.path.dirname(full_path(path)), exist_ok=True)
                if S_ISDIR(record.mode):
                    os.mkdir(full_path(path), S_IMODE(record.mode) | S_IRWXU)
                else:
                    move(self.records.held_path(task, path), full_path(path))
            except OSError:  # It stays held, if it ever got there.
                continue
            returned[path] = self._after_move(path, record)
        if returned:
            self.records.update(returned, self.records.releasing(task, returned))

    def held_copy(self, task: str, held: Mapping[str, Owned], path: str, content: bytes) -> str | None:
        """Where these contents are held for the path, if they are."""
        place = self.records.held_path(task, path)
        return place if path in held and held[path].content == content and os.path.isfile(place) else None

    def release(self, task: str) -> None:
        """After a success: lets go of the held files, apart from those that may be the only copy."""
        if not (held := self.records.held(task)):
            return
        places = {path: self.records.held_path(task, path) for path in held if not S_ISDIR(held[path].mode)}
        unsafe = {
            path: place
            for path, place in places.items()
            if not self._can_be_made_again(task, held[path])
            and os.path.lexists(place)
            and not is_same_file(place, self.tree.full_path(path))
            and not (held[path].origin == Origin.UNSEEN and os.path.lexists(self.tree.full_path(path)))
        }
        try:
            self._set_aside(unsafe, f"'{task}' did not make the same again, and there is no other copy")
        except OSError:
            return  # They stay held.
        for place in places.values():
            remove_file(place)
        self.records.update({}, self.records.releasing(task, held))

    def orphans(self, tasks: Iterable[str]) -> dict[str, Owned]:
        """The files that are still the own files of these tasks, which are gone."""
        found = {
            path: record
            for task in tasks
            for path, record in self.records.of(task).items()
            if (stat := self.tree.stat(path, follow=False)) and self.is_intact(stat, record)
        }
        # A fresh clone has what is committed, so that is a source now.
        committed = self.committed(path for path in found if not S_ISDIR(found[path].mode))
        return {path: record for path, record in found.items() if path not in committed}

    def remove_orphans(self, found: Sequence[str], staying: Collection[str]) -> None:
        """The folders that they were in go too if that empties them, apart from `staying` and those above."""
        orphans = {
            path: record
            for path, record in self.records.under(list(map(paths.escape, found))).items()
            if self._others and record.pipeline == self.records.pipeline and self._others.is_gone(record.task)
            if (stat := self.tree.stat(path, follow=False)) and self.is_intact(stat, record)
        }
        files = sorted(path for path in orphans if not S_ISDIR(orphans[path].mode))
        unsafe = {path for path in files if not self._is_stored(orphans[path])}
        self.set_aside(unsafe, "the task that made it is gone or was skipped, and the cache has no copy")
        self.records.update(dict.fromkeys(unsafe))
        self.take_away("", {path: orphans[path] for path in orphans.keys() - unsafe})
        if stored := [path for path in files if path not in unsafe]:
            self.notice(
                f"took away {some_names(stored)}, because the task that made it is gone or was skipped"
            )
        for folder in sorted({os.path.dirname(path) for path in orphans}, reverse=True):
            while folder and folder not in staying and _remove_if_empty(self.tree.full_path(folder)):
                folder = os.path.dirname(folder)

    def refresh(self, found: Sequence[str]) -> None:
        """Takes whatever has happened to these own files for the doing of their task."""
        records = self.records.under(list(map(paths.escape, found)))
        stats = {
            path: look_at(self.tree.full_path(path), path, False) for path in records.keys() & set(found)
        }
        self.records.update(
            {
                path: records[path]._replace(fingerprint=stat.fingerprint)
                for path, stat in stats.items()
                if stat and records[path].run == self.mark
            }
        )

    def keep_for_other_runs(self, survey: Survey) -> None:
        """Before they are replaced, stores the files that a live run may need back, whatever the cap."""
        made: dict[tuple[str, str], list[Stat]] = {}
        for path, record in survey.own.items():
            if record.run != self.mark and not _has_failed(record):
                made.setdefault((record.run, record.task), []).append(survey.present[path])
        if not (made and self.store.journal.others_are_alive(self.mark)):
            return
        for maker, stats in made.items():
            if sum(stat.size for stat in stats) <= LARGEST_STORED:
                with suppress(OSError):
                    items = [
                        item_of(stat, self._stored(stat, survey.own[stat.path]), own=True) for stat in stats
                    ]
                    if any(S_ISREG(item.mode) and not survey.own[item.path].content for item in items):
                        self.store.memo(_REPLACED).put(digest_of(maker), items)  # It has no cached result.

    def kept_by_another_run(self, task: str) -> list[Item] | None:
        items = self.store.memo(_REPLACED).get(digest_of((self.mark, task)))
        return items and list(map(Item._make, items))

    def committed(self, found: Iterable[str]) -> set[str]:
        if not (asked := list(found)):
            return set()
        effort.slow()
        from longpole.files.git import unmodified

        return unmodified(self.tree.root, asked)

    def _may_take(self, outputs: DeclaredOutputs, path: str, record: Owned) -> bool:
        """A task may also take the files of one that is gone, or that has the same outputs and has not run."""
        if self.is_of(outputs.task, record):
            return True
        others = self._others if record.pipeline == self.records.pipeline else None
        if others and others.has_made(record.task, path):
            return False
        is_rival = path in outputs.exact or record.declaration == outputs.digest
        return is_rival or bool(others and others.is_gone(record.task))

    def _can_be_made_again(self, task: str, record: Owned) -> bool:
        if record.origin in (Origin.ADOPTED, Origin.UNSEEN):
            return False
        return record.origin != Origin.MADE or self.is_of(task, record) or self._is_stored(record)

    def _is_stored(self, record: Owned) -> bool:
        has_copy = S_ISLNK(record.mode) or (bool(record.content) and self.store.blobs.exists(record.content))
        return has_copy and record.origin != Origin.ADOPTED

    def _drop_if_secret(self, task: str, path: str, record: Owned) -> None:
        place = self.records.held_path(task, path)
        is_spare = S_ISREG(record.mode) and self._can_be_made_again(task, record) and os.path.isfile(place)
        if is_spare and secrets_in(place):
            remove_file(place)

    def _stored(self, stat: Stat, record: Owned) -> bytes:
        place = self.tree.full_path(stat.path)
        has_copy = record.content and self.store.blobs.exists(record.content)
        if S_ISREG(stat.mode) and not (has_copy or secrets_in(place)):
            return self.store.blobs.add(place)
        return record.content or content_of(self.tree, stat)

    def _hold(self, task: str, path: str) -> bool:
        place = self.records.held_path(task, path)
        try:
            if not os.path.isdir(folder := os.path.dirname(place)):
                make_private(self.store.folder, folder)
            if os.path.lexists(place):  # Its record is lost, so it may be the only copy.
                self._set_aside({path: place}, "it was held for a task that is no longer known")
            move(self.tree.full_path(path), place)
        except OSError:
            return False
        return True

    def _after_move(self, path: str, record: Owned) -> Owned | None:
        """A rename changes a file's fingerprint."""
        stat = look_at(self.tree.full_path(path), path, False)
        if record.origin == Origin.IN_GIT:
            return None
        return record._replace(fingerprint=stat.fingerprint) if stat else record

    def _set_aside(self, sources: Mapping[str, str], reason: str, *, copy: bool = False) -> None:
        places: dict[str, str] = {}
        try:
            for path, source in sorted(sources.items()):
                try:
                    places[path] = move_aside(self.store.folder, source, path, copy=copy)
                except OSError as error:
                    cause = error.strerror or error
                    raise OSError(f"cannot move '{path}' aside, into {self.store.folder} ({cause})") from None
        finally:
            if places:
                where = os.path.commonpath(list(places.values()))
                verb = "copied" if copy else "moved"
                self.notice(f"{verb} {some_names(list(places))} aside, because {reason}; see {where}")


def _is_link(record: Owned | None) -> bool:
    return record is not None and S_ISLNK(record.mode)


def _has_failed(record: Owned) -> bool:
    return record.origin in (Origin.FAILED, Origin.FAILED_LATE)


def _remove_with_sockets(folder: str) -> None:
    """Sockets and pipes hold no bytes, and have no records."""
    with suppress(OSError):
        entries = list(os.scandir(folder))
        if not any(entry.is_symlink() or entry.is_file() or entry.is_dir() for entry in entries):
            for entry in entries:
                os.unlink(entry)
            os.rmdir(folder)


def _remove_if_empty(folder: str) -> bool:
    try:
        os.rmdir(folder)
    except OSError:
        return False
    return True
