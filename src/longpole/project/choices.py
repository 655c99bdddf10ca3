"""What the user chose for a run. A plan follows the same choices, and loads no engine."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from longpole.core.errors import UsageError, suggest
from longpole.core.order import check_policy
from longpole.core.resources import Capacities
from longpole.core.traits import Kind
from longpole.engine.sizes import DEFAULT_BUDGET
from longpole.model.program import Program, Request
from longpole.project.hardware import usable_memory

if TYPE_CHECKING:
    from longpole.store.journal import Run
    from longpole.store.state import Store


class Choices(NamedTuple):
    """How the user wants a program run."""

    jobs: int | str | None = None  # A count, "auto" for the recommended one, or None to go by use.
    policy: str = "auto"
    first: Sequence[str] = ()
    resources: Capacities | None = None  # Laid over the program's.
    fail_fast: bool = False
    force: bool = False
    resume: bool = False
    cluster: Any = None
    memory_budget: int = DEFAULT_BUDGET
    rerun: Sequence[str] = ()

    def check(self) -> None:
        check_policy(self.policy)
        if self.jobs not in (None, "auto") and (type(self.jobs) is not int or self.jobs < 1):
            raise UsageError(f"jobs must be a whole number, 1 or more, or 'auto', not {self.jobs!r}")


def with_choices(request: Request, choices: Choices, program: Program) -> Request:
    """Adds what is to be redone. Raises `UsageError` for a name that is not in the run."""
    graph = program.graph
    ids = [graph.id(task) for task in range(len(graph.names))] if choices.rerun else []
    # A family that has yet to fan out may come to have any instance.
    open_families = [
        own
        for task, own in enumerate(ids)
        if graph.traits(task).kind is Kind.STEP or (own.items and program.late_items(own.name))
    ]
    for typed in choices.rerun:
        is_to_come = any(own.is_among([graph.id_of(typed).family]) for own in open_families)
        if not (is_to_come or any(own.is_among([typed]) for own in ids)):
            hint = suggest(typed, graph) or "; name it as a target too"
            raise UsageError(f"cannot rerun '{typed}', which is not a task of this run{hint}")
    return request._replace(force=choices.force, rerun=list(choices.rerun))


def run_to_resume(store: "Store", request: Request, program: Program) -> "Run | None":
    """A script may have been edited, so failing one with the same targets, it takes one whose targets it has."""
    runs, graph = store.journal.unfinished(), program.graph
    found = [run for run in runs if run.request.has_targets_of(request)]
    if runs and not found and request.variant:
        families = {graph.id(task).family for task in range(len(graph.names))}
        runs = [run for run in runs if not run.request.is_neighbour_of(request)]
        found = [
            run for run in runs if not run.request.targets or not families.isdisjoint(run.request.targets)
        ]
    return found[0] if found else None


def capacities(program: Program, choices: Choices) -> dict[str, int | str | Sequence[str]]:
    resources = {**program.resources, **(choices.resources or {})}
    if "memory" not in resources and (memory := usable_memory()):
        resources["memory"] = memory
    return resources
