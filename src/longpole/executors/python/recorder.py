"""Gathers what one Python call used, and traces the modules among that back to files."""

import ast
import os
import sys
from collections import ChainMap
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import resolve_name
from time import time_ns
from types import ModuleType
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


class Recorder:
    def __init__(self, root: str) -> None:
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

    def add(self, kind: str, path: Any) -> None:
        """Anything but a path, such as a descriptor, is passed over. So is reading what the call made."""
        if not isinstance(path, str | bytes | os.PathLike) or not (name := os.fsdecode(path)) or "\0" in name:
            return
        name = name if name[0] == os.sep else os.path.join(os.getcwd(), name)
        if kind not in _INPUTS or name not in self.paths["replaced"]:
            self.paths[kind].add(name)
        if name not in self.found:
            try:
                self.found[name] = fingerprint(_stat(name))
            except OSError:
                self.found[name] = None

    def read_variable(self, name: str, value: str | None) -> None:
        if name not in self.own_variables:
            self.variables.setdefault(name, value)

    def close(self) -> None:
        self.is_open = False

    def accesses(self) -> Accesses:
        recorders = [self, *self._imports()]
        paths: dict[str, Any] = dict(self.paths)
        for kind in _INPUTS:  # A library's own files are covered by its version.
            seen = (path for recorder in recorders for path in recorder.paths[kind].copy())
            paths[kind] = {path for path in seen if is_project_file(path, self.root)}
        found = {path: self.found[path] for each in paths.values() for path in each if path in self.found}
        sources, outdated = set[str](), set[str]()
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
