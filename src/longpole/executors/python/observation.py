"""Sees the files, variables and modules that a cached call uses through Python.

Opens, listings, renames and the like raise audit events. The rest (`stat`, `os.environ`, imports, new threads)
raise none, so those functions are wrapped for as long as some call is observed. Each access goes to the recorder
of the current context, which a call's coroutines and threads inherit. A process in which no cached call runs
has neither the audit hook nor the wrappers.

Code in C that opens files by itself is not seen, nor are other processes. To make up for that, a file also
counts if an argument, a constant or a command names it, or if its name is being made ready for a library.
"""

import builtins
import importlib
import linecache
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import wraps
from importlib.util import resolve_name, source_from_cache
from pathlib import PurePath
from typing import Any, Final

from longpole.executors.python.helpers import survey
from longpole.executors.python.path_arguments import PathArguments
from longpole.executors.python.recorder import IMPORTS, Recorder

_RECORDER: Final[ContextVar[Recorder | None]] = ContextVar("longpole_recorder")
_THREADS_RECORDER: Final = "_longpole_recorder"  # An attribute of each thread that an observed call starts.


@contextmanager
def observing(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], root: str
) -> Iterator[Recorder]:
    """Afterwards the recorder has the call's `accesses()`."""
    names, memoisers = survey(function, root)
    recorder = Recorder(root, memoisers)
    for name in names:
        recorder.mention(name)
    paths = PathArguments((*args, *kwargs.values()), recorder)
    with _HOOKS, _recording(recorder), closing(recorder):
        yield recorder
    paths.add_folders()


@contextmanager
def _recording(recorder: Recorder | None) -> Iterator[None]:
    token = _RECORDER.set(recorder)
    try:
        yield
    finally:
        _RECORDER.reset(token)


def _current() -> Recorder | None:
    recorder = _RECORDER.get(None) or getattr(threading.current_thread(), _THREADS_RECORDER, None)
    return recorder if recorder and recorder.is_open else None


# Audit events. Each handler takes the recorder and the event's arguments.


def _on_open(recorder: Recorder, path: Any, _: object, flags: int) -> None:
    if isinstance(path, str) and "__pycache__" in path and path.endswith(".pyc"):
        path, flags = source_from_cache(path), os.O_RDONLY  # A loader has checked it against its source.
    if flags & (os.O_TRUNC | os.O_EXCL):
        recorder.add("replaced", path)
    elif flags & os.O_ACCMODE == os.O_RDONLY:
        recorder.add("read", path)
    else:
        recorder.add("edited", path)
        if flags & os.O_RDWR:
            recorder.add("read", path)


def _on_listing(recorder: Recorder, path: Any) -> None:
    # The import system lists each folder on `sys.path`, but an import depends on only one name there.
    if not sys._getframe(2).f_code.co_filename.startswith("<frozen importlib"):
        recorder.add("listed", "." if path is None else path)


def _on_rename(recorder: Recorder, source: Any, target: Any, *folders: int) -> None:
    if max(folders) < 0:
        recorder.add("read", source)
        recorder.add("removed", source)
        recorder.add("replaced", target)


def _on_remove(recorder: Recorder, path: Any, folder: int) -> None:
    if folder < 0:
        recorder.add("removed", path)


def _on_new_folder(recorder: Recorder, path: Any, _: int, folder: int) -> None:
    if folder < 0 and not os.path.exists(path):
        recorder.add("replaced", path)


def _on_database(recorder: Recorder, path: Any) -> None:
    if (name := os.fsdecode(path)).startswith("file:"):
        from urllib.parse import unquote, urlsplit

        name = unquote(urlsplit(name).path)
    if name not in ("", ":memory:"):
        for file in (name, f"{name}-wal"):
            recorder.add("read", file)


def _on_process(recorder: Recorder, program: Any, arguments: Any, folder: Any, _: object) -> None:
    """What the process reads is not seen, so the files that its command names stand in for that."""
    from shutil import which

    with _recording(Recorder(recorder.root)):
        file = which(os.fsdecode(program))
    recorder.add("read", file)
    for argument in map(os.fsdecode, arguments):
        for word in {argument, *argument.split()}:
            recorder.mention(os.path.join(os.fsdecode(folder or ""), word))


_HANDLERS: Final[Mapping[str, Callable[..., None]]] = {
    "open": _on_open,
    "os.listdir": _on_listing,
    "os.scandir": _on_listing,
    "os.rename": _on_rename,
    "os.remove": _on_remove,
    "os.rmdir": _on_remove,
    "os.mkdir": _on_new_folder,
    "ctypes.dlopen": lambda recorder, name: recorder.add("read", name if os.sep in str(name) else None),
    "sqlite3.connect": _on_database,
    "subprocess.Popen": _on_process,
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS and (recorder := _current()):
        try:
            _HANDLERS[event](recorder, *arguments)
        except (OSError, TypeError, ValueError):  # A bad argument is for the function itself to refuse.
            pass


# Wrapped functions. Each wrapper takes the recorder, the original and its arguments.


def _stat(recorder: Recorder, original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("dir_fd") is None:
        recorder.add("examined", path)
    return original(path, *args, **kwargs)


def _mention(recorder: Recorder, original: Any, *args: Any, **kwargs: Any) -> Any:
    recorder.mention(name := original(*args, **kwargs))
    return name


def _unrecorded(recorder: Recorder, original: Any, *args: Any, **kwargs: Any) -> Any:
    with _recording(Recorder(recorder.root)):
        return original(*args, **kwargs)


def _get_variable(recorder: Recorder, original: Any, environ: Any, name: Any) -> Any:
    value = None
    try:
        value = original(environ, name)
        return value
    finally:
        if isinstance(name, str | bytes):
            recorder.read_variable(os.fsdecode(name), None if value is None else os.fsdecode(value))


def _set_variable(recorder: Recorder, original: Any, environ: Any, name: Any, value: Any) -> None:
    original(environ, name, value)
    recorder.own_variables.add(os.fsdecode(name))


def _list_variables(recorder: Recorder, original: Any, environ: Any) -> Any:
    # HTTP clients go through the names for their proxy settings, and then read only those.
    callers = (sys._getframe(2), sys._getframe(2).f_back)
    if not any(frame and frame.f_code.co_name == "getproxies_environment" for frame in callers):
        recorder.listed_variables = True
    return original(environ)


def _import(
    recorder: Recorder,
    original: Any,
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Any = (),
    level: int = 0,
) -> Any:
    """For modules that are loaded already, which `_load` does not hear of."""
    module = original(name, globals, locals, fromlist, level)
    absolute = resolve_name("." * level + name, globals.get("__package__")) if level else name
    recorder.modules.update([absolute, *(f"{absolute}.{member}" for member in fromlist or ())])
    return module


def _load(recorder: Recorder, original: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    """What a module reads as it loads is kept apart, since it counts for every call that uses the module."""
    recorder.modules.add(name)
    if name in sys.modules:
        return original(name, *args, **kwargs)
    IMPORTS[name] = loading = Recorder(recorder.root)
    with _recording(loading), closing(loading):
        return original(name, *args, **kwargs)


def _start_thread(recorder: Recorder, original: Any, thread: threading.Thread) -> None:
    setattr(thread, _THREADS_RECORDER, recorder)
    original(thread)


def _submit(recorder: Recorder, original: Any, pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A pool's threads may be older than the call, and may serve other calls too."""
    return original(pool, _recording(recorder)(function), *args, **kwargs)


_WRAPPERS: Final[Sequence[tuple[Any, str, Callable[..., Any]]]] = (
    (os, "stat", _stat),
    (os, "lstat", _stat),
    (os, "access", _stat),
    (PurePath, "__fspath__", _mention),
    (os.path, "expanduser", _mention),  # Polars, pandas and Arrow pass each name through it.
    # A warning or a traceback shows a line of source, which the result does not depend on.
    (linecache, "getline", _unrecorded),
    (linecache, "checkcache", _unrecorded),
    (type(os.environ), "__getitem__", _get_variable),
    (type(os.environ), "__setitem__", _set_variable),
    (type(os.environ), "__iter__", _list_variables),
    (builtins, "__import__", _import),
    # No public function will do: `from importlib import import_module` would keep the unwrapped one.
    (vars(importlib)["_bootstrap"], "_find_and_load", _load),
    (threading.Thread, "start", _start_thread),
    (ThreadPoolExecutor, "submit", _submit),
)


def _wrapped(original: Any, wrapper: Callable[..., Any]) -> Any:
    @wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        recorder = _current()
        return wrapper(recorder, original, *args, **kwargs) if recorder else original(*args, **kwargs)

    # `shutil` asks these sets what a function can do.
    for able in (os.supports_dir_fd, os.supports_effective_ids, os.supports_fd, os.supports_follow_symlinks):
        if original in able:
            able.add(wrapped)
    return wrapped


class _Hooks:
    """The wrappers are in place while any thread is inside this context."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._pairs: dict[tuple[Any, str], tuple[Any, Any]] = {}  # The original, and what stands in for it.

    def __enter__(self) -> None:
        with self._lock:
            if not self._pairs:
                sys.addaudithook(_audit)  # Python has no way to remove one.
            self._users += 1
            for owner, name, wrapper in _WRAPPERS if self._users == 1 else ():
                present = getattr(owner, name)
                if present not in self._pairs.get((owner, name), ()):
                    self._pairs[owner, name] = present, _wrapped(present, wrapper)
                setattr(owner, name, self._pairs[owner, name][1])

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            for (owner, name), (original, wrapped) in () if self._users else self._pairs.items():
                if getattr(owner, name) is wrapped:  # Otherwise the program has put its own there since.
                    setattr(owner, name, original)


_HOOKS: Final = _Hooks()
