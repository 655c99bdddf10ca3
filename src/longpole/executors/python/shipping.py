"""Pickles calls and their outcomes for another process, and names the value that will not go.

Functions and classes that the other side cannot import, such as those of `__main__`, travel by value. Both
sides then know each by a token. So it is sent only once, and it comes back as itself, not as a copy.
"""

import io
import marshal
import pickle
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from types import CodeType, FunctionType
from typing import Any, Final

import cloudpickle

from longpole.core.errors import TaskError
from longpole.executors.protocol import Remote
from longpole.executors.python.remote_errors import reduce_error

_TOKEN_TYPES: Final = (FunctionType, type, Remote)
PLAIN_TYPES: Final = frozenset({type(None), bool, int, float, str, bytes})
# Pickled functions are kept, here and in each worker, up to this size. Each task may bring a closure of its own.
KEPT_BYTES: Final = 32 << 20

# The token by which the other side knows a function, a class or a remote value, if it does.
TokenOf = Callable[[Any], int | None]


def _by_token(token: int) -> Any:
    """In a pickle this name stands for the reader's table of tokens, which `load` supplies."""
    raise pickle.UnpicklingError(f"token {token} was read without its table")


class Token:
    """Pickles as whatever the other side knows by this number."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __reduce__(self) -> tuple[Any, ...]:
        return _by_token, (self._number,)


class Definitions:
    """Pickles each callable, and each class that workers cannot import, once. Its id is its token."""

    def __init__(self) -> None:
        self.by_token: dict[int, Any] = {}
        self._pickles: dict[int, bytes] = {}
        self._size = 0
        self._lock = threading.Lock()

    def pickled(self, definition: object) -> bytes:
        with self._lock:
            if (data := self._pickles.get(id(definition))) is None:
                data, tokens = _dump_definition(definition)
                self.by_token.update(tokens)
                if self._size > KEPT_BYTES + len(data):
                    self._pickles, self._size = {}, 0
                self._pickles[id(definition)] = data
                self._size += len(data)
            return data


class Known(dict[int, Any]):
    """The definitions that a worker has been sent, by token."""

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[int, Any]] = {}  # Each with the object that has the id.

    def learn(self, definitions: Mapping[int, Any]) -> None:
        for token, definition in definitions.items():
            self.setdefault(token, definition)
            self._by_id[id(definition)] = token, definition

    def token_of(self, definition: object) -> int | None:
        entry = self._by_id.get(id(definition))
        return entry[0] if entry else None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, token_of: TokenOf | None, keep: Callable[[Any], Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._token_of = token_of
        self._keep = keep
        self.copied: list[Any] = []  # The functions and classes that went by value.

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            return reduce_error(value, self._keep)
        if isinstance(value, CodeType):  # cloudpickle would drop the file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        if not isinstance(value, _TOKEN_TYPES):
            return NotImplemented
        if self._token_of and (token := self._token_of(value)) is not None:
            return _by_token, (token,)
        if isinstance(value, Remote):
            return NotImplemented
        if (
            _is_importable(value.__module__)
            and _decorated_task(value.__module__, value.__qualname__) is value
        ):
            return _import_task, (value.__module__, value.__qualname__)
        recipe = super().reducer_override(value)
        if recipe is not NotImplemented:
            self.copied.append(value)
        return recipe


class _Unpickler(pickle.Unpickler):
    known: Mapping[int, Any]

    def find_class(self, module: str, name: str) -> Any:
        if name == "_by_token" and module == __name__:
            return self.known.__getitem__
        return super().find_class(module, name)


def dump(
    value: object, token_of: TokenOf | None = None, keep: Callable[[Any], Any] = lambda part: part
) -> bytes:
    if type(value) in PLAIN_TYPES:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    file = io.BytesIO()
    _Pickler(file, token_of, keep).dump(value)
    return file.getvalue()


def load(data: bytes, known: Mapping[int, Any]) -> Any:
    if b"_by_token" not in data:
        return pickle.loads(data)
    reader = _Unpickler(io.BytesIO(data))
    reader.known = known
    return reader.load()


def dump_result(value: object, token_of: TokenOf) -> bytes:
    try:
        return dump(value, token_of)
    except Exception as error:
        raise unpicklable([("its result", value)], error) from None


def is_copied_class(value: object) -> bool:
    """Whether it is a class that the other side cannot import."""
    return isinstance(value, type) and _travels_by_value(value)


@lru_cache(maxsize=1024)
def _travels_by_value(kind: type) -> bool:
    _is_importable(kind.__module__)
    return cloudpickle.Pickler(io.BytesIO()).reducer_override(kind) is not NotImplemented


def _dump_definition(definition: object) -> tuple[bytes, dict[int, Any]]:
    """A callable or a class, and by token, it and each function and class that travels with it."""
    file = io.BytesIO()
    pickler = _Pickler(file, None, lambda part: part)
    pickler.dump(definition)
    tokens = {id(each): each for each in (definition, *pickler.copied)}
    pickler.dump(tokens)  # The pickler remembers them, so these are references.
    return file.getvalue(), tokens


def load_definition(data: bytes) -> dict[int, Any]:
    reader = pickle.Unpickler(io.BytesIO(data))
    reader.load()
    tokens: dict[int, Any] = reader.load()
    return tokens


def dump_error(error: BaseException, token_of: TokenOf | None = None) -> bytes:
    """Never fails. What cannot be pickled inside the error is replaced by its `repr`."""
    summary = _summary(error)
    try:
        data = dump(error, token_of, lambda part: part if _refusal(part) is None else _shown(part))
    except Exception:
        data = dump(TaskError(summary))
    return pickle.dumps((summary, data))


def load_error(data: bytes, known: Mapping[int, Any]) -> BaseException:
    summary, pickled = pickle.loads(data)
    try:
        error: BaseException = load(pickled, known)
    except Exception:
        return TaskError(summary)
    return error


def summary_of(dumped_error: bytes) -> str:
    return str(pickle.loads(dumped_error)[0])


def unpicklable(labelled: Iterable[tuple[str, object]], error: Exception) -> TaskError:
    """Blames the first of these values that cannot be pickled, for an error in pickling them together."""
    for label, value in labelled:
        if refusal := _refusal(value):
            return TaskError(f"{label}, {_shown(value)}, cannot be pickled ({_summary(refusal)})")
    return TaskError(f"the call cannot be pickled ({_summary(error)})")


def unloadable(what: str, error: Exception) -> TaskError:
    return TaskError(f"{what} cannot be unpickled ({_summary(error)})")


def call_parts(function: Any, args: Iterable[Any], kwargs: Mapping[str, Any]) -> Iterable[tuple[str, object]]:
    """What a call is made of, for `unpicklable`."""
    yield from ((f"argument {number}", value) for number, value in enumerate(args, 1))
    yield from ((f"argument '{name}'", value) for name, value in kwargs.items())
    if isinstance(function, FunctionType) and _refusal(function):
        import inspect

        try:
            variables = inspect.getclosurevars(function)
        except ValueError:  # One of them has not been assigned yet.
            pass
        else:
            for name, value in {**variables.globals, **variables.nonlocals}.items():
                yield f"the variable '{name}' that the function uses", value
    yield "the function", function


def _refusal(value: object) -> Exception | None:
    try:
        dump(value)
    except Exception as error:
        return error
    return None


def _shown(value: object) -> str:
    import reprlib

    shortener = reprlib.Repr()
    shortener.maxother = 100
    return shortener.repr(value)


def _summary(error: BaseException) -> str:
    import traceback

    return "".join(traceback.format_exception_only(error)).strip()


def _decorated_task(module: str, qualname: str) -> object:
    """The function inside the task that stands under this name in its module."""
    found: object = sys.modules.get(module)
    for name in qualname.split("."):
        found = getattr(found, name, None)
    return getattr(found, "fn", None) if type(found).__module__.startswith("longpole.") else None


def _import_task(module: str, qualname: str) -> object:
    __import__(module)
    return _decorated_task(module, qualname)


def _is_importable(module: str | None) -> bool:
    name = (module or "").partition(".")[0]
    package = sys.modules.get(name)
    return package is not None and name != "__main__" and _finds_again(name, package)


@cache
def _finds_again(name: str, package: Any) -> bool:
    """Whether a new process would get this package by its name. If not, it is sent by value from now on."""
    if name in sys.stdlib_module_names or name == "longpole":
        return True
    file = getattr(package, "__file__", None)
    for finder in sys.meta_path:
        if spec := finder.find_spec(name, None):
            if file is None or spec.origin == file or "-packages" in file:
                return name not in cloudpickle.list_registry_pickle_by_value()
            break
    # An extension can make a module that has no file and no Python code. Only the extension can make it again.
    if file or hasattr(package, "__path__") or FunctionType in map(type, vars(package).values()):
        cloudpickle.register_pickle_by_value(package)
    return False
