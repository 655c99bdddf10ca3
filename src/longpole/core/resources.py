"""What exists, what tasks ask for, and what is free."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Final, NamedTuple

from longpole.core.errors import GraphError, suggest
from longpole.core.fit_queue import FIELD_BITS, MOST_AMOUNT

# For each resource a count, the names of its units, or a rate such as "10/s". `cpu` is not among them.
Capacities = Mapping[str, int | str | Sequence[str]]

DEFAULT_IO: Final = 100
_BUILT_IN: Final = {"memory": MOST_AMOUNT, "io": DEFAULT_IO}
_PERIODS: Final = {"s": 1, "m": 60, "h": 3600}

# Packed amounts start with the scheduler's own fields: slots for each kind of task in `admission.Limits`, and
# the estimated duration, which `lookahead` searches by.
KNOWN_SHIFT: Final = FIELD_BITS
WAITING_SHIFT: Final = 2 * FIELD_BITS
DURATION_SHIFT: Final = 3 * FIELD_BITS
_OWN_FIELDS: Final = 4
MEMORY_SHIFT: Final = _OWN_FIELDS * FIELD_BITS


class Rate(NamedTuple):
    """At most `amount` is taken in any `seconds`."""

    amount: int
    seconds: int


def parse_rate(name: str, text: str) -> Rate:
    """Raises `ValueError` with a message for the user."""
    if name in _BUILT_IN:
        raise ValueError(f"'{name}' cannot be a rate")
    if not (match := re.fullmatch(r" *0*([1-9][0-9]{0,11}) */ *([smh]) *", text)):
        raise ValueError(
            f"'{text[:40]}' is not a rate; write a whole number above 0 and /s, /m or /h, as in 10/s"
        )
    return Rate(int(match[1]), _PERIODS[match[2]])


def rates(capacities: Capacities) -> dict[str, Rate]:
    try:
        return {name: parse_rate(name, text) for name, text in capacities.items() if isinstance(text, str)}
    except ValueError as error:
        raise GraphError(f"resources: {error}") from None


def totals(capacities: Capacities) -> dict[str, int]:
    """How much there is of each resource but `cpu`. Of a rate, that is what one period allows."""
    counted = _BUILT_IN | {name: rate.amount for name, rate in rates(capacities).items()}
    for name, capacity in capacities.items():
        if name == "cpu":
            raise GraphError("the amount of 'cpu' is the number of jobs; set that instead")
        if isinstance(capacity, str):
            continue
        total = len(capacity) if isinstance(capacity, list | tuple | range) else capacity
        if not isinstance(total, int) or not 0 <= total <= MOST_AMOUNT:
            raise GraphError(
                f"resource '{name}' must be a count, a list of units or a rate, not {capacity!r}"
            )
        counted[name] = total
    return counted


def check_demand(task: str, asked: Mapping[str, int], available: Mapping[str, int]) -> None:
    """Refuses a demand that could never be met. `available` comes from `totals`."""
    if not isinstance(asked, Mapping):
        raise GraphError(f"task '{task}': resources must map names to amounts, not {asked!r}", task)
    for name, amount in asked.items():
        if not isinstance(amount, int) or amount < 0:
            raise GraphError(f"task '{task}' must ask for a whole number of '{name}', not {amount!r}", task)
        if name in ("cpu", "memory"):
            continue
        if name not in available:
            hint = (name != "gpu" and suggest(name, ["cpu", *available])) or "; declare it under resources"
            raise GraphError(f"task '{task}' asks for unknown resource '{name}'{hint}", task)
        if amount > available[name]:
            raise GraphError(
                f"task '{task}' asks for {amount} of '{name}', but {available[name]} exist", task
            )


class Pool:
    """Counts everything but `cpu`, and hands out named units. What is taken of a rate comes back by `refill`."""

    def __init__(self, capacities: Capacities) -> None:
        self.totals = totals(capacities)
        self.rates = rates(capacities)
        self.fields = _OWN_FIELDS + len(self.totals)
        self._shifts = {name: FIELD_BITS * field for field, name in enumerate(self.totals, _OWN_FIELDS)}
        self._free = sum(total << self._shifts[name] for name, total in self.totals.items())
        self._holdable = self._mask(name for name in self.totals if name not in self.rates)
        self._pauses: list[str] = []
        self._unpaused = -1
        self._unit_names = {
            name: [str(unit) for unit in units]
            for name, units in capacities.items()
            if not isinstance(units, int | str)
        }
        self._free_units = {name: list(range(len(units))) for name, units in self._unit_names.items()}
        self._held: dict[int, int] = {}
        self._held_units: dict[int, dict[str, list[int]]] = {}

    def free(self) -> int:
        return self._free & self._unpaused

    def grow(self, capacities: Capacities) -> None:
        """Raises the totals of counted resources that it has."""
        for name, total in capacities.items():
            is_counted = name in self.totals and name not in self._unit_names
            if is_counted and isinstance(total, int) and total > self.totals[name]:
                self._free += total - self.totals[name] << self._shifts[name]
                self.totals[name] = total

    def pack(self, asked: Mapping[str, int]) -> int:
        """All but `cpu` and `memory`."""
        return sum(
            amount << self._shifts[name] for name, amount in asked.items() if name not in ("cpu", "memory")
        )

    def take(self, task: int, demand: int) -> None:
        self._free -= demand >> MEMORY_SHIFT << MEMORY_SHIFT
        self._held[task] = held = demand & self._holdable
        if self._free_units:
            self._held_units[task] = granted = {}
            for name, free in self._free_units.items():
                if count := held >> self._shifts[name] & MOST_AMOUNT:
                    granted[name] = free[:count]
                    del free[:count]

    def give_back(self, task: int, *, keep_named: bool = False) -> None:
        held = self._held.pop(task, 0)
        if keep_named:
            unnamed = held & self._mask(_BUILT_IN)
            self._held[task], held = held - unnamed, unnamed
        elif self._held_units:
            for name, units in self._held_units.pop(task, {}).items():
                self._free_units[name] = sorted(self._free_units[name] + units)
        self._free += held

    def refill(self, name: str, amount: int) -> None:
        self._free += amount << self._shifts[name]

    def pause(self, name: str, is_paused: bool) -> None:
        """None of a resource is free until each pause of it has been lifted."""
        (self._pauses.append if is_paused else self._pauses.remove)(name)
        self._unpaused = ~self._mask(set(self._pauses))

    def awaits_refill(self) -> bool:
        free = self.free()
        return any(
            free >> self._shifts[name] & MOST_AMOUNT < rate.amount for name, rate in self.rates.items()
        )

    def grants(self, task: int) -> dict[str, int | tuple[str, ...]]:
        held = self._held.get(task, 0)
        amounts = {name: held >> shift & MOST_AMOUNT for name, shift in self._shifts.items()}
        units = self._held_units.get(task, {})
        return {
            name: tuple(self._unit_names[name][unit] for unit in units[name]) if name in units else amount
            for name, amount in amounts.items()
            if amount
        }

    def _mask(self, names: Iterable[str]) -> int:
        return sum(MOST_AMOUNT << self._shifts[name] for name in names)
