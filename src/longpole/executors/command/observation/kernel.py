"""ptrace, seccomp and reading another process's memory, through ctypes."""

import ctypes
import os
import struct
from typing import Final

from longpole.executors.command.observation.syscalls import Architecture, seccomp_filter

EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_SECCOMP, EVENT_STOP = 1, 2, 3, 4, 7, 128

_CONT, _SETOPTIONS, _GETEVENTMSG, _SEIZE, _LISTEN, _GET_SYSCALL_INFO = (
    7,
    0x4200,
    0x4201,
    0x4206,
    0x4208,
    0x420E,
)
_OPTIONS: Final = sum(
    1 << event for event in (EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_SECCOMP)
)
_EXITKILL: Final = 1 << 20
_PR_SET_NO_NEW_PRIVS, _PR_SET_PTRACER = 38, 0x59616D61
_SET_MODE_FILTER: Final = 1
_SPEC_ALLOW: Final = 4  # Without it, older kernels slow a filtered program down to guard against Spectre.
_PAGE: Final = 4096  # Or a divisor of the real size, which serves as well.
_USUAL_PATH_BYTES: Final = 256

# None of these calls blocks, so letting go of the GIL would only cost time.
_libc: Final = ctypes.PyDLL(None, use_errno=True)
_word: Final = ctypes.c_ulong
_ptrace: Final = _libc.ptrace
_process_vm_readv: Final = _libc.process_vm_readv

# The buffers are shared, since one thread does all the tracing.
_CALL: Final = struct.Struct(
    "4xI16xQ6Q"
)  # Of `struct ptrace_syscall_info`: architecture, number and arguments.
_call: Final = ctypes.create_string_buffer(_CALL.size)
_CALL_SIZE: Final = _word(_CALL.size)
_text: Final = ctypes.create_string_buffer(_PAGE + 1)
_here: Final = (_word * 2)(ctypes.addressof(_text), _PAGE)  # A `struct iovec`.
_there: Final = (_word * 2)()
_ONE: Final = _word(1)


def _checked(result: int) -> None:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))


def allow_tracer(pid: int) -> None:
    """Yama's usual setting lets only an ancestor attach. Without Yama this fails, and is not needed."""
    _libc.prctl(_PR_SET_PTRACER, _word(pid), None, None, None)


def install_filter(architecture: Architecture, skips_realpath: bool) -> None:
    """For the calling thread and all that it starts, for good."""
    code = seccomp_filter(architecture, skips_realpath)
    held = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(held))
    _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, _ONE, None, None, None))
    _checked(_libc.syscall(_word(architecture.seccomp), _word(_SET_MODE_FILTER), _word(_SPEC_ALLOW), program))


def seize(thread: int) -> None:
    _checked(_ptrace(_SEIZE, thread, None, _word(_OPTIONS)))


def kill_with_tracer(thread: int) -> None:
    """Its descendants inherit this."""
    _ptrace(_SETOPTIONS, thread, None, _word(_OPTIONS | _EXITKILL))


def resume(thread: int, signal: int = 0) -> None:
    """A thread that has been killed meanwhile is no error, here or below: its end is reported next."""
    _ptrace(_CONT, thread, None, _word(signal) if signal else None)


def leave_stopped(thread: int) -> None:
    """Until it gets SIGCONT, as if it were not traced."""
    _ptrace(_LISTEN, thread, None, None)


def other_thread(thread: int) -> int:
    """At a fork, the child. At an exec, the number that the thread had before. Zero if it was killed."""
    message = _word()
    _ptrace(_GETEVENTMSG, thread, None, ctypes.byref(message))
    return message.value


def stopped_call(thread: int) -> tuple[int, ...]:
    """The architecture, the call's number, and its six arguments."""
    if _ptrace(_GET_SYSCALL_INFO, thread, _CALL_SIZE, _call) < 0:
        _checked(-1)
    return _CALL.unpack_from(_call)


def status_of(thread: int) -> dict[bytes, bytes]:
    with open(f"/proc/{thread}/status", "rb") as file:
        return {name: value for name, _, value in (line.partition(b":") for line in file)}


def read_bytes(thread: int, address: int, size: int) -> bytes:
    _there[0] = address
    _there[1] = size
    if (count := _process_vm_readv(thread, _here, _ONE, _there, _ONE, None)) < 0:
        _checked(count)
    return _text[:count]  # type: ignore[return-value]


def read_string(thread: int, address: int) -> bytes:
    """No read crosses into another page, which need not be mapped."""
    start = b""
    while len(start) < _PAGE:  # The longest path.
        size = min(_PAGE - address % _PAGE, _USUAL_PATH_BYTES)
        text, end, _ = read_bytes(thread, address, size).partition(b"\0")
        if end:
            return start + text
        start += text
        address += size
    return start
