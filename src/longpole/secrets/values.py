"""The secret values that this process has met, and the search for them in text and files.

There is one registry, `SECRETS`, since a value that is secret in one run is secret wherever the process may
print or store it: in a nested run, in the next run of `--watch`, and in an error that ends the command.
"""

import os
from collections.abc import Iterable
from threading import Lock
from typing import Any, Final

MASK: Final = "***"
# A shorter value is too often an ordinary word or number.
SHORTEST: Final = 8


class Spellings:
    """Byte strings to look for. It never changes, so any thread may use it."""

    def __init__(self, spellings: Iterable[bytes] = ()) -> None:
        self.each = sorted(spellings, key=len, reverse=True)  # Longest first, since one may hold another.

    def are_in(self, data: str | bytes) -> bool:
        if not self.each:
            return False
        return any(map((encoded(data) if isinstance(data, str) else data).__contains__, self.each))

    def mask_bytes(self, data: bytes) -> bytes:
        for spelling in self.each:
            data = data.replace(spelling, MASK.encode())
        return data

    def mask(self, text: str) -> str:
        return os.fsdecode(self.mask_bytes(encoded(text))) if self.are_in(text) else text

    def mask_data(self, data: Any) -> Any:
        """Masks the text at any depth of plain data."""
        if isinstance(data, str):
            return self.mask(data)
        if isinstance(data, bytes):
            return self.mask_bytes(data)
        if isinstance(data, dict):
            return {self.mask_data(key): self.mask_data(value) for key, value in data.items()}
        if isinstance(data, list):
            return list(map(self.mask_data, data))
        return tuple(map(self.mask_data, data)) if isinstance(data, tuple) else data


class SecretValues:
    def __init__(self) -> None:
        self.all = Spellings()
        # Those that can be masked in anything, such as JSON or a task's name, without hitting something else.
        self.long = Spellings()
        self.listed = Spellings()  # They are left out of keys.
        self.reached_call_key = False  # One of the others is in the key of some Python call.
        self._secrets: dict[bytes, str] = {}  # Behind each spelling.
        self._lock = Lock()

    def add(self, value: str, *, listed: bool = False) -> None:
        if not (whole := encoded(value.strip())):
            return
        with self._lock:
            if whole not in self._secrets:
                self._secrets = dict.fromkeys(_spellings(value.strip()), value) | self._secrets
                self.long = Spellings(each for each in self._secrets if len(each) >= SHORTEST)
                self.all = Spellings(self._secrets)
            if listed and whole not in self.listed.each:
                self.listed = Spellings([*self.listed.each, whole])

    def found_in(self, chunks: Iterable[bytes]) -> set[str]:
        """The secrets that a stream holds, also across its chunks."""
        found: set[str] = set()
        if spellings := self.all.each:
            window = b""
            for chunk in chunks:
                window = window[-len(spellings[0]) :] + chunk
                found.update(self._secrets[spelling] for spelling in spellings if spelling in window)
        return found

    def mask_error(self, error: BaseException | None) -> None:
        """Changes the messages of an exception and its causes, since Python itself may print them."""
        seen = set()
        while error is not None and id(error) not in seen:
            seen.add(id(error))
            if any(isinstance(part, str) and self.all.are_in(part) for part in error.args):
                error.args = tuple(
                    self.all.mask(part) if isinstance(part, str) else part for part in error.args
                )
            if isinstance(error, OSError) and isinstance(error.filename, str):
                error.filename = self.all.mask(error.filename)
            error = error.__cause__ or error.__context__


SECRETS: Final = SecretValues()


def encoded(text: str) -> bytes:
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace")


def _spellings(value: str) -> set[bytes]:
    """The value, its long lines, and each as programs quote it when they echo their input."""
    # Armour such as -----BEGIN PRIVATE KEY----- is the same in every key.
    lines = [line.strip() for line in value.splitlines() if not line.startswith("-----")]
    texts = {value, *(line for line in lines if len(line) >= SHORTEST)}
    if not (value.isascii() and value.replace("-", "").replace("_", "").isalnum()):
        import json
        from urllib.parse import quote

        for text in list(texts):
            in_shell_trace = text.replace("'", "'\\''")
            in_url = quote(encoded(text), safe="")
            texts |= {in_shell_trace, in_url, repr(text)[1:-1], json.dumps(text)[1:-1]}
    return set(map(encoded, texts))
