"""What a task says, in a pipeline file or in Python, once each value is converted. Both mean the same by it."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Final

from longpole.core.retry import NO_RETRY, RetryOn, RetryPolicy
from longpole.core.traits import PLAIN, Traits
from longpole.model.program import TERMINAL
from longpole.model.spec import Binder, Call, Command, Files, TaskSpec

FILE_KEYS: Final = frozenset({"inputs", "outputs", "writes", "isolated"})
_TRAIT_KEYS: Final = frozenset({"branches", "join", "always", "allow_failure", "resources", "interactive"})


class TaskOptions:
    """Those that the task leaves out fall back on the class. Each front end adds its own way to name edges."""

    description = ""
    cwd = ""
    shell: str | None = None
    interactive = False
    branches: Sequence[str] = ()
    join: str | None = None
    always = False
    allow_failure = False
    cleanup: str | TaskSpec | None = None
    inputs: Sequence[str] | None = None
    outputs: Sequence[str] = ()
    writes: Sequence[str] = ()
    isolated = False
    cache: bool | None = None
    observe = True
    incremental = False
    ready: str | None = None
    dotenv: Sequence[str] = ()
    retries = 0
    retry_delay = NO_RETRY.delay
    retry_on: Sequence[RetryOn] | None = None
    timeout: float | None = None
    resources: Mapping[str, int] = MappingProxyType({})
    cost: float | None = None

    def __init__(self, said: dict[str, Any]) -> None:
        self.__dict__ = said

    def faults(self) -> list[tuple[str, str]]:
        """The keys that do not go with others, each with the rest of a sentence about the task."""
        refused = ("interactive", "branches", "isolated") if self.ready is not None else ()
        return [(key, f"has ready, and a service cannot have {key}") for key in refused if getattr(self, key)]

    def own_traits(self) -> Traits:
        if _TRAIT_KEYS.isdisjoint(self.__dict__):
            return PLAIN
        return Traits(
            branches=self.branches,
            join=self.join,
            always=self.always,
            allow_failure=self.allow_failure,
            resources={**self.resources, TERMINAL: 1} if self.interactive else self.resources,
        )

    def spec(
        self,
        action: Command | Call,
        binder: Binder | None,
        files: Files | None,
        traits: Traits,
        dotenv: Sequence[str] | None = None,
    ) -> TaskSpec:
        retry = NO_RETRY
        if self.retries:
            retry = RetryPolicy(
                self.retries, self.retry_delay, None if self.retry_on is None else (*self.retry_on,)
            )
        return TaskSpec(
            action,
            binder,
            files=files,
            traits=traits,
            retry=retry,
            timeout=self.timeout,
            cache=self.cache,
            observe=self.observe,
            incremental=self.incremental,
            ready=self.ready,
            dotenv=self.dotenv if dotenv is None else dotenv,
            cleanup=self.cleanup,
        )
