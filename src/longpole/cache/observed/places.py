"""Where a path lies: how to spell it so that it can be shared, and whether it can matter to a result at all.

A *local* path is from the project's root if it is inside, and otherwise absolute. A *portable* one is also from
the root if it is nearby, and from `~` if it is elsewhere in the home folder.
"""

import os
import re
from functools import cached_property, lru_cache
from typing import Final

from longpole.files.tree import BOOKKEEPING

SHELLS: Final = frozenset({"sh", "bash", "dash", "ash", "zsh", "ksh"})
SYSTEM_PROGRAMS: Final = frozenset({"/bin", "/sbin", "/usr/bin", "/usr/sbin"})

# What tools keep for themselves, wherever it is.
_TOOLS_OWN: Final = BOOKKEEPING | {
    ".longpole", ".DS_Store", ".coverage", ".eslintcache", ".stylelintcache", ".turbo", ".parcel-cache",
    ".sass-cache", ".ccache", ".dmypy.json", ".pytype", ".benchmarks",
}  # fmt: skip
_UPKEEP: Final = (
    "/etc/", "/run/", "/var/run/", "/var/cache/", "/proc/", "/sys/", "/dev/",
    "/usr/lib/locale/", "/usr/share/locale/", "/usr/share/locale-langpack/", "/usr/share/i18n/",
    "/usr/share/zoneinfo/", "/usr/share/terminfo/", "/usr/lib/terminfo/", "/lib/terminfo/",
    "/usr/lib/ssl/", "/usr/share/ca-certificates/",
)  # fmt: skip
_DATA_AMONG_UPKEEP: Final = ("/run/media/", "/dev/shm/")
_HOME_UPKEEP: Final = (".cache", ".npm/_cacache", ".npm/_logs", ".terminfo", "Library/Caches")
_PACKAGES_AMONG_CACHES: Final = "/pypoetry/virtualenvs/"
_LIBRARY_FOLDER: Final = r"(?:/usr)?/lib(?:32|64|x32)?(?:/[^/]+-linux-[^/]+)?"
# The loader also tries a folder for each feature of the CPU.
_SYSTEM_LIBRARY: Final = (
    rf"{_LIBRARY_FOLDER}(?:/(?:glibc-hwcaps|gconv|tls|haswell|x86_64|aarch64)\b.*|/[^/]+\.so\b[^/]*)"
)


class Places:
    def __init__(self, root: str, state_folder: str) -> None:
        self.root = root
        self.real_root = os.path.realpath(root)
        self._roots = tuple(dict.fromkeys(os.path.join(each, "") for each in (root, self.real_root)))
        self._state_folders = (
            os.path.join(state_folder, ""),
            os.path.join(os.path.realpath(state_folder), ""),
        )
        self.home = os.path.normpath(os.path.expanduser("~"))
        self._home_prefix = self.home + "/"  # Nothing starts with it if the home folder is `/`.
        self.temporary = frozenset({"/tmp", "/var/tmp", os.path.normpath(os.environ.get("TMPDIR") or "/tmp")})
        caches = [os.path.join(self.home, folder, "") for folder in _HOME_UPKEEP]
        self._caches = (*caches, os.path.join(os.environ.get("XDG_CACHE_HOME") or caches[0], ""))

    def local(self, absolute: str) -> str:
        for root in self._roots:
            if (absolute + "/").startswith(root):
                return absolute[len(root) :] or "."
        return absolute

    def absolute(self, local: str) -> str:
        return local if local[0] == "/" else self.root if local == "." else self._roots[0] + local

    def portable(self, local: str) -> str:
        if local[0] != "/":
            return "./" + local if local[0] == "~" else local
        if self._neighbourhood and local.startswith(self._neighbourhood):
            return os.path.relpath(local, self.real_root)
        return "~" + local[len(self.home) :] if (local + "/").startswith(self._home_prefix) else local

    def from_portable(self, portable: str) -> str:
        if portable[0] == "~":
            return self.local(self.home + portable[1:])
        if portable.startswith(("./", "..")):
            return self.local(os.path.normpath(os.path.join(self.real_root, portable)))
        return portable

    def portable_text(self, text: str) -> str:
        """Text, such as a variable's value, with no mention of where the project and the home folder are."""
        for folder, name in ((self.root, "\0root"), (self.real_root, "\0root"), (self.home, "\0home")):
            if folder in text and folder != "/":
                text = re.sub(rf"(?<![\w.-]){re.escape(folder)}(?![\w.-])", name, text)
        return text

    def never_counts(self, local: str) -> bool:
        """Tools' caches, Longpole's state, and what changes with routine upkeep of the machine."""
        folder = self.absolute(local) + "/"
        if folder.startswith(self._state_folders) or "/node_modules/.cache/" in folder:
            return True
        if not _TOOLS_OWN.isdisjoint(local.split("/")):
            return True
        if local[0] != "/":
            return False
        if folder.startswith(self._caches):
            return _PACKAGES_AMONG_CACHES not in folder
        if folder.startswith(_UPKEEP):
            return not folder.startswith(_DATA_AMONG_UPKEEP)
        return is_system_shell(local) or is_system_library(local)

    def is_crowded(self, folder: str) -> bool:
        """Whether unrelated things keep appearing in it, so that its listing says nothing about a task."""
        return (
            folder in SYSTEM_PROGRAMS
            or folder in self.temporary
            or bool(re.fullmatch(_LIBRARY_FOLDER, folder))
        )

    @cached_property
    def enclosing(self) -> frozenset[str]:
        """The project's folder, the home folder, and those that hold them."""
        return frozenset(
            {".", "/", *(folder for each in (*self._roots, self._home_prefix) for folder in parents(each))}
        )

    @cached_property
    def incidental(self) -> frozenset[str]:
        """Folders that shells and tools ask about only because a bookkeeping variable names them."""
        named = [os.environ.get(name, "") for name in ("OLDPWD", "VIRTUAL_ENV", "XDG_RUNTIME_DIR")]
        folders = (
            self.local(os.path.normpath(each)) for each in (*named, *self.temporary) if each[:1] == "/"
        )
        return frozenset(each for folder in folders for each in (folder, *parents(folder)) if each[0] == "/")

    def is_tool_state(self, local: str) -> bool:
        """For a file that a task opened to both read and write, such as cargo's record of when it last ran."""
        return local.startswith(self._home_prefix + ".")

    @cached_property
    def _neighbourhood(self) -> str:
        """The outermost folder around the project that is not common ground. Another checkout has its own."""
        folder, outermost = os.path.dirname(self.real_root), ""
        while folder not in self.temporary and not self._home_prefix.startswith(os.path.join(folder, "")):
            if os.path.dirname(folder) == "/":
                break
            folder, outermost = os.path.dirname(folder), folder + "/"
        return outermost


def is_system_shell(path: str) -> bool:
    folder, _, name = path.rpartition("/")
    return name in SHELLS and folder in SYSTEM_PROGRAMS


@lru_cache(maxsize=4096)
def is_system_library(path: str) -> bool:
    return path.startswith(("/lib", "/usr/lib")) and re.fullmatch(_SYSTEM_LIBRARY, path) is not None


def parents(local: str) -> list[str]:
    """The folders that hold a path, innermost first, short of the root of the project or of the disk."""
    found = []
    while local := local.rpartition("/")[0]:
        found.append(local)
    return found


def split(local: str) -> tuple[str, str]:
    folder, slash, name = local.rpartition("/")
    return folder or slash or ".", name


def join(folder: str, name: str) -> str:
    return name if folder == "." else f"/{name}" if folder == "/" else f"{folder}/{name}"
