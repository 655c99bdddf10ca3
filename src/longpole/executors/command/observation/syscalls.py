"""The system calls that stop for the supervisor, and the seccomp filter that picks them out."""

import struct
from typing import Final, NamedTuple


class Architecture(NamedTuple):
    column: int  # In `NUMBERS`.
    audit: int  # Its AUDIT_ARCH constant.
    seccomp: int  # The number of that call, for which the C library has no function.


ARCHITECTURES: Final = {
    "x86_64": Architecture(0, 0xC000003E, 317),
    "aarch64": Architecture(1, 0xC00000B7, 277),
}

# A traced Longpole talks to the supervisor by asking about paths under this. The number is the format of reports.
INNER_REQUESTS: Final = b"/proc/longpole/1/"

# On x86-64 and on arm64, which lacks the older forms.
NUMBERS: Final[dict[str, tuple[int, int | None]]] = {
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "stat": (4, None),
    "lstat": (6, None),
    "newfstatat": (262, 79),
    "statx": (332, 291),
    "access": (21, None),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "chdir": (80, 49),
    "execve": (59, 221),
    "execveat": (322, 281),
    "getdents": (78, None),
    "getdents64": (217, 61),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "link": (86, None),
    "linkat": (265, 37),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "rmdir": (84, None),
    "truncate": (76, 45),
    "chmod": (90, None),
    "fchmodat": (268, 53),
    "utimensat": (280, 88),
    "connect": (42, 203),
    "sendto": (44, 206),
    "ptrace": (101, 117),
    "clone": (56, 220),
    "io_uring_setup": (425, 425),
    "chroot": (161, 51),
    "pivot_root": (155, 41),
    "mount": (165, 40),
    "setns": (308, 268),
    "open_by_handle_at": (304, 265),
}

# Classic BPF, over a `struct seccomp_data`.
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_STOP: Final = (_RETURN, 0, 0, 0x7FF00000)
_ALLOW: Final = (_RETURN, 0, 0, 0x7FFF0000)
_FIRST_X32_NUMBER: Final = 0x40000000
_AT_EMPTY_PATH: Final = 0x1000
_CLONE_UNTRACED: Final = 0x800000
_REALPATH_BUFFER: Final = 1023  # The size that glibc's `realpath` passes to `readlink`.

# Calls that stop only for some values of an argument: its position, a test, and the verdict either way.
_CONDITIONS: Final = {
    "newfstatat": (3, _IF_ANY_BIT, _AT_EMPTY_PATH, _ALLOW, _STOP),  # With that flag it is `fstat`.
    "statx": (2, _IF_ANY_BIT, _AT_EMPTY_PATH, _ALLOW, _STOP),
    "sendto": (5, _IF_EQUAL, 0, _ALLOW, _STOP),  # With no address, the socket was connected before.
    "clone": (0, _IF_ANY_BIT, _CLONE_UNTRACED, _STOP, _ALLOW),
}
_UNLESS_REALPATH: Final = {
    "readlink": (2, _IF_EQUAL, _REALPATH_BUFFER, _ALLOW, _STOP),
    "readlinkat": (3, _IF_EQUAL, _REALPATH_BUFFER, _ALLOW, _STOP),
}


def numbers(architecture: Architecture) -> dict[str, int]:
    return {name: number for name, row in NUMBERS.items() if (number := row[architecture.column]) is not None}


def seccomp_filter(architecture: Architecture, skips_realpath: bool) -> bytes:
    """Every call of a 32-bit program stops, since its numbers mean other things."""
    conditions = _CONDITIONS | (_UNLESS_REALPATH if skips_realpath else {})
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE_AT),
        (_IF_EQUAL, 1, 0, architecture.audit),
        _STOP,
        (_LOAD, 0, 0, _NUMBER_AT),
        (_IF_AT_LEAST, 0, 1, _FIRST_X32_NUMBER),
        _STOP,
    ]
    for name, number in numbers(architecture).items():
        verdict = [_STOP]
        if name in conditions:
            position, test, operand, if_so, if_not = conditions[name]
            verdict = [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * position), (test, 0, 1, operand), if_so, if_not]
        program += [(_IF_EQUAL, 0, len(verdict), number), *verdict]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in [*program, _ALLOW])
