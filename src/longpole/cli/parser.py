"""The command line's grammar and help. Only the subcommand that was typed has its parser built."""

import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable
from functools import partial
from typing import Any, Final, NamedTuple, NoReturn

from longpole import __version__
from longpole.core.errors import UsageError, suggest
from longpole.core.units import parse_duration, parse_size

_POLICY_HELP: Final = "order of ready tasks: auto (default), critical-path, count, fifo, waves or lookahead"
# A fixed width, since asking for the terminal's makes argparse import `shutil` on every run.
_FORMAT: Final = partial(RawDescriptionHelpFormatter, width=100, max_help_position=28)


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{self.prog}: {message}\nSee `{self.prog} --help`.")


def _reading(convert: Callable[[str], object]) -> Callable[[str], object]:
    """A `type=` that shows the converter's own message, which argparse drops from a `ValueError`."""

    def read(text: str) -> object:
        try:
            return convert(text)
        except ValueError as error:
            raise ArgumentTypeError(error) from None

    return read


def _what_if(text: str) -> tuple[str, float]:
    name, _, duration = text.rpartition("=")
    if not name:
        raise ValueError(f"write '{text}' as TASK=DURATION")
    return name, parse_duration(duration)


def _jobs(text: str) -> int | str:
    if text != "auto" and not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) > 0):
        raise ArgumentTypeError(f"takes a whole number, 1 or more, or 'auto', not '{text}'")
    return text if text == "auto" else int(text)


def _file(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-f", "--file", help="the pipeline: YAML, JSON or Python (default: the nearest longpole.yaml)"
    )


def _json(parser: ArgumentParser, what: str = "print JSON") -> None:
    parser.add_argument("--json", action="store_true", help=what)


def _selection(parser: ArgumentParser) -> None:
    help_text = "a task, an instance or a declared output; or NAME=VALUE to set a param"
    parser.add_argument("words", nargs="*", metavar="TARGET", help=help_text)
    parser.add_argument("--all", action="store_true", help="take every task")
    _file(parser)


def _scheduling(parser: ArgumentParser) -> None:
    _selection(parser)
    add = parser.add_argument
    add("-j", "--jobs", type=_jobs, metavar="N|auto", help="job slots (default: what keeps the CPUs busy)")
    add("--policy", default="auto", metavar="P", help=_POLICY_HELP)
    add("--first", action="append", default=[], metavar="TASK", help="put it and its ancestors ahead of all")


def _run(parser: ArgumentParser) -> None:
    _scheduling(parser)
    add = parser.add_argument
    add("--fail-fast", action="store_true", help="stop everything at the first failure")
    add("--resume", action="store_true", help="continue the latest run, reusing what it finished")
    add("--force", action="store_true", help="run tasks even if they are cached")
    add("--rerun", action="append", default=[], metavar="TASK", help="run this task even if it is cached")
    add("--keep", action="store_true", help="with --resume: keep finished work although files were edited")
    add("-n", "--dry-run", action="store_true", help="say what would run and why, and run nothing")
    add("--watch", action="store_const", dest="handler", const="cli.watch:watch", help="rerun on each change")
    add("--cluster", metavar="ADDRESS", help="run on a Dask cluster; 'local' starts one")
    _json(parser, "print one JSON event a line, and nothing else")


def _plan(parser: ArgumentParser) -> None:
    _scheduling(parser)
    add = parser.add_argument
    add("--compare", action="store_true", help="show every policy's makespan")
    add(
        "--what-if",
        type=_reading(_what_if),
        action="append",
        default=[],
        metavar="TASK=DURATION",
        help="suppose that it took this long",
    )
    add(
        "--min-gain",
        type=float,
        default=0.05,
        metavar="X",
        help="least speed-up worth a worker, for Amdahl (0.05)",
    )
    add("--cap", type=int, default=16, metavar="N", help="most workers to consider (16)")
    add("--html", metavar="FILE", help="write the plan as one page")
    _json(parser)


def _list(parser: ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="NAME=VALUE", help="set a param")
    _file(parser)
    _json(parser)


def _why(parser: ArgumentParser) -> None:
    parser.add_argument("words", nargs="+", metavar="TASK", help="a task, and NAME=VALUE for any params")
    parser.add_argument("--files", action="store_true", help="list all that its result depends on")
    _file(parser)
    _json(parser)


def _logs(parser: ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help="a task, or a family for all its instances")
    _file(parser)


def _history(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("export", "import"))
    parser.add_argument(
        "timings", nargs="?", metavar="FILE", help="the timings; - is standard input or output"
    )
    _file(parser)


def _cache(parser: ArgumentParser) -> None:
    add, size, duration = parser.add_argument, _reading(parse_size), _reading(parse_duration)
    add("action", nargs="?", choices=("prune",))
    add("--max-size", type=size, metavar="SIZE", help="prune to this, such as 2GiB or 0 (default: the cap)")
    add("--older-than", type=duration, metavar="DURATION", help="also prune what was not used for this long")
    _file(parser)


def _graph(parser: ArgumentParser) -> None:
    _selection(parser)
    parser.add_argument("--format", choices=("mermaid", "dot"), default="mermaid")


def _report(parser: ArgumentParser) -> None:
    parser.add_argument("--html", metavar="FILE", help="write the report as one page")
    parser.add_argument("--trace", metavar="FILE", help="write a trace for Perfetto")
    _file(parser)


def _mcp(parser: ArgumentParser) -> None:
    parser.add_argument("--allow-run", action="store_true", help="also offer the tool that runs tasks")
    _file(parser)


def _completion(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


class _Subcommand(NamedTuple):
    handler: str
    summary: str
    add_arguments: Callable[[ArgumentParser], None] | None
    examples: tuple[str, ...] = ()


SUBCOMMANDS: Final = {
    "run": _Subcommand(
        "cli.run:run",
        "run tasks, the critical path first",
        _run,
        ("run", "run test -j 8 --fail-fast", "run deploy target=prod", "run test -- -k slow", "run --resume"),
    ),
    "plan": _Subcommand(
        "cli.plan:plan",
        "predict a run: how long, the long pole, how many workers",
        _plan,
        ("plan -j 8", "plan --what-if compile=90s", "plan --compare", "plan --html plan.html"),
    ),
    "check": _Subcommand(
        "cli.check:check", "find mistakes and conflicts, and run nothing", _selection, ("check",)
    ),
    "list": _Subcommand("cli.check:list_tasks", "list the tasks", _list, ("list",)),
    "why": _Subcommand(
        "cli.why:why", "say why a task would run or be reused", _why, ("why compile", "why compile --files")
    ),
    "adopt": _Subcommand(
        "cli.adopt:adopt_outputs",
        "record existing outputs as up to date, and run nothing",
        _selection,
        ("adopt", "adopt align"),
    ),
    "logs": _Subcommand("cli.state:logs", "print a task's latest output", _logs, ("logs test@unit",)),
    "report": _Subcommand(
        "cli.state:report",
        "show the latest run",
        _report,
        ("report", "report --html run.html --trace run.json"),
    ),
    "graph": _Subcommand(
        "cli.plan:graph", "draw the graph", _graph, ("graph --format dot | dot -Tsvg > graph.svg",)
    ),
    "history": _Subcommand(
        "cli.state:history",
        "show, export or import durations",
        _history,
        ("history", "history export > timings.json", "history import timings.json"),
    ),
    "cache": _Subcommand(
        "cli.state:cache", "show or prune the cache", _cache, ("cache", "cache prune --older-than 30d")
    ),
    "init": _Subcommand("cli.setup:init", "write a small longpole.yaml", None, ("init",)),
    "schema": _Subcommand(
        "cli.setup:schema", "print the JSON Schema of longpole.yaml", None, ("schema > longpole.schema.json",)
    ),
    "completion": _Subcommand(
        "cli.completion:script",
        "print a shell completion script",
        _completion,
        ("completion bash >> ~/.bashrc",),
    ),
    "mcp": _Subcommand("mcp:serve", "serve this pipeline to an agent over MCP", _mcp, ("mcp --allow-run",)),
}


def parse(argv: list[str]) -> Namespace:
    """The result has the subcommand's `handler`, and in `args` whatever followed `--`."""
    if not argv or argv[0] not in SUBCOMMANDS:
        if argv and not argv[0].startswith("-"):
            raise UsageError(
                f"longpole: unknown command '{argv[0]}'{suggest(argv[0], SUBCOMMANDS)}\n"
                f"To run a task, type `longpole run {argv[0]}`. See `longpole --help`."
            )
        parser = whole_parser()
        if not argv:
            raise UsageError(parser.format_help().rstrip())
        parser.parse_known_args(argv[:1])
        parser.error("the command comes first, as in `longpole run -j 4`")
    name, words = argv[0], argv[1:]
    cut = words.index("--") if "--" in words else len(words)
    parser = _subcommand_parser(name, _Parser)
    args, extras = parser.parse_known_args(words[:cut])
    args.args = words[cut + 1 :]
    if args.args and name not in ("run", "plan", "why"):
        parser.error("takes nothing after --")
    for word in extras:  # Targets may come after flags too.
        if word.startswith("-"):
            flags = re.findall(r"(?<=[ \[])--?[a-z][a-z-]*", parser.format_help())
            hint = suggest(word.partition("=")[0], flags) or (
                "; put a task's arguments after --" * (name == "run")
            )
            parser.error(f"unknown option '{word}'{hint}")
        if not hasattr(args, "words"):
            parser.error(f"unexpected argument '{word}'")
        args.words.append(word)
    if name != "run":  # What is printed may hold any task's name, whatever the terminal can show.
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    return args


def whole_parser() -> ArgumentParser:
    parser = _Parser(
        "longpole",
        description="Runs a graph of tasks in the least time the machine allows.",
        epilog=_examples(("init", "plan", "run", "run --help")),
        formatter_class=_FORMAT,
    )
    parser.add_argument("--version", action="version", version=f"longpole {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", title="commands")
    for name, subcommand in SUBCOMMANDS.items():
        _subcommand_parser(name, partial(subparsers.add_parser, name, help=subcommand.summary))
    return parser


def _subcommand_parser(name: str, make: Callable[..., Any]) -> ArgumentParser:
    subcommand = SUBCOMMANDS[name]
    parser: ArgumentParser = make(
        prog=f"longpole {name}",
        description=f"{subcommand.summary[0].upper()}{subcommand.summary[1:]}.",
        epilog=_examples(subcommand.examples),
        formatter_class=_FORMAT,
        allow_abbrev=False,
    )
    if subcommand.add_arguments:
        subcommand.add_arguments(parser)
    parser.set_defaults(handler=subcommand.handler)
    return parser


def _examples(lines: tuple[str, ...]) -> str:
    return "examples:\n" + "\n".join(f"  longpole {line}" for line in lines)
