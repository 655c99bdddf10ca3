"""Turns a successful attempt into a result for the journal and, if it is cacheable, an entry for the cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from stat import S_ISREG
from typing import Any

from longpole.cache.cached import key_of
from longpole.cache.findings import (
    ALLOWED_FAILURE,
    LEFT_PROCESSES,
    Finding,
    Footprint,
    NoKey,
    output_marks,
)
from longpole.cache.judge import Judge
from longpole.cache.values import NOTHING, Unstorable, files_of, store_value
from longpole.executors.protocol import Attempt
from longpole.files import paths
from longpole.files.packing import digest_of
from longpole.planning.costs import family_of
from longpole.store.cache import Entry
from longpole.store.database import Statement
from longpole.store.journal import OpenRun
from longpole.store.state import Store


class Draft:
    """An attempt on its way to the journal."""

    follows: Sequence[int] = ()
    value: Any = NOTHING  # As stored, or text that says why it could not be.
    has_value = True  # A command has one only if it was captured.
    spoiled = False  # An input changed while it ran, so its result counts for nothing later.
    cacheable = False
    left_processes = False
    restorable = True

    def __init__(self, attempt: Attempt, finding: Finding) -> None:
        self.attempt = attempt
        self.finding = finding


class Saver:
    def __init__(self, judge: Judge, store: Store, run: OpenRun, notice: Callable[[str], object]) -> None:
        self.has_stored = False
        self.footprints: dict[int, Sequence[Footprint]] = {}
        self._judge = judge
        self._subjects = judge.subjects
        self._cache = store.cache
        self._journal = store.journal
        self._run = run
        self._values = store.journal.values(run.origin)
        self._notice = notice
        self._told: set[tuple[str, str]] = set()

    def tell(self, name: str, message: str) -> None:
        """Once for a family, so that a thousand instances do not say the same."""
        if (subject := (family_of(name), message)) not in self._told:
            self._told.add(subject)
            self._notice(f"'{name}' {message}")

    def take_files(self, draft: Draft) -> None:
        """On the attempt's thread: looks at the inputs again, and stores the outputs."""
        attempt, finding = draft.attempt, draft.finding
        try:
            if change := next(self._input_changes(draft), None):
                draft.spoiled = True
                self.tell(attempt.name, f"will run again next time, because '{change}' changed while it ran")
                return
            if finding.key and finding.needs and (need := self._replaced_need(attempt.task)):
                draft.spoiled = True
                self.tell(attempt.name, f"will run again next time, because the outputs of '{need}' changed")
                return
            finding.output_stats = self._subjects.list_outputs(attempt.job, quick=False)
            if finding.key and finding.output_stats:
                self._store_outputs(draft)
        except OSError as error:
            draft.spoiled = True
            self.tell(attempt.name, f"will run again next time, because its files cannot be read: {error}")

    def take_inputs(self, draft: Draft) -> None:
        """Lists and reads the inputs as they are now."""
        attempt, subjects = draft.attempt, self._subjects
        job = attempt.job
        command = job.command(attempt.name, subjects.values) if job.executor == "command" else None
        draft.has_value = command is None or command.captured
        subjects.list_inputs(draft.finding, job, command, quick=False)
        subjects.read_inputs(draft.finding, job, quick=False)

    def take_added(self, draft: Draft, added: Iterable[int]) -> None:
        """For a call that returned tasks, once they have ended."""
        subjects = self._subjects
        inner: list[Footprint] = []
        for task in added:
            inner += self.footprints.pop(task, ())
            if (job := subjects.program.jobs[task]) and (files := job.files):
                inputs, outputs = list(files.inputs or ()), list(files.outputs)
                try:
                    digests = subjects.contents(subjects.files.inputs(inputs, outputs))
                    inner.append((inputs, outputs, digests, output_marks(subjects.files.outputs(outputs))))
                except OSError:
                    draft.spoiled = True
        if inner:  # The cache has their results, which are keyed on their files. The call's own key is not.
            self.footprints[draft.attempt.task] = draft.finding.inner = inner
            draft.finding.key = None

    def take_value(self, draft: Draft, value: Any) -> None:
        """Before any dependent can change the value."""
        attempt, finding = draft.attempt, draft.finding
        # A hit would not start the processes again, and with no outputs they are what the task is for.
        draft.cacheable = bool(finding.key) and not (draft.left_processes and not finding.output_stats)
        try:
            if value is not None and draft.has_value and self._cache.is_writable:
                draft.value = store_value(value, self._cache.blobs if draft.cacheable else self._values)
        except Unstorable as error:
            draft.value, draft.cacheable = str(error), False
            when = "is not cached and " if finding.key else ""
            self.tell(attempt.name, f"{when}would run again on resume: its value cannot be stored ({error})")
        if draft.cacheable and attempt.job.executor != "command":
            try:
                finding.value_digest = self._subjects.calls.value_digest(value, "its value")
            except NoKey:
                pass  # Only a cached dependent needs it, and that will say so.

    def result(self, draft: Draft, branch: str | None, *, failed: bool = False) -> tuple[Any, ...] | None:
        """The fields of a `resumed.Result`."""
        attempt, finding = draft.attempt, draft.finding
        if draft.spoiled:
            return None
        try:
            identity = self._subjects.identity(attempt.task, attempt.name, attempt.job)
        except NoKey as error:
            self.tell(attempt.name, f"would run again on resume: {error}")
            return None
        token = self._judge.ledger.token(attempt.task)
        result = str(attempt.name), identity, draft.follows, token, draft.value
        if not (
            branch
            or failed
            or draft.left_processes
            or finding.inputs
            or finding.output_stats
            or finding.inner
        ):
            return result
        flags = LEFT_PROCESSES * draft.left_processes | ALLOWED_FAILURE * failed
        outputs = () if failed else output_marks(finding.output_stats)
        return *result, branch, flags, dict(finding.inputs), outputs, finding.inner

    def entry(self, draft: Draft, branch: str | None) -> list[Statement]:
        attempt, finding, ledger = draft.attempt, draft.finding, self._judge.ledger
        if draft.spoiled or not draft.cacheable:
            return []
        finding.key, finding.token, finding.value = key_of(finding), ledger.token(attempt.task), draft.value
        ledger.reuse(attempt.task, finding)
        stored = {item[3]: item[2] for item in finding.outputs if item[2]} if draft.restorable else {}
        entry = Entry(
            finding.token,
            draft.value,
            finding.value_digest,
            branch,
            finding.outputs_digest,
            list(finding.outputs),
            [*stored.items(), *files_of(draft.value)],
            draft.restorable,
        )
        self.has_stored = True
        return [self._cache.adding(finding.key, entry), self._judge.cached.noting(attempt.name, finding)]

    def _input_changes(self, draft: Draft) -> Iterator[str]:
        """Lists and reads the inputs anew, and yields those that something else changed meanwhile."""
        finding, job = draft.finding, draft.attempt.job
        stats, digests, scripts = finding.input_stats, finding.inputs, finding.scripts
        self.take_inputs(draft)
        if not (job.files and job.files.inputs is not None):
            return
        if stats == finding.input_stats and digests == finding.inputs:
            return
        # An edit that was undone leaves only a new mtime. A new ctime alone may be just a new link to the file.
        before, after = ({stat[0]: stat[3] for stat in listing} for listing in (stats, finding.input_stats))
        for path in sorted(before.keys() | after.keys()):
            edited = digests.get(path) != finding.inputs.get(path)
            if path in scripts or path in finding.scripts:  # The command may have built it, or removed it.
                edited = edited and path in before and path in after
            else:
                edited = edited or before.get(path) != after.get(path)
            if edited and not paths.matches(job.files.edits, path):
                yield path

    def _replaced_need(self, task: int) -> str | None:
        """A need whose outputs another run has made anew, so that the task did not see what it is keyed on."""
        subjects, ledger = self._subjects, self._judge.ledger
        if self._journal.has_had_company(self._run):
            for need in ledger.keyed_outputs(task):
                if subjects.outputs_now(need, quick=False) != ledger.outputs[need]:
                    return subjects.shown_name(need)
        return None

    def _store_outputs(self, draft: Draft) -> None:
        finding, files = draft.finding, self._subjects.files
        size = sum(stat[2] for stat in finding.output_stats if S_ISREG(stat[1]))
        draft.restorable = size <= self._cache.largest and self._cache.is_writable
        try:
            finding.outputs = files.items(
                finding.output_stats, self._cache.blobs if draft.restorable else None
            )
        except OSError as error:
            finding.outputs, draft.restorable = files.items(finding.output_stats), False
            self.tell(
                draft.attempt.name,
                f"cannot have its outputs stored ({error.strerror}); they are only checked",
            )
        finding.outputs_digest = digest_of(finding.outputs)
