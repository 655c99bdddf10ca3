"""What each stopped call means for a command's log."""

import os
from collections.abc import Callable
from typing import Final

from longpole.executors.command.observation import kernel, programs
from longpole.executors.command.observation.kernel import read_bytes, read_string
from longpole.executors.command.observation.log import Log
from longpole.executors.command.observation.syscalls import INNER_REQUESTS

_AT_FDCWD: Final = -100 & 0xFFFFFFFF
_RENAME_EXCHANGE: Final = 2
_AF_UNIX, _AF_INET, _AF_INET6 = 1, 2, 10
# The C library asks these about users and hosts, in nearly every program.
_NAME_SERVICES: Final = (b"/var/run/nscd/", b"/run/nscd/", b"/run/systemd/userdb/", b"/var/lib/sss/")
_LEAK_CHECKERS: Final = (b"libasan.so", b"liblsan.so")
# These examine their target, and then write it whether or not it is there.
_COPIERS: Final = (b"/cp", b"/install")
# No result depends on these. Every program tries some twenty paths for its locale.
_UNNOTED: Final = (b"/proc/", b"/sys/", b"/dev/", b"/usr/lib/locale/", b"/usr/share/locale/")
_LEAD_TO_FILES: Final = (b"/proc/self/cwd/", b"/proc/self/root/", b"/proc/self/fd/")
# libuv, which is in node and cmake, sets up a ring of this size only to batch its `epoll_ctl` calls.
_LIBUV_RING_ENTRIES: Final = 256


class Unobservable(Exception):
    """The command would not do the same if it stayed traced. The message says what it does."""


class InnerRequest(Exception):
    """The path is a message from a Longpole inside the command. The arguments are its parts."""


class TracedProgram:
    """A program that is running for a command. Its threads and forks share this, until they load another."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self.program = b""
        self.script_folder: bytes | None = None
        self.linking = True  # It has opened nothing but shared libraries yet.
        self.loading: dict[int, bytes] = {}  # What each thread last asked to execute.
        self._first_to_examine: set[bytes] = set()  # Kept only for `_COPIERS`.

    @property
    def name(self) -> str:
        return os.fsdecode(os.path.basename(self.program))

    def note_loading(self, thread: int) -> None:
        self.program = self.program or os.readlink(b"/proc/%d/exe" % thread)
        for path in (self.program, *programs.interpreters(self.program, thread)):
            self.log.use(path, self.log.executed)
            if programs.gains_privileges(path, thread):
                raise Unobservable(f"'{self.name}' needs privileges (it is setuid, or has capabilities)")
            if os.path.basename(path).startswith((b"python", b"pypy")):
                self.script_folder = programs.script_folder(thread)

    def path(self, thread: int, folder: int, address: int) -> bytes | None:
        """The absolute path that a call names, from the descriptor of a folder. None if it is not noted."""
        if not address or not (path := read_string(thread, address)):
            return None
        if path[:1] != b"/":
            folder &= 0xFFFFFFFF
            place = b"/proc/%d/cwd" % thread if folder == _AT_FDCWD else b"/proc/%d/fd/%d" % (thread, folder)
            path = os.readlink(place) + b"/" + path
        if path.startswith(_UNNOTED) and not path.startswith(b"/dev/shm/"):
            if path.startswith(INNER_REQUESTS):
                raise InnerRequest(*path[len(INNER_REQUESTS) :].split(b"/"))
            if not path.startswith(_LEAD_TO_FILES):
                return None
            path = os.path.realpath(path.replace(b"self", b"%d" % thread, 1))
        if b"/." in path or b"//" in path or path[-1] == 47:
            path = _tidied(path)
        if path[:1] != b"/":  # The descriptor was a pipe's or a socket's.
            return None
        return self.log.through_own_links(path) if self.log.links else path

    def open(self, thread: int, folder: int, address: int, flags: int) -> None:
        if (path := self.path(thread, folder, address)) is None:
            return
        log = self.log
        if self.linking:
            self._note_library(thread, path)
        if flags & (os.O_PATH | os.O_DIRECTORY):  # O_TMPFILE includes the latter.
            self._note_examined(path)
        elif not flags & (os.O_ACCMODE | os.O_CREAT):
            log.use(path, log.read)
        elif flags & os.O_CREAT and flags & os.O_EXCL:
            if log.create(path) and path in self._first_to_examine and programs.overwrites(thread):
                log.examined.discard(path)
        else:
            if flags & os.O_ACCMODE != os.O_WRONLY and not flags & os.O_TRUNC:
                log.use(path, log.read)
            log.write(path, creates=bool(flags & os.O_CREAT), truncates=bool(flags & os.O_TRUNC))

    def examine(self, thread: int, folder: int, address: int) -> None:
        if path := self.path(thread, folder, address):
            self._note_examined(path)

    def execute(self, thread: int, folder: int, address: int) -> None:
        self.loading.pop(thread, None)
        if path := self.path(thread, folder, address):
            self.loading[thread] = path
            self.log.use(path, self.log.examined)

    def list_folder(self, thread: int, descriptor: int) -> None:
        log, folder = self.log, os.readlink(b"/proc/%d/fd/%d" % (thread, descriptor & 0xFFFFFFFF))
        if not (folder + b"/").startswith(_UNNOTED) or folder.startswith(b"/dev/shm/"):
            log.list_folder(folder, log.script_folders if folder == self.script_folder else log.listed)

    def create(self, thread: int, folder: int, address: int) -> None:
        if path := self.path(thread, folder, address):
            self.log.create(path)

    def symlink(self, thread: int, folder: int, address: int) -> None:
        if (path := self.path(thread, folder, address)) and self.log.create(path):
            self.log.links.add(path)

    def link(self, thread: int, folder: int, address: int, new_folder: int, new_address: int) -> None:
        if path := self.path(thread, folder, address):
            self.log.use(path, self.log.read)
        self.create(thread, new_folder, new_address)

    def rename(
        self, thread: int, folder: int, address: int, new_folder: int, new_address: int, flags: int = 0
    ) -> None:
        source, target = self.path(thread, folder, address), self.path(thread, new_folder, new_address)
        if source and target and source != target:
            self.log.move(source, target)
            if flags & _RENAME_EXCHANGE:
                self.log.write(source, creates=True, truncates=True)

    def remove(self, thread: int, folder: int, address: int) -> None:
        if path := self.path(thread, folder, address):
            self.log.remove(path)

    def edit(self, thread: int, folder: int, address: int) -> None:
        if path := self.path(thread, folder, address):
            self.log.write(path, creates=False, truncates=False)

    def connect(self, thread: int, address: int, size: int) -> None:
        if self.log.connected:
            return
        peer = read_bytes(thread, address, min(size & 0xFFFFFFFF, 110))
        family = int.from_bytes(peer[:2], "little")
        if family == _AF_UNIX:
            path = peer[2:].partition(b"\0")[0]
            is_missing = path[:1] == b"/" and not os.path.exists(path)
            self.log.connected = not (is_missing or path.startswith(_NAME_SERVICES))
        else:
            self.log.connected = family in (_AF_INET, _AF_INET6)

    def set_up_ring(self, thread: int, entries: int) -> None:
        if entries & 0xFFFFFFFF == _LIBUV_RING_ENTRIES:
            with open(b"/proc/%d/maps" % thread, "rb") as file:
                mapped = file.read()
            if any(name in mapped for name in (b"/libuv", b"/node\n", b"/libnode", b"/cmake\n")):
                return
        self.lose_sight("uses io_uring")

    def lose_sight(self, what_it_does: str) -> None:
        self.log.unseen = self.log.unseen or f"'{self.name}' {what_it_does}"

    def refuse(self) -> None:
        raise Unobservable(f"'{self.name}' needs ptrace, as a debugger or a sanitiser does")

    def _note_examined(self, path: bytes) -> None:
        if self.program.endswith(_COPIERS) and path not in self.log.examined:
            self._first_to_examine.add(path)
        self.log.use(path, self.log.examined)

    def _note_library(self, thread: int, path: bytes) -> None:
        """A leak check comes last, when the program has done too much to be started again. This comes first."""
        name = path.rpartition(b"/")[2]
        self.linking = b".so" in name
        if name.startswith(_LEAK_CHECKERS) and programs.checks_for_leaks(thread):
            self.refuse()


def _tidied(path: bytes) -> bytes:
    """Without `.` and `..`. After a link, `..` leads to the folder above its target."""
    before, up, after = (path + b"/").rpartition(b"/../")
    if up:
        plain = os.path.normpath(before + up)
        try:
            is_plain = os.path.samestat(os.stat(before + up), os.stat(plain))
        except OSError:
            is_plain = True
        path = (plain if is_plain else os.path.realpath(before + up)) + b"/" + after
    return b"/" + os.path.normpath(path).lstrip(b"/")


def _open_how(process: TracedProgram, thread: int, folder: int, address: int, how: int) -> None:
    process.open(thread, folder, address, int.from_bytes(kernel.read_bytes(thread, how, 8), "little"))


_HERE: Final = _AT_FDCWD
Handler = Callable[[TracedProgram, int, tuple[int, ...]], None]

# Each takes the process, the thread and the call's arguments.
_HANDLERS: Final[dict[str, Handler]] = {
    "open": lambda p, t, a: p.open(t, _HERE, a[0], a[1]),
    "creat": lambda p, t, a: p.open(t, _HERE, a[0], os.O_WRONLY | os.O_CREAT | os.O_TRUNC),
    "openat": lambda p, t, a: p.open(t, a[0], a[1], a[2]),
    "openat2": lambda p, t, a: _open_how(p, t, *a[:3]),
    "stat lstat access readlink chdir": lambda p, t, a: p.examine(t, _HERE, a[0]),
    "newfstatat statx faccessat faccessat2 readlinkat": lambda p, t, a: p.examine(t, a[0], a[1]),
    "execve": lambda p, t, a: p.execute(t, _HERE, a[0]),
    "execveat": lambda p, t, a: p.execute(t, a[0], a[1]),
    "getdents getdents64": lambda p, t, a: p.list_folder(t, a[0]),
    "mkdir mknod": lambda p, t, a: p.create(t, _HERE, a[0]),
    "mkdirat mknodat": lambda p, t, a: p.create(t, a[0], a[1]),
    "symlink": lambda p, t, a: p.symlink(t, _HERE, a[1]),
    "symlinkat": lambda p, t, a: p.symlink(t, a[1], a[2]),
    "link": lambda p, t, a: p.link(t, _HERE, a[0], _HERE, a[1]),
    "linkat": lambda p, t, a: p.link(t, *a[:4]),
    "rename": lambda p, t, a: p.rename(t, _HERE, a[0], _HERE, a[1]),
    "renameat": lambda p, t, a: p.rename(t, *a[:4]),
    "renameat2": lambda p, t, a: p.rename(t, *a[:5]),
    "unlink rmdir": lambda p, t, a: p.remove(t, _HERE, a[0]),
    "unlinkat": lambda p, t, a: p.remove(t, a[0], a[1]),
    "truncate chmod": lambda p, t, a: p.edit(t, _HERE, a[0]),
    "fchmodat utimensat": lambda p, t, a: p.edit(t, a[0], a[1]),
    "connect": lambda p, t, a: p.connect(t, a[1], a[2]),
    "sendto": lambda p, t, a: p.connect(t, a[4], a[5]),
    "ptrace clone": lambda p, t, a: p.refuse(),
    "io_uring_setup": lambda p, t, a: p.set_up_ring(t, a[0]),
    "chroot pivot_root mount setns": lambda p, t, a: p.lose_sight(
        "changes what its paths mean, as a container does"
    ),
    "open_by_handle_at": lambda p, t, a: p.lose_sight("opens files without naming them"),
}
HANDLERS: Final = {name: handler for names, handler in _HANDLERS.items() for name in names.split()}
