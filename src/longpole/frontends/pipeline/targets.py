"""What the user asked for: targets and params."""

import os
from collections.abc import Mapping, Sequence
from typing import Final

from longpole.core.errors import UsageError, some_names, suggest
from longpole.files import paths
from longpole.frontends.pipeline.catalog import BadName, Catalog, Target, name_of
from longpole.frontends.pipeline.declarations import Pipeline
from longpole.frontends.pipeline.links import Resolver
from longpole.frontends.pipeline.selection import watched_by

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
    """A task, a family, an instance or a declared output. Raises `BadName`."""
    try:
        return [catalog.port(text)[0]]
    except BadName:
        root = catalog.scope.root
        for path in (text, os.path.abspath(text)) if text else ():
            makers = catalog.producers.makers(paths.from_root(root, paths.escape(path)))[0]
            if known := [name for name in makers if name in catalog.instances]:
                return known
            if families := [catalog.families[name] for name in makers if catalog.is_open(name)]:
                return [family if family.assumed else family.name for family in families]
        raise


def final_task(catalog: Catalog, resolver: Resolver) -> str:
    """The one task or family that nothing needs. Failure handlers come along by themselves."""
    pipeline = catalog.scope.pipeline
    finals: dict[str, None] = dict.fromkeys(pipeline.tasks)
    for instance in catalog.everything():
        links = resolver.links(instance)
        watched = watched_by(instance, catalog) if links.when or links.needs else ()
        if watched:
            finals.pop(instance.key, None)
            continue
        for name in (*map(name_of, links.selected()), *links.may_select):
            if (key := catalog.key_of(name)) != instance.key:
                finals.pop(key, None)
    if len(finals) == 1:
        return next(iter(finals))
    shown = list(pipeline.tasks)[:_MOST_LISTED]
    width = max(map(len, shown))
    lines = [
        f"  {name:{width}}  {pipeline.tasks[name].description.strip()}".splitlines()[0].rstrip()
        for name in shown
    ]
    if len(pipeline.tasks) > len(shown):
        lines.append(f"  and {len(pipeline.tasks) - len(shown):,} more, which `longpole list` shows")
    advice = f"{pipeline.path} has no default and no single final task; name a target, or use --all:"
    raise NoTarget("\n".join([advice, *lines]))
