"""Named objects in a folder or a bucket. Every failure is a `RemoteError`."""

import io
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Final, Protocol

if TYPE_CHECKING:
    from obstore.store import ClientConfig, ObjectStore

STALL_SECONDS: Final = 3.0

_STALL: Final = timedelta(seconds=STALL_SECONDS)
_SCHEMES: Final = ("s3", "gs", "az")
_CHUNK_BYTES: Final = 1 << 18
_PARTS_AT_ONCE: Final = 2
_PART_BYTES: Final = 5 << 20  # The least that S3 takes.
_LONGEST_REQUEST: Final = timedelta(hours=1)


class RemoteError(Exception):
    """The message says what is wrong with the remote, as in "is not a folder"."""


class Objects(Protocol):
    def read(self, name: str) -> Iterator[bytes]:
        """The object in pieces. Raises `FileNotFoundError` if there is none."""

    def write(self, name: str, source: bytes | Path) -> None:
        """Readers see the old object or the new one, whatever becomes of the writer."""

    def size(self, name: str) -> int | None: ...


def open_objects(address: str, *, create: bool) -> Objects:
    scheme, separator, _ = address.partition("://")
    if not separator:
        if not (os.path.isdir(address) or (create and not os.path.lexists(address))):
            raise RemoteError("is not a folder")
        return Folder(address)
    if scheme not in _SCHEMES:
        raise RemoteError("must be a folder, or start with s3://, gs:// or az://")
    return Bucket(address)


class Folder:
    def __init__(self, path: str) -> None:
        self._path = Path(path)

    def read(self, name: str) -> Iterator[bytes]:
        # Opening a pipe would otherwise wait for a writer.
        with _file_errors(), open(os.open(self._path / name, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise RemoteError(f"is damaged: {name} is not a file")
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk

    def write(self, name: str, source: bytes | Path) -> None:
        path = self._path / name
        draft = path.with_name(f"draft-{os.urandom(8).hex()}")
        with _file_errors(), io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with open(draft, "xb") as copy:
                    shutil.copyfileobj(file, copy)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def size(self, name: str) -> int | None:
        try:
            with _file_errors():
                return (self._path / name).stat().st_size
        except FileNotFoundError:
            return None


class Bucket:
    """Credentials, region and endpoint come from the provider's usual variables."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._reader = self._client({"read_timeout": _STALL, "timeout": _LONGEST_REQUEST})

    @cached_property
    def _writer(self) -> "ObjectStore":
        """A server says nothing while it takes an upload, so this one has no read timeout."""
        return self._client({"connect_timeout": _STALL})

    def _client(self, timeouts: "ClientConfig") -> "ObjectStore":
        try:
            from obstore.store import from_url
        except ModuleNotFoundError:
            raise RemoteError('needs the remote extra: pip install "longpole[remote]"') from None
        with _client_errors():
            return from_url(
                self._address,
                # Plain HTTP is used only if the user's own endpoint asks for it.
                client_options={"allow_http": True, **timeouts},
                retry_config={"max_retries": 2, "retry_timeout": _STALL / 2},
            )

    def read(self, name: str) -> Iterator[bytes]:
        with _client_errors():
            for chunk in self._reader.get(name).stream(min_chunk_size=1):
                yield bytes(chunk)

    def write(self, name: str, source: bytes | Path) -> None:
        with _client_errors():
            self._writer.put(name, source, chunk_size=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE)

    def size(self, name: str) -> int | None:
        try:
            with _client_errors():
                return self._reader.head(name)["size"]
        except FileNotFoundError:
            return None


@contextmanager
def _file_errors() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except OSError as error:
        raise RemoteError(f"cannot be used ({os.strerror(error.errno or 0).lower()})") from None


@contextmanager
def _client_errors() -> Iterator[None]:
    from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError

    try:
        yield
    except FileNotFoundError as error:
        if "NoSuchBucket" in str(error) or "ContainerNotFound" in str(error):
            raise RemoteError("does not exist") from None
        raise
    except (PermissionDeniedError, UnauthenticatedError):
        raise RemoteError("refuses access; check the credentials") from None
    except (BaseError, OSError, ValueError) as error:
        raise RemoteError(f"cannot be reached ({str(error).partition(chr(10))[0][:200]})") from None
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # As the client raises for a space in an endpoint.
            raise
        raise RemoteError("cannot be reached; check the endpoint and the credentials") from None
