"""The messages between the runner and a worker process, on one socket."""

import os
import pickle
from typing import Any, Final

# To the worker.
SETUP, CALL, ANSWER, QUIT = range(4)
# From the worker. The last three end a call.
ASK_GRANTS, ASK_NEEDS, STDOUT, STDERR, RETURNED, RAISED, NOT_LOADED = range(4, 11)

GONE: Final = (EOFError, ConnectionError, pickle.UnpicklingError)  # What shows that the other side has ended.


class Channel:
    """A message is a kind, a body that may fail to unpickle, and a head of plain data that cannot."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._reader = open(descriptor, "rb", closefd=False)  # noqa: SIM115

    def send(self, kind: int, body: bytes = b"", head: object = None) -> None:
        pickle.dump((kind, body, head), self, pickle.HIGHEST_PROTOCOL)

    def receive(self) -> Any:
        return pickle.load(self._reader)

    def write(self, data: bytes) -> None:
        sent = 0
        while sent < len(data):
            sent += os.write(self.descriptor, memoryview(data)[sent:])
