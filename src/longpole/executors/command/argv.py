"""Turns a command into a program and its arguments, leaving out the shell where that changes nothing.

Starting bash takes as long as a trivial command does, so this halves the time of a run of many.
"""

import os
import re
import shlex
from collections.abc import Mapping
from functools import cache
from typing import Final

from longpole.core.errors import TaskError
from longpole.model.spec import Command

Environment = Mapping[bytes, bytes]

_RESERVED: Final = frozenset(
    """. : alias bg bind break builtin caller case cd command compgen complete compopt continue coproc
    declare dirs disown do done elif else enable esac eval exec exit export fc fg fi for function getopts
    hash help history if in jobs kill let local logout mapfile popd printf pushd pwd read readarray
    readonly return select set shift shopt source suspend test then time times trap type typeset
    ulimit umask unalias unset until wait while""".split()  # noqa: SIM905
)
# These builtins do what the programs of the same name do, as long as they get no options.
ALSO_PROGRAMS: Final = frozenset({"echo", "false", "true"})

_LITERAL: Final = r"[\w@%+=:,./-]"
_PLAIN: Final = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./- ")
_OPERATORS: Final = frozenset("\n;&|<>()*")
# Bash gives some upper-case variables, such as IFS and RANDOM, values of its own.
_VARIABLE: Final = r"\$(?:([a-z][A-Za-z0-9_]*+)|\{([a-z][A-Za-z0-9_]*)\})"
_PIECE: Final = rf"""([ \t]+)|({_LITERAL}+)|'([^']*)'|"([^"\\`]*)"|{_VARIABLE}"""

_STRICT: Final = ["-e", "-o", "pipefail"]
# Without --norc, bash reads ~/.bashrc when it believes that sshd started it.
_SHELL_OPTIONS: Final = {
    "bash": ["--norc", *_STRICT],
    "zsh": _STRICT,
    "ksh": _STRICT,
    "sh": ["-e"],
    "dash": ["-e"],
    "ash": ["-e"],
}
_SCRIPT_OPTIONS: Final = {
    **dict.fromkeys(("node", "nodejs", "perl", "ruby", "Rscript", "julia", "lua"), "-e"),
    "php": "-r",
}
# These go on reading options after the script, up to this word. Lua takes the next word for a file to run.
_END_OF_OPTIONS: Final = {
    **dict.fromkeys(("node", "nodejs", "perl", "ruby", "julia", "php"), "--"),
    "lua": os.devnull,
}
_LONG_SCRIPT_OPTIONS: Final = ("--eval", "--command", "-Command")


def direct_argv(command: Command, environment: Environment) -> list[str] | None:
    """The words that bash would run as one program, or None if it might do anything else."""
    if command.shell is not None or b"BASH_ENV" in environment or b"PATH" not in environment:
        return None
    script = command.script.strip(" \t\n")
    if _PLAIN.issuperset(script):
        words: list[str] | None = script.split()
    else:  # Most scripts are settled without the cost of compiling a pattern.
        words = _expand(script, environment) if _OPERATORS.isdisjoint(script) else None
    if not words:
        return None
    program = words[0]
    if not program or program in _RESERVED or "=" in program or program[0] in "%[":
        return None
    if program in ALSO_PROGRAMS and any(word.startswith("-") or "\\" in word for word in words):
        return None
    return None if b"BASH_FUNC_%s%%%%" % os.fsencode(program) in environment else words


def _expand(script: str, environment: Environment) -> list[str] | None:
    """Words made of plain text, quotes and lower-case variables that are set."""

    def value(variable: re.Match[str]) -> str:
        return os.fsdecode(environment[variable[variable.lastindex or 0].encode()])

    words = [""]
    end = 0
    try:
        for piece in re.finditer(_PIECE, script):
            if piece.start() != end:
                return None
            end = piece.end()
            space, plain, single_quoted, double_quoted = piece.group(1, 2, 3, 4)
            if space:
                words.append("")
            elif plain or single_quoted is not None:
                words[-1] += plain or single_quoted
            elif double_quoted is not None:
                text, variables = re.subn(_VARIABLE, value, double_quoted)
                if variables != double_quoted.count("$"):
                    return None
                words[-1] += text
            elif (text := value(piece)) and _PLAIN.issuperset(text) and " " not in text:
                words[-1] += text
            else:
                return None
    except KeyError:
        return None
    return words if end == len(script) else None


def shell_argv(command: Command, name: str) -> list[str]:
    """The command under its shell. The task's name is `$0`, which shells put in their messages."""
    before, after = _shell(command.shell or "bash", os.environ.get("PATH", os.defpath))
    return [*before, command.script, *([name] if after is None else after), *command.args]


@cache
def _shell(typed: str, search_path: str) -> tuple[list[str], list[str] | None]:
    """The words before a script, and those between it and its arguments: None stands for `$0`."""
    try:
        words = shlex.split(typed)
    except ValueError as error:
        raise TaskError(f"cannot read the shell {typed!r}: {str(error).lower()}") from None
    if not words:
        raise TaskError("the shell is empty; name a program, such as zsh")
    names = [os.path.basename(word).rstrip("0123456789.") for word in words]  # As in perl5.36.
    is_shell = any(name in _SHELL_OPTIONS for name in names)
    if len(words) == 1:
        words += _SHELL_OPTIONS.get(names[0], [])
    if words[0] == "bash":  # A task that sets its own PATH should not lose the default shell.
        places = (os.path.join(folder, "bash") for folder in [*search_path.split(os.pathsep), "/bin"])
        words[0] = next((path for path in places if os.path.isabs(path) and os.access(path, os.X_OK)), "bash")
    last = words[-1]
    short_option = last[-1] if last.startswith("-") and last[1:].isalpha() else ""
    if short_option != "c" and (
        is_shell or (short_option not in ("e", "E", "r") and last not in _LONG_SCRIPT_OPTIONS)
    ):
        words.append(next((_SCRIPT_OPTIONS[name] for name in names if name in _SCRIPT_OPTIONS), "-c"))
    return words, None if is_shell else [_END_OF_OPTIONS[name] for name in names if name in _END_OF_OPTIONS][
        :1
    ]
