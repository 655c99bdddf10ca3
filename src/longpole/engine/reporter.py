"""Sends events to listeners, one at a time."""

from collections.abc import Callable, Sequence
from threading import RLock
from time import time

from longpole.core import events
from longpole.core.decision import Outcomes
from longpole.core.events import Event, Listener
from longpole.core.states import CANCELLED, SKIPPED
from longpole.secrets.values import SECRETS


class Reporter:
    """A listener that raises is dropped, and `on_error` is told. Build an event only if `listeners` has any."""

    def __init__(
        self, listeners: Sequence[Listener], echo: Listener | None, on_error: Callable[[BaseException], None]
    ) -> None:
        self.listeners = tuple(listeners)
        self._echo = echo
        self._on_error = on_error
        self._lock = RLock()

    def send(self, event: Event) -> None:
        with self._lock:
            event.time = time()
            for listener in self.listeners:
                try:
                    listener(event)
                except BaseException as error:
                    self.listeners = tuple(other for other in self.listeners if other is not listener)
                    self._on_error(error)

    def say(self, event: events.TaskOutput | events.Notice) -> None:
        with self._lock:
            self.send(event)
            try:
                if self._echo:
                    self._echo(event)
            except OSError as error:
                self._echo = None
                self._on_error(error)

    def notice(self, message: str) -> None:
        self.say(events.Notice(SECRETS.all.mask(message)))

    def send_decision(self, outcomes: Outcomes, task: int, pruned: list[int] | None) -> None:
        """Reports one of the scheduler's notices."""
        graph = outcomes.graph
        name = graph.names[task]
        if pruned is not None:
            live = [need for need, _ in graph.rule(task).needs if need not in pruned]
            sides = ([graph.names[need] for need in graph.visible(side)] for side in (live, pruned))
            self.send(events.BranchesJoined(name, *sides))
        elif outcomes.states[task] == SKIPPED:
            self.send(events.TaskSkipped(name, *outcomes.why_skipped(task)))
        elif outcomes.states[task] == CANCELLED:
            self.send(events.TaskCancelled(name))
        else:
            self.send(events.TaskSucceeded(name, 0.0))
