"""Turns an attempt into a `Result`: for the journal, and if the task is cacheable, for the cache."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final

from longpole.cache.disk import Disk
from longpole.cache.manifests import Manifests
from longpole.cache.needs import Needs
from longpole.cache.outputs import Made
from longpole.cache.protocol import Ending
from longpole.cache.values import Unstorable, store_value
from longpole.executors.protocol import Attempt, Execution
from longpole.files import paths
from longpole.files.packing import digest_of
from longpole.files.tree import Listing
from longpole.model.manifest import Manifest
from longpole.model.program import Program
from longpole.model.reasons import NoKey
from longpole.store.database import Statement
from longpole.store.journal import OpenRun
from longpole.store.results import Flag, Result
from longpole.store.state import Store

_NOTHING_MADE: Final = Made((), b"", True)


class Saver:
    """Reading files and values is done on the attempt's own thread. Only `commit` and `grew` are driving."""

    def __init__(
        self,
        program: Program,
        store: Store,
        run: OpenRun,
        disk: Disk,
        needs: Needs,
        manifests: Manifests,
        notice: Callable[[str], object],
    ) -> None:
        self.has_stored = False
        self._program = program
        self._store = store
        self._run = run
        self._disk = disk
        self._needs = needs
        self._manifests = manifests
        self._notice = notice
        self._journal_values = store.journal.values(run.origin)
        self._begun: dict[int, tuple[Attempt, Sequence[int]]] = {}  # With the executions that it follows.
        self._results: dict[int, Result] = {}  # Not yet committed.
        self._added: dict[int, list[int]] = {}  # By the call that returned them.
        self._inner: dict[int, Result] = {}  # Of such calls, until the call that added them has ended too.
        self._unwritten: deque[Statement] = deque()
        self._written_sets: set[bytes] = set()
        self._told: set[tuple[str, str]] = set()

    def tell(self, task: int, message: str) -> None:
        """Once for a family, so that a thousand instances do not say the same."""
        own = self._program.graph.id(task)
        if (subject := (own.family, message)) not in self._told:
            self._told.add(subject)
            self._notice(f"'{own.name}' {message}")

    def began(self, attempt: Attempt) -> None:
        self._begun[attempt.task] = attempt, self._manifests.follows(attempt.task)

    def succeeded(self, attempt: Attempt, execution: Execution) -> None:
        """Raises `TaskError` if an output is missing."""
        task, spec, before = attempt.task, attempt.job, attempt.manifest
        made, manifest = _NOTHING_MADE, None
        if spec.files is not None:
            made = self._disk.outputs.collect(attempt.name, store_copies=bool(before and before.key))
        try:
            if before:
                manifest = self._manifests.after(before, spec)
                if why := next(self._disturbances(before, manifest), None):
                    self.tell(task, f"will run again next time, because {why}")
                    return
            elif spec.is_command:
                manifest = self._manifests.of(task, spec)
        except OSError as error:
            self.tell(task, f"will run again next time, because its files cannot be read: {error}")
            return
        flags = Flag.LEFT_PROCESSES * execution.left_processes | Flag.NOT_STORED * (not made.stored)
        result = self._result(attempt, manifest, flags, made)
        # A hit would not start the processes again, and with no outputs they are what the task is for.
        if manifest and manifest.key and (made.items or not execution.left_processes):
            result = result._replace(
                key=manifest.key,
                id=digest_of((manifest.key, result.observed)),
                outputs_digest=made.digest,
                seconds=execution.seconds,
                parts=manifest.parts(),
            )
        has_value = not (manifest and manifest.command) or (manifest.command and manifest.command.captured)
        if has_value and not (self._program.can_grow and self._program.adds_tasks(execution.value)):
            result = self._with_value(task, result, execution.value)
        self._results[task] = result

    def grew(self, task: int, added: range) -> None:
        if task in self._begun:
            self._needs.growers.add(task)
            self._added.setdefault(task, []).extend(added)

    def commit(self, endings: Sequence[Ending]) -> list[Result | None]:
        """Writes to the cache, and returns what the journal is to keep."""
        results = list(map(self._final, endings))
        if unwritten := self._unwritten:
            self._store.database.write([unwritten.popleft() for _ in range(len(unwritten))])
        return [result if result and result.identity is not None else None for result in results]

    def _final(self, ending: Ending) -> Result | None:
        task = ending.task
        result = self._results.pop(task, None)
        if ending.failed:
            result = None
            if ending.allowed and task in self._begun:
                attempt = self._begun[task][0]
                manifest = (
                    self._manifests.of(task, attempt.job) if attempt.job.is_command else attempt.manifest
                )
                result = self._result(attempt, manifest, Flag.FAILED, _NOTHING_MADE)
        elif result and task in self._added:
            result = self._with_inner(task, result, self._added.pop(task))
            result = result and self._with_value(task, result, ending.value)
        self._begun.pop(task, None)
        if result and ending.branch:
            result = result._replace(branch=ending.branch)
        if result and result.key:
            self.has_stored = True
            self._needs.results[task] = result
            self._unwritten += self._store.results.adding(result)
        return result

    def _result(self, attempt: Attempt, manifest: Manifest | None, flags: int, made: Made) -> Result:
        task, spec = attempt.task, attempt.job
        try:
            identity = self._manifests.identity(task, spec)
        except NoKey as error:
            identity = None
            self.tell(task, f"would run again on resume: {error}")
        if spec.cleanup is not None:
            flags |= Flag.SETS_UP
        inputs = self._kept(manifest.inputs) if manifest else ()
        execution, follows = self._needs.execution(task), self._begun[task][1]
        return Result(str(attempt.name), execution, identity, follows, None, None, flags, inputs, made.items)

    def _with_value(self, task: int, result: Result, value: Any) -> Result:
        """Before any dependent can change the value."""
        stored = digest = None
        try:
            if value is not None and self._store.database.writable:
                stored = store_value(value, self._store.blobs if result.key else self._journal_values)
        except Unstorable as error:
            when = "is not cached and " if result.key else ""
            self.tell(task, f"{when}would run again on resume: its value cannot be stored ({error})")
            return result._replace(value=str(error), key=None, id=b"")
        if result.key and self._program.graph.needs_are_values:
            try:
                digest = self._manifests.calls.value_digest(value, "its value")
            except NoKey:
                pass  # Only a cached dependent needs it, and that will say so.
        return result._replace(value=stored, value_digest=digest) if stored or digest else result

    def _with_inner(self, task: int, result: Result, added: Iterable[int]) -> Result | None:
        """A call that returned tasks answers for their files, once they have ended."""
        inner, outputs = list(result.inner), list(result.outputs)
        for other in added:
            if (nested := self._inner.pop(other, None) or self._needs.results.get(other)) and nested.inner:
                inner += nested.inner
                outputs += nested.outputs
            if (spec := self._program.specs[other]) and (files := spec.files):
                try:
                    (id,) = self._kept([self._disk.listing(files.inputs or (), files.outputs)])
                    outputs += self._disk.listing(files.outputs, ()).stats
                except OSError:
                    return None
                inner.append((files.inputs or (), files.outputs, id))
        if inner:  # The cache has their results, which are keyed on their files. The call's own key is not.
            self._inner[task] = result = result._replace(inner=inner, outputs=outputs, key=None, id=b"")
        return result

    def _kept(self, listings: Sequence[Listing]) -> list[bytes]:
        """Stores the digests, once for all the results that share them, and returns their ids."""
        for listing in listings:
            if listing.digest not in self._written_sets:
                self._unwritten.append(self._store.results.adding_set(listing.digest, listing.digests))
                self._written_sets.add(listing.digest)
        return [listing.digest for listing in listings]

    def _disturbances(self, before: Manifest, after: Manifest) -> Iterator[str]:
        """What changed while the task ran, so that it did not see what it would be keyed on."""
        if before.files.inputs is not None:
            yield from (f"'{path}' changed while it ran" for path in _edited(before, after))
        needs, specs = self._needs, self._program.specs
        if before.key and before.needs and self._store.journal.has_had_company(self._run):
            for need in needs.keyed_outputs(before.task):
                spec = specs[need]
                if spec and spec.files and self._disk.outputs.digest(spec.files) != needs.outputs[need]:
                    yield f"the outputs of '{needs.shown(need)}' changed"


def _edited(before: Manifest, after: Manifest) -> Iterator[str]:
    if [(each.digest, each.stats) for each in before.inputs] == [(e.digest, e.stats) for e in after.inputs]:
        return
    then, now = before.input_digests(), after.input_digests()
    # An edit that was undone leaves only a new mtime. A new ctime alone may be just a new link to the file.
    mtimes = [{s.path: s.mtime for each in m.inputs for s in each.stats if s.size} for m in (before, after)]
    for path in sorted(then.keys() | now.keys()):
        is_edited = then.get(path) != now.get(path)
        if path in before.scripts or path in after.scripts:  # The command may have built it, or removed it.
            is_edited = is_edited and path in then and path in now
        else:
            is_edited = is_edited or mtimes[0].get(path) != mtimes[1].get(path)
        if is_edited and not paths.matches(before.files.edits, path):
            yield path
