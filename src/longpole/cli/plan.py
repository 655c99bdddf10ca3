"""`plan` and `graph`."""

import json
import os
import sys
from argparse import Namespace
from shutil import get_terminal_size

from longpole.cli.arguments import choices_of, open_project, program_to_study, request_of, warn, write_file
from longpole.project.choices import Choices
from longpole.project.planner import make_plan, verdicts
from longpole.views.exports import diagrams
from longpole.views.terminal.plan_text import render_plan
from longpole.views.terminal.verdicts import reasons_of


def plan(args: Namespace) -> int:
    choices, what_if = choices_of(args), dict(args.what_if)
    html_path = args.html and os.path.abspath(args.html)
    with open_project(args) as project:
        program = program_to_study(project, request_of(args))
        store = project.store if project.recorded_workflow is None else None
        made = make_plan(program, choices, store, what_if=what_if, min_gain=args.min_gain, cap=args.cap)
        if html_path:
            from longpole.views.page.html import plan_page

            answers = verdicts(program, store, choices) if store else {}
            reasons = {name: "; ".join(reasons_of(verdict)) for name, verdict in answers.items()}
            page = plan_page(made, project.title, descriptions=project.descriptions(program), reasons=reasons)
            write_file(html_path, page)
            warn(f"wrote {args.html}")
    if args.json:
        print(json.dumps(made.as_dict(compare=args.compare)))
    else:
        width = get_terminal_size().columns if sys.stdout.isatty() else 100
        print(render_plan(made, compare=args.compare, width=width))
    return 0


def graph(args: Namespace) -> int:
    with open_project(args) as project:
        program = program_to_study(project, request_of(args))
        made = make_plan(
            program, Choices(force=True), project.store if project.recorded_workflow is None else None
        )
    draw = diagrams.mermaid if args.format == "mermaid" else diagrams.dot
    sys.stdout.write(draw(program.graph, critical=made.critical_path))
    return 0
