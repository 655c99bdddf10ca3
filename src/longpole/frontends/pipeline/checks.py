"""Checks a whole pipeline file across its keys and tasks, whichever tasks are selected."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Final

from longpole.core.errors import CycleError, GraphError
from longpole.core.fit_queue import MOST_AMOUNT
from longpole.core.graph import Graph
from longpole.core.linking import check_decider
from longpole.core.resources import check_demand, totals
from longpole.core.traits import Traits
from longpole.frontends.pipeline.catalog import BadName, Catalog
from longpole.frontends.pipeline.declarations import Declaration, Fault, KeyPath, Pipeline
from longpole.frontends.pipeline.links import VERBS
from longpole.frontends.pipeline.names import qualified
from longpole.frontends.pipeline.problems import Problems

_USUAL_KEYS: Final = frozenset(
    {"run", "needs", "inputs", "outputs", "cost", "description", "shell", "observe"}
)
_NEED_A_COMMAND: Final = ("outputs", "writes", "branches", "cleanup", "isolated", "interactive", "ready")


def check_pipeline(catalog: Catalog, problems: Problems) -> None:
    pipeline = catalog.scope.pipeline
    tasks, available = pipeline.tasks, totals(pipeline.resources)
    faults = [*_phase_faults(pipeline, problems)]
    for name, task in tasks.items():
        is_usual = task.run is not None and _USUAL_KEYS.issuperset(task.__dict__)
        if not is_usual or not all(map(tasks.__contains__, task.needs)):
            own = (
                *_key_faults(name, task, pipeline, available, problems),
                *_name_faults(name, task, catalog),
            )
            faults += [(("tasks", name, *place), message) for place, message in own]
    problems.add_faults(pipeline, faults)
    try:
        Graph({phase: pipeline.phases.keys() & earlier for phase, earlier in pipeline.phases.items()})
    except CycleError as error:
        problems.add_faults(pipeline, [(("phases", error.cycle[0]), str(error))])


def check_remains(
    pipeline: Pipeline, declared: Collection[KeyPath], problems: Problems, *, is_root: bool
) -> None:
    """For a file that could be read only in part: names that it has at none of the `declared` places."""
    tasks, phases, params, resources = (
        dict.fromkeys(place[1] for place in declared if len(place) == 2 and place[0] == section)
        for section in ("tasks", "phases", "params", "resources")
    )
    available = {**totals({}), **dict.fromkeys(resources, MOST_AMOUNT), **totals(pipeline.resources)}
    for name, task in pipeline.tasks.items():
        faults = [*_undeclared(name, task, phases, params, available, problems)] if is_root else []
        for text, place in references(task):
            heads = (text[:at] for at, mark in enumerate(f"{text}.") if mark in ".@")
            if {"$", ":", "*"}.isdisjoint(text) and not any(head in tasks for head in heads):
                hint = problems.suggest(text, tasks)
                faults.append((place, f"task '{name}' {VERBS[place[0]]} unknown task '{text}'{hint}"))
        for place, message in faults:
            problems.add(pipeline.locate(("tasks", name, *place))[1:], message)


def check_for_cycles(catalog: Catalog) -> None:
    """Among whole tasks and families. This is for those that are not selected, and so in no graph."""
    tasks = catalog.scope.pipeline.tasks
    needs: dict[str, list[str]] = {}
    for name, task in tasks.items():
        texts = [(text, place[0]) for text, place in references(task) if "$" not in text]
        if task.package:
            texts = [
                (qualified(text, task.package, catalog.scope.pipeline.packages), key) for text, key in texts
            ]
        earlier = (
            text if text in tasks and key != "when" else text.rpartition(".")[0] for text, key in texts
        )
        needs[name] = [other for other in earlier if other in tasks]
    Graph(needs)


def references(task: Declaration) -> Iterator[tuple[str, KeyPath]]:
    for key, texts in (("needs", task.needs), ("after", task.after), ("when", task.when)):
        yield from ((text, (key, text)) for text in texts)
    yield from ((name, place) for _, name, place in sources(task))


def sources(task: Declaration) -> Iterator[tuple[str, str, KeyPath]]:
    """The tasks whose values or outputs it uses."""
    for variable, setting in task.env.items():
        if not isinstance(setting, str):
            yield *setting, ("env", variable)
    for variable, (kind, names) in task.foreach.items() if isinstance(task.foreach, dict) else ():
        if kind == "from":
            yield kind, names[0], ("foreach", variable)


def _name_faults(name: str, task: Declaration, catalog: Catalog) -> Iterator[Fault]:
    instance = catalog.instance(name)
    for text, place in references(task):
        try:
            if "$" not in text:
                catalog.ports(instance.reference(text), place[0], name)
        except BadName as error:
            yield place, f"task '{name}' {VERBS[place[0]]} {error}"
    tasks = catalog.scope.pipeline.tasks
    for kind, text, place in sources(task):
        full = qualified(text, task.package, catalog.scope.pipeline.packages)
        family = catalog.family_of(full)
        source = tasks.get(full) or (family.task if family else None)
        if source and source.run is None:
            yield place, f"task '{name}' uses '{text}', which has no run, and so no value or outputs"
        elif source and kind == "from" and source.ready is not None:
            yield place, f"task '{name}' uses '{text}', which is a service, and so has no value"
        elif source and kind == "outputs" and not source.outputs:
            yield place, f"task '{name}' uses the outputs of '{text}', which declares none"


def _key_faults(
    name: str, task: Declaration, pipeline: Pipeline, available: Mapping[str, int], problems: Problems
) -> Iterator[Fault]:
    if task.run is None:
        for key in (key for key in _NEED_A_COMMAND if getattr(task, key)):
            yield (key,), f"task '{name}' has {key} but no run; without run it only groups its needs"
    for key, fault in task.faults():
        yield (key,), f"task '{name}' {fault}"
    yield from _undeclared(name, task, pipeline.phases, pipeline.params, available, problems)
    try:
        if task.branches:
            check_decider(name, Traits(branches=task.branches, allow_failure=task.allow_failure))
    except GraphError as error:
        yield ("branches",), str(error)


def _undeclared(
    name: str,
    task: Declaration,
    phases: Collection[str],
    params: Collection[str],
    available: Mapping[str, int],
    problems: Problems,
) -> Iterator[Fault]:
    if task.phase is not None and task.phase not in phases:
        hint = problems.suggest(task.phase, phases) or "; declare it under phases"
        yield ("phase",), f"task '{name}' is in unknown phase '{task.phase}'{hint}"
    for param in task.params or ():
        if param not in params:
            hint = problems.suggest(param, params) or "; declare it under params"
            yield ("params", param), f"task '{name}' takes unknown param '{param}'{hint}"
    for resource, amount in task.resources.items():
        try:
            check_demand(name, {resource: amount}, available)
        except GraphError as error:
            yield ("resources", resource), str(error)


def _phase_faults(pipeline: Pipeline, problems: Problems) -> Iterator[Fault]:
    phases: Mapping[str, Sequence[str]] = pipeline.phases
    for phase, earlier in phases.items():
        for other in (other for other in earlier if other not in phases):
            hint = problems.suggest(other, phases)
            yield ("phases", phase, other), f"phase '{phase}' follows unknown phase '{other}'{hint}"
