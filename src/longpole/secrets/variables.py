"""Which of a pipeline's variables and params are secret."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Final

from longpole.secrets.values import SECRETS, SHORTEST, encoded

_ENDINGS: Final = (
    *("TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "APIKEY", "_PASS", "_PWD"),
    *("API_KEY", "ACCESS_KEY", "SECRET_KEY", "PRIVATE_KEY", "SIGNING_KEY", "ENCRYPTION_KEY", "ACCOUNT_KEY"),
    "LONGPOLE_REMOTE_KEY",
)


@lru_cache(maxsize=1024)
def looks_secret(name: str) -> bool:
    return name.upper().endswith(_ENDINGS)


class SecretVariables:
    """`listed` names secrets, and with a leading `!` those that only look like one.

    `sources` are the paths of the pipeline's files. A value that is written there is no secret.
    """

    def __init__(self, listed: Sequence[str] = (), sources: Sequence[str] = ()) -> None:
        self._unmarked = {name[1:] for name in listed if name.startswith("!")}
        self._listed = {name for name in listed if not name.startswith("!")} - self._unmarked
        self._sources = sources
        self._is_written: dict[str, bool] = {}
        self._fingerprints: dict[str, bytes] = {}  # By value.
        # The listed names, which stay out of keys so that rotating a secret reruns nothing.
        self.unkeyed = set(self._listed)
        self.learn(os.environ)

    def may_hold(self, name: str) -> bool:
        """Whether a variable of this name is secret, given a value that could be."""
        return name in self._listed or (looks_secret(name) and name not in self._unmarked)

    def is_secret(self, name: str, value: str | None) -> bool:
        if not (value and self.may_hold(name) and (name in self._listed or len(value) >= SHORTEST)):
            return False
        if value not in self._is_written:
            self._is_written[value] = encoded(value) in self._text
        return not self._is_written[value]

    def is_unkeyed(self, name: str, value: str | None) -> bool:
        return name in self._listed and (not value or self.is_secret(name, value))

    def learn(self, *variables: Mapping[str, str | None]) -> None:
        """From now on, the secret ones among these are masked."""
        for each in variables:
            for name in filter(self.may_hold, each):
                if not (value := each[name]):
                    continue
                if self.is_secret(name, value):
                    from hashlib import sha256

                    SECRETS.add(value, listed=name in self._listed)
                    self._fingerprints.setdefault(value, sha256(encoded(f"{name}={value}")).digest())
                else:
                    self.unkeyed.discard(name)

    def fingerprints(self, values: Iterable[str]) -> list[bytes]:
        """What a result is keyed on if its outputs hold these. One that no variable holds matches nothing."""
        return sorted({self._fingerprints.get(value, b"") for value in values})

    def are_current(self, fingerprints: Iterable[bytes]) -> bool:
        return set(self._fingerprints.values()).issuperset(fingerprints)

    @cached_property
    def _text(self) -> bytes:
        texts = []
        for path in self._sources:
            with suppress(OSError), open(path, "rb") as file:
                texts.append(file.read())
        return b"\0".join(texts)
