"""The rebuilder of a run that has a store."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from longpole.cache.findings import FAIL, RESTORE, REUSE, RUN, SET_UP, Finding
from longpole.cache.judge import Judge
from longpole.cache.output_locks import RUNS_VARIABLE, Claims, enclosing_runs
from longpole.cache.protocol import Ending, Reused, TooSlow
from longpole.cache.saver import Draft, Saver
from longpole.cache.values import NOTHING, Unstorable, files_of, load_value
from longpole.core.collector import PausedCollector
from longpole.core.decision import Outcomes
from longpole.core.errors import TaskError, some_names
from longpole.executors.protocol import Attempt, Execution, Host
from longpole.files.digests import hash_file
from longpole.model.program import Job, Program
from longpole.store.facts import ALIASES, VOID
from longpole.store.journal import OpenRun, Run
from longpole.store.state import Store

if TYPE_CHECKING:
    from longpole.cache.workspace import Workspace


class StoreRebuilder:
    """A task's outputs stay locked from `begin` until its result is committed, so that a run that waited for
    them finds the entry."""

    def __init__(self, program: Program, store: Store, *, force: bool, resumed: Run | None) -> None:
        self._program = program
        self._store = store
        self._force = force
        self._enclosing = enclosing_runs()
        self._past = None
        if resumed:
            from longpole.cache.resumed import Past

            self._past = Past(store.journal, resumed)
        self._resumes = self._past is not None and not force
        self._looks_up = not force and not store.cache.is_empty()
        self._misses: dict[int, Finding] = {}
        self._drafts: dict[int, Draft] = {}
        self._children: dict[int, list[int]] = {}
        self._hits: list[bytes] = []
        self._examined: list[tuple[str, Finding]] = []

    def open(self, run: OpenRun, outcomes: Outcomes, host: Host) -> None:
        program, store, past = self._program, self._store, self._past
        self._run = run
        self._env = {RUNS_VARIABLE: " ".join([*self._enclosing, run.mark])}
        locks = store.database.locks if store.database.writable else None
        self._claims = Claims(locks, program.root, run.mark, self._enclosing)
        self._judge = judge = Judge(
            program, store, outcomes, host.values, run=run.id, force=self._force, past=past
        )
        self._saver = Saver(judge, store, run, host.notice)
        self._notice = host.notice
        with PausedCollector():
            judge.subjects.prepare(range(len(program.jobs)))
        if judge.resumed and judge.resumed.has_set_ups:
            from longpole.cache.forecast import finished_set_ups

            judge.resumed.finished_with = finished_set_ups(program, store, judge.resumed.past)
        elif judge.resumed:
            judge.resumed.finished_with = ()

    def may_reuse(self, task: int) -> bool:
        job = self._program.jobs[task]
        return self._resumes or (self._looks_up and job is not None and job.cacheable)

    def check(self, task: int, *, quick: bool) -> Reused | None:
        job, name = self._program.jobs[task], self._program.graph.names[task]
        assert job
        finding = self._judge.decide(task, name, job, quick=quick)
        if finding.action == RESTORE and job.files:
            self._claims.take(task, name, job.files.outputs)
            try:  # Another run may have written the outputs before the lock was taken.
                finding = self._judge.decide_afresh(task, name, job, quick=False)
                reused = self._reuse(task, name, job, finding, quick=False)
            finally:
                self._claims.release(task)
        else:
            reused = self._reuse(task, name, job, finding, quick=quick)
        if reused is None:
            self._misses[task] = finding
        return reused

    def begin(self, attempt: Attempt) -> Reused | str:
        task, name, job, judge = attempt.task, attempt.name, attempt.job, self._judge
        attempt.env = self._env
        finding = self._misses.get(task)
        if job.files is None and not job.cacheable and finding is None:
            finding = Finding(RUN, judge.why_never_cached(task, job))
        else:
            try:
                finding = self._look_again(attempt, finding)
                if reused := self._reuse(task, name, job, finding, quick=False):
                    return reused
                self._prepare(attempt, finding)
            except BaseException:
                self._claims.release(task)
                raise
        self._drafts[task] = draft = Draft(attempt, finding)
        draft.follows = judge.subjects.tokens(task)
        return "; ".join(finding.reasons)

    def finish(self, attempt: Attempt, execution: Execution) -> None:
        draft, job, succeeded = self._drafts.get(attempt.task), attempt.job, False
        try:
            if draft and execution.error is None:
                draft.left_processes, value = execution.left_processes, execution.value
                if job.files is not None:
                    self._workspace.collect(attempt)
                if job.files is not None or job.executor == "command":
                    self._saver.take_files(draft)
                has_more = value is not None or job.cacheable
                if has_more and not (self._program.can_grow and self._program.adds_tasks(value)):
                    self._saver.take_value(draft, value)
                succeeded = True
        finally:
            if job.files is not None:
                self._workspace.discard(attempt)
                if not succeeded:
                    self._claims.release(attempt.task)

    def save(self, endings: Sequence[Ending]) -> Sequence[Any]:
        saver, results, statements = self._saver, [], []
        for task, _, value, branch, failed, allowed in endings:
            draft, result = self._drafts.pop(task, None), None
            if draft and allowed:
                if draft.attempt.job.executor == "command":
                    saver.take_inputs(draft)
                result = saver.result(draft, None, failed=True)
            elif draft and not failed:
                if task in self._children:
                    saver.take_added(draft, self._children.pop(task))
                    saver.take_value(draft, value)
                if draft.cacheable:
                    statements += saver.entry(draft, branch)
                result = saver.result(draft, branch)
            self._misses.pop(task, None)
            results.append(result)
        if statements:
            self._store.database.write(statements)
        for ending in endings:
            self._claims.release(ending.task)
        return results

    def grew(self, task: int, added: range) -> None:
        judge = self._judge
        self._claims.release(task)
        if task in self._drafts:
            judge.ledger.growers.add(task)
            self._children.setdefault(task, []).extend(added)
        judge.subjects.prepare(added)
        if judge.resumed:
            judge.resumed.grew(added)

    def close(self, succeeded: bool) -> None:
        store = self._store
        if not succeeded and (aliases := self._judge.subjects.aliases()):
            self._run.commit([(ALIASES, aliases)])
        statements = [self._judge.cached.noting(*examined) for examined in self._examined]
        if self._hits:
            with PausedCollector():
                store.database.write([*statements, *store.cache.using(self._hits)])
        self._claims.release_all()
        self._judge.subjects.digests.save()
        if store.database.writable and self._saver.has_stored and store.cache.may_be_over_cap():
            store.prune_cache(mark=self._run.mark)

    @cached_property
    def _workspace(self) -> "Workspace":
        from longpole.cache.workspace import Workspace

        folder = self._store.folder if self._store.database.writable else None
        return Workspace(self._program.root, folder, self._has_copy)

    def _has_copy(self, path: str) -> bool:
        full_path = os.path.join(self._program.root, path)
        try:
            return os.path.isfile(full_path) and self._store.cache.blobs.is_sound(hash_file(full_path))
        except OSError:
            return False

    def _look_again(self, attempt: Attempt, checked: Finding | None) -> Finding:
        """Under the lock, since inputs may have changed and another run may have done the task meanwhile."""
        task, name, job, judge = attempt.task, attempt.name, attempt.job, self._judge
        if job.files is None:  # Its start has been announced, so it runs.
            return checked or judge.decide_afresh(task, name, job, quick=False, look_up=False)
        if job.files.outputs:
            self._claims.take(task, name, job.files.outputs)
        must_run = attempt.number > 1 or (checked is not None and (checked.action == SET_UP or checked.final))
        finding = judge.decide_afresh(task, name, job, quick=False, look_up=not must_run)
        if checked and finding.action == RUN and (must_run or not job.cacheable):
            finding.action, finding.reasons, finding.token = checked.action, checked.reasons, checked.token
        return finding

    def _prepare(self, attempt: Attempt, finding: Finding) -> None:
        task, name, job = attempt.task, attempt.name, attempt.job
        if finding.unkeyable:
            self._saver.tell(name, f"runs, because {finding.reasons[0]}")
        if job.files is not None and job.files.inputs is not None and finding.key is None:
            self._saver.take_inputs(Draft(attempt, finding))
        if finding.action == SET_UP:
            self._judge.ledger.tokens[task] = finding.token
        elif job.files or job.executor == "command":
            self._void(name, job)
        if job.files is not None:
            self._workspace.prepare(attempt)

    def _void(self, name: str, job: Job) -> None:
        """The task is about to replace what it made before, so a later resume must not reuse that."""
        if self._past and name in self._past.by_name:
            self._run.commit([(VOID, name)])
        if self._judge.resumed:
            self._judge.resumed.remakes(name, job)

    def _reuse(self, task: int, name: str, job: Job, finding: Finding, *, quick: bool) -> Reused | None:
        """Acts on the finding. If that fails, the finding is changed to say that the task runs, and why."""
        if finding.action < RESTORE:
            if finding.damage:
                self._saver.tell(name, f"runs again: {finding.damage}")
            return None
        try:
            value = "" if job.executor == "command" else None
            if finding.value != NOTHING:
                if quick and files_of(finding.value):
                    raise TooSlow
                value = load_value(finding.value, self._judge.value_files)
            if finding.action == RESTORE:
                self._restore(task, name, job, finding)
        except (Unstorable, OSError) as error:
            reason = f"its stored result cannot be used ({error})"
            finding.action, finding.reasons, finding.final = RUN, [reason], True
            self._saver.tell(name, f"runs again: {reason}")
            return None
        self._judge.ledger.reuse(task, finding)
        if finding.action == FAIL:
            raise TaskError("failed in the run that is resumed; that is allowed, so it was not run again")
        if finding.inner:
            self._saver.footprints[task] = finding.inner
        if finding.key:
            self._hits.append(finding.key)
            if finding.examined:
                self._examined.append((name, finding))
        return Reused(value, finding.reasons[0])

    def _restore(self, task: int, name: str, job: Job, finding: Finding) -> None:
        from longpole.store.restore import restore

        subjects = self._judge.subjects
        moved: dict[str, str] = {}
        self._void(name, job)
        try:
            restore(
                subjects.files, self._store.cache.blobs, finding.present, finding.outputs, moved.__setitem__
            )
        finally:
            if moved:
                where = os.path.commonpath(list(moved.values()))
                self._notice(f"to restore '{name}', moved {some_names(sorted(moved))} aside, to {where}")
        finding.output_stats = subjects.list_outputs(job, quick=False)
        if subjects.files.items(finding.output_stats) != list(finding.outputs):
            raise OSError("its outputs could not be made equal to the stored ones")
        finding.action = REUSE
