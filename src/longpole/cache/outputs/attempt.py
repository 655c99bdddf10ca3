"""One attempt's outputs: how they are made ready, and which of the files that it leaves are its own."""

import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Final

from longpole.cache.outputs.declared import DeclaredOutputs
from longpole.cache.outputs.items import behind_link, content_of, item_of, other_names, scan
from longpole.cache.outputs.own_files import OwnFiles, Survey
from longpole.cache.outputs.touched import Touched
from longpole.files.digests import Stat
from longpole.files.walk import look_at
from longpole.model.accesses import Accesses
from longpole.store.ownership import Item, Origin, Owned

LONG_SECONDS: Final = 10.0


class OutputAttempt:
    def __init__(self, own_files: OwnFiles, outputs: DeclaredOutputs, *, cacheable: bool) -> None:
        self.outputs = outputs
        self.cacheable = cacheable
        self.traced: Accesses | None = None  # All that it did, if it is a command and that is known.
        self.own: dict[str, Owned] = {}  # The task's files that are left in place for the attempt.
        self.others: dict[str, Stat] = {}  # All else that is there when it starts.
        self._files = own_files
        self._tree = own_files.tree
        self._records: dict[str, Owned] = {}
        self._editable: dict[str, Owned] = {}  # Other tasks' own files, which stay so if this one edits them.
        self._followed: dict[str, Stat | None] = {}  # A person's links to folders.
        self._started_ns = time.time_ns()

    def prepare(self) -> None:
        """Sees to what is in the way. Only a cacheable task is sure not to want it, so others get to keep it."""
        files, outputs = self._files, self.outputs
        survey = self._survey()
        files.keep_for_other_runs(survey)
        if self.cacheable:
            self._clear_the_way(survey)
        else:
            self._copy_aside([path for path in survey.in_the_way if not S_ISDIR(survey.present[path].mode)])
        reachable = survey.records | (files.records.under(edits) if (edits := outputs.files.edits) else {})
        self._editable = {
            path: record
            for path, record in reachable.items()
            if path not in self.own and (now := self._look(path)) and files.is_intact(now, record)
        }

    def adopt(self) -> None:
        """In place of `prepare` and the attempt: takes every file that no other task made for one of its own."""
        survey = self._survey()
        for path, stat in list(self.others.items()):
            record = survey.records.get(path)
            if record and self._files.is_intact(stat, record):
                self._editable[path] = record
            elif not (path in self._followed or self.outputs.bookkeeping(path)):
                self.own[path] = self._files.record_of(self.outputs, stat, Origin.ADOPTED)
                del self.others[path]

    def start_clean(self) -> None:
        task, own, self.own = self.outputs.task, self.own, {}
        self._files.take_away(task, own, hold=True)
        # A folder stays if it has somebody else's file in it.
        self.own = {path: own[path] for path in own if S_ISDIR(own[path].mode) and self._look(path)}

    def keep_in_place(self) -> None:
        """The attempt may overwrite its earlier files, of which an adopted one may be the only copy."""
        own, exact = self.own, self.outputs.exact
        adopted = (path for path in exact if path in own and own[path].origin == Origin.ADOPTED)
        self._copy_aside([path for path in adopted if not S_ISDIR(own[path].mode)])

    def make_room(self, coming: Sequence[str]) -> None:
        """For the files of a private copy. They replace all of the task's own, and those that it edits."""
        self.start_clean()
        taken = [
            path
            for path in coming
            if (stat := self._look(path)) and (self.has_changed(stat) or not self.outputs.is_in_place(path))
        ]
        self._files.set_aside(taken, f"it is in the way of '{self.outputs.task}'")
        self.others = {path: stat for path, stat in self.others.items() if self._look(path)}

    def scan(self) -> dict[str, Stat]:
        """A link that the attempt made or replaced is its output. One that was there is only a way to it."""
        followed = self._followed
        present = scan(
            self._tree,
            self.outputs.patterns,
            lambda path: path in followed and followed[path] == self._look(path),
        )
        if self.traced:
            self._notice_strangers(self.traced, present)
        return present

    def _notice_strangers(self, accesses: Accesses, present: Mapping[str, Stat]) -> None:
        """Tells apart the new files that a traced command did not write, as when a person adds one meanwhile.

        If it made a connection, a daemon may have written them for it. Then they are its own, but as adopted ones
        unless it wrote none itself.
        """
        new = [
            stat
            for path, stat in present.items()
            if not (
                S_ISDIR(stat.mode) or path in self.others or path in self.own or path in self.outputs.exact
            )
        ]
        touched = Touched(accesses, self._tree.root)
        strangers = [stat for stat in new if not touched.wrote(stat, self._started_ns)]
        if not accesses.connected:
            self.others.update((stat.path, stat) for stat in strangers)
        elif len(strangers) < len(new):
            self.own.update(
                (s.path, self._files.record_of(self.outputs, s, Origin.ADOPTED)) for s in strangers
            )

    def succeeded(
        self, present: Mapping[str, Stat], touched: Touched | None, read: Callable[[Stat], bytes] | None
    ) -> list[Item]:
        """Records its own files, and returns its result. `read` digests an own file; without it none is read."""
        outputs, tree = self.outputs, self._tree
        items: list[Item] = []
        records: dict[str, Owned | None] = {}
        for path, stat in present.items():
            if self._is_own(stat) or (touched and self._is_replaced(stat, touched)):
                content = read(stat) if read and S_ISREG(stat.mode) else os.fsencode(stat.link)
                origin = Origin.UNSEEN if self._is_unaccounted_for(stat, touched) else Origin.MADE
                records[path] = self._files.record_of(outputs, stat, self._origin(stat, origin), content)
                items.append(item_of(stat, content, own=True))
                if read and S_ISLNK(stat.mode) and path in outputs.exact:
                    items.append(behind_link(tree, path))
            elif self._is_relied_on(stat, touched):
                items.append(item_of(stat, content_of(tree, stat) if read else b"", own=False))
        if touched and read:
            sources = {
                os.path.dirname(item.path) for item in items if not item.own and touched.read(item.path)
            }
            known = records.keys() | self._editable.keys()
            listed = (folder for folder in sources if folder in present and touched.listed(folder))
            items += [other_names(tree, folder, known) for folder in listed]
        self._record(records)
        return sorted(items)

    def failed(self) -> None:
        is_late = time.time_ns() - self._started_ns >= LONG_SECONDS * 1e9
        origin = Origin.FAILED_LATE if is_late else Origin.FAILED
        records: dict[str, Owned | None] = {}
        for path, stat in self.scan().items():
            if (earlier := self.own.get(path)) and (
                S_ISDIR(stat.mode) or earlier.fingerprint == stat.fingerprint
            ):
                records[path] = earlier
            elif self._is_own(stat):
                records[path] = self._files.record_of(self.outputs, stat, self._origin(stat, origin))
        self._record(records)

    def _survey(self) -> Survey:
        survey = self._files.survey(self.outputs)
        self.own, self._records = dict(survey.own), survey.records
        self.others = {path: stat for path, stat in survey.present.items() if path not in survey.own}
        links = (path for path, stat in self.others.items() if stat.link and S_ISDIR(stat.mode))
        self._followed = {path: self._look(path) for path in links}
        return survey

    def _clear_the_way(self, survey: Survey) -> None:
        files, outputs, found = self._files, self.outputs, survey.in_the_way
        committed = files.committed(found)
        held = {path: files.record_of(outputs, survey.present[path], Origin.IN_GIT) for path in committed}
        files.take_away(outputs.task, held, hold=True)
        files.set_aside(set(found) - committed, f"it is in the way of '{outputs.task}'")
        if found:
            self.others = {path: stat for path, stat in self.others.items() if self._look(path)}

    def _copy_aside(self, found: Collection[str]) -> None:
        files = self._files
        uncommitted = set(found) - files.committed(found)
        files.set_aside(uncommitted, f"'{self.outputs.task}' may overwrite it", copy=True)
        for path in found:
            if stat := self._look(path):
                self.own[path] = files.record_of(self.outputs, stat, Origin.MADE)
                self.others.pop(path, None)

    def _is_own(self, stat: Stat) -> bool:
        was = self.others.get(stat.path)
        is_new = was is None or (stat.path in self._followed and not S_ISDIR(stat.mode))
        return is_new and not self.outputs.is_in_place(stat.path)

    def has_changed(self, stat: Stat) -> bool:
        """Whether it is anything but somebody else's file that the attempt left as it was."""
        was = self.others.get(stat.path)
        return was is None or (not S_ISDIR(stat.mode) and was.fingerprint != stat.fingerprint)

    def _is_replaced(self, stat: Stat, touched: Touched) -> bool:
        path = stat.path
        return self.has_changed(stat) and touched.replaced_whole(path) and not self.outputs.is_in_place(path)

    def _is_relied_on(self, stat: Stat, touched: Touched | None) -> bool:
        """Whether a clean run might give another result without this file of somebody else's."""
        path = stat.path
        if self.outputs.bookkeeping(path):
            return False
        if S_ISDIR(stat.mode):
            return path in self.outputs.exact or not stat.size
        if self.has_changed(stat) or self.outputs.is_in_place(path) or path in self.outputs.exact:
            return True
        return touched.used(path) if touched else path not in self._editable

    def _is_unaccounted_for(self, stat: Stat, touched: Touched | None) -> bool:
        if self.traced or not self.cacheable or S_ISDIR(stat.mode) or stat.path in self.outputs.exact:
            return False
        if earlier := self._records.get(stat.path):
            return earlier.origin == Origin.UNSEEN and earlier.fingerprint == stat.fingerprint
        return not (touched and touched.wrote(stat, self._started_ns))

    def _origin(self, stat: Stat, otherwise: Origin) -> int:
        """A file that was adopted may still have a person's bytes in it after the attempt."""
        earlier = self.own.get(stat.path)
        return Origin.ADOPTED if earlier and earlier.origin == Origin.ADOPTED else otherwise

    def _record(self, records: dict[str, Owned | None]) -> None:
        files, task = self._files, self.outputs.task
        for path, record in self._editable.items():
            if path not in records and (stat := self._look(path)) and not files.is_intact(stat, record):
                records[path] = record._replace(
                    mode=stat.mode, fingerprint=stat.fingerprint, content=b"", run=files.mark
                )
        stale = [
            path for path in self._records if path not in records and files.is_of(task, self._records[path])
        ]
        files.records.update(records | dict.fromkeys(stale))

    def _look(self, path: str) -> Stat | None:
        return look_at(self._tree.full_path(path), path, False)
