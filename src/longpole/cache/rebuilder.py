"""Acts on the decision during a run: reuses a result, or makes ready for an attempt and saves what it gives."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Final

from longpole.cache.audit import Audit
from longpole.cache.decide import HITS, Action, Decision
from longpole.cache.disk import Disk
from longpole.cache.lookup import Lookup
from longpole.cache.manifests import Manifests, why_never_cached
from longpole.cache.orphans import Orphans
from longpole.cache.other_runs import OtherRuns
from longpole.cache.outputs.locks import RUNS_VARIABLE, enclosing_runs
from longpole.cache.protocol import Ending, Reused
from longpole.cache.saver import Saver
from longpole.cache.values import Unstorable, load_value, value_files
from longpole.core.collector import PausedCollector
from longpole.core.decision import Outcomes
from longpole.core.errors import TaskError
from longpole.executors.protocol import Attempt, Execution, Host
from longpole.model.manifest import Manifest
from longpole.model.program import Program, Request
from longpole.model.reasons import Reason, Why
from longpole.model.spec import Files, TaskSpec
from longpole.store.facts import ALIASES, TRACKED, VOID
from longpole.store.journal import OpenRun, Run
from longpole.store.results import Flag, Result
from longpole.store.state import Store

_CHECKS: Final = 4
_CHECKS_WITH_A_REMOTE: Final = 32  # Each mostly waits for the network.
_NOTICES: Final = {Why.DAMAGED: "runs again: {}", Why.UNKEYABLE: "runs, because {}"}
_text: Final = cache(Reason.__str__)  # A hit, or a task that is never cached, has one of a few reasons.


class StoreRebuilder:
    """A task's outputs stay locked from `begin` until its result is committed, so that a run that waited for
    them finds the result."""

    def __init__(self, program: Program, store: Store, request: Request, resumed: Run | None) -> None:
        self._program = program
        self._store = store
        self._request = request
        self._past = None
        if resumed:
            from longpole.cache.resume import Past

            self._past = Past(store.journal, resumed)
        self._resumes = resumed is not None and not request.force
        has_remote = store.remote(program.settings.remote, program.root) is not None
        self._looks_up = not request.force and (has_remote or not store.results.is_empty())
        self.checks_at_once = _CHECKS_WITH_A_REMOTE if has_remote else _CHECKS
        self._value_files = value_files(store, resumed)
        self._misses: dict[int, Decision] = {}
        self._hits: list[Result] = []

    def open(self, run: OpenRun, outcomes: Outcomes, host: Host) -> None:
        program, store, past = self._program, self._store, self._past
        self._run = run
        self._env = {RUNS_VARIABLE: " ".join([*enclosing_runs(), run.mark])}
        self._disk = disk = Disk(program, store, outcomes, run, host.notice)
        self._tree, self._outputs = disk.tree, disk.outputs
        self._needs = needs = disk.needs
        self._audit = Audit(program, disk)
        self._orphans = Orphans(program, outcomes, disk)
        self._other_runs = OtherRuns(program, disk, partial(store.journal.has_had_company, run))
        self._has_files = any(spec and spec.files for spec in set(program.specs))
        self._manifests = Manifests(program, disk, host.values, past.aliases if past else {})
        self._saver = Saver(program, store, run, disk, self._manifests, self._audit, host.notice)
        with PausedCollector():
            self._manifests.prepare(range(len(program.specs)))
        self._resume = None
        if past and self._resumes:
            from longpole.cache.predict import finished_set_ups
            from longpole.cache.resume import Resume

            self._resume = Resume(program, self._manifests, needs, past)
            self._resume.finished_with = finished_set_ups(program, store, self._request, past)
        self._lookup = Lookup(program, store, disk, self._request, self._resume)

    def may_reuse(self, task: int) -> bool:
        spec = self._program.specs[task]
        return self._resumes or (self._looks_up and spec is not None and spec.cacheable)

    def check(self, task: int) -> Reused | None:
        spec = self._program.specs[task]
        assert spec
        self._clear_orphans(task, spec)
        manifest = self._manifests.of(task, spec)
        decision = self._lookup.decide(manifest, spec)
        if decision.action is not Action.RESTORE:
            return self._act_on(manifest, decision)
        self._outputs.lock(manifest.name, manifest.files)
        try:  # Another run may have written the outputs before the lock was taken.
            return self._act_on(manifest, self._lookup.decide(manifest, spec, resumed=False))
        finally:
            self._outputs.unlock(manifest.name)

    def begin(self, attempt: Attempt) -> Reused | str:
        task, name, spec = attempt.task, attempt.name, attempt.job
        attempt.env = self._env
        try:
            if self._has_files:
                self._lock(task, spec)
            if (spec.files is not None or spec.cacheable or spec.ready) and (
                reused := self._look_again(attempt)
            ):
                self._outputs.unlock(name)
                return reused
            miss = self._misses.get(task)
            if miss and miss.result and miss.action is Action.SET_UP:
                # What has finished after it stays finished.
                self._needs.results[task] = Result(name, miss.result.execution)
            elif spec.files or spec.is_command:
                self._void(name, spec.files)
            if spec.files is not None:
                self._audit.writes(name)
                cwd = attempt.manifest.command.cwd if attempt.manifest and attempt.manifest.command else ""
                attempt.root = self._outputs.begin(
                    name, spec.files, cacheable=spec.cacheable, incremental=spec.incremental, cwd=cwd
                )
        except BaseException:
            self._outputs.unlock(name)
            raise
        self._saver.began(attempt)
        return "; ".join(map(str, miss.reasons)) if miss else _text(why_never_cached(spec))

    def finish(self, attempt: Attempt, execution: Execution) -> None:
        self._tree.forget()
        is_saved = False
        try:
            if attempt.job.files is not None and attempt.job.is_command:
                self._outputs.ran(attempt.name, execution.accesses, execution.left_processes)
            if execution.error is None:
                self._saver.succeeded(attempt, execution)
                is_saved = True
            else:
                self._saver.failed(attempt, execution)
        except TaskError:  # An output is missing.
            self._saver.failed(attempt, execution)
            raise
        finally:
            if attempt.job.files is not None:
                self._outputs.end(attempt.name)
                self._audit.wrote(attempt.name)
            if not is_saved:
                self._outputs.unlock(attempt.name)

    def save(self, endings: Sequence[Ending]) -> Sequence[Result | None]:
        for ending in endings:
            if ending.failed and ending.attempt.job.cacheable and self._lookup.why_forced(ending.task):
                self._saver.void_key(ending.task)
        results = self._saver.commit(endings)
        for ending in endings:
            self._misses.pop(ending.task, None)
            self._outputs.unlock(ending.attempt.name)
            if (
                (remote := self._lookup.remote)
                and (manifest := ending.attempt.manifest)
                and not ending.failed
            ):
                result = self._needs.results.get(ending.task)
                if result and result.key:
                    remote.settled(manifest._replace(key=result.key), result, is_new=True)
        return results

    def grew(self, task: int, added: range) -> None:
        self._outputs.unlock(self._program.graph.names[task])
        self._saver.grew(task, added)
        self._has_files = self._has_files or any(
            spec and spec.files for spec in self._program.specs[added.start :]
        )
        self._manifests.prepare(added)
        if self._resume:
            self._resume.grew(added)

    def close(self, succeeded: bool, is_interrupted: Callable[[], bool]) -> None:
        store = self._store
        if not succeeded and (aliases := self._manifests.aliases()):
            self._run.commit([(ALIASES, aliases)])
        if not succeeded and (
            self._saver.has_uncached_commands or (self._resume and not self._request.variant)
        ):
            from longpole.cache.tracked_files import snapshot

            self._run.commit([(TRACKED, snapshot(self._tree))])
        if self._resume:
            self._run.has_reused = self._resume.has_matched
        if self._hits:
            store.database.write(store.results.using(self._hits))
        self._outputs.close()
        self._tree.save()
        if self._lookup.remote:  # Before eviction, which may drop files that are yet to be sent.
            self._lookup.remote.close(is_interrupted)
        has_company = partial(store.journal.others_are_alive, self._run.mark)
        if store.database.writable and self._saver.has_stored and store.eviction.is_due(has_company):
            store.prune_cache(mark=self._run.mark)

    def _clear_orphans(self, task: int, spec: TaskSpec, *, runs: bool = False) -> None:
        orphans, folders = self._orphans.seen_by(task, spec)
        if runs and spec.cacheable and spec.is_command:
            globbed = self._orphans.globbed_by(lambda: self._manifests.of(task, spec).command)
            orphans = sorted({*orphans, *globbed})
        if orphans:
            self._outputs.clear_orphans(self._program.graph.names[task], orphans, folders)
            self._orphans.forget(orphans)

    def _lock(self, task: int, spec: TaskSpec) -> None:
        self._clear_orphans(task, spec, runs=True)
        reads = self._other_runs.reads(task, spec)
        if spec.files or reads:
            self._outputs.lock(self._program.graph.names[task], spec.files or Files(), reads)
            self._other_runs.restore_needs(task)

    def _look_again(self, attempt: Attempt) -> Reused | None:
        """Under the lock, since inputs may have changed and another run may have done the task meanwhile."""
        task, spec, checked = attempt.task, attempt.job, self._misses.get(attempt.task)
        attempt.manifest = manifest = self._manifests.of(task, spec)
        if checked and (checked.result or attempt.number > 1 or not (spec.cacheable and spec.files)):
            return None
        # The start of a task without files has been announced, so it runs.
        decision = self._lookup.decide(manifest, spec, cached=spec.files is not None, resumed=False)
        return self._act_on(manifest, decision)

    def _act_on(self, manifest: Manifest, decision: Decision) -> Reused | None:
        action, reasons, result = decision
        if result and action in HITS:
            try:
                return self._reuse(manifest, decision, result)
            except (Unstorable, OSError) as error:
                reasons = [Reason(Why.DAMAGED, f"its stored result cannot be used ({error})")]
                decision = Decision(Action.RUN, reasons, result)
        self._misses[manifest.task] = decision
        for reason in reasons:
            if notice := _NOTICES.get(reason.kind):
                self._saver.tell(manifest.task, notice.format(reason))
        return None

    def _reuse(self, manifest: Manifest, decision: Decision, result: Result) -> Reused:
        value = "" if manifest.command else None
        if result.value is not None:
            value = load_value(result.value, self._value_files)
        if result.flags & Flag.MISSING_NEED:  # The maker may be about to replace what it read.
            self._saver.tell_missing_needs(manifest, self._disk.observed(result))
        if decision.action is Action.RESTORE:
            self._void(manifest.name, manifest.files)
            self._audit.writes(manifest.name)
            self._outputs.restore(manifest.name, manifest.files, result.outputs)
            self._audit.wrote(manifest.name)
        self._needs.results[manifest.task] = result
        if decision.action is Action.FAIL:
            raise TaskError("failed in the run that is resumed; that is allowed, so it was not run again")
        if result.key:
            self._hits.append(result._replace(task=manifest.name) if result.task != manifest.name else result)
        return Reused(value, _text(decision.reasons[0]), result.seconds)

    def _void(self, name: str, files: Files | None) -> None:
        """The task is about to replace what it made before, so a later resume must not reuse that."""
        if self._past and name in self._past.by_name:
            self._run.commit([(VOID, name)])
        if self._resume:
            self._resume.remakes(name, files)
