"""Compiles a pipeline file to a program, at the start and whenever a fan-out learns its items."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise

from longpole.core.collector import PausedCollector
from longpole.core.errors import CycleError, GraphError, UsageError
from longpole.core.ids import Role
from longpole.files import paths
from longpole.frontends.pipeline.catalog import BadName, Catalog, LastRows, Target, name_of
from longpole.frontends.pipeline.checks import check_for_cycles, check_pipeline, references, sources
from longpole.frontends.pipeline.declarations import Fault, KeyPath, Pipeline
from longpole.frontends.pipeline.declaring import Declarer
from longpole.frontends.pipeline.family import Family
from longpole.frontends.pipeline.fan_out import BadFanOut
from longpole.frontends.pipeline.instance import Instance
from longpole.frontends.pipeline.names import qualified
from longpole.frontends.pipeline.packages import included_files
from longpole.frontends.pipeline.problems import Problems, placed
from longpole.frontends.pipeline.scope import Scope
from longpole.frontends.pipeline.secret_values import secret_values
from longpole.frontends.pipeline.selection import TaskSelection, watched_by
from longpole.frontends.pipeline.targets import NoTarget, final_task, find_target, settle_params
from longpole.frontends.pipeline.variables import is_known, joined, known
from longpole.frontends.pipeline.warnings import likely_slips
from longpole.model.program import TERMINAL, Growth, LateItem, Program, Request, Settings
from longpole.model.spec import Values


class PipelineProgram(Program):
    """`assume` makes a program to study: each family is expanded at once, over its last rows if need be."""

    def __init__(
        self,
        pipeline: Pipeline,
        root: str,
        request: Request,
        *,
        environ: Mapping[str, str] = os.environ,
        last_rows: Callable[[], LastRows] = dict,
        assume: bool = False,
    ) -> None:
        self._pipeline = pipeline
        self._assumed = partial(
            PipelineProgram, pipeline, root, request, environ=environ, last_rows=last_rows, assume=True
        )
        targets, everything, params, args = request.targets, request.everything, request.params, request.args
        self._problems = Problems(pipeline.path)
        self._asked_for: dict[str, list[str]] = {}  # By family, targets that it has yet to show that it has.
        self._scope = Scope(pipeline, root, settle_params(pipeline, params), environ)
        with PausedCollector():
            self._catalog = catalog = Catalog(self._scope, last_rows, self._problems, assume=assume)
            check_pipeline(catalog, self._problems)
            self._selection = selection = TaskSelection(catalog)
            self._declarer = Declarer(catalog, selection)
            try:
                chosen = self._choose(targets, everything or not pipeline.tasks)
            except UsageError:
                self._problems.check()
                raise
            selection.select(chosen)
            selection.refuse_unselected_makers()
            self._problems.add_faults(pipeline, self._first_faults())
            self._problems.check()
            self.warnings = likely_slips(catalog, selection)
            order = [instance.name for instance in catalog.everything() if instance.name in selection.batch]
            selected = [instance for instance, _ in selection.batch.values()]
            keys = {instance.key for instance in selected}
            try:
                declared = self._declarer.declare(order)
                graph = declared.graph()
            except GraphError as error:
                raise self.explain(error) from None
            if len(keys) < len(pipeline.tasks):
                self._check_for_cycles()
        names = list(dict.fromkeys(map(name_of, chosen)))
        resources = {**pipeline.resources, TERMINAL: 1}
        super().__init__(
            graph,
            list(map(declared.specs.get, graph.names)),
            root=root,
            resources=resources,
            targets=names,
            secrets=self._scope.environment.secrets,
        )
        self.can_grow = bool(self._declarer.waiters)
        self.assumptions = [text for name, text in catalog.assumptions.items() if name in keys]
        self._describe([family for name, family in catalog.families.items() if name in keys])
        self._capture(selected)
        self._scope.secret_values = secret_values(catalog, self.secrets)
        self.has_secret_values = bool(self._scope.secret_values)
        self._give_args(args, chosen)

    def grow(self, name: str, value: object, values: Values) -> Growth | None:
        if (waiters := self._declarer.waiters.pop(name, None)) is None:
            return None
        catalog, selection, graph = self._catalog, self._selection, self.graph
        selection.earlier = graph.index
        selection.batch.clear()
        with PausedCollector():
            members = self._expand(catalog.families[name], values)
            # A weak edge may have been left out, and then its task may have started.
            later = [graph.id(task) for task in dict.fromkeys(graph.dependents[graph.index[name]])]
            for waiter in later:
                if waiter.name in waiters and waiter.role is Role.TASK:
                    selection.select(selection.take(catalog.instance(waiter.name)))
            selection.refuse_unselected_makers()
            gates = [waiter for waiter in later if waiter.name in waiters and waiter.role is Role.INSTANCES]
            declared = self._declarer.declare(list(selection.batch), gates)
            rows = [known(member.row) for member in members]
            return declared.growth(self, name, rows)

    def secret_uses(self, task: int) -> Collection[str]:
        own = self.graph.id(task)
        return self._scope.secret_values.get(own.family, ()) if own.role is Role.TASK else ()

    def late_items(self, name: str) -> Sequence[LateItem]:
        catalog = self._catalog
        if name not in catalog.instances or (family := catalog.families.get(catalog.key_of(name))) is None:
            return ()
        row = catalog.instances[name].row
        items = [LateItem(variable, joined(row[variable]), None) for variable in family.globs]
        for variable, source in family.lists.items():
            target = catalog.ports(source, "foreach", family.name)[0][0]
            items.append(LateItem(variable, joined(row[variable]), name_of(target)))
        makers = [maker for group in catalog.table_makers(family) for maker in group.names]
        return [*items, LateItem("rows", name, None, makers)] if makers else items

    def declares(self, name: str) -> bool | None:
        catalog = self._catalog
        family = catalog.family_of(name)
        if family and (catalog.is_open(family.name) or family.prototype.faults):
            return None
        return name in catalog.instances

    def may_conflict(self) -> bool:
        return not self._catalog.producers.are_disjoint()

    def as_last_time(self) -> Program:
        return self._assumed() if self.can_grow else self

    def explain(self, error: Exception) -> Exception:
        if not isinstance(error, GraphError) or error.task is None:
            return error
        key = self._catalog.key_of(error.task)
        if (task := self._pipeline.tasks.get(key)) is None:
            return error
        place: KeyPath = ("needs",)
        hint = ""
        if isinstance(error, CycleError):
            keys = list(map(self._catalog.key_of, error.cycle))
            place = next((at for text, at in references(task) if self._is_like(key, text, keys[-2])), ())
            if not all(self._names(later, earlier) for earlier, later in pairwise(keys)):
                hint = "; phases, and inputs that match another task's outputs, are edges too"
        return placed(error, self._pipeline, ("tasks", key, *place), hint)

    def _names(self, key: str, other: str) -> bool:
        task = self._pipeline.tasks.get(key)
        return task is None or any(self._is_like(key, text, other) for text, _ in references(task))

    def _is_like(self, key: str, text: str, other: str) -> bool:
        name = self._catalog.instance(key).reference(text, "needs", text)
        return joined(name).startswith(other) or other in self._catalog.keys_like(name)

    def _describe(self, families: Sequence[Family]) -> None:
        """Says what the program was made from. `families` are those that are selected."""
        pipeline, environment, files = self._pipeline, self._scope.environment, self._pipeline.packages
        self.settings = Settings(
            [
                pattern
                for package, file in files.items()
                for pattern in environment.patterns(package, file.ignore)
            ],
            [name for file in files.values() for name in file.ignore_env],
            pipeline.remote,
        )
        self.sources = environment.sources
        self.globs = [glob for family in families for glob in family.globs.values()]
        self.other_sources = [
            *(
                [family.table]
                for family in families
                if family.table and not self._catalog.table_makers(family)
            ),
            *([paths.escape(path)] for path in environment.dotenv_files),
            *(
                patterns
                for package, file in files.items()
                if (patterns := included_files(file, self.root, package))
            ),
        ]

    def _choose(self, asked: Sequence[str], everything: bool) -> list[Target]:
        catalog, pipeline = self._catalog, self._pipeline
        if everything:
            return [catalog.families.get(name, name) for name in pipeline.tasks]
        chosen: list[Target] = []
        for text in asked or [":"]:
            if text.endswith(":") and text[:-1] in pipeline.packages and text not in pipeline.tasks:
                chosen += self._default_of(text[:-1])
                continue
            try:
                chosen += self._find(text)
            except BadName as error:
                raise UsageError(f"{pipeline.path}: {error}") from None
        return chosen

    def _default_of(self, package: str) -> list[Target]:
        file, chosen = self._pipeline.packages[package], []
        if not file.default:
            try:
                return self._find(final_task(self._catalog, self._selection, package))
            except NoTarget:
                self._check_for_cycles()  # A cycle leaves no final task, and is the better thing to be told.
                raise
        for text in file.default:
            try:
                chosen += self._find(qualified(text, package, self._pipeline.packages))
            except BadName as error:
                self._problems.add_faults(file, [(("default", text), f"default names {error}")])
        return chosen

    def _find(self, text: str) -> list[Target]:
        found = list(find_target(self._catalog, text))
        for step in filter(self._catalog.is_awaited, found):
            self._asked_for.setdefault(name_of(step), []).append(text)
        return found

    def _check_for_cycles(self) -> None:
        try:
            check_for_cycles(self._catalog)
        except GraphError as error:
            raise self.explain(error) from None

    def _expand(self, family: Family, values: Values) -> list[Instance]:
        """Makes its instances, and selects those that were asked for."""
        catalog, selection = self._catalog, self._selection
        try:
            members = catalog.expand(family, family.choices_now(values))
            texts = self._asked_for.get(family.name, ())
            asked = [target for text in texts for target in find_target(catalog, text)]
        except BadFanOut as error:
            place = "tasks", family.name, "foreach"
            raise placed(GraphError(f"it {error}"), self._pipeline, place) from None
        except BadName as error:
            raise UsageError(f"the target is an {error}") from None
        self._scope.given_args.update(name_of(target) for target in asked if not catalog.is_awaited(target))
        selection.note_handlers(members)
        whole = [member.name for member in members] if family.name in selection.whole else []
        selection.select([*whole, *asked])
        return members

    def _first_faults(self) -> Iterator[Fault]:
        for name, family in self._catalog.families.items():
            yield from family.prototype.faults if name in self._selection.touched else ()
        for instance, links in self._selection.batch.values():
            if instance.faults or links.faults:
                yield from (*instance.faults, *links.faults)

    def _capture(self, users: list[Instance]) -> None:
        """A task that the run may select later cannot ask for a value that has been shown and is gone."""
        catalog = self._catalog
        if self.can_grow:
            handlers = {one.key for one in catalog.everything() if watched_by(one, catalog)}
            in_part = self._selection.touched - self._selection.whole
            late = [*self._declarer.selectors, *handlers, *in_part]
            keys = self._selection.resolver.upstream_keys(late, ordering=False)
            users = [*users, *(instance for instance in catalog.everything() if instance.key in keys)]
        for user in users:
            if not user.task.env and user.task.foreach is None:
                continue
            for kind, text, place in sources(user.task):
                name = user.reference(text, *place) if kind == "from" else ""
                if isinstance(name, str):
                    self._scope.captured.add(name)
                elif is_known(name):
                    for key, is_whole, names in self._scope.matches(name):
                        self._scope.captured.update([key] if is_whole or catalog.is_open(key) else names)
                else:
                    self._scope.captured.update(catalog.keys_like(name))

    def _give_args(self, args: Sequence[str], chosen: Sequence[Target]) -> None:
        if not args:
            return
        tasks, key_of = self._pipeline.tasks, self._catalog.key_of
        if all(tasks[key_of(name_of(target))].run is None for target in chosen):
            raise UsageError("the arguments after -- go to the targets, and none of those has a run")
        self._scope.args = args
        self._scope.given_args.update(name_of(target) for target in chosen if target not in self._asked_for)
