"""Starts a program, or says plainly why it cannot be started."""

import errno
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Final, NamedTuple

from longpole.core.errors import CommandFailed, TaskError
from longpole.core.units import format_size
from longpole.executors.command.argv import ALSO_PROGRAMS, Environment, direct_argv, shell_argv
from longpole.model.spec import Command

# Standard input, output and error. None keeps the runner's own.
Streams = tuple[int | None, int | None, int | None]

# What ends when another command does.
SHORTAGES: Final = (errno.EMFILE, errno.ENFILE, errno.EAGAIN)

_NOT_FOUND: Final = 127
_NOT_EXECUTABLE: Final = 126
_USE_A_FILE: Final = "write it to a file and pass the file's name instead"


# Calls a function that starts a process, on whichever thread the process is to descend from.
Starter = Callable[[Callable[[], int]], int]


def start_here(function: Callable[[], int]) -> int:
    return function()


class Setting(NamedTuple):
    folder: str
    environment: Environment
    streams: Streams
    starter: Starter = start_here


def start(command: Command, name: str, setting: Setting) -> int:
    """Returns the pid, which leads a new session; or only a new group, if the command needs the terminal.

    The caller reaps it. The only `OSError` is one of `SHORTAGES`.
    """
    environment = setting.environment
    own_session = not command.interactive
    argv: Sequence[str] = ()
    try:
        if argv := direct_argv(command, environment) or ():
            try:
                return _spawn(argv, setting, own_session)
            except OSError as error:
                # Bash runs a script that has no #! line itself, and has its builtins whatever PATH holds.
                if error.errno != errno.ENOEXEC and argv[0] not in ALSO_PROGRAMS:
                    raise
        argv = shell_argv(command, name)
        return _spawn(argv, setting, own_session)
    except OSError as error:
        if error.errno in SHORTAGES:
            raise
        raise _explain(error, argv, setting) from None
    except ValueError as error:
        for variable, value in environment.items():
            if b"\0" in value:
                raise TaskError(
                    f"variable '{os.fsdecode(variable)}' holds a NUL byte; {_USE_A_FILE}"
                ) from None
        raise TaskError(f"cannot start the command: {error}") from None


def start_helper(argv: Sequence[str], environment: Environment, streams: Streams) -> int:
    """Starts one of Longpole's own programs in a new session, which Ctrl-C at the terminal does not reach."""
    return _spawn(argv, Setting(os.curdir, environment, streams), True)


def _spawn(argv: Sequence[str], setting: Setting, own_session: bool) -> int:
    program = _find_program(argv[0], setting)
    return setting.starter(lambda: _popen(program, argv, setting, own_session))


def _popen(program: str, argv: Sequence[str], setting: Setting, own_session: bool) -> int:
    stdin, stdout, stderr = setting.streams
    process = subprocess.Popen(
        argv,
        executable=program,
        cwd=setting.folder,
        env=setting.environment,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        # Outside Linux, another thread's new pipe is inheritable for a moment.
        close_fds=sys.platform != "linux",
        start_new_session=own_session,
        process_group=None if own_session else 0,
    )
    process.returncode = 0  # The caller reaps it, so `subprocess` must not.
    return process.pid


def _find_program(name: str, setting: Setting) -> str:
    """As bash finds it. `subprocess` would go on to the next on PATH if the first could not be loaded."""
    if "/" in name:
        return name
    search_path, home = (
        setting.environment.get(b"PATH", os.defpath.encode()),
        setting.environment.get(b"HOME"),
    )
    for folder in _search_folders(search_path, home, setting.folder):
        if os.access(path := folder + name, os.X_OK) and os.path.isfile(path):
            return path
    return name


@lru_cache(maxsize=64)
def _search_folders(search_path: bytes, home: bytes | None, cwd: str) -> list[str]:
    """Each is absolute and ends in a slash. Their contents are not cached, since tasks install programs."""
    folders = (
        home + folder[1:] if home and folder.partition(b"/")[0] == b"~" else os.path.expanduser(folder)
        for folder in dict.fromkeys(search_path.split(b":"))
    )
    return [os.path.join(cwd, os.fsdecode(folder), "") for folder in folders]


def _explain(error: OSError, argv: Sequence[str], setting: Setting) -> TaskError:
    folder, environment = setting.folder, setting.environment
    if not os.path.isdir(folder):
        problem = "is not a folder" if os.path.exists(folder) else "does not exist"
        return TaskError(f"cwd '{folder}' {problem}")
    if not os.access(folder, os.X_OK):
        return TaskError(f"cwd '{folder}' cannot be entered: permission denied")
    if error.errno == errno.E2BIG:
        sizes = {f"variable '{os.fsdecode(name)}'": len(value) for name, value in environment.items()}
        sizes["the command"] = sum(map(len, argv))
        largest = max(sizes, key=sizes.__getitem__)
        size = format_size(sizes[largest])
        return TaskError(f"{largest} is too large to pass to a program ({size}); {_USE_A_FILE}")
    program = _find_program(argv[0], setting)
    path = os.path.join(folder, program) if "/" in program else None
    if error.errno in (errno.ENOENT, errno.ENOTDIR):
        if path and os.path.exists(path):
            message = f"the interpreter on the #! line of '{program}' was not found"
            return CommandFailed(f"{message}; check that line, and that it does not end in CRLF", _NOT_FOUND)
        return CommandFailed(f"program '{program}' was not found{'' if path else ' on PATH'}", _NOT_FOUND)
    if error.errno == errno.EACCES and path:
        problem = "is a folder, not a program" if os.path.isdir(path) else "is not executable; try chmod +x"
        return CommandFailed(f"'{program}' {problem}", _NOT_EXECUTABLE)
    return CommandFailed(f"cannot run '{program}': {os.strerror(error.errno or 0).lower()}", _NOT_EXECUTABLE)


def failure(status: int) -> CommandFailed:
    """For a wait status other than zero."""
    code = os.waitstatus_to_exitcode(status)
    if code > 0:
        return CommandFailed(f"exited with code {code}", code)
    names = {known.value: known.name for known in signal.Signals}
    return CommandFailed(f"was killed by {names.get(-code, f'signal {-code}')}", 128 - code)
