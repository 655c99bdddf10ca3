"""Finds the candidates for a task, cheapest first, and puts them to the decision."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from longpole.cache.decide import HITS, Action, Candidate, Decision, decide
from longpole.cache.disk import Disk
from longpole.model.manifest import Manifest
from longpole.model.program import Program, Request
from longpole.model.reasons import Reason, Why
from longpole.model.spec import TaskSpec
from longpole.store.state import Store

if TYPE_CHECKING:
    from longpole.cache.carried import CarriedOver
    from longpole.cache.remote.cache import RemoteCache
    from longpole.cache.resume import Resume


class Lookup:
    def __init__(
        self, program: Program, store: Store, files: Disk, request: Request, resume: "Resume | None"
    ) -> None:
        self._program = program
        self._results = store.results
        self._files = files
        self._resume = resume
        self._carried: CarriedOver | None = None
        if salt := store.old_salt():
            from longpole.cache import carried

            self._carried = carried.CarriedOver(program, store, files, salt)
        self.remote: RemoteCache | None = None
        if (connection := store.remote(program.settings.remote, program.root)) and (
            store.database.writable or not files.is_for_run
        ):
            from longpole.cache.remote import cache

            self.remote = cache.RemoteCache(connection, program, store, files, runs=files.is_for_run)
        self._rerun = frozenset(request.rerun)
        # What the resumed run was told to redo stays out of the cache's reach, but what it finished is kept.
        resumed = resume.past.run.request if resume else Request()
        self._force = request.force or resumed.force
        self._uncached = self._rerun.union(resumed.rerun)

    def decide(
        self, manifest: Manifest, spec: TaskSpec, *, cached: bool = True, resumed: bool = True
    ) -> Decision:
        """The flags say whether the cache and the resumed run are asked."""
        if why := self.why_forced(manifest.task):
            cached, resumed = False, resumed and not self._is_among(manifest.task, self._rerun)
            if spec.cacheable or not resumed:
                manifest = manifest._replace(obstacles=[Reason(why)])
        try:
            decision = decide(manifest, self._candidates(manifest, spec, cached, resumed), self._files)
            if self.remote and cached and spec.cacheable and manifest.key:
                if decision.action is Action.RUN and decision.reasons[0].kind is not Why.FORCE_FAILED:
                    decision = self.remote.downloads.decide(manifest, decision)
                if decision.action in HITS and decision.result and decision.result.key:
                    self.remote.settled(manifest, decision.result, is_new=False)
            return decision
        except OSError as error:
            return Decision(Action.RUN, [Reason(Why.UNREADABLE, str(error))])

    def why_forced(self, task: int) -> Why | None:
        if self._force:
            return Why.FORCED
        return Why.RERUN if self._uncached and self._is_among(task, self._uncached) else None

    def _is_among(self, task: int, names: frozenset[str]) -> bool:
        return self._program.graph.id(task).is_among(names)

    def _candidates(
        self, manifest: Manifest, spec: TaskSpec, cached: bool, resumed: bool
    ) -> Iterator[Candidate]:
        if cached and spec.cacheable:
            # If the latest has another key, it serves to tell what changed.
            if (latest := self._results.latest(manifest.name)) or (
                self._carried and manifest.key and (latest := self._carried.cached(manifest, spec))
            ):
                yield latest
            if manifest.key:
                yield from (result for result in self._results.under(manifest.key) if result != latest)
        if resumed and self._resume and spec.traits.undoes is None:
            if self._carried:
                self._resume.carry_over(manifest, spec, self._carried)
            yield self._resume.offer(manifest.task, spec)
