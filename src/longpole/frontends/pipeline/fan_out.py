"""The rows of a `foreach`, and the names of the instances that they make."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import Final

from longpole.frontends.pipeline.declarations import Axis
from longpole.model.program import items_in

Row = Mapping[str, str]
ForEach = dict[str, Axis] | list[dict[str, str]]

MOST_INSTANCES: Final = 1_000_000


class BadFanOut(Exception):
    """The message completes a sentence about the family."""


def variables_of(foreach: ForEach) -> list[str]:
    if isinstance(foreach, list):
        return list(foreach[0]) if foreach else []
    return [*foreach, *(f"{name}_stem" for name, (kind, _) in foreach.items() if kind == "glob")]


def with_params(foreach: ForEach, params: Mapping[str, str]) -> ForEach:
    """Listed items are text as it stands, unless one is just the name of a param, as in `[$target, test]`."""
    spellings = {form % name: value for name, value in params.items() for form in ("$%s", "${%s}")}
    if isinstance(foreach, list):
        return [{name: spellings.get(item, item) for name, item in row.items()} for row in foreach]
    return {
        name: (kind, [spellings.get(item, item) for item in items] if kind == "list" else items)
        for name, (kind, items) in foreach.items()
    }


def listed_count(foreach: ForEach) -> int:
    """At most how many instances its lists make."""
    return len(foreach) if isinstance(foreach, list) else prod(len(items) for _, items in foreach.values())


def named_rows(family: str, foreach: ForEach, items: Mapping[str, Sequence[str]]) -> dict[str, Row]:
    """Each instance's name and variables. `items` are those of the variables that are not lists."""
    if isinstance(foreach, list):
        return _listed_rows(family, foreach)
    axes = [dict.fromkeys(items.get(name, listed)) for name, (_, listed) in foreach.items()]
    if (count := prod(map(len, axes))) > MOST_INSTANCES:
        raise BadFanOut(f"would have {count:,} instances, past the limit of {MOST_INSTANCES:,}")
    label = quoted_item if len(axes) > 1 else str
    rows = {
        "@".join([family, *map(label, chosen)]): dict(zip(foreach, chosen, strict=True))
        for chosen in product(*axes)
    }
    for name in [name for name, (kind, _) in foreach.items() if kind == "glob"]:
        for row in rows.values():
            row[f"{name}_stem"] = os.path.splitext(os.path.basename(row[name]))[0]
    return dict(rows)


def quoted_item(item: str) -> str:
    """Among several variables an `@` would make two names alike, so it is written as in a URL."""
    return re.sub("%(?=25|40)", "%25", item).replace("@", "%40") if "@" in item or "%" in item else item


def lines_of(value: str) -> list[str]:
    """The items in a task's value."""
    if "\0" in value:
        raise BadFanOut("was given a list with a NUL byte in it; print one item a line")
    return items_in(value)


def _listed_rows(family: str, listed: Sequence[Row]) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for row in listed:
        first = next(iter(row.values()), "")
        if rows.setdefault(f"{family}@{first}", row) != row:
            raise BadFanOut(f"has two rows that start with '{first}'; the first value names the instance")
    return rows
