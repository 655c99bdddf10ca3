"""The keys of a pipeline file. The loader and the JSON Schema both follow these tables."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Final, NamedTuple


class Form(Enum):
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
    form: Form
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
    "tasks": Key(Form.TASKS, "The tasks, by name.", "jobs steps targets rules recipes"),
    "params": Key(
        Form.VARIABLES,
        "Variables and their defaults. `longpole run NAME=VALUE` sets one.",
        "vars variables parameters args config",
    ),
    "default": Key(Form.NAMES, "The targets to run when none is given.", "default_tasks all"),
    "env": Key(Form.VARIABLES, "Environment variables for every task.", "environment"),
    "shell": Key(Form.TEXT, "The shell for every task, in place of bash."),
    "resources": Key(
        Form.CAPACITIES, "What tasks share: a count, or a list of named units, for each.", "pools locks"
    ),
    "phases": Key(Form.PHASES, "Each phase, with the phases that it waits for.", "stages"),
}

TASK_KEYS: Final[Mapping[str, Key]] = {
    "run": Key(
        Form.COMMAND,
        "A command or script. Without it, the task only groups its needs.",
        "cmd cmds command commands script action actions exec steps sh",
    ),
    "description": Key(Form.TEXT, "What the task is for.", "desc doc help summary name label"),
    "cwd": Key(
        Form.TEXT, "The folder to run in.", "dir directory workdir working_dir working_directory chdir"
    ),
    "env": Key(
        Form.SETTINGS,
        "Environment variables: text, `{from: TASK}` for its value or `{outputs: TASK}` for its paths.",
        "environment vars variables",
    ),
    "shell": Key(Form.TEXT, "The shell for this task, in place of bash.", "interpreter"),
    "needs": Key(
        Form.NAMES,
        "Tasks, or `task.branch`, that must come first. They are run too.",
        "deps dep depends depends_on dependson dependencies requires prerequisites task_dep",
    ),
    "after": Key(Form.NAMES, "Tasks that come first if they are run at all.", "wait_for run_after"),
    "when": Key(
        Form.NAMES, "Run only if `task.branch` was chosen, or on `task.failed`.", "if condition only"
    ),
    "join": Key(Form.JOIN, "Whether one need that a branch did not skip is enough.", "trigger_rule"),
    "always": Key(Form.FLAG, "Run although an earlier task failed.", "always_run"),
    "allow_failure": Key(
        Form.FLAG,
        "A failure of this task stops nothing, and the run still succeeds.",
        "continue_on_error ignore_error ignore_errors soft_fail",
    ),
    "cleanup": Key(
        Form.COMMAND,
        "A command that undoes the task once all that follows it has ended.",
        "teardown defer finally after_script",
    ),
    "branches": Key(Form.NAMES, "Makes the task a decider: the last line it prints is one of these."),
    "foreach": Key(
        Form.FOREACH,
        "One instance for each combination of variables, or for each map in a list.",
        "matrix for loop with_items strategy",
        needs_value=True,
    ),
    "params": Key(Form.NAMES, "The only params that the task receives and is keyed on.", needs_value=True),
    "inputs": Key(
        Form.NAMES,
        "Files, folders, globs and `!` exclusions that the task reads. Even `[]` makes it cacheable.",
        "sources srcs file_dep files",
        needs_value=True,
    ),
    "outputs": Key(
        Form.NAMES, "Files, folders and globs that the task makes.", "generates targets outs artifacts"
    ),
    "writes": Key(Form.NAMES, "Paths that the task edits in place."),
    "isolated": Key(Form.FLAG, "Run in a private copy of the project; only outputs come back.", "sandbox"),
    "retries": Key(Form.COUNT, "How many more attempts follow a failure.", "retry attempts max_retries"),
    "retry_delay": Key(Form.DURATION, "The wait before the first retry, which then doubles.", "backoff"),
    "retry_on": Key(Form.RETRY_ON, "The exit codes, and `timeout`, that are retried.", needs_value=True),
    "timeout": Key(Form.TIME_LIMIT, "The longest that an attempt may take.", "timeout_minutes deadline"),
    "resources": Key(
        Form.AMOUNTS,
        "What the task holds while it runs, such as `{cpu: 4, memory: 8GiB, gpu: 1}`.",
        "cpu cpus threads cores memory gpu pool",
    ),
    "cost": Key(Form.DURATION, "The expected duration, used until there is history.", "duration estimate"),
    "phase": Key(Form.TEXT, "The phase that the task belongs to.", "stage"),
    "interactive": Key(Form.FLAG, "The task gets the terminal to itself.", "tty stdin"),
}
