"""`longpole adopt`."""

from argparse import Namespace

from longpole.cache.adopt import adopt
from longpole.cli.arguments import open_project, request_of, warn
from longpole.core.errors import some_names
from longpole.views.terminal_text import counted, printable


def adopt_outputs(args: Namespace) -> int:
    """It fails if a task that was named cannot be adopted."""
    request = request_of(args)
    with open_project(args, read_only=False) as project:
        program = project.program_to_study(request)
        adopted, refused = adopt(program, project.store)
    graph = program.graph
    named = graph.visible(graph.named(program.targets)) if request.targets else []
    for task in named:
        if (spec := program.specs[task]) and not spec.cacheable:
            refused[graph.names[task]] = "it is not cacheable"
    by_reason: dict[str, list[str]] = {}
    for name, reason in refused.items():
        by_reason.setdefault(reason, []).append(name)
    for reason, names in by_reason.items():
        warn(printable(f"cannot adopt {some_names(names)}: {reason}"))
    print(
        printable(f"Adopted {counted(len(adopted), 'task')}: {some_names(adopted)}.")
        if adopted
        else "Adopted nothing."
    )
    return int(any(graph.names[task] in refused for task in named))
