"""A pipeline file and its state folder: what the command line and the MCP server work on."""

import os
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Final, Self

from longpole.core.errors import UsageError, suggest
from longpole.core.graph import Graph
from longpole.core.ids import TaskId
from longpole.files import paths
from longpole.frontends.pipeline.declarations import Pipeline
from longpole.frontends.pipeline.packages import FILE_NAMES, add_packages, file_in, included, included_files
from longpole.model.program import Program, Request
from longpole.project.parsed import ParsedFiles
from longpole.store.state import Store

_LARGEST_FILE: Final = 256 * 2**20  # Each format has its own, lower limit. This one spares reading the file.


class Project:
    """`file` is found from the current folder upward if it is None. With `read_only` nothing on disk changes.

    If a file in a folder above includes it, the project is that one, and `package` is where `file` lies in it.
    """

    def __init__(
        self, file: str | None, *, read_only: bool, notice: Callable[[str], None], alone: bool = False
    ) -> None:
        nearest = _find_file() if file is None else file
        self.shown_path = nearest if alone else _outermost(nearest)
        self.path = os.path.abspath(self.shown_path)
        self.root = os.path.dirname(self.path)
        self.nearest_path = os.path.abspath(nearest)  # The package's file, if it was opened from one.
        self.package = (
            "" if self.shown_path == nearest else os.path.relpath(os.path.dirname(nearest) or ".", self.root)
        )
        self.is_python = self.path.endswith(".py")
        self.state_folder = os.path.abspath(
            os.environ.get("LONGPOLE_DIR") or os.path.join(self.root, ".longpole")
        )
        self._read_only = read_only
        self._notice = notice
        self._data = read_file(self.shown_path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "store" in vars(self):
            self.store.close()

    @property
    def title(self) -> str:
        name = os.path.basename(self.path)
        return os.path.basename(self.root) if name in FILE_NAMES else name

    @cached_property
    def store(self) -> Store:
        return self.open_store(read_only=self._read_only)

    def open_store(self, *, read_only: bool) -> Store:
        # Projects may share a state folder. A relative name lets one move along with its own.
        name = os.path.relpath(self.path, os.path.dirname(self.state_folder))
        return Store(self.state_folder, name, read_only=read_only, notice=self._notice)

    @cached_property
    def recorded_workflow(self) -> Graph | None:
        """The graph of a WfFormat instance, if that is what the file is."""
        if self.is_python or os.path.splitext(self.path)[1] in (".yaml", ".yml"):
            return None
        from longpole.frontends.wfformat import parse_wfformat

        return parse_wfformat(self._data, self.shown_path)

    @cached_property
    def pipeline(self) -> Pipeline:
        """With its packages."""
        parsed = ParsedFiles(self.store)
        pipeline = parsed.parse(self._data, self.shown_path)
        if pipeline.include:
            add_packages(pipeline, self.root, lambda path: parsed.parse(read_file(path), path, is_root=False))
        if not self._read_only:
            parsed.save()
        return pipeline

    def includes(self, folder: str) -> bool:
        """Whether the folder, from the root, is one of its packages, even if another of them has a mistake."""
        if b"include" not in self._data:
            return False
        own = ParsedFiles(self.store).parse(self._data, self.shown_path)
        try:
            is_direct = any(folder == other for _, other in included(own, self.root))
            return is_direct or folder in self.pipeline.packages
        except UsageError:
            return any(
                paths.matches([pattern], f"{folder}/{FILE_NAMES[0]}")
                for pattern in included_files(own, self.root, "")
            )

    def program_to_run(self, request: Request) -> Program:
        if self.recorded_workflow is not None:
            raise UsageError(
                f"{self.shown_path}: a recorded workflow has no commands to run; try `longpole plan`"
            )
        return self._compile(request, assume=False)

    def program_to_study(self, request: Request) -> Program:
        """Every fan-out is expanded as it was last time, and with no clear target all tasks are covered."""
        if (graph := self.recorded_workflow) is not None:
            if request.targets or request.params:
                raise UsageError(f"{self.shown_path}: a recorded workflow takes no targets or params")
            return Program(graph, [None] * len(graph.names), root=self.root)
        from longpole.frontends.pipeline.targets import NoTarget

        try:
            return self._compile(request, assume=True)
        except NoTarget:
            return self._compile(request._replace(everything=True), assume=True)

    def descriptions(self, program: Program) -> dict[str, str]:
        """Of each task in the program that has one."""
        if self.recorded_workflow is not None:
            return {}
        if not self.is_python:
            return self.declared_descriptions(program.graph)
        from longpole.frontends.python.compiler import NodeProgram

        assert isinstance(program, NodeProgram)
        described = {name: node._task.settings.description for name, node in program.naming.nodes.items()}
        return {name: text for name, text in described.items() if text}

    def declared_descriptions(self, names: Iterable[str]) -> dict[str, str]:
        """From a pipeline file. An instance has its family's."""
        tasks = self.pipeline.tasks
        declared = (
            (name, next(filter(None, map(tasks.get, [name, *TaskId.parse(name).prefixes()])), None))
            for name in names
        )
        return {name: task.description for name, task in declared if task and task.description}

    def _compile(self, request: Request, *, assume: bool) -> Program:
        if self.is_python:
            from longpole.project.python_file import compile_python_file

            return compile_python_file(
                self.path, self.shown_path, self._data, request, look_only=self._read_only
            )
        from longpole.frontends.pipeline.compiler import PipelineProgram

        return PipelineProgram(
            self.pipeline,
            self.root,
            request,
            last_rows=self.store.last_rows,
            assume=assume,
        )


def read_file(path: str) -> bytes:
    """A file that the user named."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            data = b"" if size > _LARGEST_FILE else file.read(size or _LARGEST_FILE + 1)
    except FileNotFoundError:
        folder, name = os.path.split(path)
        siblings = os.listdir(folder or ".") if os.access(folder or ".", os.R_OK) else []
        raise UsageError(f"{path}: no such file{suggest(name, siblings)}") from None
    except IsADirectoryError:
        raise UsageError(
            f"{path} is a folder; name a file, such as {os.path.join(path, FILE_NAMES[0])}"
        ) from None
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    if max(size, len(data)) > _LARGEST_FILE:
        raise UsageError(f"{path}: the file is larger than the limit of 256 MiB")
    return data


def _find_file() -> str:
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        raise UsageError("the current folder no longer exists") from None
    while True:
        if found := file_in(folder):
            return os.path.relpath(found)
        if folder == (folder := os.path.dirname(folder)):
            raise UsageError(
                f"no {FILE_NAMES[0]} in this folder or any above it; name a file with -f, or run `longpole init`"
            )


def _outermost(file: str) -> str:
    """The file of the whole project. One that somebody else has put in a shared folder above does not count."""
    if os.path.basename(file) not in FILE_NAMES or not os.path.isfile(file):
        return file
    folder = package = os.path.dirname(os.path.abspath(file))
    while folder != (folder := os.path.dirname(folder)):
        outer = file_in(folder)
        if outer and os.path.isfile(outer) and os.stat(outer).st_uid in (os.getuid(), os.stat(file).st_uid):
            with Project(
                os.path.relpath(outer), read_only=True, notice=lambda _: None, alone=True
            ) as project:
                if project.includes(os.path.relpath(package, folder)):
                    file, package = project.shown_path, folder
    return file
