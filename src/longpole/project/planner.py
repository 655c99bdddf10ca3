"""A plan for a program, from what its store knows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from longpole.model.program import Program, Request
from longpole.planning.plan import Plan
from longpole.planning.what_if import with_costs
from longpole.project.choices import Choices, capacities, run_to_resume, with_choices
from longpole.project.estimates import estimator
from longpole.project.hardware import usable_cpus

if TYPE_CHECKING:
    from longpole.cache.predict import Verdict
    from longpole.store.state import Store


def verdicts(
    program: Program, store: "Store", choices: Choices, request: Request | None = None
) -> Mapping[str, "Verdict"]:
    """Whether each task would run, and why."""
    from longpole.cache.predict import predict

    request = with_choices(request or Request(), choices, program)
    return predict(
        program, store, request, run_to_resume(store, request, program) if choices.resume else None
    )


def make_plan(
    program: Program,
    choices: Choices,
    store: "Store | None",
    *,
    kind: type[Plan] = Plan,
    what_if: Mapping[str, float] | None = None,
    **settings: Any,
) -> Plan:
    """`settings` go to the plan as they are. `kind` is its class."""
    choices.check()
    graph, specs = program.graph, set(program.specs)
    known = estimator(program, store)
    estimates = known.estimates()
    hits: set[int] = set()
    if store and (choices.resume or any(spec and spec.cacheable for spec in specs)):
        answers = verdicts(program, store, choices)
        idle = (
            name for name, verdict in answers.items() if verdict.will_run is False and not verdict.skipped
        )
        hits = {task for task in map(graph.find, idle) if program.specs[task]}
    if what_if:
        estimates = with_costs(graph, estimates, what_if)
        hits.difference_update(program.graph.named(what_if))
    if any(spec and spec.files for spec in specs):
        from longpole.model.conflicts import find_conflicts

        settings["conflicts"] = find_conflicts(program, choices.resources)
    cpus = usable_cpus()
    startup, per_command = store.history.overhead() if store and known.history else (0.0, 0.0)
    durations = store.history.durations() if store else {}
    recent = {
        task: durations.get(program.history_name(task), ()) for task in range(len(graph.names)) if durations
    }
    return kind(
        graph,
        estimates,
        jobs=None if isinstance(choices.jobs, str) else choices.jobs or cpus,
        policy=choices.policy,
        resources=capacities(program, choices),
        first=program.graph.named(choices.first),
        targets=program.graph.named(program.targets),
        hits=hits,
        branches=store.last_branches() if store else None,
        assumptions=program.assumptions,
        startup=startup,
        per_task=per_command,
        cpus=cpus,
        by_use=choices.jobs is None,
        recent=recent,
        label=program.label_of,
        **settings,
    )
