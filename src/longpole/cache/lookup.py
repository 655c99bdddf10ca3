"""Finds the candidates for a task, cheapest first, and puts them to the decision."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Final

from longpole.cache.decide import Candidate, Decision, Evidence, decide
from longpole.model.manifest import Manifest
from longpole.model.reasons import Reason, Why
from longpole.model.spec import TaskSpec
from longpole.store.state import Store

if TYPE_CHECKING:
    from longpole.cache.resume import Resume

_FORCED: Final = (Reason(Why.FORCED),)


class Lookup:
    def __init__(self, store: Store, files: Evidence, resume: "Resume | None", *, force: bool) -> None:
        self._results = store.results
        self._files = files
        self._resume = resume
        self._force = force

    def decide(
        self, manifest: Manifest, spec: TaskSpec, *, cached: bool = True, resumed: bool = True
    ) -> Decision:
        """The flags say whether the cache and the resumed run are asked."""
        if self._force and spec.cacheable:
            manifest = manifest._replace(obstacles=_FORCED)
        try:
            return decide(manifest, self._candidates(manifest, spec, cached, resumed), self._files)
        except OSError as error:
            return decide(manifest._replace(obstacles=[Reason(Why.UNREADABLE, str(error))]), (), self._files)

    def _candidates(
        self, manifest: Manifest, spec: TaskSpec, cached: bool, resumed: bool
    ) -> Iterator[Candidate]:
        if cached and spec.cacheable and not self._force:
            # If the latest has another key, it serves to tell what changed.
            if latest := self._results.latest(manifest.name):
                yield latest
            if manifest.key:
                yield from (result for result in self._results.under(manifest.key) if result != latest)
        if resumed and self._resume and spec.traits.undoes is None:
            yield self._resume.offer(manifest.task, spec)
