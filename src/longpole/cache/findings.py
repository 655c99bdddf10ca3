"""What the judge found out about a task, and how differences are worded."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from stat import S_ISREG
from typing import Any, Final

from longpole.files.digests import Stat
from longpole.store.cache import Item

# What is to be done.
RUN: Final = 0
SET_UP: Final = 1  # It runs, but only for the sake of unfinished dependents.
UNKNOWN: Final = 2  # Only when looking ahead: it depends on a task that has yet to run.
RESTORE: Final = 3
REUSE: Final = 4
FAIL: Final = 5  # It was an allowed failure in the resumed run, and stays one.

_MOST_REASONS: Final = 10

# The files of a task that a call added: input and output patterns, digests of inputs, and marks of outputs.
Footprint = tuple[Sequence[str], Sequence[str], Mapping[str, bytes], Sequence[tuple[str, bool]]]

# Flags of a result.
LEFT_PROCESSES: Final = 1
ALLOWED_FAILURE: Final = 2


class NoKey(Exception):
    """An argument or a value cannot be keyed. The message names it."""


class Finding:
    """The defaults are on the class so that making one stays cheap."""

    # What the task is keyed on. With no key it cannot be cached in this run.
    key: bytes | None = None
    definition = b""
    needs: Sequence[bytes] = ()
    parts: Mapping[str, bytes | str] = {}  # Its definition and needs again, by label.
    scripts: Sequence[str] = ()
    input_stats: Sequence[Stat] = ()
    inputs: Mapping[str, bytes] = {}
    output_stats: Sequence[Stat] = ()
    present: Sequence[Item] = ()

    # The result to reuse.
    token = 0
    value: Any = None
    value_digest: str | None = None
    branch: str | None = None
    outputs_digest: bytes | None = None
    outputs: Sequence[Item] = ()

    inner: Sequence["Footprint"] = ()

    damage: str | None = None  # What was wrong with the store, which the user is told.
    failed = False  # The result is an allowed failure, whatever state it is given now.
    names_its_files = False  # So they can be listed without matching.
    unkeyable = False
    foreseen = False  # Its key hangs on a task that has yet to run.
    has_older = False  # The cache may have results of it from before the latest.
    examined = False  # A hit that took more than a glance, so its details are worth noting again.
    final = False  # The cache knows that the outputs are wrong, so a resumed run may not reuse them either.

    def __init__(self, action: int, reasons: Sequence[str]) -> None:
        self.action = action
        self.reasons = reasons


def differences(before: Mapping[str, object], now: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """Each name whose digest differs, and how."""
    for name in sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name)):
        yield name, "is new" if name not in before else "is gone" if name not in now else "changed"


def input_changes(
    before: Mapping[str, object], now: Mapping[str, object], scripts: Sequence[str]
) -> Iterator[str]:
    for path, how in differences(before, now):
        yield f"{'script' if path in scripts else 'input'} '{path}' {how}"


def shortened(reasons: Iterator[str]) -> list[str]:
    first = list(islice(reasons, _MOST_REASONS))
    more = sum(1 for _ in reasons)
    return [*first, f"and {more:,} more"] if more else first


def output_marks(outputs: Sequence[Stat]) -> list[tuple[str, bool]]:
    return [(path, S_ISREG(mode) and size > 0) for path, mode, size, *_ in outputs]
