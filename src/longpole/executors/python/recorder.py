"""Gathers what one Python call used, and traces the modules among that back to files."""

import ast
import os
import sys
from collections import ChainMap
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.util import resolve_name
from time import time_ns
from types import CodeType, FrameType, ModuleType
from typing import Any, Final

from longpole.executors.python.libraries import (
    identifying_files,
    is_project_file,
    is_project_module,
    places_of,
)
from longpole.model.accesses import Accesses, Fingerprint, fingerprint
from longpole.model.functions import LOADED_AT

_INPUTS: Final = ("read", "examined", "listed")
_stat: Final = os.stat  # As it is before it is wrapped.

# What each module used as it was imported, if that was during an observed call.
IMPORTS: Final[dict[str, "Recorder"]] = {}
# What each memoising helper has used in any observed call.
_MEMOISED: Final[dict[CodeType, "Recorder"]] = {}
_LONGEST_NAME: Final = 1024


class Recorder:
    def __init__(self, root: str, memoisers: Iterable[CodeType] = ()) -> None:
        self.root = root
        self.began = time_ns()
        self.is_open = True  # Threads and coroutines that a call starts may outlive it.
        # By the fields of `Accesses`.
        self.paths: dict[str, set[str]] = {
            kind: set() for kind in (*_INPUTS, "replaced", "edited", "removed")
        }
        self.found: dict[str, Fingerprint | None] = {}
        self.modules: set[str] = set()  # Those that it asked for, whether or not they exist.
        self.variables: dict[str, str | None] = {}
        self.own_variables: set[str] = set()
        self.listed_variables = False
        self._memoised = {code: _MEMOISED.setdefault(code, Recorder(root)) for code in memoisers}

    def add(self, kind: str, path: Any) -> None:
        """Anything but a path, such as a descriptor, is passed over. So is reading what the call made."""
        if not isinstance(path, str | bytes | os.PathLike) or not (name := os.fsdecode(path)) or "\0" in name:
            return
        name = name if name[0] == os.sep else os.path.join(os.getcwd(), name)
        if kind not in _INPUTS or name not in self.paths["replaced"]:
            self.paths[kind].add(name)
        if name not in self.found:
            self.found[name] = fingerprint_of(name)
        for shared in self._running_memoisers():
            shared.found.pop(name, None)
            shared.add(kind, name)

    def mention(self, name: str | os.PathLike[str]) -> None:
        """It may be handed to code in C, so it counts if it is a file."""
        if len(text := str(name)) < _LONGEST_NAME and _is_file(fingerprint_of(text)):
            self.add("examined", text)

    def read_variable(self, name: str, value: str | None) -> None:
        if name not in self.own_variables:
            self.variables.setdefault(name, value)
            for shared in self._running_memoisers():
                shared.variables[name] = value

    def close(self) -> None:
        """A file that it did not open through Python, and that has changed, was most likely written in C."""
        self.is_open = False
        opened = self.paths["read"] | self.paths["replaced"] | self.paths["edited"]
        for path in self.paths["examined"] - opened:
            if _is_file(now := fingerprint_of(path)) and now != self.found.get(path, now):
                for kind in ("read", "edited") if self.found[path] else ("replaced",):
                    self.paths[kind].add(path)

    def accesses(self) -> Accesses:
        recorders = [self, *self._imports(), *self._memoised.values()]
        paths: dict[str, Any] = dict(self.paths)
        for kind in _INPUTS:  # A search among the libraries would make every install a change.
            seen = (path for recorder in recorders for path in recorder.paths[kind].copy())
            paths[kind] = {path for path in seen if kind == "read" or is_project_file(path, self.root)}
        found = {path: self.found[path] for each in paths.values() for path in each if path in self.found}
        sources, outdated = set[str](), set[str]()
        for earlier in recorders[1:]:
            read = (paths["read"] & earlier.paths["read"]) - earlier.paths["edited"]
            outdated.update(path for path in read if earlier.found.get(path) != fingerprint_of(path))
        for name in self.modules:
            if name not in sys.modules:
                paths["examined"].update(self._places_searched(name))
            elif (module := self._project_module(name)) is None:
                paths["read"].update(files := identifying_files(name))
                outdated.update(file for file in files if not os.path.exists(file))
            elif file := vars(module).get("__file__"):
                sources.add(file)
                if _changed_since(file, IMPORTS[name].began if name in IMPORTS else LOADED_AT):
                    outdated.add(file)
        return Accesses(
            **paths,
            executed=sources,
            outdated=outdated,
            found=found,
            variables=dict(ChainMap(*(recorder.variables for recorder in recorders))),
            listed_variables=any(recorder.listed_variables for recorder in recorders),
        )

    def _running_memoisers(self) -> Iterator["Recorder"]:
        frame: FrameType | None = sys._getframe() if self._memoised else None
        while frame:
            if frame.f_code in self._memoised:
                yield self._memoised[frame.f_code]
            frame = frame.f_back

    def _imports(self) -> Iterator["Recorder"]:
        """Adds all that the project's modules import in turn, which may have been loaded before the call."""
        queue = list(self.modules)
        for name in queue:
            more = {name.rpartition(".")[0] or name}
            if module := self._project_module(name):
                more.update(filter(sys.modules.__contains__, _named_in(module)))
                if loading := IMPORTS.get(name):
                    more.update(loading.modules)
                    yield loading
            queue += more - self.modules
            self.modules |= more

    def _project_module(self, name: str) -> ModuleType | None:
        module = sys.modules.get(name)
        return module if isinstance(module, ModuleType) and is_project_module(module, self.root) else None

    def _places_searched(self, missing: str) -> list[str]:
        """Where a module that was not found would have been."""
        package, _, name = missing.rpartition(".")
        folders = getattr(sys.modules.get(package), "__path__", ()) if package else sys.path
        if package and not any(is_project_file(folder, self.root) for folder in folders):
            return []
        if not package and places_of(name):  # It is there, and failed as it was imported.
            return [*places_of(name), *identifying_files(name)]
        return [
            os.path.abspath(os.path.join(folder, name + suffix))
            for folder in folders
            for suffix in ("", ".py")
        ]


def fingerprint_of(path: str) -> Fingerprint | None:
    try:
        return fingerprint(_stat(path))
    except (OSError, ValueError):
        return None


def _is_file(found: Fingerprint | None) -> bool:
    return found is not None and any(found)  # That of a folder is all zeros.


def _changed_since(file: str, moment: int) -> bool:
    try:
        return _stat(file).st_ctime_ns > moment
    except OSError:
        return False


@lru_cache(maxsize=4096)
def _named_in(module: ModuleType) -> list[str]:
    """The modules that its import statements could mean."""
    try:
        with open(module.__file__ or "", "rb") as file:
            tree = ast.parse(file.read())
    except (AttributeError, OSError, SyntaxError, ValueError):  # It has no source.
        return []
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            try:
                base = resolve_name("." * node.level + (node.module or ""), module.__package__)
            except ImportError:  # It leads out of the package, so it imports nothing.
                continue
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names
