"""What tasks that have ended pass on to those that need them.

To the cache, a need is a digest: of its outputs, or if it has none, of all that it depends on itself. To a
resumed run it is the id of an execution, so a task is reused only after the very executions that it first
followed. A group passes on what its own needs do.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, TypeVar

from longpole.core.decision import Outcomes
from longpole.core.states import FAILED, SKIPPED
from longpole.core.topology import reachable
from longpole.core.traits import Kind
from longpole.files.packing import digest_of
from longpole.model.program import Program
from longpole.model.reasons import Reason, Why
from longpole.model.spec import Files
from longpole.store.journal import ID_BITS
from longpole.store.results import Flag, Result

_PRUNED: Final = 0
_Folded = TypeVar("_Folded")
Edge = tuple[int, bool]  # A need, and whether its value or branch is used.
NeedDigest = bytes | Reason  # Or why it has none.


class Needs:
    def __init__(
        self, program: Program, outcomes: Outcomes, run: int, digest_outputs: Callable[[Files], bytes]
    ) -> None:
        self.outcomes = outcomes
        self.results: dict[int, Result] = {}  # Those that were reused, or made for the cache.
        self.outputs: dict[int, bytes] = {}  # Digests of the outputs that are in some key.
        # Calls that returned tasks. They became steps, yet stand for themselves.
        self.growers: set[int] = set()
        self.lingering: set[int] = set()  # Tasks that left processes behind, other than services.
        # Only in a prediction: tasks of which it is not known whether they run.
        self.undecided: set[int] = set()
        self._program = program
        self.run = run
        self._first_execution = run << ID_BITS
        self._digest_outputs = digest_outputs
        self._group_digests: dict[Edge, NeedDigest] = {}
        self._group_executions: dict[Edge, int] = {}
        self._lineages: dict[int, NeedDigest] = {}

    def digests(self, task: int) -> dict[int, NeedDigest]:
        """Of each need of the task."""
        graph = self.outcomes.graph
        digests = {
            edge[0]: self._fold(edge, self._group_digests, self._own_digest, self._combined_digest)
            for edge in self._edges(task)
        }
        if rule := graph.rules.get(task):
            digests |= {failed: Reason(Why.HANDLES_FAILURE, self.shown(failed)) for failed in rule.handles}
        return digests

    def direct(self, task: int) -> list[int]:
        return [need for need, _ in self._edges(task)]

    def keyed_outputs(self, task: int) -> list[int]:
        """The tasks whose outputs are in this one's key."""

        def needs(other: int) -> list[int]:
            return self.direct(other) if other == task or self.is_group(other) else []

        return sorted(need for need in reachable([task], needs) if need != task and need in self.outputs)

    def ancestors(self, task: int) -> NeedDigest:
        """A digest of the outputs of all the task's ancestors."""
        graph = self.outcomes.graph

        def earlier(other: int) -> Sequence[int]:
            is_step = graph.traits(other).kind is Kind.STEP
            return self.direct(other) if is_step else graph.waits_for[other]

        lineages = [accumulated(each, self._lineages, earlier, self._made) for each in earlier(task)]
        return _merged(lineages)

    def followed(self, task: int) -> Sequence[int]:
        """The tasks whose running again makes this one run again, when a run is resumed."""
        graph = self.outcomes.graph
        if (rule := graph.rules.get(task)) is None:
            return graph.waits_for[task]
        if rule.traits.always:  # A phase's gate has no needs of its own to pass on.
            return graph.visible(graph.waits_for[task])
        return [*(need for need, _ in rule.needs), *rule.handles]

    def executions(self, tasks: Sequence[int]) -> list[int]:
        if self.results or self.outcomes.reasons or self.outcomes.graph.rules:
            return list(map(self.execution, tasks))
        return [self._first_execution | task for task in tasks]

    def execution(self, task: int) -> int:
        return self._fold(
            (task, False), self._group_executions, self._own_execution, self._combined_execution
        )

    def shown(self, task: int) -> str:
        """A family's gate goes by the family's name."""
        graph = self.outcomes.graph
        return graph.id(task).task if task in graph.hidden else str(graph.names[task])

    def _edges(self, task: int) -> list[Edge]:
        graph = self.outcomes.graph
        if (rule := graph.rules.get(task)) is None:
            return [(need, graph.needs_are_values) for need in graph.waits_for[task]]
        used = {need for need, branch in rule.needs if branch}
        used.update(rule.requires)
        edges = [(need, need in used) for need, _ in rule.needs]
        if rule.traits.kind is Kind.STEP and not graph.needs_are_values:
            # A fan-out waits for an earlier one only to learn its instances. A prediction has no such edge.
            return [edge for edge in edges if graph.traits(edge[0]).kind is not Kind.STEP]
        return edges

    def is_group(self, task: int) -> bool:
        rule = self.outcomes.graph.rules.get(task)
        if rule is None or rule.traits.kind is Kind.WORK or task in self.growers:
            return False
        return self.outcomes.states[task] < FAILED and task not in self.undecided

    def _is_pruned(self, task: int) -> bool:
        return self.outcomes.states[task] == SKIPPED and task not in self.outcomes.causes

    def _own_execution(self, task: int, _used: bool) -> int:
        if result := self.results.get(task):
            return result.execution
        return _PRUNED if self._is_pruned(task) else self._first_execution | task

    def _combined_execution(self, task: int, executions: list[int]) -> int:
        # A merge has a value of its own, which depends on the order of its needs.
        graph = self.outcomes.graph
        if not (graph.needs_are_values and graph.traits(task).kind is Kind.STEP):
            if len(executions) == 1:
                return executions[0]
            executions = sorted(executions)
        return int.from_bytes(self._hash(executions)[:8], signed=True)

    def _combined_digest(self, _group: int, digests: list[NeedDigest]) -> NeedDigest:
        return _combined(digests, self._hash)

    def _hash(self, data: Any) -> bytes:
        return digest_of(data)

    def _own_digest(self, need: int, used: bool) -> NeedDigest:
        outcomes, spec, result = self.outcomes, self._program.specs[need], self.results.get(need)
        if self._is_pruned(need):
            return b"pruned"
        if outcomes.states[need] >= FAILED or (result and result.flags & Flag.FAILED):
            return Reason(Why.NEED_FAILED, self.shown(need))
        if need in self.lingering:  # What those go on to read is not seen.
            return Reason(Why.NEED_UNCACHED, self.shown(need), "leaves processes in the background")
        branch = outcomes.branches[need].encode() if used and need in outcomes.branches else b""
        if made := self._made(need):
            return made if isinstance(made, Reason) else made + branch
        if used and not (spec and spec.ready):
            return branch  # The value is in the dependent's own variables or arguments.
        if result and result.id:
            return result.id
        cause = "could not be cached" if spec and spec.cacheable else "declares neither inputs nor outputs"
        if spec and spec.ready:
            cause = "is a service without inputs"
        return Reason(Why.NEED_UNCACHED, self.shown(need), cause)

    def _made(self, task: int) -> NeedDigest:
        """The digest of its outputs, which is empty if it has none. A service is still writing its own."""
        spec, result = self._program.specs[task], self.results.get(task)
        if not (spec and spec.files and spec.files.outputs) or spec.ready or self._is_pruned(task):
            return b""
        if task not in self.outputs:  # Those of a task that is not cached are read only if a key asks.
            self.outputs[task] = (result and result.outputs_digest) or self._digest_outputs(spec.files)
        return self.outputs[task]

    def _fold(
        self,
        top: Edge,
        known: dict[Edge, _Folded],
        own: Callable[[int, bool], _Folded],
        combined: Callable[[int, list[_Folded]], _Folded],
    ) -> _Folded:
        """Works out a group from its needs, once, however many tasks follow it and however deep groups nest."""
        if not self.is_group(top[0]):
            return own(*top)
        stack = [top]
        while stack:
            group, used = edge = stack[-1]
            if edge in known:
                stack.pop()
                continue
            edges = [(need, used or need_used) for need, need_used in self._edges(group)]
            if inner := [other for other in edges if other not in known and self.is_group(other[0])]:
                stack += inner
            else:
                known[edge] = combined(
                    group, [known[each] if each in known else own(*each) for each in edges]
                )
        return known[top]


def _combined(digests: list[NeedDigest], hashed: Callable[[Any], bytes]) -> NeedDigest:
    if reasons := [digest for digest in digests if isinstance(digest, Reason)]:
        return min(reasons, key=lambda reason: reason.kind is Why.AWAITS)
    # A fan-out's gate and its step thus add up to the one group that stands for them in a prediction.
    return digests[0] if len(digests) == 1 else hashed(sorted(digests))


def accumulated(
    top: int,
    known: dict[int, NeedDigest],
    earlier: Callable[[int], Sequence[int]],
    own: Callable[[int], NeedDigest],
) -> NeedDigest:
    """One digest of `own` for a task and all that lie before it. `known` makes it linear over a whole run."""
    stack = [top]
    while stack:
        task = stack[-1]
        if task in known:
            stack.pop()
        elif unknown := [other for other in earlier(task) if other not in known]:
            stack += unknown
        else:
            known[task] = _merged([own(task), *map(known.__getitem__, earlier(task))])
    return known[top]


def _merged(digests: Iterable[NeedDigest]) -> NeedDigest:
    """Tasks that add nothing leave no trace, so gates and steps make no difference."""
    distinct = [digest for digest in dict.fromkeys(digests) if digest]
    return _combined(distinct, digest_of) if distinct else b""
