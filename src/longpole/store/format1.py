"""How format 1 encoded and hashed things. It is used only to read what that format stored."""

import marshal
from collections.abc import Iterator
from hashlib import blake2b
from typing import Any, Final

from xxhash import xxh3_64_digest, xxh3_64_intdigest, xxh3_128, xxh3_128_digest

from longpole.files import effort

DIGEST_BYTES: Final = 16
EMPTY: Final = xxh3_128_digest(b"")
NO_VALUE: Final = (0, None)

_CANONICAL: Final = 2  # A version of `marshal`. It tells lists from tuples.
_CHUNK_BYTES: Final = 1 << 18


def unpack(packed: object) -> Any:
    """None if it is damaged."""
    if not isinstance(packed, bytes) or xxh3_64_digest(packed[8:]) != packed[:8]:
        return None
    return marshal.loads(packed[8:])


def unframed(data: bytes) -> Iterator[Any]:
    end = 0
    while (start := end + 8) < len(data):
        end = start + int.from_bytes(data[end:start])
        if (item := unpack(data[start:end])) is None:
            return
        yield item


def digest_of(data: Any) -> bytes:
    return xxh3_128_digest(marshal.dumps(data, _CANONICAL))


def salted(data: Any, salt: bytes) -> bytes:
    return blake2b(marshal.dumps(data, _CANONICAL), digest_size=DIGEST_BYTES, salt=salt).digest()


def hash_file(path: str) -> bytes:
    hasher = xxh3_128()
    with open(path, "rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            effort.spend(len(chunk))
            hasher.update(chunk)
    return hasher.digest()


def lock_number(mark: str) -> int:
    """The lock that a run held while it lived."""
    return (xxh3_64_intdigest(marshal.dumps((mark,), _CANONICAL)) >> 2) + 1


def log_path(state_folder: str, pipeline: str, task: str) -> str:
    return f"{state_folder}/logs/{digest_of((pipeline, str(task))).hex()}.task.log"
