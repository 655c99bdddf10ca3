"""Loads a Python file that defines `pipeline(**params)`."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from types import ModuleType
from typing import Any, Final

import cloudpickle

from longpole.core.errors import UsageError, suggest
from longpole.frontends.python.arguments import lift
from longpole.frontends.python.compiler import NodeProgram
from longpole.frontends.python.nodes import Node
from longpole.model.program import Request
from longpole.secrets.variables import SecretVariables

_MODULE: Final = "__pipeline__"
_FLAGS: Final = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def compile_python_file(
    path: str, shown: str, source: bytes, request: Request, *, look_only: bool
) -> NodeProgram:
    """Also moves this process to the file's folder, where its tasks expect to be."""
    if request.args:
        raise UsageError(f"{shown}: a Python pipeline takes NAME=VALUE params, not arguments after --")
    folder = os.path.dirname(path)
    SecretVariables((), [path]).learn(request.params)
    os.chdir(folder)
    if folder not in sys.path:
        sys.path.insert(0, folder)
    sys.dont_write_bytecode |= look_only
    sys.modules[_MODULE] = module = ModuleType(_MODULE)
    module.__file__ = path
    cloudpickle.register_pickle_by_value(module)  # Workers cannot import it by this name.
    _as_user_code(path, shown, lambda: exec(compile(source, path, "exec"), vars(module)))
    function = vars(module).get("pipeline")
    if not callable(function):
        raise UsageError(f"{shown}: define a function `pipeline(**params)` that returns the nodes to run")
    listed = vars(module).get("secrets")
    secrets = SecretVariables([*map(str, listed)] if isinstance(listed, list | tuple) else (), [path])
    secrets.learn(request.params)
    params = _typed_params(function, request.params, shown)
    nodes: list[Node[Any]] = []

    def build() -> None:
        returned = function(**params)
        lift(list(returned) if inspect.isgenerator(returned) else returned, nodes)

    _as_user_code(path, shown, build)
    if not nodes:
        raise UsageError(f"{shown}: `pipeline` must return a node, or a list of nodes")
    return NodeProgram(nodes, folder, only=request.targets, keep_values=False, secrets=secrets)


def _as_user_code(path: str, shown: str, call: Callable[[], object]) -> None:
    """Whatever it or its child processes print goes to standard error, since standard output may be JSON."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            call()
    except SyntaxError as error:
        place = shown if error.filename == path else error.filename
        raise UsageError(f"{place}:{error.lineno}:{error.offset}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path
        ]
        place = f"{shown}:{lines[-1]}" if lines else shown
        raise UsageError(f"{place}: {type(error).__name__}: {error}") from None
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _typed_params(function: Callable[..., Any], given: Mapping[str, str], shown: str) -> dict[str, Any]:
    """A param stays text unless it is annotated as `int`, `float` or `bool`."""
    parameters = inspect.signature(function).parameters
    named = {name: p for name, p in parameters.items() if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in given:
            raise UsageError(f"{shown}: the pipeline needs a value for '{name}'; pass {name}=VALUE")
    params: dict[str, Any] = dict(given)
    for name, text in given.items():
        if name not in named:
            if takes_any:
                continue
            raise UsageError(f"{shown}: unknown param '{name}'{suggest(name, named)}")
        annotation = named[name].annotation
        kind = getattr(annotation, "__name__", annotation)
        try:
            if kind in ("int", "float", "bool"):
                params[name] = (
                    _FLAGS[text.lower()] if kind == "bool" else int(text) if kind == "int" else float(text)
                )
        except (KeyError, ValueError):
            raise UsageError(
                f"{shown}: param '{name}' is declared as {kind}, which '{text}' is not"
            ) from None
    return params
