"""Compiles Python nodes to a program, at the start and whenever a task returns more."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from types import GeneratorType
from typing import TYPE_CHECKING, Any, Final

from longpole.core.collector import PausedCollector
from longpole.core.errors import GraphError, suggest
from longpole.core.ids import TaskId
from longpole.core.traits import PLAIN, Kind
from longpole.files import paths
from longpole.frontends.python.arguments import ATOMS, SHARED_DATA, lift, refuse_lazy_nodes
from longpole.frontends.python.jobs import Naming, NodeBinder, ResultBinder
from longpole.frontends.python.nodes import LATEST_SERIAL, Branch, Maker, Node, Settled
from longpole.frontends.python.secret_values import (
    nodes_passed_to_secrets,
    takes_secrets,
    text_passed_to_secrets,
)
from longpole.frontends.python.tasks import Task
from longpole.model.builder import GraphBuilder, refuse_taken
from longpole.model.functions import code_of
from longpole.model.options import FILE_KEYS
from longpole.model.program import TERMINAL, Growth, Program
from longpole.model.spec import Call, Files, TaskSpec, Values
from longpole.secrets.variables import SecretVariables

if TYPE_CHECKING:
    from longpole.frontends.python.labels import CallLabels
    from longpole.model.implied import Producers

_LONGEST_SCOPE: Final = 40


class NodeProgram(Program):
    """`wanted` nodes keep their values, unless `keep_values` is false. `only` picks targets by name."""

    can_grow = True

    def __init__(
        self,
        wanted: Sequence[Node[Any]],
        root: str,
        *,
        only: Sequence[str] = (),
        keep_values: bool = True,
        secrets: SecretVariables | None = None,
    ) -> None:
        self.naming = naming = Naming()
        self._specs_of_tasks: dict[Maker, TaskSpec] = {}
        self._scopes: dict[str, str] = {}
        self._producers: Producers | None = None
        self.root = root
        self.secrets = secrets or SecretVariables()
        self._secret_takers: set[Maker] = set()
        self._pinned: set[Node[Any]] = set()
        self._latest_nodes: Sequence[Node[Any]] = ()
        with PausedCollector():
            nodes = self._collect(wanted)
            self._name(nodes, None)
            if only:
                wanted = self._select(only)
                named, naming.names = naming.names, {}
                nodes = self._collect(wanted)
                naming.names = {node: named[node] for node in nodes}
                naming.nodes = {name: node for node, name in naming.names.items()}
            declared = self._declare(nodes)
            graph = declared.graph(needs_are_values=True)
            targets = [naming.names[node] for node in wanted]
            specs = list(map(declared.specs.get, graph.names))
        super().__init__(
            graph, specs, root=root, resources={TERMINAL: 1}, targets=targets, secrets=self.secrets
        )
        self.kept: set[str] = set(targets) if keep_values else set()
        naming.captured.update(self.kept)
        self._keep_pinned()
        self._serial_at_start = LATEST_SERIAL[0]

    def stream_to(self, receive: Callable[[Node[Any], Any], object]) -> None:
        """Hands over each wanted value as it is made, and then keeps it only for the tasks that take it."""
        wanted = set(self.targets)

        def deliver(name: str, value: object) -> None:
            if name in wanted:
                receive(node := self.naming.nodes[name], value)
                if node not in self._pinned:
                    self.kept.discard(name)

        self.deliver = deliver

    def label(self, task: int) -> str:
        node = self.naming.nodes.get(self.graph.names[task])
        return self._labels.of(node)[0] if node is not None and not node._task.settings.name else ""

    def history_name(self, task: int) -> str:
        """A number would shift when a call is put in front."""
        node = self.naming.nodes.get(name := self.graph.names[task])
        return name if node is None or node._task.settings.name else self._labels.of(node)[1]

    def call_name(self, name: str) -> str:
        """Its function's name, and a digest of its arguments and of those of its needs."""
        return self._labels.of(self.naming.nodes[name])[1]

    @cached_property
    def _labels(self) -> "CallLabels":
        from longpole.frontends.python.labels import CallLabels

        return CallLabels()

    def secret_uses(self, task: int) -> Collection[str]:
        return self.naming.secret_uses.get(self.graph.names[task], ())

    def adds_tasks(self, value: object) -> bool:
        try:
            return self._lift(value) is not None
        except GraphError:
            return True  # `grow` reports it.

    def grow(self, name: str, value: object, values: Values) -> Growth | None:
        if type(value) in ATOMS or (lifted := self._lift(value)) is None:
            return None
        result, returned = lifted
        naming, task = self.naming, self.graph.index[name]
        nodes = self._collect(returned)
        self._refuse_dropped([*returned, *(need for node in nodes for need in node._inputs)])
        try:
            self._name(nodes, name)
            declared = self._declare(nodes)
        except GraphError:
            self._forget(nodes)
            raise
        self._latest_nodes = nodes
        self._keep_pinned()
        needs = [naming.names[node] for node in returned]
        naming.captured.update(needs)
        rule = self.graph.rule(task)
        # Its conditions are met already. They stay so that a failure it handles is still not held against it.
        ports = [f"{self.graph.names[need]}.{branch}" for need, branch in rule.needs if need in rule.handles]
        declared.needs[name] = [*needs, *ports]
        declared.traits[name] = rule.traits._replace(
            kind=Kind.STEP, requires=needs, after=(), join=None, resources={}, undoes=None
        )
        first_half = self.specs[task]
        assert first_half
        declared.specs[name] = TaskSpec(
            Call(naming.nodes[name]._task.fn), ResultBinder(result, returned, naming, first_half)
        )
        return declared.growth(self, name)

    def explain(self, error: Exception) -> Exception:
        self._forget(self._latest_nodes)
        return error

    def _forget(self, nodes: Iterable[Node[Any]]) -> None:
        """Lets a retry add nodes of the same names as those that were refused."""
        for node in nodes:
            name = self.naming.names.get(node)
            if name is not None and name not in self.graph.index:
                del self.naming.names[node], self.naming.nodes[name]

    def _lift(self, value: object) -> tuple[Any, list[Node[Any]]] | None:
        if type(value) is GeneratorType or type(value) is map:
            refuse_lazy_nodes(value, lambda used: isinstance(used, Task))
        if LATEST_SERIAL[0] == self._serial_at_start and not self._pinned and type(value) is not Node:
            return None
        found: list[Node[Any]] = []
        result = lift(value, found)
        return (result, found) if found else None

    def _collect(self, roots: Iterable[Node[Any]]) -> list[Node[Any]]:
        """The nodes that these lead to and that have no name yet, in the order they were made."""
        SHARED_DATA.let_go()
        named = self.naming.names
        seen = dict.fromkeys(node for node in roots if node not in named)
        nodes = list(seen)
        for node in nodes:
            earlier, settings = node._inputs, node._task.settings
            if node._handlers or not settings.is_plain:
                edges = (
                    edge.node if isinstance(edge, Branch) else edge
                    for edge in (*settings.needs, *settings.when)
                )
                earlier = [*earlier, *edges, *node._handlers]
            for other in earlier:
                if other not in seen and other not in named:
                    seen[other] = None
                    nodes.append(other)
        nodes.sort(key=attrgetter("_serial"))
        return nodes

    def _name(self, nodes: Sequence[Node[Any]], parent: str | None) -> None:
        """Nodes that a task returned are numbered within that task, so timing cannot change their names."""
        names, by_name = self.naming.names, self.naming.nodes
        scope = "" if parent is None else self._scope(parent) + "."
        counts: dict[str, int] = {}
        for position, node in enumerate(nodes):
            task = node._task
            name = task.settings.name
            if name is None and scope:
                name = f"{task.family}@{scope}{position}"
                self._scopes[name] = f"{scope}{position}"
            elif name is None:
                counts[task.family] = number = counts.get(task.family, -1) + 1
                name = f"{task.family}@{number}"
            if name in by_name:
                raise GraphError(
                    f"two nodes are named '{name}'; give each call a name of its own, or none", name
                )
            names[node] = name
            by_name[name] = node

    def _scope(self, parent: str) -> str:
        scope = self._scopes.get(parent) or parent.replace("@", "#")
        if len(scope) <= _LONGEST_SCOPE:
            return scope
        from xxhash import xxh3_64_hexdigest

        return xxh3_64_hexdigest(scope.encode(errors="backslashreplace"))

    def _select(self, targets: Sequence[str]) -> list[Node[Any]]:
        by_name = self.naming.nodes
        chosen: list[Node[Any]] = []
        for target in targets:
            members = [node for name, node in by_name.items() if target in (name, TaskId.parse(name).family)]
            if not members:
                raise GraphError(f"unknown target '{target}'{suggest(target, by_name)}")
            chosen += members
        return chosen

    def _declare(self, nodes: Sequence[Node[Any]]) -> GraphBuilder:
        declared = GraphBuilder()
        needs, specs, specs_of_tasks = declared.needs, declared.specs, self._specs_of_tasks
        names = self.naming.names
        name_of = names.__getitem__
        for node in nodes:
            name, task = names[node], node._task
            needs[name] = [*map(name_of, node._inputs)]
            specs[name] = specs_of_tasks.get(task) or self._spec(task, name)
            if not task.settings.is_plain:
                self._declare_options(node, name, declared)
        if any(spec.is_command for spec in set(specs.values())):
            self.naming.captured.update(names[need] for node in nodes for need in node._inputs)
        for node in nodes if self._secret_takers else ():
            if node._task in self._secret_takers:
                self.secrets.learn(text_passed_to_secrets(node, self.secrets))
                for need, variable in nodes_passed_to_secrets(node, self.secrets):
                    self.naming.secret_uses.setdefault(names[need], set()).add(variable)
                    self.has_secret_values = True
        if any(spec.files for spec in set(specs.values())):
            self._declare_implied(declared)
        return declared

    def _spec(self, task: Maker, name: str) -> TaskSpec:
        binder = NodeBinder(task, self.naming)
        if takes_secrets(task, self.secrets):
            self._secret_takers.add(task)
        for path in task.settings.dotenv:
            from longpole.frontends.dotenv import read_dotenv

            self.secrets.learn(found := read_dotenv(os.path.join(self.root, path), path))
            binder.from_dotenv |= {key: value for key, value in found.items() if key not in os.environ}
        self._specs_of_tasks[task] = spec = _spec_of(task, binder, self.root)
        if spec.files and (fault := spec.files.fault(self.root)):
            raise GraphError(f"task '{name}' {fault[1]}", name)
        if code := code_of(task.fn):
            self._pin_nodes_in_scope(task, code.co_names)
        return spec

    def _declare_options(self, node: Node[Any], name: str, declared: GraphBuilder) -> None:
        settings, names = node._task.settings, self.naming.names

        traits = settings.traits
        if settings.needs or settings.after or settings.when:
            traits = traits._replace(
                requires=list(declared.needs[name]),
                after=[names[earlier] for earlier in settings.after if earlier in names],
                when=list(map(self._port, settings.when)),
            )
            declared.needs[name] = [*declared.needs[name], *map(self._port, settings.needs)]
        if traits is not PLAIN:
            declared.traits[name] = traits
        if settings.cost is not None:
            declared.costs[name] = settings.cost
        if traits.branches:
            self.naming.captured.add(name)
        if settings.cleanup is not None:
            refuse_taken(TaskId.parse(name).cleanup().name, self.naming.nodes)
            declared.add_cleanup(TaskId.parse(name), declared.specs[name])
            if declared.specs[name].is_command:  # Its clean-up has the same variables.
                self._pinned.update(node._inputs)

    def _port(self, edge: Node[Any] | Branch) -> str:
        names = self.naming.names
        return f"{names[edge.node]}.{edge.name}" if isinstance(edge, Branch) else names[edge]

    def _declare_implied(self, declared: GraphBuilder) -> None:
        from longpole.model.implied import Producers

        producers = self._producers = self._producers or Producers(self.root)
        files = {name: spec.files for name, spec in declared.specs.items() if spec.files}
        for name, own in files.items():
            producers.add(name, TaskId.parse(name).family, own)
        for name, own in files.items():
            requires, needs, reads, _, unmade = producers.implied(
                name, TaskId.parse(name).family, own.inputs or ()
            )
            for pattern, _families in unmade:
                if paths.is_plain(pattern) and producers.is_missing(pattern):
                    raise GraphError(producers.complaint(name, pattern), name)
            if reads:
                declared.reads[name] = reads
            if requires or needs:
                traits = declared.traits.get(name, PLAIN)
                values = declared.needs[name] if traits.requires is None else traits.requires
                declared.traits[name] = traits._replace(requires=[*values, *requires])
                declared.needs[name] = [*declared.needs[name], *needs]

    def _pin_nodes_in_scope(self, task: Maker, global_names: Collection[str]) -> None:
        """A task can use a node from its closure or module in what it returns, at any time. Its value stays."""
        scope: Mapping[str, Any] = getattr(task.fn, "__globals__", {})
        candidates = [scope.get(name) for name in global_names]
        for cell in getattr(task.fn, "__closure__", None) or ():
            try:
                candidates.append(cell.cell_contents)
            except ValueError:  # The variable has not been assigned yet.
                pass
        self._pinned.update(value for value in candidates if type(value) is Node)

    def _keep_pinned(self) -> None:
        self.kept.update(self.naming.names[node] for node in self._pinned if node in self.naming.names)

    def _refuse_dropped(self, needs: Iterable[Node[Any]]) -> None:
        for need in needs:
            name = self.naming.names.get(need)
            if name is not None and name in self.dropped:
                raise GraphError(
                    f"returned a node that needs '{name}', whose value was dropped after its last use; "
                    "pass that node to this task as an argument, or name it in run(…)"
                )


def _spec_of(task: Maker, binder: NodeBinder | None, root: str) -> TaskSpec:
    said, files = task.settings, None
    if not FILE_KEYS.isdisjoint(vars(said)):
        files = Files(said.inputs, said.outputs, said.writes, said.isolated).tidied(root)
    if callable(cleanup := vars(said).get("cleanup")):
        undo = cleanup if isinstance(cleanup, Task) else Task(cleanup, {})
        # The call refuses a function that takes arguments.
        said = Settled(vars(said) | {"cleanup": _spec_of(undo()._task, None, root)})
    action = said.command or Call(task.fn, executor=said.executor, ignore=frozenset(said.ignore))
    return said.spec(action, binder, files, said.traits)
