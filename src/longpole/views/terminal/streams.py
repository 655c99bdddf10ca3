"""Standard output and standard error, as a run's views write to them."""

import os
from collections.abc import Iterator
from typing import Final, TextIO

from longpole.secrets.values import SECRETS

OUT: Final = 0
ERR: Final = 1

_MOST_BYTES_IN_MEMORY: Final = 256 * 1024


class Backlog:
    """Writes that are kept for later, on disk once there are many."""

    def __init__(self) -> None:
        from tempfile import SpooledTemporaryFile

        self._file = SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115 (`drain` closes it)

    def add(self, channel: int, data: bytes) -> None:
        self._file.write((len(data) << 1 | channel).to_bytes(8) + data)

    def drain(self) -> Iterator[tuple[int, bytes]]:
        with self._file as file:
            file.seek(0)
            while header := file.read(8):
                size, channel = divmod(int.from_bytes(header), 2)
                yield channel, file.read(size)


class Streams:
    """Every write reaches its reader at once, and in order, unless the streams are held.

    The first write that fails raises, which stops the run. From then on nothing is written.
    """

    def __init__(self, out: TextIO, err: TextIO) -> None:
        self.files = (out, err)
        self._failed = False
        self._held: Backlog | None = None

    def write(self, channel: int, data: bytes) -> None:
        if self._held is None:
            self._send(channel, data)
        else:
            self._held.add(channel, data)

    def encode(self, channel: int, text: str) -> bytes:
        return SECRETS.long.mask(text).encode(self.files[channel].encoding or "utf-8", "backslashreplace")

    def say(self, *lines: str) -> None:
        """Writes Longpole's own words, which go to standard error."""
        self.write(ERR, self.encode(ERR, "\n".join(lines) + "\n"))

    def hold(self) -> None:
        """Keeps everything back until `release`, for a task that has the terminal."""
        self._held = self._held or Backlog()

    def release(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            for channel, data in held.drain():
                self._send(channel, data)

    def close(self) -> None:
        self.release()

    def _send(self, channel: int, data: bytes) -> None:
        if self._failed:
            return
        file = self.files[channel]
        try:
            if hasattr(file, "buffer"):
                file.flush()  # What a Python task printed comes first.
                file.buffer.write(data)
            else:  # A notebook takes only text.
                file.write(data.decode(errors="replace"))
            file.flush()
        except OSError:
            self._failed = True
            # Python flushes the file again as it exits, and would report the same error.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), file.fileno())
            raise
