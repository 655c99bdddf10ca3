"""A pipeline as its files declare it: converted and checked key by key, with no variable filled in yet."""

import marshal
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self

from longpole.core.resources import Capacities
from longpole.model.options import TaskOptions

# A place in the file: the keys that lead to it, then perhaps the text of an item in a list.
KeyPath = tuple[str, ...]
Fault = tuple[KeyPath, str]  # A mistake, and where it is.
# Text, or where it comes from: ("from", task) or ("outputs", task).
Setting = str | tuple[str, str]
# ("list", items), ("from", [task]), ("glob", patterns) or ("rows", [table, *columns that name an instance]).
Axis = tuple[str, Sequence[str]]


class Declaration(TaskOptions):
    """The keys of one task, and the folder of the included file that declares it."""

    package = ""
    run: str | None = None
    env: Mapping[str, Setting] = MappingProxyType({})
    needs: Sequence[str] = ()
    after: Sequence[str] = ()
    when: Sequence[str] = ()
    foreach: dict[str, Axis] | list[dict[str, str]] | None = None
    params: Sequence[str] | None = None
    phase: str | None = None


class Pipeline:
    """One file. That of the root also takes in the tasks and phases of its `packages`, under their full names.

    `keys` are the top-level keys as plain data. `places` is a marshalled map from `KeyPath` to line and
    column, which stays packed unless there is an error to report.
    """

    def __init__(self, path: str, keys: dict[str, Any], places: bytes) -> None:
        self.path = path
        self.for_all_tasks: dict[str, Any] = {key: keys[key] for key in ("shell", "observe") if key in keys}
        self.tasks = {
            name: Declaration(self.for_all_tasks | task) for name, task in keys.get("tasks", {}).items()
        }
        self.params: Mapping[str, str] = keys.get("params", {})
        self.default: Sequence[str] = keys.get("default", ())
        self.env: Mapping[str, str] = keys.get("env", {})
        self.resources: Capacities = keys.get("resources", {})
        self.phases: dict[str, Sequence[str]] = dict(keys.get("phases", {}))
        self.dotenv: Sequence[str] = keys.get("dotenv", ())
        self.secrets: Sequence[str] = keys.get("secrets", ())
        self.ignore: Sequence[str] = keys.get("ignore", ())
        self.ignore_env: Sequence[str] = keys.get("ignore_env", ())
        self.remote: str | None = keys.get("remote")
        self.include: Sequence[str] = keys.get("include", ())
        self.packages: dict[str, Pipeline] = {"": self}  # By folder from the root.
        self.origins: dict[
            KeyPath, tuple[Pipeline, str]
        ] = {}  # Of what it took in: the file, and its name there.
        self._keys = keys
        self._packed_places = places

    def to_plain(self) -> tuple[str, dict[str, Any], bytes]:
        return self.path, self._keys, self._packed_places

    @classmethod
    def from_plain(cls, plain: Sequence[Any]) -> Self:
        return cls(*plain)

    def lineage(self, package: str) -> list[str]:
        """The root, the packages whose folders hold this one, and this one."""
        names = package.split("/") if package else []
        return [folder for at in range(len(names) + 1) if (folder := "/".join(names[:at])) in self.packages]

    def locate(self, place: KeyPath) -> tuple[str, int, int]:
        """The file, line and column of a place, or of the nearest one that holds it."""
        if origin := self.origins.get(place[:2]):
            return origin[0].locate((place[0], origin[1], *place[2:]))
        while place and place not in self._places:
            place = place[:-1]
        return self.path, *self._places.get(place, (1, 1))

    def where(self, place: KeyPath) -> str:
        return ":".join(map(str, self.locate(place)))

    @cached_property
    def _places(self) -> dict[KeyPath, tuple[int, int]]:
        places: dict[KeyPath, tuple[int, int]] = marshal.loads(self._packed_places)
        return places
