"""Tells the project's code from libraries, and finds what identifies a library without importing it."""

import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Final

_LONGPOLE: Final = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_OWN_FOLDERS: Final = ("<frozen ", _LONGPOLE + os.sep, os.path.dirname(os.__file__) + os.sep)
_PACKAGE_FOLDERS: Final = frozenset({"site-packages", "dist-packages"})
_REQUIREMENT: Final = re.compile(r"^Requires-Dist: *([\w.-]+)(?!.*\bextra *==)", re.MULTILINE)


def is_project_file(path: str, root: str) -> bool:
    """An editable install is the project's too, wherever it stands."""
    # A project may itself stand in a folder of packages, and may hold its own environment.
    folders = path.removeprefix(os.path.join(root, "")).split(os.sep)
    return _PACKAGE_FOLDERS.isdisjoint(folders) and not path.startswith(_OWN_FOLDERS)


def is_project_module(module: ModuleType, root: str) -> bool:
    attributes = vars(module)
    if attributes.get("__name__") == "__main__":
        return True
    if file := attributes.get("__file__"):
        return is_project_file(file, root)
    if folders := attributes.get("__path__"):
        return any(is_project_file(folder, root) for folder in folders)
    return module.__name__.partition(".")[0] not in sys.stdlib_module_names


def places_of(package: str) -> list[str]:
    """The folders of a top-level package, or the file of a module. There are none if it is missing."""
    if module := sys.modules.get(package):
        folders, file = getattr(module, "__dict__", {}).get("__path__"), getattr(module, "__file__", None)
    else:
        from importlib.util import find_spec

        spec = find_spec(package) if package.isidentifier() else None
        folders, file = (spec.submodule_search_locations, spec.origin) if spec else (None, None)
    return [place for place in folders or [file] if place and os.path.isabs(place)]


def identifying_files(module_name: str) -> list[str]:
    """The METADATA files of a library's distribution and of all that it requires, or failing that, its code.

    There are none for the standard library and Longpole, which other parts of a key stand for.
    """
    package = module_name.partition(".")[0]
    if package in sys.stdlib_module_names or package == "longpole":
        return []
    return [file for place in places_of(package) for file in _identifying_files(package, place)]


@cache  # For the life of the process, like the library's code once it is imported.
def _identifying_files(package: str, place: str) -> list[str]:
    installed = _distributions(os.path.dirname(place))
    is_namespace = os.path.isdir(place) and not os.path.exists(os.path.join(place, "__init__.py"))
    if (folder := installed.get(_normalised(package))) and not is_namespace:
        found = [folder]
    else:
        entry = re.compile(rf"^{re.escape(package)}[/.]", re.MULTILINE)
        found = [folder for folder in installed.values() if entry.search(_text(folder, "RECORD"))]
    if not found:
        return sorted(_code_files(place))
    for folder in reversed(sys.path):
        installed = installed | _distributions(folder)
    for folder in found:
        required = (
            installed.get(_normalised(name)) for name in _REQUIREMENT.findall(_text(folder, "METADATA"))
        )
        found += [other for other in dict.fromkeys(required) if other and other not in found]
    # An install from git keeps its version from commit to commit, which `direct_url.json` names.
    files = (
        os.path.join(folder, name) for folder in sorted(found) for name in ("METADATA", "direct_url.json")
    )
    return list(filter(os.path.exists, files))


def _distributions(folder: str) -> dict[str, str]:
    """`importlib.metadata` does not give these folders, and takes longer to import than a small run does."""
    try:
        names = [name for name in os.listdir(folder or ".") if name.endswith(".dist-info")]
    except OSError:
        return {}
    return {
        _normalised(name.partition("-")[0]): os.path.abspath(os.path.join(folder, name)) for name in names
    }


def _code_files(place: str) -> Iterator[str]:
    if not os.path.isdir(place):
        yield place
    for folder, _, names in os.walk(place):
        yield from (os.path.join(folder, name) for name in names if name.endswith((".py", ".so")))


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _text(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""
