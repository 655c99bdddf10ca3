"""How many tasks may run at once when the user gave no number: as many as keep the CPUs busy.

A running task holds one *slot*, or as many as the `cpu` that it declares. It is *charged* the CPUs that it
uses: at first what it declares, or what history says, or one; later what is measured. Another task may start
while the charges leave part of a CPU free. So two tasks that each compute half the time take the place of one.

Nothing here reads a clock or the system. The engine passes measurements in, and a simulation passes none.
"""

from typing import Final, NamedTuple

NEW_TASKS_A_CPU: Final = 4  # Of those with no history.
TASKS_A_CPU: Final = 8
# A task that uses less than this starts even beside tasks that fill the CPUs. A full count of them does not.
MOSTLY_WAITS: Final = 0.1

_WHOLE: Final = 1000  # Charges are thousandths of a CPU, so that sums are exact.
# Less than this much of a CPU is noise. It is neither room for a task, nor a sign that a task waits.
_NOISE: Final = 150


class Limits(NamedTuple):
    """The slots that may be held once a task of each kind has started."""

    new: int  # Nothing is known of its use.
    known: int
    waiting: int  # It is known to mostly wait.


class Admission:
    def __init__(self, cpus: int) -> None:
        self.is_crowded = False  # Other programs keep the CPUs busy, or memory is short.
        self.spare = 0  # More slots for new tasks, since these are too brief to measure and leave CPUs idle.
        self._cpus = cpus
        # For a running task, its slots (or 0 if its use was unknown) and its share of `_relief`.
        self._running: dict[int, tuple[int, int]] = {}
        self._known_slots = 0
        self._relief = 0  # By how much the charges fall short of the slots.
        self._alone: int | None = None

    def limits(self) -> Limits:
        if self._alone is not None:
            return Limits(0, 0, 0)
        cpus = self._cpus
        most = cpus if self.is_crowded else TASKS_A_CPU * cpus
        room = cpus + (self._relief - _NOISE) // _WHOLE + 1
        return Limits(
            min(most, room + self.spare, NEW_TASKS_A_CPU * cpus + self._known_slots), min(most, room), most
        )

    def start(self, task: int, slots: int, cpus: float | None, *, alone: bool) -> None:
        """For a task whose use is known. `cpus` is None if it was declared."""
        self._running[task] = slots, 0
        self._known_slots += slots
        if alone:
            self._alone = task
        elif cpus is not None:
            self.charge(task, cpus)

    def charge(self, task: int, cpus: float) -> None:
        """Counts a running task as using this much from now on."""
        known_slots, before = self._running.get(task, (0, 0))
        used = round(min(cpus, self._cpus) * _WHOLE)
        if abs(used - (whole := round(used / _WHOLE) * _WHOLE)) < _NOISE * whole // _WHOLE:
            used = whole  # Threads that compute never quite get all of their CPUs.
        relief = (known_slots or 1) * _WHOLE - used
        self._running[task] = known_slots, relief
        self._relief += relief - before

    def charge_of(self, task: int) -> float:
        known_slots, relief = self._running.get(task, (0, 0))
        return ((known_slots or 1) * _WHOLE - relief) / _WHOLE

    def stop(self, task: int) -> bool:
        """Says whether the limits may have changed."""
        if task not in self._running:
            return False
        known_slots, relief = self._running.pop(task)
        self._known_slots -= known_slots
        self._relief -= relief
        if task == self._alone:
            self._alone = None
        return True
