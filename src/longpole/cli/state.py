"""Subcommands about the state folder: logs, report, history and cache."""

import json
import sys
from argparse import Namespace
from contextlib import suppress
from functools import partial
from typing import Final

from longpole.cli.arguments import open_project, warn, write_file
from longpole.core.errors import UsageError
from longpole.core.units import format_size
from longpole.project.past import log_files, log_tail
from longpole.project.project import Project, read_file
from longpole.store import folder
from longpole.store.records import RunRecord
from longpole.views.terminal.history_text import render_history
from longpole.views.terminal.tables import table
from longpole.views.terminal_text import counted, printable
from longpole.views.wording import no_log

_PARTS: Final = {
    folder.BLOBS: "copies of outputs and values",
    folder.DATABASE: "results, history and the journal",
    folder.LOGS: "the latest output of each task",
    folder.RUNS: "what unfinished runs have done",
    folder.ISOLATED: "private copies of isolated tasks",
    folder.HELD: "the last good outputs of failed tasks; never pruned",
    folder.ASIDE: "files that were in the way; never pruned",
}


def logs(args: Namespace) -> int:
    from shutil import copyfileobj

    with open_project(args) as project:
        files = log_files(project, args.task)
    if not files:
        warn(no_log(args.task))
    for name, path in files.items():
        if name != args.task:
            print(f"==> {printable(name)} <==", flush=True)
        with open(path, "rb") as file:
            copyfileobj(file, sys.stdout.buffer)
    return 0


def report(args: Namespace) -> int:
    with open_project(args) as project:
        if (record := project.store.last_run()) is None:
            warn("there is no run to report on yet; `longpole run` makes one")
            return 1
        logs = partial(log_tail, project)
        if not args.html and not args.trace:
            from longpole.views.terminal.report_text import render_report

            print(render_report(record, logs))
        if args.html:
            from longpole.views.page.html import report_page

            page = report_page(
                record,
                logs,
                project.title,
                descriptions=_descriptions(project, record),
            )
            write_file(args.html, page)
            warn(f"wrote {args.html}")
    if args.trace:
        from longpole.views.exports.trace import chrome_trace

        write_file(args.trace, json.dumps(chrome_trace(record)))
        warn(f"wrote {args.trace}; open it in Perfetto")
    return 0


def _descriptions(project: Project, record: RunRecord) -> dict[str, str]:
    """From the file as it is now, if that can be read. A report never executes a Python pipeline."""
    with suppress(UsageError):
        if not project.is_python:
            return project.declared_descriptions(task.name for task in record.tasks)
    return {}


def history(args: Namespace) -> int:
    from longpole.frontends.timings import format_timings, parse_timings

    if args.action == "import":
        if args.timings is None:
            raise UsageError("name the file to import, as in `longpole history import timings.json`")
        data = sys.stdin.buffer.read() if args.timings == "-" else read_file(args.timings)
        medians = parse_timings(data, args.timings)
        with open_project(args, read_only=False) as project:
            if not project.store.database.write(project.store.history.importing(medians)):
                return 1
        warn(f"imported the durations of {counted(len(medians), 'task')}")
        return 0
    with open_project(args) as project:
        rows = project.store.history.rows()
    if args.action == "export":
        text = format_timings({row.name: row.median for row in rows}).rstrip("\n") + "\n"
        if args.timings in (None, "-"):
            sys.stdout.write(text)
        else:
            write_file(args.timings, text)
    elif rows:
        print(render_history(rows))
    else:
        warn("there is no history yet; `longpole run` records it")
    return 0


def cache(args: Namespace) -> int:
    if args.action is None and (args.max_size, args.older_than) != (None, None):
        raise UsageError("--max-size and --older-than go with `longpole cache prune`")
    with open_project(args, read_only=args.action is None) as project:
        if args.action == "prune":
            entries, freed = project.store.prune_cache(args.max_size, args.older_than)
            print(f"Freed {format_size(freed)}, from {counted(entries, 'result')}.")
        summary, place = project.store.cache_summary(), project.store.folder
    size = f"{format_size(summary.size)} of at most {format_size(summary.cap)}"
    print(f"The cache has {counted(summary.entries, 'result')}, {size}.")
    if rows := [(name, format_size(held), _PARTS[name]) for name, held in summary.parts.items() if held]:
        print(f"{printable(place)} holds {format_size(sum(summary.parts.values()))}:")
        print(table([("name", "size", "what it is"), *rows]))
    return 0
