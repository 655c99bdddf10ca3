"""What all the tasks of one run share, and what one of them takes from the others."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from longpole.core.ids import TaskId
from longpole.files import paths
from longpole.files.walk import walk
from longpole.frontends.pipeline.declarations import Pipeline
from longpole.frontends.pipeline.environment import TopLevelVariables
from longpole.frontends.pipeline.fan_out import item_count
from longpole.frontends.pipeline.names import NameIndex
from longpole.frontends.pipeline.variables import Pieces, Text
from longpole.model.spec import Values


class Match(NamedTuple):
    key: str  # A task or family.
    is_whole: bool  # Otherwise the pattern picks among the family's instances.
    names: Sequence[str]  # The task, or the instances that are known.


class Scope:
    def __init__(
        self, pipeline: Pipeline, root: str, params: Mapping[str, str], environ: Mapping[str, str]
    ) -> None:
        self.pipeline = pipeline
        self.root = root
        self.environment = TopLevelVariables(pipeline, root, params, environ)
        # The families whose instances have several items each.
        self.matrices = {
            key for key, task in pipeline.tasks.items() if task.foreach and item_count(task.foreach) > 1
        }
        self.args: Sequence[str] = ()
        # Each of these two holds names of tasks, instances and families.
        self.given_args: set[str] = set()
        self.captured: set[str] = set()
        self.secret_values: Mapping[
            str, Collection[str]
        ] = {}  # By task or family: see `Program.secret_uses`.
        self.members: dict[str, list[str]] = {}  # The instances of each family whose items are known.
        self.outputs: dict[str, Sequence[str]] = {}  # Of each task and instance that has some.

    @cached_property
    def index(self) -> NameIndex:
        return NameIndex(
            self.pipeline.tasks, lambda key: [self.id(key, name).items for name in self.members[key]]
        )

    def id(self, key: str, name: str) -> TaskId:
        items = name[len(key) :].split("@", -1 if key in self.matrices else 1)[1:]
        return TaskId(name, key, tuple(items), self.pipeline.tasks[key].package)

    def matches(self, pattern: Pieces) -> Iterator[Match]:
        for key, fields in self.index.keys([str(part) for part in pattern[::2]]):
            members = self.members.get(key, [])
            if self.pipeline.tasks[key].foreach is None:
                yield from () if fields else [Match(key, True, [key])]
            elif all(len(field) > 1 and not any(field) for field in fields):
                yield Match(key, True, members)
            else:
                yield Match(key, False, members and [members[at] for at in self.index.instances(key, fields)])

    def value_of(self, source: Text, values: Values) -> str | None:
        live = self._live(source, values)
        return None if live is None else "\n".join(values[name] or "" for name in live)

    def outputs_of(self, source: Text, values: Values, cwd: str) -> str | None:
        """The paths lead from `cwd`, so that the command can open them."""
        if (live := self._live(source, values)) is None:
            return None
        found: list[str] = []
        for name in live:
            outputs = self.outputs.get(name, ())
            exclusions = [pattern for pattern in outputs if pattern.startswith("!")]
            for pattern in outputs:
                if paths.is_plain(pattern):
                    found.append(paths.literal(pattern))
                elif pattern not in exclusions:
                    found += sorted(stat.path for stat in walk(self.root, [pattern, *exclusions]))
        if cwd:
            start, root = os.path.realpath(os.path.join(self.root, cwd)), os.path.realpath(self.root)
            found = [os.path.relpath(os.path.join(root, path), start) for path in found]
        return "\n".join(dict.fromkeys(found))

    def _live(self, source: Text, values: Values) -> list[str] | None:
        """The tasks behind a name that have a value. A family with no items has one, and it is empty."""
        if isinstance(source, str):
            names = self.members.get(source, [source])
        else:
            names = [name for match in self.matches(source) for name in match.names]
        return names and ([name for name in names if name in values] or None)
