"""What Python code imports, read from its text."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Final

from longpole.cache.observed.folders import View
from longpole.cache.observed.places import split

_STATEMENT: Final = (
    r"(?:^|[;:'\"])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|(?:[\w., \t*]|\\\n)+)"
)
_BY_NAME: Final = r"(?:import_module|__import__|find_spec|run_module)\(\s*['\"]([\w.]+)['\"]"
_LISTS_A_FOLDER: Final = r"\b(?:listdir|scandir|iterdir|i?r?glob|walk|discover|iter_modules)\("
_GLOB_SUFFIX: Final = r"\*[\w-]*(\.\w+)['\"]"
_LARGEST_SOURCE: Final = 4 << 20


def source_of(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return file.read(_LARGEST_SOURCE).decode("utf-8", "replace")
    except OSError:
        return ""


def imported(source: str) -> Iterator[str]:
    """Dotted names, with a dot in front for each level of a relative import. Some may not be modules."""
    yield from re.findall(_BY_NAME, source)
    for package, names in re.findall(_STATEMENT, source, re.MULTILINE):
        if package:
            yield package
        for name in re.sub(r"#.*|[()\\]", "", names).split(","):
            if words := name.split():
                yield package + "." * (package.strip(".") != "") + words[0]


def script_view(folder: str, files: Collection[str], sources: Iterable[str], listed_others: bool) -> View:
    """Python lists a script's folder only to import from it, though the script may have listed it too.

    `files` are those that the task used, and `sources` the text of the project's own Python among them.
    """
    text = "\n".join(sources)
    named = {module.partition(".")[0] for module in imported(text)} - {""}
    here = [split(path)[1] for path in files if split(path)[0] == folder]
    suffixes = {os.path.splitext(name)[1] for name in here} - {".py"}
    if re.search(_LISTS_A_FOLDER, text):
        # One that no statement imports is the script. More than that were found by looking.
        if sum(name.endswith(".py") and name[:-3] not in named for name in here) > 1:
            suffixes.add(".py")
        if not listed_others:  # So this is the folder that the code lists.
            suffixes.update(re.findall(_GLOB_SUFFIX, text))
            if not suffixes:
                return View()
    return View((), named | _top_level_modules(files) | {"__main__"}, suffixes)


def _top_level_modules(files: Collection[str]) -> set[str]:
    packages = {split(path)[0] for path in files if path.endswith("/__init__.py")}
    modules = (path for path in files if path.endswith((".py", ".so")))
    places = map(split, (*packages, *modules))
    return {name.partition(".")[0] for folder, name in places if folder not in packages}
