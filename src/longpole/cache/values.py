"""A task's value as plain data. Only a run that needs the value unpickles it."""

from collections.abc import Sequence
from typing import Any, Final

from longpole.files import effort
from longpole.secrets.values import SECRETS
from longpole.store.blobs import Blobs
from longpole.store.journal import Run
from longpole.store.state import Store

_PLAIN: Final = 0
_PICKLE: Final = 1
_TEXT_FILE: Final = 2
_PICKLE_FILE: Final = 3

_NUMBERS: Final = frozenset({type(None), bool, float})
_LARGEST_IN_A_ROW: Final = 64 << 10

Stored = tuple[Any, ...]  # The kind; then the value or its pickle, or the digest and size of its file.


class Unstorable(Exception):
    """A value cannot be written or read back. The message says why."""


class HoldsSecret(Unstorable):
    def __init__(self) -> None:
        super().__init__("it holds a secret")


def store_value(value: object, blobs: Blobs) -> Stored:
    if isinstance(value, str) and SECRETS.all.are_in(value):
        raise HoldsSecret
    is_number = type(value) in _NUMBERS or (type(value) is int and value.bit_length() < 64)
    if is_number or (type(value) is str and len(value) <= _LARGEST_IN_A_ROW):
        return _PLAIN, value
    if type(value) is str:
        kind, data = _TEXT_FILE, value.encode(errors="surrogatepass")
    else:
        kind, data = _PICKLE_FILE, _pickled(value)
        if SECRETS.all.are_in(data):
            raise HoldsSecret
        if len(data) <= _LARGEST_IN_A_ROW:
            return _PICKLE, data
    try:
        return kind, blobs.add([data]), len(data)
    except OSError as error:
        raise Unstorable(error.strerror) from error


def value_files(store: Store, resumed: Run | None) -> list[Blobs]:
    """The places where a large value may be."""
    return [store.blobs, *([store.journal.values(resumed.origin)] if resumed else ())]


def load_value(stored: Stored | None, places: Sequence[Blobs]) -> Any:
    kind, data = stored[:2] if stored else (_PLAIN, None)
    if kind == _PLAIN:
        return data
    if kind != _PICKLE:
        effort.slow()
        copies = [blobs.read(data) for blobs in places]
        if (data := next(filter(None, copies), None)) is None:
            raise Unstorable("its file is missing or damaged")
    if kind == _TEXT_FILE:
        return data.decode(errors="surrogatepass")
    import pickle

    try:
        return pickle.loads(data)
    except Exception as error:
        raise Unstorable(f"{type(error).__name__}: {error}") from error


def is_pickled(stored: Stored | None) -> bool:
    return stored is not None and stored[0] in (_PICKLE, _PICKLE_FILE)


def _pickled(value: object) -> bytes:
    import pickle

    try:
        try:
            return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, AttributeError):  # A lambda, or a class defined in a function.
            import cloudpickle

            data: bytes = cloudpickle.dumps(value)
            return data
    except Exception as error:
        raise Unstorable(f"{type(error).__name__}: {error}") from error
