"""What tasks that have ended pass on to the keys of those that need them.

To the cache, a need is its *stamp*: its outputs, or else its own key. To a resumed run it is its *token*, which
names one execution and stays with the result however often that is reused. So a task is reused only after the
very executions that it first followed.
"""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple, TypeVar

from longpole.cache.findings import Finding
from longpole.core.decision import Outcomes
from longpole.core.states import FAILED, SKIPPED
from longpole.core.topology import reachable
from longpole.core.traits import Kind
from longpole.files.packing import digest_of
from longpole.model.program import Program
from longpole.store.journal import ID_BITS

_PRUNED: Final = 0
_Folded = TypeVar("_Folded")
_Edge = tuple[int, bool]  # A need, and whether its value is used.


class Unstamped(NamedTuple):
    """Why a need makes its dependent run; or, if it is not `certain`, why that cannot be known yet."""

    reason: str
    certain: bool


Stamp = bytes | Unstamped


def awaiting(name: str) -> Unstamped:
    return Unstamped(f"it depends on whether '{name}' gives the same result as before", False)


class Ledger:
    def __init__(self, program: Program, outcomes: Outcomes, run: int) -> None:
        self.outcomes = outcomes
        self.keys: dict[int, bytes] = {}
        self.outputs: dict[int, bytes] = {}
        self.value_digests: dict[int, str] = {}
        self.tokens: dict[int, int] = {}  # Of tasks whose result is older than this run, and of groups.
        self.failed: set[int] = set()  # Allowed failures of the resumed run, which may show as cached.
        # Calls that returned tasks. They became steps, yet stand for themselves.
        self.growers: set[int] = set()
        # When looking ahead: tasks that will or may run, and among them those whose key is not known either.
        self.pending: set[int] = set()
        self.undecided: set[int] = set()
        self.restored: set[int] = set()  # Those that will be restored.
        self.guessed: set[int] = (
            set()
        )  # Undecided families, which may get other instances than those assumed.
        self._program = program
        self._first_token = run << ID_BITS
        self._group_stamps: dict[_Edge, Stamp] = {}
        self._group_tokens: dict[_Edge, int] = {}

    def reuse(self, task: int, finding: Finding) -> None:
        self.tokens[task] = finding.token
        if finding.failed:
            self.failed.add(task)
        if finding.key:
            self.keys[task] = finding.key
        if finding.outputs_digest:
            self.outputs[task] = finding.outputs_digest
        if finding.value_digest:
            self.value_digests[task] = finding.value_digest

    def tokens_of(self, tasks: Sequence[int]) -> list[int]:
        outcomes, first = self.outcomes, self._first_token
        if self.tokens or outcomes.reasons or outcomes.graph.rules:
            return list(map(self.token, tasks))
        return [first | task for task in tasks]

    def token(self, task: int) -> int:
        outcomes = self.outcomes
        if task not in outcomes.graph.rules and outcomes.states[task] != SKIPPED:
            return self.tokens.get(task) or self._first_token | task
        if self._passes_through(task):
            return self._fold((task, False), self._group_tokens, self._own_token, self._combined_token)
        return self.tokens.get(task) or self._own_token((task, False))

    def followed(self, task: int) -> Sequence[int]:
        """The tasks whose running again makes this one run again."""
        graph = self.outcomes.graph
        if (rule := graph.rules.get(task)) is None:
            return graph.waits_for[task]
        if rule.traits.always:  # A phase's gate has no needs of its own to pass on.
            return graph.visible(graph.waits_for[task])
        return [*(need for need, _ in rule.needs), *rule.handles]

    def stamps(self, task: int, outputs_of: Callable[[int], bytes]) -> dict[int, Stamp]:
        """The stamp of each need."""

        def own_stamp(edge: _Edge) -> Stamp:
            return self._own_stamp(*edge, outputs_of)

        stamps: dict[int, Stamp] = {}
        for edge in self._edges(task):
            if self._passes_through(edge[0]):
                stamps[edge[0]] = self._fold(edge, self._group_stamps, own_stamp, self._combined_stamp)
            else:
                stamps[edge[0]] = own_stamp(edge)
        graph = self.outcomes.graph
        if rule := graph.rules.get(task):
            for failed in rule.handles:
                stamps[failed] = Unstamped(f"it handles the failure of '{graph.names[failed]}'", True)
        return stamps

    def keyed_outputs(self, task: int) -> list[int]:
        """The tasks whose outputs are in this one's key."""

        def needs(other: int) -> list[int]:
            return (
                [need for need, _ in self._edges(other)]
                if other == task or self._passes_through(other)
                else []
            )

        return sorted(need for need in reachable([task], needs) if need != task and need in self.outputs)

    def _edges(self, task: int) -> list[_Edge]:
        graph = self.outcomes.graph
        if (rule := graph.rules.get(task)) is None:
            return [(need, graph.needs_are_values) for need in graph.waits_for[task]]
        used = {need for need, branch in rule.needs if branch}
        used.update(rule.requires)
        edges = [(need, need in used) for need, _ in rule.needs]
        if rule.traits.kind is Kind.STEP and not graph.needs_are_values:
            # A fan-out waits for an earlier one only to learn its instances. Looking ahead has no such edge.
            return [edge for edge in edges if graph.traits(edge[0]).kind is not Kind.STEP]
        return edges

    def _passes_through(self, task: int) -> bool:
        rule = self.outcomes.graph.rules.get(task)
        if rule is None or rule.traits.kind is Kind.WORK or task in self.growers:
            return False
        return self.outcomes.states[task] < FAILED and task not in self.undecided

    def _own_token(self, edge: _Edge) -> int:
        task = edge[0]
        if self.outcomes.states[task] == SKIPPED and task not in self.outcomes.causes:
            return _PRUNED
        return self.tokens.get(task) or self._first_token | task

    def _combined_token(self, task: int, tokens: list[int]) -> int:
        # A merge has a value of its own, which depends on the order of its needs.
        graph = self.outcomes.graph
        if not (graph.needs_are_values and graph.traits(task).kind is Kind.STEP):
            if len(tokens) == 1:
                return tokens[0]
            tokens = sorted(tokens)
        return int.from_bytes(digest_of(tokens)[:8], signed=True)

    def _own_stamp(self, need: int, used: bool, outputs_of: Callable[[int], bytes]) -> Stamp:
        outcomes, job = self.outcomes, self._program.jobs[need]
        name, state = outcomes.graph.names[need], outcomes.states[need]
        if state == SKIPPED and need not in outcomes.causes:
            return b"pruned"
        if state >= FAILED or need in self.failed:
            return Unstamped(f"need '{name}' did not succeed", True)
        has_outputs = bool(job and job.files and job.files.outputs)
        # A value that has yet to come matters only to a task that reads it, which `Subjects` finds out.
        is_decider = bool(outcomes.graph.traits(need).branches)
        is_open = is_decider if used else need in self.undecided
        if need in self.pending and (has_outputs or is_open or need in self.guessed):
            return awaiting(name)
        branch = outcomes.branches[need].encode() if used and need in outcomes.branches else b""
        if has_outputs:
            return (self.outputs.get(need) or outputs_of(need)) + branch
        if used:
            return branch  # The value is in the dependent's own variables or arguments.
        if key := self.keys.get(need):
            return key
        cause = "could not be cached" if job and job.cacheable else "declares neither inputs nor outputs"
        return Unstamped(f"need '{name}' {cause}, so what follows it always runs", True)

    def _combined_stamp(self, task: int, stamps: list[Stamp]) -> Stamp:
        if unstamped := [stamp for stamp in stamps if isinstance(stamp, Unstamped)]:
            return max(unstamped, key=lambda stamp: stamp.certain)
        # A fan-out's gate and its step thus add up to the one group that stands for them when looking ahead.
        return stamps[0] if len(stamps) == 1 else digest_of(sorted(stamps))

    def _fold(
        self,
        top: _Edge,
        known: dict[_Edge, _Folded],
        own: Callable[[_Edge], _Folded],
        combined: Callable[[int, list[_Folded]], _Folded],
    ) -> _Folded:
        """Works out a group from its needs, once, however many tasks follow it and however deep groups nest."""
        stack = [top]
        while stack:
            group, used = edge = stack[-1]
            if edge in known:
                stack.pop()
                continue
            edges = [(need, used or need_used) for need, need_used in self._edges(group)]
            if inner := [other for other in edges if other not in known and self._passes_through(other[0])]:
                stack += inner
            else:
                known[edge] = combined(
                    group, [known[other] if other in known else own(other) for other in edges]
                )
        return known[top]
