"""The keys of a pipeline file. The loader and the JSON Schema both follow these tables."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Final, NamedTuple


class Shape(Enum):
    TEXT = auto()
    COMMAND = auto()
    NAMES = auto()
    FLAG = auto()
    COUNT = auto()
    DURATION = auto()
    TIME_LIMIT = auto()
    JOIN = auto()
    RETRY_ON = auto()
    VARIABLES = auto()
    SETTINGS = auto()
    FOREACH = auto()
    AMOUNTS = auto()
    CAPACITIES = auto()
    PHASES = auto()
    TASKS = auto()


class Key(NamedTuple):
    shape: Shape
    description: str
    elsewhere: str = ""  # Other runners' words for it.
    # A key with nothing after it counts as left out, unless an empty list would mean something else.
    needs_value: bool = False


IGNORED_PREFIX: Final = "x-"
VARIABLE_NAME: Final = "[A-Za-z_][A-Za-z0-9_]*"
JOINS: Final = ("any", "all")
FLAGS: Final = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
HIGHEST_EXIT_CODE: Final = 255

TOP_KEYS: Final[Mapping[str, Key]] = {
    "tasks": Key(Shape.TASKS, "The tasks, by name.", "jobs steps targets rules recipes"),
    "params": Key(
        Shape.VARIABLES,
        "Variables and their defaults. `longpole run NAME=VALUE` sets one.",
        "vars variables parameters args config",
    ),
    "default": Key(Shape.NAMES, "The targets to run when none is given.", "default_tasks all"),
    "env": Key(Shape.VARIABLES, "Environment variables for every task.", "environment"),
    "shell": Key(Shape.TEXT, "The shell for every task, in place of bash."),
    "resources": Key(
        Shape.CAPACITIES, "What tasks share: a count, or a list of named units, for each.", "pools locks"
    ),
    "phases": Key(Shape.PHASES, "Each phase, with the phases that it waits for.", "stages"),
}

TASK_KEYS: Final[Mapping[str, Key]] = {
    "run": Key(
        Shape.COMMAND,
        "A command or script. Without it, the task only groups its needs.",
        "cmd cmds command commands script action actions exec steps sh",
    ),
    "description": Key(Shape.TEXT, "What the task is for.", "desc doc help summary name label"),
    "cwd": Key(
        Shape.TEXT, "The folder to run in.", "dir directory workdir working_dir working_directory chdir"
    ),
    "env": Key(
        Shape.SETTINGS,
        "Environment variables: text, `{from: TASK}` for its value or `{outputs: TASK}` for its paths.",
        "environment vars variables",
    ),
    "shell": Key(Shape.TEXT, "The shell for this task, in place of bash.", "interpreter"),
    "needs": Key(
        Shape.NAMES,
        "Tasks, or `task.branch`, that must come first. They are run too.",
        "deps dep depends depends_on dependson dependencies requires prerequisites task_dep",
    ),
    "after": Key(Shape.NAMES, "Tasks that come first if they are run at all.", "wait_for run_after"),
    "when": Key(
        Shape.NAMES, "Run only if `task.branch` was chosen, or on `task.failed`.", "if condition only"
    ),
    "join": Key(Shape.JOIN, "Whether one need that a branch did not skip is enough.", "trigger_rule"),
    "always": Key(Shape.FLAG, "Run although an earlier task failed.", "always_run"),
    "allow_failure": Key(
        Shape.FLAG,
        "A failure of this task stops nothing, and the run still succeeds.",
        "continue_on_error ignore_error ignore_errors soft_fail",
    ),
    "cleanup": Key(
        Shape.COMMAND,
        "A command that undoes the task once all that follows it has ended.",
        "teardown defer finally after_script",
    ),
    "branches": Key(Shape.NAMES, "Makes the task a decider: the last line it prints is one of these."),
    "foreach": Key(
        Shape.FOREACH,
        "One instance for each combination of variables, or for each map in a list.",
        "matrix for loop with_items strategy",
        needs_value=True,
    ),
    "params": Key(Shape.NAMES, "The only params that the task receives and is keyed on.", needs_value=True),
    "inputs": Key(
        Shape.NAMES,
        "Files, folders, globs and `!` exclusions that the task reads. Even `[]` makes it cacheable.",
        "sources srcs file_dep files",
        needs_value=True,
    ),
    "outputs": Key(
        Shape.NAMES, "Files, folders and globs that the task makes.", "generates targets outs artifacts"
    ),
    "writes": Key(Shape.NAMES, "Paths that the task edits in place."),
    "isolated": Key(Shape.FLAG, "Run in a private copy of the project; only outputs come back.", "sandbox"),
    "retries": Key(Shape.COUNT, "How many more attempts follow a failure.", "retry attempts max_retries"),
    "retry_delay": Key(Shape.DURATION, "The wait before the first retry, which then doubles.", "backoff"),
    "retry_on": Key(Shape.RETRY_ON, "The exit codes, and `timeout`, that are retried.", needs_value=True),
    "timeout": Key(Shape.TIME_LIMIT, "The longest that an attempt may take.", "timeout_minutes deadline"),
    "resources": Key(
        Shape.AMOUNTS,
        "What the task holds while it runs, such as `{cpu: 4, memory: 8GiB, gpu: 1}`.",
        "cpu cpus threads cores memory gpu pool",
    ),
    "cost": Key(Shape.DURATION, "The expected duration, used until there is history.", "duration estimate"),
    "phase": Key(Shape.TEXT, "The phase that the task belongs to.", "stage"),
    "interactive": Key(Shape.FLAG, "The task gets the terminal to itself.", "tty stdin"),
}
