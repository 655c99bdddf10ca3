"""`list` and `check`."""

import json
from argparse import Namespace
from collections.abc import Sequence

from longpole.cli.arguments import open_project, program_to_study, request_of, warn
from longpole.core.graph import Graph
from longpole.core.topology import reachable
from longpole.core.traits import Traits
from longpole.model.conflicts import Conflict, find_conflicts, refusal
from longpole.model.program import Program, Request
from longpole.project.project import Project
from longpole.views.terminal.tables import table
from longpole.views.terminal_text import counted


def list_tasks(args: Namespace) -> int:
    with open_project(args) as project:
        default: Sequence[str] = ()
        if project.is_python or project.recorded_workflow is not None:
            program = program_to_study(project, request_of(args))
            described = dict.fromkeys(program.graph, "") | project.descriptions(program)
        else:
            described = {name: task.description for name, task in project.pipeline.tasks.items()}
            default = project.pipeline.default
    if args.json:
        tasks = [{"name": n, "description": text, "default": n in default} for n, text in described.items()]
        print(json.dumps(tasks))
    elif described:
        summaries = {name: text.strip().partition("\n")[0] for name, text in described.items()}
        summaries |= {name: f"{summaries[name]} (default)".strip() for name in default if name in summaries}
        print(table(list(summaries.items())))
    return 0


def check(args: Namespace) -> int:
    request = request_of(args)
    with open_project(args) as project:
        is_file = not project.is_python and project.recorded_workflow is None
        if is_file and not (request.targets or request.everything):
            program = project.program_to_study(request._replace(everything=True))
            conflicts = _conflicts_of_any_target(project, request, program)
            # The default may name what does not exist, or leave out what it reads.
            default = project.program_to_study(request) if project.pipeline.default else program
            for warning in default.warnings:
                warn(warning)
        else:
            program = program_to_study(project, request)
            conflicts = find_conflicts(program)
        if conflicts:
            raise refusal(conflicts)
    print(f"{project.shown_path}: {counted(len(program.graph), 'task')}, no problems")
    return 0


def _conflicts_of_any_target(project: Project, request: Request, whole: Program) -> list[Conflict]:
    """The conflicts that running any one target would meet. `whole` has every task.

    Its own conflicts are too many, since `clean` and `build` never run together.
    They are also too few, since a task that orders two others may not be selected with them.
    """
    if not any(spec and spec.files for spec in whole.specs):
        return []
    selecting = _selecting_edges(whole.graph)
    specs = whole.specs + [None] * (len(selecting.names) - len(whole.specs))
    suspects = find_conflicts(Program(selecting, specs, root=whole.root, resources=whole.resources))
    if not suspects:
        return []
    suspects += find_conflicts(whole)  # Each search has a limit.
    suspects = [suspect for suspect in suspects if not _are_adjacent(whole.graph, *suspect.tasks)]
    choices = [[]] if project.pipeline.default else list[list[str]]()
    declared = project.pipeline.tasks
    for name in _smallest_targets(whole.graph, selecting, suspects):
        target = name if name in declared else whole.graph.id_of(name).family
        if target in declared and [target] not in choices:
            choices.append([target])
    found: dict[frozenset[str], Conflict] = {}
    for targets in choices:
        for conflict in find_conflicts(project.program_to_study(request._replace(targets=targets))):
            command = " ".join(["longpole run", *targets])
            message = f"{conflict.message} (`{command}` takes both)"
            found.setdefault(frozenset(conflict.tasks), conflict._replace(message=message))
    return list(found.values())


def _selecting_edges(graph: Graph) -> Graph:
    """The same tasks, without the edges that only order. After them comes a task for each whole family."""
    needs, traits = {}, {}
    for task, name in enumerate(graph.names):
        rule = graph.rule(task)
        earlier = (*(need for need, _ in rule.needs), *rule.when, *rule.requires)
        needs[name] = [graph.names[need] for need in dict.fromkeys(earlier)]
        if rule.traits.resources:
            traits[name] = Traits(resources=rule.traits.resources)
    for name in graph:
        if (family := graph.id_of(name).family) not in graph.index:
            needs.setdefault(family, []).append(name)
    selecting = Graph(needs, traits=traits, ids=graph.ids)
    selecting.conditions = graph.conditions  # Branches exclude each other whatever is selected.
    return selecting


def _are_adjacent(graph: Graph, *names: str) -> bool:
    """Whether an edge orders two tasks by itself, and so in any run that has both."""
    one, other = map(graph.index.__getitem__, names)
    return one in graph.visible(graph.waits_for[other]) or other in graph.visible(graph.waits_for[one])


def _smallest_targets(graph: Graph, selecting: Graph, suspects: Sequence[Conflict]) -> list[str]:
    """For each pair, the first tasks that select both. A target that selects more can only add order."""

    def selected_by(task: int) -> list[int]:
        handled = graph.rules[task].handles if task in graph.rules else ()
        return [*selecting.dependents[task], *graph.visible(handled)]

    names = {name for suspect in suspects for name in suspect.tasks}
    selectors = {name: reachable([graph.index[name]], selected_by) for name in names}
    firsts: set[int] = set()
    for one, other in {suspect.tasks for suspect in suspects}:
        both = selectors[one] & selectors[other]
        firsts.update(task for task in both if both.isdisjoint(selecting.waits_for[task]))
    return [selecting.names[task] for task in sorted(firsts - graph.hidden)]
