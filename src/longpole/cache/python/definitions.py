"""Describes one function, class or module: its own code and data, and the definitions that it refers to.

The project's definitions are described in full. A library's are known by name and version.
"""

import os
import re
import sys
import types
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from hashlib import sha256
from types import FunctionType, ModuleType
from typing import Any, Final, NamedTuple

from longpole.cache.python.bytecode import Chain, Import, read_code
from longpole.cache.python.value_digest import ATOMS, Definition, Digested, digest_value, is_from_typing
from longpole.executors.python.libraries import (
    identifying_files,
    is_project_file,
    is_project_module,
    places_of,
)

_COLLECTION_MODULES: Final = frozenset({"builtins", "collections", "queue", "_queue", "asyncio.queues"})
_ADDING_METHODS: Final = frozenset({"add", "append", "appendleft", "extend", "put", "put_nowait"})
_BEHAVIOUR: Final = (FunctionType, classmethod, staticmethod, property, cached_property)
# Class attributes that record a position, or fill up as the class is used.
_INCIDENTAL: Final = frozenset(
    {"__firstlineno__", "__module__", "_abc_impl", "_value2member_map_", "__doc__", "__annotate_func__"}
)
_DECLARATIONS: Final = frozenset({"__slots__", "__dataclass_fields__", "__pydantic_fields__"})
_LAZY_IMPORT: Final[Any] = getattr(types, "LazyImportType", None)  # From Python 3.15.


class Part(NamedTuple):
    label: str  # With {} where the definition's name goes.
    digested: Digested
    variable: str | None = None  # The name by which `ignore=` would leave it out, if the project chose one.


class Describer:
    """Remembers every answer, so that what tasks do to variables later in a run changes none."""

    def __init__(self, root: str, ignored: Collection[str]) -> None:
        self._root = root
        self._ignored = ignored
        # Each entry holds its object, so that no other can take the id.
        self._parts: dict[int, tuple[Definition, list[Part]]] = {}
        self._values: dict[int, tuple[object, Digested]] = {}
        self._versions: dict[str, list[str]] = {}

    def parts(self, definition: Definition) -> list[Part]:
        if id(definition) not in self._parts:
            if isinstance(definition, FunctionType):
                parts = self._function_parts(definition)
            elif isinstance(definition, type):
                parts = self._class_parts(definition)
            else:
                parts = self._module_parts(definition)
            self._parts[id(definition)] = definition, list(parts)
        return self._parts[id(definition)][1]

    def variable(self, value: object) -> Digested:
        """The digest of something that code reads other than through its arguments."""
        if id(value) not in self._values:
            self._values[id(value)] = value, digest_value(value, self.is_library, self._ignored, lenient=True)
        return self._values[id(value)][1]

    def is_library(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return module is not None and not is_project_module(module, self._root)

    def _function_parts(self, function: FunctionType) -> Iterator[Part]:
        code = function.__code__
        reading = read_code(code)
        if is_ours := is_project_file(code.co_filename, self._root):
            yield Part("code{}", Digested(reading.digest, []))
            parameters = code.co_varnames[: code.co_argcount]
            defaults = dict(zip(parameters[::-1], (function.__defaults__ or ())[::-1], strict=False))
            for name, value in (defaults | (function.__kwdefaults__ or {})).items():
                yield from self._uses(f"default {name}{{}}", name, value, {()})
            yield from self._descriptions(function, function.__doc__, function.__globals__)
            for name, chains in sorted(reading.globals.items()):
                if name in function.__globals__:
                    yield from self._uses(f"global {name}", name, function.__globals__[name], chains)
            for statement in reading.imports:
                name = statement.variable
                chains = reading.variables.get(name, set()) | reading.globals.get(name, set())
                yield from self._imported(f"imported {name}", statement, function.__globals__, chains or {()})
        else:
            # `functools.wraps` changes a function's `__module__`, but not its globals.
            version = self._library(function.__globals__.get("__name__")).digest
            yield Part("library code{}", Digested(reading.digest + version, []))
        # A library's closure is where a decorator keeps the project's function, beside workings of its own.
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:  # It has not been assigned yet.
                continue
            chains = reading.variables.get(name, {()})
            yield from self._uses(f"closure variable {name}", name if is_ours else None, value, chains)
        for name, value in sorted(vars(function).items()):
            if not _is_dunder(name):
                yield from self._uses(f"attribute {name}{{}}", name if is_ours else None, value, {()})

    def _uses(self, label: str, variable: str | None, value: object, chains: set[Chain]) -> Iterator[Part]:
        """What code sees of a variable, given the attributes that it takes from it."""
        if variable in self._ignored:
            return
        value = _resolved(value)
        if (
            type(value).__module__ in _COLLECTION_MODULES
            and not isinstance(value, Definition)
            and all(chain and chain[0] in _ADDING_METHODS for chain in chains)
        ):
            return  # Code that only adds to a collection does not depend on what is in it.
        if value is sys and "argv" not in self._ignored and any(chain[:1] == ("argv",) for chain in chains):
            yield Part("the program's arguments", self.variable(tuple(sys.argv[1:])), "argv")
        if isinstance(value, ModuleType) and is_project_module(value, self._root):
            try:
                members = {chain[0]: getattr(value, chain[0]) for chain in sorted(chains)}
            except Exception:  # The module is used whole, or lacks one of them.
                pass
            else:
                for name, member in members.items():
                    rests = {chain[1:] for chain in chains if chain[0] == name}
                    yield from self._uses(f"{label}.{name}", name, member, rests)
                return
        yield Part(label, self.variable(value), variable)

    def _descriptions(
        self, definition: FunctionType | type, docstring: object, namespace: Mapping[str, Any]
    ) -> Iterator[Part]:
        """Docstrings and annotations become prompts, schemas and validators, so they count as code does."""
        if docstring:
            yield Part("docstring{}", self.variable(docstring))
        if annotations := _annotations(definition):
            # An annotation that is text refers to types all the same.
            named = [_looked_up(name, namespace) for name in re.findall(r"[\w.]+", repr(annotations))]
            yield Part("annotations{}", self.variable((annotations, list(filter(_is_type, named)))))

    def _imported(
        self, label: str, statement: Import, namespace: dict[str, Any], chains: set[Chain]
    ) -> Iterator[Part]:
        """An import inside a function. The project's modules are imported now, and libraries are not."""
        package = statement.module.partition(".")[0]
        try:
            if statement.level:
                is_ours = True
            elif module := sys.modules.get(package):
                is_ours = is_project_module(module, self._root)
            else:
                is_ours = any(is_project_file(place, self._root) for place in places_of(package))
            if not is_ours:
                yield Part(f"library {package}", self._library(package))
                return
            bound = __import__(statement.module, namespace, None, statement.names or (), statement.level)
            if statement.attribute is not None:
                bound = (
                    getattr(bound, statement.attribute) if statement.names else sys.modules[statement.module]
                )
        except Exception as error:  # The task will meet the same error, and may well handle it.
            yield Part(label, self.variable(type(error).__name__))
        else:
            yield from self._uses(label, statement.variable, bound, chains)

    def _class_parts(self, kind: type) -> Iterator[Part]:
        if self.is_library(kind):
            yield Part("library version{}", self._library(kind.__module__))
            return
        attributes = {
            name: value
            for name, value in vars(kind).items()
            if name not in _INCIDENTAL
            and (not _is_dunder(name) or _is_declared(name, value))
            and type(value).__name__ not in ("member_descriptor", "_tuplegetter")
        }
        yield Part("bases{}", self.variable((type(kind), kind.__bases__)))
        for name, value in sorted(attributes.items()):
            yield from self._uses(f"attribute {name}{{}}", name, value, {()})
        # A dataclass with no docstring is given its signature, in which defaults show their addresses.
        is_generated = (
            str(kind.__doc__).startswith(f"{kind.__name__}(") and "__dataclass_fields__" in attributes
        )
        namespace = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        yield from self._descriptions(kind, not is_generated and kind.__doc__, namespace)

    def _module_parts(self, module: ModuleType) -> Iterator[Part]:
        if not is_project_module(module, self._root):
            yield Part("library version{}", self._library(module.__name__))
            return
        for name, value in sorted(vars(module).items()):
            if not _is_dunder(name) or _is_declared(name, value, in_module=True):
                yield from self._uses(f"global {name}{{}}", name, value, {()})

    def _library(self, module_name: str | None) -> Digested:
        package = (module_name or "").partition(".")[0]
        if package not in self._versions:
            self._versions[package] = [_version_in(file) for file in identifying_files(package)]
        return self.variable((module_name, self._versions[package]))


def _version_in(file: str) -> str:
    """A distribution's folder has its version in its name. Any other file stands for itself."""
    folder, name = os.path.split(file)
    if name == "METADATA":
        return os.path.basename(folder)
    try:
        with open(file, "rb") as opened:
            return sha256(opened.read()).hexdigest()
    except OSError as error:
        return str(error.errno)


def _resolved(value: Any) -> Any:
    """What a lazy import stands for, so that a key is the same before and after its first use."""
    try:
        return value.resolve() if type(value) is _LAZY_IMPORT else value
    except Exception as error:  # The task will meet the same error, and may well handle it.
        return type(error).__name__


def _annotations(definition: FunctionType | type) -> Mapping[str, Any]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        for form in (Format.FORWARDREF, Format.STRING):
            try:
                return get_annotations(definition, format=form)
            except Exception:  # They are evaluated only now, and may hold any mistake.
                pass
        return {}
    own = (
        vars(definition).get("__annotations__")
        if isinstance(definition, type)
        else definition.__annotations__
    )
    return own if isinstance(own, dict) else {}


def _looked_up(dotted_name: str, namespace: Mapping[str, Any]) -> object:
    found = None
    for name in dotted_name.split("."):
        found = _resolved(namespace.get(name))
        namespace = vars(found) if isinstance(found, ModuleType) else {}
    return found


def _is_type(value: object) -> bool:
    return isinstance(value, type | types.GenericAlias | types.UnionType) or is_from_typing(value)


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_declared(name: str, value: object, *, in_module: bool = False) -> bool:
    """Whether a special attribute is something that its author wrote, not the interpreter's bookkeeping."""
    if in_module:
        return name in ("__all__", "__doc__", "__getattr__", "__version__")
    return isinstance(value, _BEHAVIOUR) or type(value) in ATOMS or name in _DECLARATIONS
