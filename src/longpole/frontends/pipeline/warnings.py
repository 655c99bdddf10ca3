"""What a pipeline file is allowed to say, but may well not mean."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final

from longpole.core.ids import TaskId
from longpole.frontends.pipeline.catalog import Catalog
from longpole.frontends.pipeline.instance import Instance
from longpole.frontends.pipeline.links import Links
from longpole.frontends.pipeline.selection import Selection
from longpole.model.builder import Makers

_MOST_SHOWN: Final = 5


def likely_slips(catalog: Catalog, selection: Selection) -> list[str]:
    """About the tasks in the selection's batch, each with its place in the file."""
    pipeline, found = catalog.scope.pipeline, {}
    left_out: dict[Makers, list[str]] = {}  # By group of writers, since many tasks may read the same.
    for instance, links in selection.batch.values():
        if (links.reads or links.absent or instance.name in catalog.families) and instance.key not in found:
            for writers in links.reads:
                if writers not in left_out:
                    left_out[writers] = _left_out(writers, catalog, selection)
            makers = (key for writers in links.reads for key in left_out[writers])
            found[instance.key] = next(_about(instance, links, makers, catalog), None)
    said = ((key, warning) for key, warning in found.items() if warning)
    return [
        "{}:{}:{}: task '{}' {}".format(pipeline.path, *pipeline.position(("tasks", key, place)), key, text)
        for key, (place, text) in islice(said, _MOST_SHOWN)
    ]


def _left_out(writers: Makers, catalog: Catalog, selection: Selection) -> list[str]:
    keys = dict.fromkeys(
        catalog.key_of(name) for name in writers.names if writers.surely and not selection.has(name)
    )
    return [key for key in keys if key not in selection.touched and catalog.scope.pipeline.tasks[key].outputs]


def _about(
    instance: Instance, links: Links, left_out: Iterable[str], catalog: Catalog
) -> Iterator[tuple[str, str]]:
    family = catalog.families.get(instance.name)
    if family and family.globs and not (family.has_step or family.assumed):
        yield "foreach", "has no instances, since its glob matches nothing"
    for folder in links.absent:
        yield "inputs", f"has inputs in '{folder}', which does not exist"
    ordered_only = {TaskId.parse(text).family for text in instance.task.after}
    for key in (key for key in left_out if key not in ordered_only):
        fix = f"add `needs: {key}`, or `after: {key}` if that is meant"
        yield "inputs", f"reads outputs of '{key}', but a glob or folder does not make that run; {fix}"
