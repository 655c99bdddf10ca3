"""Records the outputs that are there as results, running nothing."""

import os
from collections.abc import Mapping
from time import time_ns
from typing import NamedTuple

from longpole.cache.audit import Audit, Untrusted
from longpole.cache.decide import Action, Decision
from longpole.cache.outputs import Made
from longpole.cache.predict import Walk
from longpole.core.errors import TaskError, UsageError
from longpole.core.traits import Rule
from longpole.model.accesses import Accesses
from longpole.model.manifest import Manifest
from longpole.model.program import Program, Request
from longpole.model.reasons import Reason, Why
from longpole.model.spec import TaskSpec
from longpole.store.results import ADOPTED, Flag, Result
from longpole.store.state import Store


class Adoption(NamedTuple):
    adopted: list[str]
    refused: dict[str, str]  # With the reason.


def adopt(program: Program, store: Store) -> Adoption:
    """Of every cacheable task in the program that is not up to date."""
    if store.journal.others_are_alive(None):
        raise UsageError("another run is at work, and its outputs may be half made; adopt when it has ended")
    return _AdoptingWalk(program, store).adoption


class _AdoptingWalk(Walk):
    """A prediction in which a task that would run gets a result instead, which those that follow are keyed on."""

    def __init__(self, program: Program, store: Store) -> None:
        self.adoption = Adoption([], {})
        super().__init__(program, store, Request())
        self._files.outputs.close()
        self._files.tree.save()

    def _decide(self, manifest: Manifest, spec: TaskSpec, rule: Rule | None) -> Decision:
        decision = super()._decide(manifest, spec, rule)
        if not spec.cacheable or decision.action is Action.REUSE:
            return decision
        try:
            result = self._adopted(manifest)
        except (Untrusted, TaskError, OSError) as error:
            if decision.action is not Action.RESTORE:
                self.adoption.refused[manifest.name] = str(error)
            return decision
        self.adoption.adopted.append(manifest.name)
        return Decision(Action.REUSE, [Reason(Why.UP_TO_DATE)], result)

    def _settle(self, manifest: Manifest, spec: TaskSpec, decision: Decision) -> bool | None:
        if spec.cacheable or spec.ready or spec.traits.branches:
            return super()._settle(manifest, spec, decision)
        return True  # It always runs, and is taken to leave its outputs as they are.

    def _adopted(self, manifest: Manifest) -> Result:
        """Raises `Untrusted` if there is nothing to adopt."""
        disk, results, command = self._files, self._store.results, manifest.command
        if manifest.key is None:
            raise Untrusted(str(manifest.obstacles[0]))
        latest = results.latest(manifest.name)
        if latest and latest.flags & Flag.FAILED:
            latest = None
        if not (latest or manifest.files.outputs):
            raise Untrusted("it has no outputs, and has never succeeded")
        if not (latest and (latest.value is not None or not command)) and (not command or command.captured):
            raise Untrusted("its value is known only by running it")
        made = (
            disk.outputs.adopt(manifest.name, manifest.files)
            if manifest.files.outputs
            else Made((), b"", True)
        )
        if made is None:
            raise Untrusted("an output is missing")
        disk.tree.forget()
        inputs = {listing.digest: listing.digests for listing in manifest.inputs}
        result = Result(
            manifest.name,
            -int.from_bytes(os.urandom(7)),  # No run's execution has such an id.
            flags=Flag.NOT_STORED * (not made.stored),
            inputs=list(inputs),
            outputs=made.items,
            outputs_digest=made.digest,
        )
        if latest:
            result = result._replace(
                value=latest.value, value_digest=latest.value_digest, branch=latest.branch
            )
        audit = Audit(self._program, disk)
        observed = audit.observed(manifest, self._known_accesses(latest), time_ns(), None)
        result = audit.keyed(result, manifest, observed, None, ADOPTED)
        sets: Mapping[bytes, Mapping[str, bytes]] = {**inputs, result.observed: observed}
        if not self._store.database.write(
            [*map(results.adding_set, sets, sets.values()), *results.adding(result)]
        ):
            raise Untrusted("the state folder cannot be written")
        return result

    def _known_accesses(self, latest: Result | None) -> Accesses:
        """What the task used when it last ran is the best guess at what it would use now."""
        dependencies, observed = self._files.dependencies, self._files.observed(latest) if latest else {}

        def absolute(path: str) -> str:
            return os.path.normpath(self._files.tree.full_path(path))

        read, listed = (
            set(map(absolute, each(observed))) for each in (dependencies.files, dependencies.folders)
        )
        return Accesses(read=read, listed=listed, unseen=ADOPTED)
