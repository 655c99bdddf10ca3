"""Plain data as MessagePack: sealed, so that damage shows, or canonical, so that it can be hashed.

Plain data is None, booleans, floats, integers of up to 64 bits, text, bytes, sequences, sets and dicts.
A named tuple is a sequence. Sequences and sets come back as tuples.
"""

import threading
from binascii import crc32
from hashlib import sha256
from typing import Any, Final

from msgpack import Packer, unpackb

_SEAL_BYTES: Final = 4
_ANY_TEXT: Final = "surrogatepass"  # File names need not be UTF-8.


def _sorted_set(data: object) -> list[Any]:
    if not isinstance(data, set | frozenset):
        raise TypeError(f"cannot pack this {type(data).__name__}")
    return sorted(data)


class _PerThread(threading.local):
    """Making a packer takes longer than most uses of it."""

    def __init__(self) -> None:
        self.pack = Packer(default=_sorted_set, unicode_errors=_ANY_TEXT).pack


_packer = _PerThread()


def canonical(data: Any) -> bytes:
    """The same on every machine for equal data, provided that its dicts are in the same order."""
    encoded: bytes = _packer.pack(data)
    return encoded


def digest_of(data: Any) -> bytes:
    return sha256(_packer.pack(data)).digest()


def pack(data: Any) -> bytes:
    body = canonical(data)
    return crc32(body).to_bytes(_SEAL_BYTES) + body


def unpack(packed: object) -> Any:
    """What was packed, or None if it is damaged. No code runs."""
    if not isinstance(packed, bytes):
        return None
    body = packed[_SEAL_BYTES:]
    if not body or crc32(body).to_bytes(_SEAL_BYTES) != packed[:_SEAL_BYTES]:
        return None
    return unpackb(body, use_list=False, strict_map_key=False, unicode_errors=_ANY_TEXT)
