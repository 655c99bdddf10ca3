"""Describes one function, class or module: its own code and data, and the definitions that it refers to.

The project's definitions are described in full. A library's are known by name and version.
"""

import os
import re
import sys
import types
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any, Final

from longpole.cache.python.bytecode import Chain, Import, read_code
from longpole.cache.python.value_digest import ATOMS, Definition, Digested, digest_value, is_from_typing

# A label, with {} where the definition's name goes, and what stands under it.
Part = tuple[str, Digested]

_LONGPOLE: Final = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_PACKAGE_FOLDERS: Final = frozenset({"site-packages", "dist-packages"})
_ADDING_METHODS: Final = frozenset({"add", "append", "appendleft", "extend"})
_BEHAVIOUR: Final = (FunctionType, classmethod, staticmethod, property, cached_property)
# Class attributes that record a position, or fill up as the class is used.
_INCIDENTAL: Final = frozenset(
    {"__firstlineno__", "__module__", "_abc_impl", "_value2member_map_", "__doc__", "__annotate_func__"}
)
_DECLARATIONS: Final = frozenset({"__slots__", "__dataclass_fields__", "__pydantic_fields__"})
_LAZY_IMPORT: Final[Any] = getattr(types, "LazyImportType", None)  # From Python 3.15.


class Describer:
    """Remembers every answer, so that what tasks do to variables later in a run changes none."""

    def __init__(self, root: str) -> None:
        self._root = os.path.join(root, "")
        # Each entry holds its object, so that no other can take the id.
        self._parts: dict[int, tuple[Definition, list[Part]]] = {}
        self._values: dict[int, tuple[object, Digested]] = {}
        self._project_files: dict[str, bool] = {}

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
            self._values[id(value)] = value, digest_value(value, self.is_library, lenient=True)
        return self._values[id(value)][1]

    def is_library(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return module is not None and not self._is_project_module(module)

    def _function_parts(self, function: FunctionType) -> Iterator[Part]:
        code = function.__code__
        reading = read_code(code)
        if self._is_project_file(code.co_filename):
            yield "code{}", self.variable((reading.digest, function.__defaults__, function.__kwdefaults__))
            yield from self._descriptions(function, function.__doc__, function.__globals__)
            for name, chains in sorted(reading.globals.items()):
                if name in function.__globals__:
                    yield from self._uses(f"global {name}", function.__globals__[name], chains)
            for statement in reading.imports:
                name = statement.variable
                chains = reading.variables.get(name, set()) | reading.globals.get(name, set())
                for imported in self._imported(statement, function.__globals__):
                    yield from self._uses(f"imported {name}", imported, chains or {()})
        else:
            yield "library code{}", self.variable((reading.digest, _release(function.__module__)))
        # A library's closure is where a decorator keeps the project's function.
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                value = cell.cell_contents
            except ValueError:  # It has not been assigned yet.
                continue
            yield from self._uses(f"closure variable {name}", value, reading.variables.get(name, {()}))
        if attributes := {name: value for name, value in vars(function).items() if not _is_dunder(name)}:
            yield "attributes{}", self.variable(attributes)

    def _uses(self, label: str, value: object, chains: set[Chain]) -> Iterator[Part]:
        """What code sees of a variable, given the attributes that it takes from it."""
        value = _resolved(value)
        if type(value) in (list, set, deque) and all(
            chain and chain[0] in _ADDING_METHODS for chain in chains
        ):
            return  # Code that only adds to a collection does not depend on what is in it.
        if isinstance(value, ModuleType) and self._is_project_module(value):
            try:
                members = {chain[0]: getattr(value, chain[0]) for chain in sorted(chains)}
            except Exception:  # The module is used whole, or lacks one of them.
                pass
            else:
                for name, member in members.items():
                    rests = {chain[1:] for chain in chains if chain[0] == name}
                    yield from self._uses(f"{label}.{name}", member, rests)
                return
        yield label, self.variable(value)

    def _descriptions(
        self, definition: FunctionType | type, docstring: object, namespace: Mapping[str, Any]
    ) -> Iterator[Part]:
        """Docstrings and annotations become prompts, schemas and validators, so they count as code does."""
        if docstring:
            yield "docstring{}", self.variable(docstring)
        if annotations := _annotations(definition):
            # An annotation that is text refers to types all the same.
            named = [_looked_up(name, namespace) for name in re.findall(r"[\w.]+", repr(annotations))]
            yield "annotations{}", self.variable((annotations, list(filter(_is_type, named))))

    def _imported(self, statement: Import, namespace: dict[str, Any]) -> list[object]:
        """What an import inside a function binds, if it is the project's. Libraries are left unimported."""
        from importlib.util import find_spec

        try:
            if not statement.level:
                package = statement.module.partition(".")[0]
                if package in sys.modules:
                    ours = self._is_project_module(sys.modules[package])
                else:
                    spec = find_spec(package)
                    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
                    ours = any(
                        os.path.isabs(place) and self._is_project_file(place) for place in places if place
                    )
                if not ours:
                    return []
            module = __import__(statement.module, namespace, None, statement.names or (), statement.level)
            if statement.attribute is None:
                return [module]
            return [
                getattr(module, statement.attribute) if statement.names else sys.modules[statement.module]
            ]
        except Exception as error:  # The task will meet the same error, and may well handle it.
            return [type(error).__name__]

    def _class_parts(self, kind: type) -> Iterator[Part]:
        if self.is_library(kind):
            yield "library class{}", self.variable(_release(kind.__module__))
            return
        attributes = {
            name: value
            for name, value in sorted(vars(kind).items())
            if name not in _INCIDENTAL
            and (not _is_dunder(name) or _is_declared(name, value))
            and type(value).__name__ not in ("member_descriptor", "_tuplegetter")
        }
        yield "class attributes{}", self.variable((type(kind), kind.__bases__, attributes))
        # A dataclass with no docstring is given its signature, in which defaults show their addresses.
        is_generated = (
            str(kind.__doc__).startswith(f"{kind.__name__}(") and "__dataclass_fields__" in attributes
        )
        namespace = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        yield from self._descriptions(kind, not is_generated and kind.__doc__, namespace)

    def _module_parts(self, module: ModuleType) -> Iterator[Part]:
        if not self._is_project_module(module):
            yield "library version{}", self.variable(_release(module.__name__))
            return
        for name, value in sorted(vars(module).items()):
            if not _is_dunder(name) or _is_declared(name, value, in_module=True):
                yield f"global {name}{{}}", self.variable(_resolved(value))

    def _is_project_module(self, module: ModuleType) -> bool:
        attributes = vars(module)
        if attributes.get("__name__") == "__main__":
            return True
        if file := attributes.get("__file__"):
            return self._is_project_file(file)
        if folders := attributes.get("__path__"):
            return any(map(self._is_project_file, folders))
        return module.__name__.partition(".")[0] not in sys.stdlib_module_names

    def _is_project_file(self, path: str) -> bool:
        if path not in self._project_files:
            # A project may itself stand in a folder of packages, and may hold its own environment.
            installed = not _PACKAGE_FOLDERS.isdisjoint(path.removeprefix(self._root).split(os.sep))
            foreign = path.startswith(("<frozen ", _LONGPOLE + os.sep, os.path.dirname(os.__file__) + os.sep))
            self._project_files[path] = not installed and not foreign
        return self._project_files[path]


def _release(module_name: str | None) -> tuple[str | None, str | None]:
    package = sys.modules.get((module_name or "").partition(".")[0])
    version = vars(package).get("__version__") if package else None
    return module_name, version if isinstance(version, str) else None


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
