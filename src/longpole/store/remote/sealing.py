"""Records as they lie in a remote: compressed, with a checksum, and with a signature if there is a key.

Both cover the record's name, so one that is copied to another name does not pass.
"""

import hmac
import zlib
from hashlib import sha256
from typing import Any, Final

from longpole.files.packing import pack, unpack

_DIGEST_BYTES: Final = 32
_UNSIGNED: Final = bytes(_DIGEST_BYTES)
_LARGEST_EXPANDED: Final = 64 << 20


class Damaged(Exception):
    pass


class Unsigned(Exception):
    """It is not signed with our key."""


class Sealer:
    def __init__(self, key: bytes) -> None:
        self.has_key = bool(key)
        self._key = key

    def blinded(self, digest: bytes) -> bytes:
        """Stands for a secret's digest. Without the key, no guess at the secret can be checked against it."""
        return hmac.digest(self._key, b"blind" + digest, "sha256")

    def seal(self, name: str, data: Any) -> bytes:
        body = zlib.compress(pack(data), 1)
        checksum = _checksum(name, body)
        return checksum + (self._signature(checksum) if self.has_key else _UNSIGNED) + body

    def open(self, name: str, sealed: bytes) -> Any:
        """Raises `Damaged` or `Unsigned`."""
        checksum, signature = sealed[:_DIGEST_BYTES], sealed[_DIGEST_BYTES : 2 * _DIGEST_BYTES]
        body = sealed[2 * _DIGEST_BYTES :]
        if checksum != _checksum(name, body):
            raise Damaged
        if self.has_key and not hmac.compare_digest(signature, self._signature(checksum)):
            raise Unsigned
        try:
            return untrusted(zlib.decompressobj().decompress(body, _LARGEST_EXPANDED))
        except zlib.error:
            raise Damaged from None

    def _signature(self, checksum: bytes) -> bytes:
        return hmac.digest(self._key, b"sign" + checksum, "sha256")


def untrusted(packed: bytes) -> Any:
    """What was packed. Raises `Damaged`."""
    try:
        data = unpack(packed)
    except (ValueError, TypeError):
        raise Damaged from None
    if data is None:
        raise Damaged
    return data


def _checksum(name: str, body: bytes) -> bytes:
    return sha256(name.encode() + b"\0" + body).digest()
