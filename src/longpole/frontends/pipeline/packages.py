"""`include`: the files of other folders, taken into one pipeline."""

import os
import posixpath
from collections.abc import Callable, Iterator
from typing import Final

from longpole.core.errors import GraphError, UsageError
from longpole.files import paths
from longpole.files.walk import glob
from longpole.frontends.pipeline.declarations import Declaration, Fault, Pipeline
from longpole.frontends.pipeline.names import full_name
from longpole.frontends.pipeline.problems import Problems, placed

FILE_NAMES: Final = ("longpole.yaml", "longpole.yml")
_DEEPEST: Final = 64


def file_in(folder: str) -> str | None:
    found = [path for name in FILE_NAMES if os.path.lexists(path := os.path.join(folder, name))]
    if len(found) > 1:
        raise UsageError(f"{folder} has both {' and '.join(FILE_NAMES)}; remove one, or choose with -f")
    return found[0] if found else None


def add_packages(pipeline: Pipeline, root: str, read: Callable[[str], Pipeline]) -> None:
    """`read` parses the file at a path. A folder that several files include is taken in once."""
    seen = {os.path.realpath(root)}

    def visit(way: dict[str, str], package: str) -> None:
        """`way` has the name of each file that led here, by its real folder."""
        file = pipeline.packages[package]
        for text, folder in included(file, root, package):
            real = os.path.realpath(os.path.join(root, folder))
            if real in way:
                loop = [*list(way.values())[list(way).index(real) :], way[real]]
                raise placed(GraphError(f"include cycle: {' -> '.join(loop)}"), file, ("include", text))
            if len(way) > _DEEPEST:
                error = GraphError(f"includes are nested deeper than the limit of {_DEEPEST}")
                raise placed(error, file, ("include", text))
            if real not in seen and (path := file_in(os.path.join(os.path.dirname(pipeline.path), folder))):
                seen.add(real)
                pipeline.packages[folder] = inner = read(os.path.normpath(path))
                visit(way | {real: inner.path}, folder)

    visit(dict.fromkeys(seen, pipeline.path), "")
    problems = Problems(pipeline.path)
    for package, file in list(pipeline.packages.items())[1:]:
        problems.add_faults(file, _not_the_roots(pipeline, file))
        problems.add_faults(file, _take_in(pipeline, package, file))
    problems.check()


def included(file: Pipeline, root: str, package: str = "") -> Iterator[tuple[str, str]]:
    """The folders that one file includes, from the root, each with the entry that names it."""
    patterns = _patterns(file, root, package)
    for at, (text, pattern) in enumerate(zip(file.include, patterns, strict=True)):
        if pattern.startswith("!"):
            continue
        is_plain, start = paths.is_plain(pattern), os.path.join(root, paths.folder_of(pattern))
        if not os.path.isdir(start) or (is_plain and not file_in(start)):
            lack = f"has no {FILE_NAMES[0]}" if os.path.isdir(start) else "is not a folder"
            error = GraphError(f"include: '{text if is_plain else paths.folder_of(text)}' {lack}")
            raise placed(error, file, ("include", text))
        if is_plain:
            yield text, paths.literal(pattern)
            continue
        exclusions = [other for other in patterns[at:] if other.startswith("!")]
        for folder in glob(root, [f"{pattern}/", *exclusions]):
            if folder != package and file_in(os.path.join(root, folder)):
                yield text, folder


def included_files(file: Pipeline, root: str, package: str) -> list[str]:
    """Patterns for the files that one file includes, or would if they were there."""
    return [f"{pattern}/{name}" for pattern in _patterns(file, root, package) for name in FILE_NAMES]


def _patterns(file: Pipeline, root: str, package: str) -> list[str]:
    """For folders, from the root. An entry may also name the files in them."""
    patterns = []
    for text in file.include:
        sign, (folder, name) = "!" * text.startswith("!"), posixpath.split(text.removeprefix("!"))
        pattern = folder if name in FILE_NAMES else posixpath.join(folder, name)
        patterns.append(sign + paths.from_root(root, posixpath.join(paths.escape(package), pattern)))
    return patterns


def _not_the_roots(pipeline: Pipeline, file: Pipeline) -> Iterator[Fault]:
    """A package may repeat what the root declares, so that it can also be used by itself."""
    for key, own, roots in (
        ("params", file.params, pipeline.params),
        ("resources", file.resources, pipeline.resources),
    ):
        for name in own.keys() - roots.keys():
            yield (key, name), f"{key} are those of the root; declare '{name}' in {pipeline.path}"
    if file.remote is not None and pipeline.remote is None:
        yield ("remote",), f"the remote cache is that of the root; set it in {pipeline.path}"


def _take_in(pipeline: Pipeline, package: str, file: Pipeline) -> Iterator[Fault]:
    inherited: dict[str, object] = {}
    for folder in pipeline.lineage(package):
        inherited |= pipeline.packages[folder].for_all_tasks
    # A phase that the root does not have is the package's own.
    phases = {name: full_name(package, name) for name in file.phases if name not in pipeline.phases}
    for name, full in phases.items():
        pipeline.phases[full] = [phases.get(earlier, earlier) for earlier in file.phases[name]]
        pipeline.origins["phases", full] = file, name
    for name, task in file.tasks.items():
        if (full := full_name(package, name)) in pipeline.tasks:
            yield ("tasks", name), f"task '{full}' is also declared at {pipeline.where(('tasks', full))}"
        keys = inherited | vars(task) | {"package": package}
        if task.phase in phases:
            keys["phase"] = phases[task.phase]
        pipeline.tasks[full] = Declaration(keys)
        pipeline.origins["tasks", full] = file, name
