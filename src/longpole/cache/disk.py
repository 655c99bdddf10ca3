"""The files as they are now, and what ended tasks have made: for manifests, and as the decision's `Evidence`."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Final
from weakref import WeakValueDictionary

from longpole.cache.needs import Needs
from longpole.cache.observed.places import Places
from longpole.cache.outputs import Outputs
from longpole.cache.outputs.other_tasks import OtherTasks
from longpole.core.decision import Outcomes
from longpole.files.packing import digest_of
from longpole.files.tree import Listing
from longpole.model.manifest import Manifest
from longpole.model.program import Program
from longpole.model.reasons import Reason, Why
from longpole.store.journal import OpenRun
from longpole.store.results import Result
from longpole.store.state import Store

if TYPE_CHECKING:
    from longpole.cache.observed.dependencies import Change, Dependencies


NO_RUN: Final = -1
_SETS_KEPT: Final = 16


class _LostSet(Exception):
    pass


class OfferedSet(dict[str, bytes]):
    """The dependencies of a result that is not in the store yet."""


class Disk:
    def __init__(
        self,
        program: Program,
        store: Store,
        outcomes: Outcomes,
        run: OpenRun | None,
        notice: Callable[[str], object],
    ) -> None:
        """With no `run`, no execution equals a recorded one."""
        self.is_for_run = run is not None
        self.results = store.results
        self.tree = store.tree(program.root)
        self.outputs = Outputs(
            self.tree, store, run.mark if run else None, notice, OtherTasks(program, outcomes)
        )
        self.needs = Needs(program, outcomes, run.id if run else NO_RUN, self.outputs.digest)
        # Projects may share a state folder, and one's unfinished work is not another's.
        self.place = os.path.relpath(program.root, store.folder)
        self.places = Places(program.root, store.folder)
        self.folder = digest_of(os.path.realpath(program.root))
        self.offered: WeakValueDictionary[bytes, OfferedSet] = WeakValueDictionary()
        self._program = program
        self._store = store
        self._observed: dict[bytes, Mapping[str, bytes]] = {}

    @cached_property
    def dependencies(self) -> "Dependencies":
        from longpole.cache.observed.dependencies import Dependencies

        return Dependencies(self._program, self.tree, self._store)

    def changes(self, manifest: Manifest, result: Result) -> Sequence[Reason]:
        if not result.observed:
            return ()
        if result.folder and result.folder != self.folder:
            return [Reason(Why.OTHER_FOLDER)]
        if result.secrets and not self._program.secrets.are_current(result.secrets):
            return [Reason(Why.SECRET_CHANGED)]
        try:
            reasons = self._observed_changes(manifest, result)
        except _LostSet:
            return [Reason(Why.DAMAGED, "the list of the files that it used is missing or damaged")]
        if result.unobserved and (now := self.needs.ancestors(manifest.task)) != result.ancestors:
            reasons.append(now if isinstance(now, Reason) else Reason(Why.ANCESTORS))
        return reasons

    def observed(self, result: Result) -> Mapping[str, bytes]:
        """Empty if it is lost."""
        try:
            return self._load(result.observed)
        except _LostSet:
            return {}

    def remember(self, id: bytes, observed: Mapping[str, bytes]) -> None:
        """The last few are kept, since a set is asked for several times in a row and may be large."""
        if len(self._observed) >= _SETS_KEPT:
            self._observed = {}
        self._observed[id] = observed

    def listing(self, inputs: Sequence[str], outputs: Sequence[str]) -> Listing:
        return self.tree.listing(inputs, outputs)

    def listed(self, inputs: Sequence[str], outputs: Sequence[str]) -> Mapping[str, bytes]:
        return self.listing(inputs, outputs).digests

    def drift(self, manifest: Manifest, result: Result) -> tuple[Sequence[tuple[str, str]], str | None]:
        return self.outputs.drift(manifest.name, manifest.files, result.outputs)

    def has_dependents(self, manifest: Manifest) -> bool:
        return bool(self._program.graph.dependents[manifest.task])

    def size(self, path: str) -> int | None:
        stat = self.tree.stat(path, follow=False)
        return stat.size if stat else None

    def recorded(self, id: bytes) -> Mapping[str, bytes] | None:
        return self.results.digests(id)

    def _observed_changes(self, manifest: Manifest, result: Result) -> list[Reason]:
        changes = self._differing(manifest, result)
        return [Reason(Why.CHANGED, each.subject, each.how) for each in changes] if changes else []

    def _differing(self, manifest: Manifest, result: Result) -> Sequence["Change"]:
        return self.dependencies.changes(result.observed, partial(self._load, result.observed), manifest)

    def _load(self, id: bytes) -> Mapping[str, bytes]:
        if (observed := self._observed.get(id)) is None:
            if (observed := self.offered.get(id) or self.results.digests(id)) is None:
                raise _LostSet
            self.remember(id, observed)
        return observed
