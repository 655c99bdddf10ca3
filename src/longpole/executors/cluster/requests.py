"""The coordinator's records of work and results. Once made, they are used only on the connection's loop."""

import asyncio
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

from longpole.executors.cluster.messages import Header, Report
from longpole.executors.cluster.placement import DaskWorker, Reservation
from longpole.executors.protocol import Attempt, Stop


class Interruption(Enum):
    """Why a submission has no report."""

    WORKER_LOST = "it may have started"
    TAKEN_BACK = "it did not start"


class WorkRequest:
    """One attempt, packed for any worker. With no attempt, it puts the value in `body` back on the cluster."""

    stop: Stop | None = None
    submission: "Submission | None" = None
    pinned_to: DaskWorker | None = None  # The worker that must run it, while that one lasts.
    needs_folder = False

    def __init__(
        self, attempt: Attempt | None, header: Header, body: bytes, inputs: Sequence["DaskValue"] = ()
    ) -> None:
        self.attempt = attempt
        self.header = header
        self.body = body
        self.inputs = inputs


class Submission:
    """A request that has been given to one worker."""

    future: Any = None
    last_output: "asyncio.Future[None] | None" = None
    is_being_withdrawn = False

    def __init__(self, request: WorkRequest, serial: int, worker: DaskWorker, reserved: Reservation) -> None:
        self.request = request
        self.serial = serial
        self.worker = worker
        self.reserved = reserved
        self.outcome: asyncio.Future[Report | Interruption] = asyncio.get_running_loop().create_future()
        self.input_keys = [value.future and value.future.key for value in request.inputs]

    @property
    def lacks_inputs(self) -> bool:
        """One that has been made again since has a new key, which this submission does not wait for."""
        inputs = zip(self.request.inputs, self.input_keys, strict=True)
        return any(value.is_missing or value.future.key != key for value, key in inputs)


class DaskValue:
    """A result that a worker holds. The record outlives the data if a later result was made from it."""

    read_copy: Callable[[], bytes] | None = None  # If the coordinator has a copy.
    restoring: "asyncio.Task[None] | None" = None

    def __init__(self, made_by: Submission, report: Report) -> None:
        self.name = made_by.request.header.name
        self.size, self.digest, self.tokens = report.size, report.digest, report.tokens
        self.request: WorkRequest | None = made_by.request  # To make it again, unless there is a copy.
        self.future, made_by.future = made_by.future, None
        self.holder = made_by.worker
        self.users = 1

    @property
    def is_missing(self) -> bool:
        status = self.future and self.future.status
        # A worker that retires in good order hands its data on.
        return status != "finished" and (status != "pending" or self.holder.gone)

    def disown(self, key: object) -> None:
        """Dask no longer has the result under this key, whatever its future says."""
        if self.future and self.future.key == key:
            self.future = None

    def release(self) -> None:
        self.users -= 1
        if not self.users:
            self.future = None  # Dask drops the data with the last future.
