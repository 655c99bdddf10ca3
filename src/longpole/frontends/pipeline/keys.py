"""The keys of a pipeline file. The loader and the JSON Schema both follow these tables."""

from collections.abc import Mapping
from typing import Final, NamedTuple


class Key(NamedTuple):
    form: str  # How its value is read, and described in the schema.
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
    "tasks": Key("tasks", "The tasks, by name.", "jobs steps targets rules recipes"),
    "params": Key(
        "variables",
        "Variables and their defaults. `longpole run NAME=VALUE` sets one.",
        "vars variables parameters args config",
    ),
    "include": Key(
        "names",
        "Folders, or globs for them, whose longpole.yaml is added.",
        "includes packages workspaces import",
    ),
    "default": Key("names", "The targets to run when none is given.", "default_tasks all"),
    "env": Key("variables", "Environment variables for every task.", "environment"),
    "shell": Key("text", "The shell for every task, in place of bash."),
    "resources": Key(
        "capacities",
        "What tasks share: for each a count, named units, or a rate such as `10/s`.",
        "pools locks",
    ),
    "phases": Key("phases", "Each phase, with the phases that it waits for.", "stages"),
    "dotenv": Key("names", "Files of variables for every task.", "env_file envfile"),
    "secrets": Key("names", "Variables and params whose values are never shown, stored or keyed on."),
    "observe": Key("flag", "Whether to watch which files cacheable commands use. By default, true."),
    "ignore": Key("names", "Paths that no result depends on, although commands use them.", "exclude"),
    "ignore_env": Key("names", "Variables that no result depends on.", "passthroughenv"),
    "remote": Key("text", "A shared cache: a folder, or an s3://, gs:// or az:// address.", "remote_cache"),
}

TASK_KEYS: Final[Mapping[str, Key]] = {
    "run": Key(
        "command",
        "A command or script. Without it, the task only groups its needs.",
        "cmd cmds command commands script action actions exec steps sh",
    ),
    "description": Key("text", "What the task is for.", "desc doc help summary name label"),
    "cwd": Key("text", "The folder to run in.", "dir directory workdir working_dir working_directory chdir"),
    "env": Key(
        "settings",
        "Environment variables: text, `{from: TASK}` for its value or `{outputs: TASK}` for its paths.",
        "environment vars variables",
    ),
    "dotenv": Key("names", "Files of variables for this task.", "env_file envfile"),
    "shell": Key("text", "The shell for this task, in place of bash.", "interpreter"),
    "needs": Key(
        "names",
        "Tasks, or `task.branch`, that must come first. They are run too.",
        "deps dep depends depends_on dependson dependencies requires prerequisites task_dep",
    ),
    "after": Key("names", "Tasks that come first if they are run at all.", "wait_for run_after"),
    "when": Key("names", "Run only if `task.branch` was chosen, or on `task.failed`.", "if condition only"),
    "join": Key("join", "Whether one need that a branch did not skip is enough.", "trigger_rule"),
    "always": Key("flag", "Run although an earlier task failed.", "always_run"),
    "allow_failure": Key(
        "flag",
        "A failure of this task stops nothing, and the run still succeeds.",
        "continue_on_error ignore_error ignore_errors soft_fail",
    ),
    "cleanup": Key(
        "command",
        "A command that undoes the task once all that follows it has ended.",
        "teardown defer finally after_script",
    ),
    "branches": Key("names", "Makes the task a decider: the last line it prints is one of these."),
    "foreach": Key(
        "foreach",
        "One instance for each combination of variables, each row of a table, or each map in a list.",
        "matrix for loop with_items strategy",
        needs_value=True,
    ),
    "params": Key("names", "The only params that the task receives and is keyed on.", needs_value=True),
    "inputs": Key(
        "names",
        "Files, folders, globs and `!` exclusions that the task reads. Even `[]` makes it cacheable.",
        "sources srcs file_dep files",
        needs_value=True,
    ),
    "outputs": Key(
        "names", "Files, folders and globs that the task makes.", "generates targets outs artifacts"
    ),
    "cache": Key(
        "flag", "Whether its result may be reused. By default, if it has inputs.", "cached cacheable"
    ),
    "observe": Key("flag", "Whether to watch which files the command uses, if it is cacheable."),
    "incremental": Key(
        "flag", "Leave its earlier outputs in place, for a tool that updates them.", "precious"
    ),
    "writes": Key("names", "Paths that the task edits in place."),
    "isolated": Key("flag", "Run in a private copy of the project; only outputs come back.", "sandbox"),
    "retries": Key("count", "How many more attempts follow a failure.", "retry attempts max_retries"),
    "retry_delay": Key("duration", "The wait before the first retry, which then doubles.", "backoff"),
    "retry_on": Key("retry_on", "The exit codes, and `timeout`, that are retried.", needs_value=True),
    "timeout": Key("time_limit", "The longest that an attempt may take.", "timeout_minutes deadline"),
    "resources": Key(
        "amounts",
        "What the task holds while it runs, such as `{cpu: 4, memory: 8GiB, gpu: 1}`.",
        "cpu cpus threads cores memory gpu pool",
    ),
    "cost": Key("duration", "The expected duration, used until there is history.", "duration estimate"),
    "phase": Key("text", "The phase that the task belongs to.", "stage"),
    "ready": Key(
        "command",
        "Makes the task a service, which is live once this command succeeds.",
        "healthcheck readiness readiness_probe persistent service",
    ),
    "interactive": Key("flag", "The task gets the terminal to itself.", "tty stdin"),
}
