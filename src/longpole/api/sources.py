"""What `run` and `plan` have in common: turning their arguments into a program, choices and a store."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from longpole.core.errors import GraphError, UsageError
from longpole.frontends.python.nodes import Node
from longpole.frontends.python.options import amounts
from longpole.secrets.values import SECRETS
from longpole.secrets.variables import SecretVariables

if TYPE_CHECKING:
    from longpole.store.state import Store

Nodes = Node[Any] | Iterable[Node[Any]]
Resources = Mapping[str, int | str | Sequence[int | str]]
Folder = str | os.PathLike[str]


def flatten(arguments: Iterable[Any]) -> list[Node[Any]]:
    nodes: list[Node[Any]] = []
    for argument in arguments:
        many = not isinstance(argument, Node | str | Mapping) and isinstance(argument, Iterable)
        nodes += argument if many else (argument,)
    for node in nodes:
        if type(node) is not Node:
            hint = "call it to make one" if callable(node) else "for a Graph, use run_graph"
            raise TypeError(f"expected nodes, not {node!r:.80}; {hint}")
    return nodes


def names_of(given: Any, names: Mapping[Any, str]) -> list[str]:
    """`first=` and `rerun=` take a node or a name, or a list of them."""
    entries = [] if given is None else given if isinstance(given, list | tuple) else [given]
    for entry in entries:
        if type(entry) is Node and entry not in names:
            raise GraphError(f"{entry!r} is not among the nodes of this run")
    return [names.get(entry, entry) for entry in entries]


def capacities_of(resources: Resources | None) -> dict[str, Any]:
    try:
        return amounts(resources or {})
    except ValueError as error:
        raise UsageError(f"resources {error}") from None


def secrets_of(names: str | Iterable[str]) -> SecretVariables:
    listed = [names] if isinstance(names, str) else list(names)
    if not all(isinstance(name, str) and name.removeprefix("!").isidentifier() for name in listed):
        raise UsageError("secrets= takes the names of variables, not their values")
    return SecretVariables(listed)


def open_store(folder: Folder | None, *, read_only: bool = False) -> "Store | None":
    """Programs that share a folder keep apart by the name of their script."""
    if folder is None:
        return None
    from longpole.store.state import Store

    script = os.path.basename(getattr(sys.modules.get("__main__"), "__file__", None) or "python")
    return Store(os.path.abspath(folder), script, read_only=read_only, notice=warn)


def warn(message: str) -> None:
    print(f"longpole: {SECRETS.all.mask(message)}", file=sys.stderr)
