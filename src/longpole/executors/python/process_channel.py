"""The messages between the runner and a worker process, on one socket."""

import os
import struct
from typing import Final

# To the worker.
SETUP: Final = 0
CALL: Final = 1
ANSWER: Final = 2
QUIT: Final = 3
# From the worker. The last three end a call.
ASK_GRANTS: Final = 4
ASK_NEEDS: Final = 5
STDOUT: Final = 6
STDERR: Final = 7
RETURNED: Final = 8
RAISED: Final = 9
NOT_LOADED: Final = 10

_PREFIX: Final = struct.Struct("=BQQ")
_WORTH_A_COPY: Final = 64 << 10


class Channel:
    """A message is a kind, a body, and a head that can be read whether or not the body can."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._read = open(descriptor, "rb", closefd=False).read  # noqa: SIM115

    def send(self, kind: int, body: bytes = b"", head: bytes = b"") -> None:
        prefix = _PREFIX.pack(kind, len(body), len(head))
        if len(body) + len(head) < _WORTH_A_COPY:
            self._write(prefix + body + head)
        else:
            for part in (prefix, body, head):
                self._write(part)

    def receive(self) -> tuple[int, bytes, bytes]:
        """Raises `EOFError` or `ConnectionError` if the other side has gone."""
        prefix = self._read(_PREFIX.size)
        if len(prefix) < _PREFIX.size:
            raise EOFError
        kind, body_size, head_size = _PREFIX.unpack(prefix)
        body, head = self._read(body_size), self._read(head_size)
        if len(body) + len(head) < body_size + head_size:
            raise EOFError
        return kind, body, head

    def _write(self, data: bytes) -> None:
        sent = os.write(self.descriptor, data)
        while sent < len(data):
            sent += os.write(self.descriptor, memoryview(data)[sent:])
