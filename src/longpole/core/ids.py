"""What a task's name stands for, so that no other module has to take a name apart."""

import re
from collections.abc import Collection
from enum import Enum
from typing import NamedTuple


class Role(Enum):
    TASK = "task"  # A task, an instance, or a family whose items are not known yet.
    CLEANUP = "cleanup"  # Of the task that the other fields describe.
    INSTANCES = "instances"  # A hidden gate that stands for the instances of the family.
    GATE = "gate"  # Any other hidden gate. Its name means nothing to a user.


class TaskId(NamedTuple):
    """`packages/api:test@py311@linux` has the family `packages/api:test`, two items and a package."""

    name: str
    family: str  # The name that it is declared under, which for a task with no items is its own.
    items: tuple[str, ...] = ()  # Spelt as in the name.
    package: str = ""  # The folder of the included file that declares it.
    role: Role = Role.TASK

    @classmethod
    def parse(cls, name: str) -> "TaskId":
        """Reads `family@item`, for a name that a user wrote: in a `Graph`, a `name=` or a target."""
        family, *items = str(name).split("@")
        return cls(name, family, tuple(items))

    @property
    def is_instance(self) -> bool:
        return bool(self.items) and self.role is Role.TASK

    @property
    def task(self) -> str:
        """The name of the task that a clean-up undoes, or of the family that a gate stands for."""
        return "@".join((self.family, *self.items))

    def prefixes(self) -> list[str]:
        """The shorter names that also stand for an instance: `a` and `a@x` for `a@x@y`."""
        return ["@".join((self.family, *self.items[:count])) for count in range(len(self.items))]

    def is_among(self, typed: Collection[str]) -> bool:
        """Whether a user who typed these meant this task. A `*` stands for any text."""
        names = [str(self.name), *(self.prefixes() if self.is_instance else ())]
        patterns = (".*".join(map(re.escape, text.split("*"))) for text in typed if "*" in text)
        return any(name in typed for name in names) or any(
            re.fullmatch(pattern, name, re.DOTALL) for pattern in patterns for name in names
        )

    def cleanup(self) -> "TaskId":
        return self._replace(name=f"{self.name}:cleanup", role=Role.CLEANUP)
