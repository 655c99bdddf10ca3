"""What loading a program involves besides its own file, and whether it can run traced."""

import os
import re
import struct
from collections.abc import Iterator
from stat import S_ISGID, S_ISUID
from typing import Final

from longpole.executors.command.observation import kernel

_MOST_INTERPRETERS: Final = 5  # The kernel's limit on scripts that run scripts.
_PT_INTERP: Final = 3
_ELF_64_LITTLE_ENDIAN: Final = b"\x7fELF\2\1"


def interpreters(path: bytes, thread: int) -> Iterator[bytes]:
    """Those of `#!` lines, and then the ELF loader. The kernel opens them itself, so no call names them."""
    for _ in range(_MOST_INTERPRETERS):
        try:
            with open(path, "rb", buffering=0) as file:
                start = file.read(4096)
        except OSError:
            return
        if not (named := _interpreter(start)):
            return
        path = named if named[:1] == b"/" else os.path.join(os.readlink(b"/proc/%d/cwd" % thread), named)
        yield os.path.normpath(path)
        if start[:2] != b"#!":
            return


def _interpreter(start: bytes) -> bytes:
    if start[:2] == b"#!":
        return b"".join(start[2:].partition(b"\n")[0].split()[:1])
    if start.startswith(_ELF_64_LITTLE_ENDIAN):
        table, size, count = struct.unpack_from("<32xQ14xHH", start)
        for entry in range(table, min(table + size * count, len(start) - size), size):
            kind, offset, length = struct.unpack_from("<I4xQ16xQ", start, entry)
            if kind == _PT_INTERP and offset + length <= len(start):
                return start[offset : offset + length].rstrip(b"\0")
    return b""


def gains_privileges(program: bytes, thread: int) -> bool:
    """Whether a program that was just loaded would have changed user or gained capabilities, if not traced."""
    status = os.stat(program)
    if status.st_mode & (S_ISUID | S_ISGID) and not os.statvfs(program).f_flag & os.ST_NOSUID:
        process = kernel.status_of(thread)
        if status.st_mode & S_ISUID and status.st_uid != int(process[b"Uid"].split()[1]):
            return True
        if status.st_mode & S_ISGID and status.st_gid != int(process[b"Gid"].split()[1]):
            return True
    try:
        return os.geteuid() != 0 and bool(os.getxattr(program, "security.capability"))
    except OSError:
        return False


def script_folder(thread: int) -> bytes | None:
    """For a Python that was just loaded, the folder of its script, which it lists in order to import from it."""
    arguments = iter(_fields(thread, "cmdline")[1:])
    folder = os.readlink(b"/proc/%d/cwd" % thread)
    for argument in arguments:
        if argument[:1] != b"-":
            return os.path.dirname(os.path.realpath(os.path.join(folder, argument)))
        option = argument[1:].lstrip(b"bBdEiIOPqRsSuvx")
        if option[:1] == b"m":  # A tool, such as pytest, which may list the folder to find its work.
            return None
        if option[:1] == b"c" or argument == b"-":
            break
        if option in (b"W", b"X"):
            next(arguments, None)
    return folder


def overwrites(thread: int) -> bool:
    """For `cp` or `install`: whether no option tells it to spare a file that exists."""
    sparing = rb"-[a-zA-Z]*[nuiC].*|--(no-clobber|update|interactive|compare).*"
    return not any(re.fullmatch(sparing, argument) for argument in _fields(thread, "cmdline")[1:])


def checks_for_leaks(thread: int) -> bool:
    """For a program with a sanitiser: whether it will trace its own threads as it exits."""
    settings = [entry for entry in _fields(thread, "environ") if entry.startswith((b"ASAN_OP", b"LSAN_OP"))]
    return not any(b"detect_leaks=0" in entry or b"detect_leaks=false" in entry for entry in settings)


def _fields(thread: int, name: str) -> list[bytes]:
    with open(f"/proc/{thread}/{name}", "rb") as file:
        return file.read().split(b"\0")[:-1]
