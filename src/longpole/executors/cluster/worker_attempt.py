"""Lets the ordinary executors run on a worker: the attempt, job and host that they expect, and its prints."""

import sys
from collections.abc import Callable
from typing import Any, Final, TextIO, cast

from longpole.core.retry import RetryPolicy
from longpole.executors.cluster import messages
from longpole.executors.cluster.messages import Order, Ticket
from longpole.executors.protocol import Attempt, Grants, Host
from longpole.executors.python.context import CURRENT_ATTEMPT
from longpole.model.spec import Call, Command, TaskSpec

_LONGEST_HELD_TEXT: Final = 64 << 10


class _Host:
    def __init__(self, root: str, grants: Grants, send_output: Callable[[int, Any, int], None]) -> None:
        self.root = root
        self.values: dict[str, Any] = {}
        self.send_output = send_output
        self._grants = grants

    def grants(self, _: Attempt) -> Grants:
        return self._grants

    def need_values(self, _: Attempt) -> dict[str, Any]:
        return dict(self.values)

    def output(self, _: Attempt, lines: bytes) -> None:
        self.send_output(messages.OUTPUT, lines, len(lines))


class WorkerAttempt(Attempt):
    """`send_output` takes an event's kind, detail and size."""

    def __init__(
        self, order: Order, ticket: Ticket, root: str, send_output: Callable[[int, Any, int], None]
    ) -> None:
        self._host = _Host(root, ticket.grants, send_output)
        super().__init__(
            cast(Host, self._host),
            ticket.serial,
            order.name,
            TaskSpec(Call(str), retry=RetryPolicy(order.retries)),
        )
        self.number, self.root, self.env = order.number, order.root, order.env
        self._unsent = {False: "", True: ""}

    def load(self, work: Any, needs: dict[str, Any]) -> None:
        self.job = TaskSpec(work if isinstance(work, Command) else Call(*work or [str]), retry=self.job.retry)
        self._host.values = needs

    def print(self, is_error: bool, text: str) -> None:
        self._unsent[is_error] += text
        if "\n" in text or len(self._unsent[is_error]) > _LONGEST_HELD_TEXT:
            self.flush()

    def flush(self) -> None:
        for is_error, text in self._unsent.items():
            if text:
                self._unsent[is_error] = ""
                self._host.send_output(messages.PRINTED, (is_error, text), len(text))


class _Router:
    """Sends what tasks print to the coordinator, and all else to the worker's own stream."""

    def __init__(self, stream: TextIO, is_error: bool) -> None:
        self.stream = stream
        self._is_error = is_error

    def write(self, text: str) -> int:
        attempt = CURRENT_ATTEMPT.get(None)
        if not isinstance(attempt, WorkerAttempt):
            return self.stream.write(text)
        attempt.print(self._is_error, text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def route_prints(is_on: bool) -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if isinstance(stream, _Router) != is_on:
            setattr(sys, name, _Router(stream, name == "stderr") if is_on else stream.stream)
