"""Starts a program, or says plainly why it cannot be started."""

import errno
import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Final, NamedTuple

from longpole.core.errors import CommandFailed, TaskError
from longpole.core.units import format_size
from longpole.executors.command.argv import ALSO_PROGRAMS, Environment, direct_argv, shell_argv
from longpole.model.program import Command

# Standard input, output and error. None keeps the runner's own.
Streams = tuple[int | None, int | None, int | None]

# What ends when another command does.
SHORTAGES: Final = (errno.EMFILE, errno.ENFILE, errno.EAGAIN)

_NOT_FOUND: Final = 127
_NOT_EXECUTABLE: Final = 126
_USE_A_FILE: Final = "write it to a file and pass the file's name instead"


class Setting(NamedTuple):
    folder: str
    environment: Environment
    streams: Streams
    open_pipe: Callable[[], tuple[int, int]]


def start(command: Command, name: str, setting: Setting) -> int:
    """Returns the pid, which leads a new session; or only a new group, if the command needs the terminal.

    The caller reaps it. The only `OSError` is one of `SHORTAGES`.
    """
    folder, environment = setting.folder, setting.environment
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
        raise _explain(error, argv, folder, environment) from None
    except ValueError as error:
        for variable, value in environment.items():
            if b"\0" in value:
                raise TaskError(
                    f"variable '{os.fsdecode(variable)}' holds a NUL byte; {_USE_A_FILE}"
                ) from None
        raise TaskError(f"cannot start the command: {error}") from None


def start_helper(argv: Sequence[str], environment: Environment, streams: Streams) -> int:
    """Starts one of Longpole's own programs in a new session, which Ctrl-C at the terminal does not reach."""
    return _spawn(argv, Setting(os.curdir, environment, streams, os.pipe), True)


def _popen(argv: Sequence[str], setting: Setting, own_session: bool) -> int:
    import subprocess

    stdin, stdout, stderr = setting.streams
    process = subprocess.Popen(
        argv,
        cwd=setting.folder,
        env=setting.environment,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        close_fds=sys.platform
        != "linux",  # Elsewhere, another thread's new pipe is inheritable for a moment.
        start_new_session=own_session,
        process_group=None if own_session else 0,
    )
    process.returncode = 0  # The caller reaps it, so `subprocess` must not.
    return process.pid


def _fork_exec(argv: Sequence[str], setting: Setting, own_session: bool) -> int:
    """What `_popen` does, by the call that lies under `Popen`.

    That saves importing `subprocess`, and half of the runner's work for a command. `os.posix_spawn` is no
    substitute: it cannot change folder, some builds of Python cannot start a session with it, and every other
    thread waits while the program is loaded.
    """
    import _posixsubprocess

    folder, environment, streams, open_pipe = setting
    stdin, stdout, stderr = (-1 if stream is None else stream for stream in streams)
    report, report_end = open_pipe()  # The child says here why it could not load the program.
    try:
        try:
            pid = _posixsubprocess.fork_exec(
                argv, _candidates(argv[0], environment.get(b"PATH")),
                False, (),  # Inherited descriptors stay open, as under a shell.
                folder, list(map(b"=".join, environment.items())),
                stdin, -1, -1, stdout, -1, stderr, report, report_end,
                True,  # Restores the signals that Python ignores.
                own_session, -1 if own_session else 0,
                None, None, None, -1,  # The same groups, user and umask.
                None,  # type: ignore[arg-type]  # No Python code in the child.
                True,  # Allows vfork.
            )  # fmt: skip
        finally:
            os.close(report_end)
        if not (complaint := os.read(report, 256)):
            return pid
        while more := os.read(report, 256):
            complaint += more
    finally:
        os.close(report)
    os.waitpid(pid, 0)
    number = int(complaint.split(b":")[1], 16)
    raise OSError(number, os.strerror(number))


@lru_cache(maxsize=256)
def _candidates(program: str, search_path: bytes | None) -> tuple[bytes, ...]:
    """The child tries each in turn, so a program that an earlier task installed is never missed."""
    name = os.fsencode(program)
    if b"/" in name:
        return (name,)
    folders = (os.defpath.encode() if search_path is None else search_path).split(b":")
    return tuple(os.path.join(folder, name) for folder in dict.fromkeys(folders))


# The private call is used only where its arguments are known.
_spawn: Final = _fork_exec if sys.platform == "linux" and sys.version_info < (3, 14) else _popen


def _explain(error: OSError, argv: Sequence[str], folder: str, environment: Environment) -> TaskError:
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
    program = argv[0]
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
