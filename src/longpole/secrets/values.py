"""The secrets that a run knows, and the search for them in text and files."""

import os
from collections.abc import Iterable, Mapping, Sequence
from threading import Lock
from typing import Any, Final

MASK: Final = "***"
# Shorter values are too often ordinary words, unless the user has said that they are secret.
SHORTEST: Final = 8

_ENDINGS: Final = (
    *("TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "APIKEY", "_PASS", "_PWD"),
    *("API_KEY", "ACCESS_KEY", "SECRET_KEY", "PRIVATE_KEY", "SIGNING_KEY", "ENCRYPTION_KEY", "ACCOUNT_KEY"),
    "LONGPOLE_REMOTE_KEY",
)
_READ_BYTES: Final = 1 << 20


class Secrets:
    """`listed` names secret variables, and with a leading `!` those that only look like one.

    `public` is the text of the pipeline's files. A value that is written there is no secret.
    Any thread may add a secret while others mask.
    """

    def __init__(self, listed: Iterable[str] = (), public: Sequence[bytes] = ()) -> None:
        listed = list(listed)
        self._unmarked = {name[1:] for name in listed if name.startswith("!")}
        self._listed = set(listed) - self._unmarked
        self._public = public
        self._lock = Lock()
        self._values: dict[bytes, str] = {}  # The secret behind each spelling.
        self.spellings: Sequence[bytes] = ()  # Longest first, since one may hold another.

    def __bool__(self) -> bool:
        return bool(self.spellings)

    def may_hold(self, name: str) -> bool:
        """Whether a variable of this name is secret, given a value that could be."""
        return name in self._listed or (name.upper().endswith(_ENDINGS) and name not in self._unmarked)

    def is_secret(self, name: str, value: str | None) -> bool:
        if not (value and self.may_hold(name) and (name in self._listed or len(value) >= SHORTEST)):
            return False
        encoded = _encoded(value)
        return not any(encoded in text for text in self._public)

    def is_unkeyed(self, name: str, value: str | None) -> bool:
        """Whether the variable stays out of keys, so that rotating it reruns nothing."""
        return name in self._listed and (not value or self.is_secret(name, value))

    def add_variables(self, variables: Mapping[str, str | None]) -> None:
        for name, value in variables.items():
            if value and self.is_secret(name, value):
                self.add(value)

    def add(self, value: str) -> None:
        if value.strip() and _encoded(value.strip()) not in self._values:
            with self._lock:
                self._values = dict.fromkeys(_spellings(value.strip()), value) | self._values
                self.spellings = sorted(self._values, key=len, reverse=True)

    def are_in(self, data: str | bytes) -> bool:
        if not self.spellings:
            return False
        encoded = _encoded(data) if isinstance(data, str) else data
        return any(spelling in encoded for spelling in self.spellings)

    def in_file(self, path: str) -> set[str]:
        """The secrets that a file holds. It is read in constant memory."""
        found: set[str] = set()
        if spellings := self.spellings:
            with open(path, "rb") as file:
                window = b""
                while chunk := file.read(_READ_BYTES):
                    window = window[-len(spellings[0]) :] + chunk
                    found.update(self._values[spelling] for spelling in spellings if spelling in window)
        return found

    def mask_bytes(self, data: bytes) -> bytes:
        for spelling in self.spellings:
            data = data.replace(spelling, MASK.encode())
        return data

    def mask(self, text: str) -> str:
        return self.mask_bytes(_encoded(text)).decode(errors="surrogateescape") if self.are_in(text) else text

    def mask_data(self, data: Any) -> Any:
        """Masks the text at any depth of plain lists, tuples and dicts."""
        if isinstance(data, str):
            return self.mask(data)
        if isinstance(data, dict):
            return {self.mask_data(key): self.mask_data(value) for key, value in data.items()}
        if isinstance(data, list):
            return list(map(self.mask_data, data))
        return tuple(map(self.mask_data, data)) if isinstance(data, tuple) else data


def _encoded(text: str) -> bytes:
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
            in_url = quote(_encoded(text), safe="")
            texts |= {in_shell_trace, in_url, repr(text)[1:-1], json.dumps(text)[1:-1]}
    return set(map(_encoded, texts))
