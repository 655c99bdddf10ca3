"""What a pipeline file is allowed to say, but may well not mean."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from typing import Final

from longpole.files import paths
from longpole.files.path_index import PathIndex
from longpole.files.walk import walk
from longpole.frontends.pipeline.catalog import Catalog
from longpole.frontends.pipeline.family import Family
from longpole.frontends.pipeline.instance import Instance
from longpole.frontends.pipeline.links import Links
from longpole.frontends.pipeline.selection import TaskSelection

_MOST_SHOWN: Final = 5
_TABLE_WORDS: Final = ("csv", "tsv", "xlsx", "table", "sheet", "samplesheet", "row", "samples")


def likely_slips(catalog: Catalog, selection: TaskSelection) -> list[str]:
    """About the tasks in the selection's batch, each with its place in the file. One is enough for a family."""
    found: dict[str, tuple[str, str] | None] = {}
    for instance, links in selection.batch.values():
        task = instance.task
        if (links.absent or task.cwd or task.foreach is not None) and instance.key not in found:
            found[instance.key] = next(_about(instance, links, catalog), None)
    for key, maker in selection.unlisted_makers():
        fix = f"add `needs: {maker}`, or `after: {maker}` if that is meant"
        found[key] = "foreach", f"fans out over outputs of '{maker}', which this run leaves out; {fix}"
    said = ((key, slip) for key, slip in found.items() if slip)
    where = catalog.scope.pipeline.where
    return [
        f"{where(('tasks', key, at))}: task '{key}' {text}" for key, (at, text) in islice(said, _MOST_SHOWN)
    ]


def _about(instance: Instance, links: Links, catalog: Catalog) -> Iterator[tuple[str, str]]:
    if family := catalog.families.get(instance.key):
        yield from (("foreach", text) for text in _about_items(family, catalog))
    if text := next(_inputs_from_cwd(instance, catalog.scope.root), None):
        yield (
            "inputs",
            f"has the input '{text}', which looks relative to its cwd; {instance.cwd_advice(text)}",
        )
    for folder in links.absent:
        yield "inputs", f"has inputs in '{folder}', which does not exist"


def _about_items(family: Family, catalog: Catalog) -> Iterator[str]:
    if family.globs and not (family.has_step or family.assumed or catalog.members[family.name]):
        yield "has no instances, since its glob matches nothing"
    for variable, (kind, items) in family.foreach.items() if isinstance(family.foreach, dict) else ():
        if kind == "list" and len(items) == 1 and items[0].lower().endswith((".csv", ".tsv", ".xlsx")):
            is_used = re.search(rf"\${{?{variable}\b", str(vars(family.task)))
            if variable in _TABLE_WORDS or not is_used:
                yield f"has one instance, for the text '{items[0]}'; for its rows, write {{rows: {items[0]}}}"


def _inputs_from_cwd(instance: Instance, root: str) -> Iterator[str]:
    """Those that name files there, and either none from the file's folder or, like all the others, none in it."""

    def finds(start: str, pattern: str) -> bool:
        return next(iter(walk(start, [pattern])), None) is not None

    if not (instance.task.cwd and isinstance(folder := instance.folder, str) and instance.files):
        return
    if folder == os.path.normpath(os.path.join(root, instance.task.package)):
        return
    cwd: PathIndex[None] = PathIndex()
    cwd.add([paths.from_root(root, paths.escape(folder))], None)
    inputs = [pattern for pattern, _ in paths.includes(instance.files.inputs or ())]
    looks_there = any(cwd.overlapping(pattern) for pattern in inputs)
    for text in instance.task.inputs or ():
        own = instance.patterns("inputs", [text]) if text[0] not in "!/~$" and text[:2] != ".." else []
        if own and not cwd.overlapping(own[0]) and finds(folder, instance.as_pattern(text)):
            yield from [text] if not (looks_there and finds(root, own[0])) else []
