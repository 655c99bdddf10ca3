"""Turns an attempt into a `Result`: for the journal, and if the task is cacheable, for the cache."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from time import time_ns
from typing import Any, Final, NamedTuple

from longpole.cache.audit import Audit, MissingNeed, Untrusted, result_id
from longpole.cache.disk import Disk
from longpole.cache.manifests import Manifests
from longpole.cache.outputs import Made
from longpole.cache.protocol import Ending
from longpole.cache.returned_tasks import ReturnedTasks
from longpole.cache.values import HoldsSecret, Unstorable, store_value
from longpole.executors.protocol import Attempt, Execution
from longpole.files.packing import digest_of
from longpole.files.tree import Listing
from longpole.model.accesses import Accesses
from longpole.model.manifest import Manifest
from longpole.model.program import Program
from longpole.model.reasons import NoKey
from longpole.store.database import Statement
from longpole.store.journal import OpenRun
from longpole.store.results import Flag, Result
from longpole.store.state import Store

_NOTHING_MADE: Final = Made((), b"", True)


class _Begun(NamedTuple):
    attempt: Attempt
    follows: Sequence[int]
    started: int  # In nanoseconds, on the clock that stamps files.


class Saver:
    """Reading files and values is done on the attempt's own thread. Only `commit` and `grew` are driving."""

    def __init__(
        self,
        program: Program,
        store: Store,
        run: OpenRun,
        disk: Disk,
        manifests: Manifests,
        audit: Audit,
        notice: Callable[[str], object],
    ) -> None:
        self.has_stored = False
        self.has_uncached_commands = False  # That have finished.
        self._program = program
        self._store = store
        self._run = run
        self._disk = disk
        self._needs = disk.needs
        self._audit = audit
        self._unobservable = store.memo("unobservable")
        self._manifests = manifests
        self._notice = notice
        self._journal_values = store.journal.values(run.origin)
        self._begun: dict[int, _Begun] = {}
        self._results: dict[int, Result] = {}  # Not yet committed.
        self._added: dict[int, list[int]] = {}  # By the call that returned them.
        self._inner: dict[int, Result] = {}  # Of such calls, until the call that added them has ended too.
        self._returned = ReturnedTasks(program, disk)
        self._unwritten: deque[Statement] = deque()
        self._written_sets: set[bytes] = set()
        self._told: set[tuple[str, str]] = set()

    def tell(self, task: int, message: str) -> None:
        """Once for a family, so that a thousand instances do not say the same."""
        own = self._program.graph.id(task)
        if (subject := (own.family, message)) not in self._told:
            self._told.add(subject)
            self._notice(f"'{own.name}' {message}")

    def tell_missing_needs(
        self, manifest: Manifest, observed: Mapping[str, bytes], *, failed: bool = False
    ) -> Sequence[MissingNeed]:
        for missing in (found := self._audit.missing_needs(manifest, observed, failed=failed)):
            self.tell(manifest.task, str(missing))
        return found

    def began(self, attempt: Attempt) -> None:
        spec = attempt.job
        self._begun[attempt.task] = _Begun(attempt, self._manifests.follows(attempt.task), time_ns())
        is_reusable = spec.cacheable or (attempt.task in self._returned.under and not spec.is_command)
        attempt.observed = is_reusable and spec.observe and not self._why_unobservable(attempt)

    def succeeded(self, attempt: Attempt, execution: Execution) -> None:
        """Raises `TaskError` if an output is missing."""
        task, spec, before = attempt.task, attempt.job, attempt.manifest
        made = _NOTHING_MADE
        if spec.files is not None:
            is_keyed = bool(before and before.key)
            made = self._disk.outputs.collect(attempt.name, execution.accesses, store_copies=is_keyed)
        if execution.left_processes and spec.ready is None:
            self._needs.lingering.add(task)
        flags = Flag.LEFT_PROCESSES * execution.left_processes | Flag.NOT_STORED * (not made.stored)
        try:
            if before:
                manifest: Manifest | None = self._checked(attempt, before, execution)
            else:
                manifest = self._manifests.of(task, spec) if spec.is_command else None
            result = self._result(attempt, manifest, flags, made)
            if manifest and spec.cacheable:
                result = self._with_dependencies(attempt, manifest, execution, result)
                result = result._replace(
                    outputs_digest=made.digest,
                    secrets=self._program.secrets.fingerprints(made.secrets),
                    seconds=attempt.duration,
                )
            elif manifest and manifest.key:  # A service.
                result = result._replace(id=manifest.key)
            elif not spec.is_command and (above := self._returned.under.get(task)):
                started = self._begun[task].started
                self._returned.used[task] = self._audit.observed(above, execution.accesses, started, None)
        except (Untrusted, OSError) as error:
            cause = f"its files cannot be read: {error}" if isinstance(error, OSError) else error
            self.tell(task, f"will run again next time, because {cause}")
            return
        has_value = not (manifest and manifest.command and not manifest.command.captured)
        if has_value and not (self._program.can_grow and self._program.adds_tasks(execution.value)):
            result = self._with_value(task, result, execution.value)
        self._results[task] = result
        self.has_uncached_commands |= spec.is_command and not spec.cacheable

    def failed(self, attempt: Attempt, execution: Execution) -> None:
        """Notes what it used, which `--watch` has to follow. A missing need is a likely cause of the failure."""
        manifest, accesses = attempt.manifest, execution.accesses
        if not (manifest and attempt.job.cacheable) or attempt.stopping:
            return
        from longpole.cache.usage import FAILURES, failure_key

        with suppress(OSError):
            observed = self._audit.observed(manifest, accesses, time_ns(), attempt.root)
            self._store.memo(FAILURES).put(failure_key(self._program, manifest.name), observed)
            if accesses:
                self._note_unobservable(attempt, accesses)
                self.tell_missing_needs(manifest, observed, failed=True)

    def void_key(self, task: int) -> None:
        """A forced attempt has failed, which disproves the results under its key."""
        manifest = self._begun[task].attempt.manifest if task in self._begun else None
        if manifest and (key := manifest.key):
            inputs = self._kept(manifest.inputs)
            failure = Result(manifest.name, 0, flags=Flag.FAILED, inputs=inputs, key=key, id=key)
            self._unwritten += self._store.results.adding(failure._replace(parts=manifest.parts()))

    def grew(self, task: int, added: range) -> None:
        if task in self._begun:
            self._needs.growers.add(task)
            self._added.setdefault(task, []).extend(added)
            self._returned.add(self._begun[task].attempt, added)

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
                attempt = self._begun[task].attempt
                manifest = (
                    self._manifests.of(task, attempt.job) if attempt.job.is_command else attempt.manifest
                )
                result = self._result(attempt, manifest, Flag.FAILED, _NOTHING_MADE)
        elif result and task in self._added:
            added = self._added.pop(task)
            result = self._with_inner(task, self._with_returned(task, result, added), added)
            result = result and self._with_value(task, result, ending.value)
        self._begun.pop(task, None)
        if result and ending.branch:
            result = result._replace(branch=ending.branch)
        if result and result.id:
            self._needs.results[task] = result
        if result and result.key:
            self.has_stored = True
            self._unwritten += self._store.results.adding(result)
        return result

    def _checked(self, attempt: Attempt, before: Manifest, execution: Execution) -> Manifest:
        after = self._manifests.after(before, attempt.job)
        if attempt.job.cacheable or before.files.inputs is not None:
            self._audit.check_inputs(before, after, execution.accesses)
        if before.key and before.needs and self._store.journal.has_had_company(self._run):
            self._audit.check_needs(before)
        return after

    def _with_dependencies(
        self, attempt: Attempt, manifest: Manifest, execution: Execution, result: Result
    ) -> Result:
        """They serve a resumed run even if there is no key."""
        audit, accesses, started = self._audit, execution.accesses, self._begun[attempt.task].started
        observed = audit.observed(manifest, accesses, started, attempt.root)
        if accesses:
            self._note_unobservable(attempt, accesses)
            if missing := self.tell_missing_needs(manifest, observed):
                audit.check_overlap(missing, started)
                result = result._replace(flags=result.flags | Flag.MISSING_NEED)
            unobserved = accesses.unseen
        elif attempt.observed:
            unobserved = "that is not possible here"
        else:
            unobserved = self._why_unobservable(attempt) or "`observe` is false"
        result = audit.keyed(result, manifest, observed, execution.value, unobserved)
        self._keep(result.observed, observed)
        if self._program.can_grow and self._program.adds_tasks(execution.value) and attempt.observed:
            self._returned.used[attempt.task] = observed
        return result if manifest.key else result._replace(id=b"")

    def _why_unobservable(self, attempt: Attempt) -> str | None:
        why: str | None = self._unobservable.get(_memo_key(attempt)) if attempt.job.is_command else None
        return why

    def _note_unobservable(self, attempt: Attempt, accesses: Accesses) -> None:
        if accesses.unobservable:
            self._unobservable.put(_memo_key(attempt), accesses.unseen)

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
        execution, follows = self._needs.execution(task), self._begun[task].follows
        return Result(str(attempt.name), execution, identity, follows, None, None, flags, inputs, made.items)

    def _with_value(self, task: int, result: Result, value: Any) -> Result:
        """Before any dependent can change the value."""
        stored = digest = None
        try:
            if (
                self._program.has_secret_values
                and self._program.secret_uses(task)
                and not isinstance(value, str)
            ):
                raise HoldsSecret  # Which part of it is secret is not known yet.
            if value is not None and self._store.database.writable:
                stored = store_value(value, self._store.blobs if result.key else self._journal_values)
        except HoldsSecret as error:
            return result._replace(value=str(error), key=None, id=b"")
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

    def _with_returned(self, task: int, result: Result, added: Sequence[int]) -> Result:
        if (own := self._returned.used.pop(task, None)) is None:
            return result
        if (observed := self._returned.merged(own, added)) is None:
            return result._replace(key=None, id=b"")
        if task in self._returned.under:
            self._returned.used[task] = observed
        if not result.key:
            return result
        self._keep(digest := digest_of(observed), observed)
        return result._replace(
            observed=digest, id=result_id(result.key, observed, result.ancestors, result.folder)
        )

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
            self._keep(listing.digest, listing.digests)
        return [listing.digest for listing in listings]

    def _keep(self, id: bytes, digests: Mapping[str, bytes]) -> None:
        if id not in self._written_sets:
            self._unwritten.append(self._store.results.adding_set(id, digests))
            self._written_sets.add(id)


def _memo_key(attempt: Attempt) -> bytes:
    return digest_of((attempt.name, attempt.job.version()))
