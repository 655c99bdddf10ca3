"""Files named by the SHA-256 of their contents, and verified before they are trusted. Empty ones are left out."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from typing import Final

from longpole.files.digests import EMPTY, chunks_of, hash_chunks
from longpole.store.folder import create_private, names_in, remove_file

_DRAFT: Final = "draft-"


class Blobs:
    def __init__(self, state_folder: str, name: str) -> None:
        self.added: list[int] = []  # The size of each file that was stored through this object.
        self._state_folder = state_folder
        self._folder = f"{state_folder}/{name}"

    def path(self, digest: bytes) -> str:
        return f"{self._folder}/{digest.hex()}"

    def exists(self, digest: bytes) -> bool:
        return digest == EMPTY or os.access(self.path(digest), os.F_OK)

    def add(self, source: str | Iterable[bytes]) -> bytes:
        """Stores these chunks, or the file at this path, which is copied and hashed in one pass."""
        draft = f"{self._folder}/{_DRAFT}{os.urandom(8).hex()}"
        descriptor = create_private(self._state_folder, draft)
        try:
            try:
                digest = hash_chunks(chunks_of(source) if isinstance(source, str) else source, descriptor)
                self.added.append(os.lseek(descriptor, 0, os.SEEK_CUR))
            finally:
                os.close(descriptor)
            # On ext4, renaming over a file forces a write to the disk.
            self.remove(digest)
            os.rename(draft, self.path(digest))
        except BaseException:
            remove_file(draft)
            raise
        return digest

    def read(self, digest: bytes) -> bytes | None:
        """None if it is missing or damaged."""
        try:
            with open(self.path(digest), "rb") as file:
                data = file.read()
        except OSError:
            return None
        return data if sha256(data).digest() == digest else None

    def remove(self, digest: bytes) -> None:
        remove_file(self.path(digest))

    def files(self) -> Iterator[tuple[str, bytes | None]]:
        """Each file's path and digest. A draft has none, nor has a file that format 1 left."""
        for name in names_in(self._folder):
            if re.fullmatch(_DRAFT + "[0-9a-f]{16}|[0-9a-f]{32}", name):
                yield f"{self._folder}/{name}", None
            elif re.fullmatch("[0-9a-f]{64}", name):
                yield f"{self._folder}/{name}", bytes.fromhex(name)

    def remove_all(self) -> None:
        for path, _ in self.files():
            remove_file(path)
        with suppress(OSError):
            os.rmdir(self._folder)
