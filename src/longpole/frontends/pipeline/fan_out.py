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
# What one key of `foreach` offers: the items that go into an instance's name, and the variables that they set.
Choices = Mapping[tuple[str, ...], Row]

MOST_INSTANCES: Final = 1_000_000


class BadFanOut(Exception):
    """The message completes a sentence about the family."""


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


def item_count(foreach: ForEach) -> int:
    """How many items the name of each instance has."""
    return 1 if isinstance(foreach, list) else sum(map(width_of, foreach.values()))


def width_of(axis: Axis) -> int:
    kind, texts = axis
    return max(len(texts) - 1, 1) if kind == "rows" else 1


def choices_of(variable: str, items: Sequence[str], *, are_files: bool = False) -> Choices:
    if not are_files:
        return {(item,): {variable: item} for item in items}
    stem = f"{variable}_stem"
    return {(item,): {variable: item, stem: os.path.splitext(os.path.basename(item))[0]} for item in items}


def listed_choices(listed: Sequence[Row]) -> Choices:
    choices: dict[tuple[str, ...], Row] = {}
    for row in listed:
        first = next(iter(row.values()), "")
        if choices.setdefault((first,), row) != row:
            raise BadFanOut(f"has two rows that start with '{first}'; the first value names the instance")
    return choices


def named_rows(family: str, axes: Sequence[Choices]) -> dict[str, Row]:
    """The name and variables of an instance for each combination."""
    if (count := prod(map(len, axes))) > MOST_INSTANCES:
        raise BadFanOut(f"would have {count:,} instances, past the limit of {MOST_INSTANCES:,}")
    label = quoted_item if sum(len(next(iter(axis), ())) for axis in axes) > 1 else str
    labelled = [[("@".join(map(label, items)), row) for items, row in axis.items()] for axis in axes]
    rows: dict[str, Row] = {}
    for chosen in product(*labelled):
        name, variables = family, dict[str, str]()
        for items, row in chosen:
            name += f"@{items}"
            variables |= row
        rows[name] = variables
    return rows


def quoted_item(item: str) -> str:
    """Among several variables an `@` would make two names alike, so it is written as in a URL."""
    return re.sub("%(?=25|40)", "%25", item).replace("@", "%40") if "@" in item or "%" in item else item


def lines_of(value: str) -> list[str]:
    """The items in a task's value."""
    if "\0" in value:
        raise BadFanOut("was given a list with a NUL byte in it; print one item a line")
    return items_in(value)
