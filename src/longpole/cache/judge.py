"""The one decision on whether a task runs. It changes nothing, and gives its reasons."""

from typing import TYPE_CHECKING, Final

from longpole.cache.cached import CacheCheck
from longpole.cache.findings import RESTORE, RUN, SET_UP, Finding
from longpole.cache.ledger import Ledger
from longpole.cache.subjects import Subjects
from longpole.core.decision import Outcomes
from longpole.model.program import Job, Program, Values
from longpole.store.state import Store

if TYPE_CHECKING:
    from longpole.cache.resumed import Past, ResumeCheck

FORCED: Final = ("the run is forced",)
NO_INPUTS: Final = ("it declares no inputs, so it always runs",)
NOT_CACHED: Final = ("it is not cached, so it always runs",)
HAS_CLEANUP: Final = ("it has a clean-up, so it always runs",)
IS_CLEANUP: Final = ("it cleans up after a task that ran",)


class Judge:
    def __init__(
        self,
        program: Program,
        store: Store,
        outcomes: Outcomes,
        values: Values,
        *,
        run: int,
        force: bool,
        past: "Past | None",
    ) -> None:
        self.ledger = Ledger(program, outcomes, run)
        self.subjects = Subjects(program, store, self.ledger, values, past.aliases if past else {})
        self.cached = CacheCheck(self.subjects, store.cache)
        self.resumed: ResumeCheck | None = None
        if past and not force:
            from longpole.cache import resumed

            self.resumed = resumed.ResumeCheck(self.subjects, past)
        self.value_files = [store.cache.blobs, *([store.journal.values(past.run.origin)] if past else ())]
        self._program = program
        self._force = force

    def decide(self, task: int, name: str, job: Job, *, quick: bool) -> Finding:
        """For a task whose needs have ended. With `quick`, it may raise `TooSlow`."""
        if self.resumed is None or self._program.graph.traits(task).undoes is not None:
            return self.decide_afresh(task, name, job, quick=quick)
        resumed = self.resumed.check(task, name, job, quick=quick)
        if resumed.action == SET_UP or not job.cacheable:
            return resumed
        cached = self.decide_afresh(task, name, job, quick=quick)
        return cached if cached.action >= RESTORE or cached.final or resumed.action == RUN else resumed

    def decide_afresh(self, task: int, name: str, job: Job, *, quick: bool, look_up: bool = True) -> Finding:
        """Leaves out the run that is resumed. Without `look_up`, it only works out the task's key."""
        if not job.cacheable:
            return Finding(RUN, self.why_never_cached(task, job))
        try:
            finding = self.cached.check(task, name, job, quick=quick, look_up=look_up and not self._force)
        except OSError as error:
            return Finding(RUN, [f"its files cannot be checked: {error}"])
        if self._force:
            finding.action, finding.reasons = RUN, FORCED
        return finding

    def why_never_cached(self, task: int, job: Job) -> tuple[str]:
        if job.executor != "command":
            return NOT_CACHED
        if self._program.graph.traits(task).undoes is not None:
            return IS_CLEANUP
        return HAS_CLEANUP if job.files and job.files.inputs is not None else NO_INPUTS
