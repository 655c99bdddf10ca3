"""What the user asked for: targets and params."""

import os
from collections.abc import Mapping, Sequence
from typing import Final

from longpole.core.errors import UsageError, some_names, suggest
from longpole.files import paths
from longpole.frontends.pipeline.catalog import BadName, Catalog, Target
from longpole.frontends.pipeline.declarations import Pipeline
from longpole.frontends.pipeline.names import qualified
from longpole.frontends.pipeline.selection import TaskSelection, watched_by
from longpole.frontends.pipeline.variables import with_wildcards

_MOST_LISTED: Final = 40


class NoTarget(UsageError):
    """Nothing was asked for, and the file does not say what is meant."""


def settle_params(pipeline: Pipeline, given: Mapping[str, str]) -> dict[str, str]:
    for name in given:
        if name not in pipeline.params:
            known = f"; it has {some_names(list(pipeline.params), 10)}" if pipeline.params else ""
            hint = suggest(name, pipeline.params) or known or "; declare it under params"
            raise UsageError(f"{pipeline.path}: unknown param '{name}'{hint}")
    return {**pipeline.params, **given}


def find_target(catalog: Catalog, text: str) -> Sequence[Target]:
    """A task, a family, an instance, a pattern or a declared output. Raises `BadName`."""
    pipeline, root = catalog.scope.pipeline, catalog.scope.root
    try:
        name = with_wildcards(qualified(text, "", pipeline.packages).split("*"))
        return [target for target, _ in catalog.ports(name)]
    except BadName:
        package, _, typed = text.partition(":")
        package, typed = (package, typed) if typed and package in pipeline.packages else ("", text)
        for path in (os.path.join(package, typed), os.path.abspath(typed), typed) if text else ():
            makers = catalog.producers.makers(paths.from_root(root, paths.escape(path)))[0]
            if known := [name for name in makers if name in catalog.instances]:
                return known
            if families := [catalog.families[name] for name in makers if catalog.is_open(name)]:
                return [family if family.assumed else family.name for family in families]
        raise


def final_task(catalog: Catalog, selection: TaskSelection, package: str) -> str:
    """The one task or family that nothing needs, in a package or in all. Failure handlers come by themselves."""
    tasks = catalog.scope.pipeline.tasks
    candidates = [name for name, task in tasks.items() if package in ("", task.package)]
    finals: dict[str, None] = dict.fromkeys(candidates)
    followed = set()
    for instance in (instance for key in candidates for instance in catalog.instances_of(key)):
        links = selection.resolver.links(instance)
        if (links.when or links.needs) and watched_by(instance, catalog):
            finals.pop(instance.key, None)
            continue
        earlier = {*catalog.keys_of(links.selected()), *links.may_select}
        for makers, _ in links.wants:
            if (makers, instance.key) not in followed:
                followed.add((makers, instance.key))
                earlier |= selection.cacheable_makers(instance, makers)
        for key in earlier - {instance.key}:
            finals.pop(key, None)
    if len(finals) == 1:
        return next(iter(finals))
    shown = candidates[:_MOST_LISTED]
    width = max(map(len, shown), default=0)
    lines = [
        f"  {name:{width}}  {tasks[name].description.strip()}".splitlines()[0].rstrip() for name in shown
    ]
    if len(candidates) > len(shown):
        lines.append(f"  and {len(candidates) - len(shown):,} more, which `longpole list` shows")
    path = catalog.scope.pipeline.packages[package].path
    advice = f"{path} has no default and no single final task; name a target, or use --all:"
    raise NoTarget("\n".join([advice, *lines]))
