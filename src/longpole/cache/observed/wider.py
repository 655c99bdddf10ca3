"""What a command that was not observed is taken to have used, going by its text and that of its scripts."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from stat import S_ISDIR, S_ISREG
from typing import Final

from longpole.cache.observed import imports, vocabulary
from longpole.cache.observed.places import Places, join, split
from longpole.cache.observed.search_path import SearchPath
from longpole.cache.scripts import scripts_in
from longpole.files import paths, walk
from longpole.files.tree import BOOKKEEPING, Tree
from longpole.model.accesses import Accesses
from longpole.model.spec import Command

# What these read without being told to.
_IMPLIED: Final = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "cmake": ("CMakeLists.txt",),
    "cargo": ("Cargo.toml", "Cargo.lock"),
    "npm": ("package.json", "package-lock.json"),
    "tsc": ("tsconfig.json",),
    "uv": ("pyproject.toml", "uv.lock"),
    "pytest": ("pyproject.toml", "pytest.ini", "conftest.py"),
}
_VARIABLE: Final = r"\$\{(\w+)\}|\$(\w+)"
_REDIRECTION: Final = r">>?\|?[ \t]*[^\s;&|()]+"  # What is only written is no input.
_WORD: Final = r"[^\s;&|()<>`'\"=,:\[\]{}\\\0]+"
_MOST_WORD_LENGTH: Final = 255
_MOST_SCRIPTS: Final = 2000


class Guess:
    def __init__(
        self, command: Command, variable: Callable[[str], str], search: SearchPath, places: Places, tree: Tree
    ) -> None:
        self._command = command
        self._variable = variable
        self._search = search
        self._places = places
        self._tree = tree
        self._cwd = self._resolved(".", command.cwd) if command.cwd else "."
        self._scripts: list[str] = []
        self._named: set[str] = set()
        self._executed: set[str] = set()
        self._listed: set[str] = set()
        self.programs: set[str] = set()  # The names that PATH resolves.
        self.globbed: set[str] = set()  # The files that its globs match.

    def accesses(self, outputs: Sequence[str], started: int) -> Accesses:
        command = self._command
        text = " ".join([command.script, *command.args]) + "\n" + (command.shell or "")
        self._scan_shell(text, self._cwd, is_command=True)
        self._scan_imports(command.script, self._cwd)
        for count, script in enumerate(self._scripts):  # It grows as they name others.
            if count == _MOST_SCRIPTS:
                break
            source, folder = imports.source_of(self._tree.full_path(script)), split(script)[0]
            first_line = source.partition("\n")[0] if source.startswith("#!") else ""
            self._scan_shell(first_line[2:], folder)
            if script.endswith(".py") or "python" in first_line:
                self._scan_imports(source, folder)
                self._scan_words(" ".join(re.findall(r"['\"]([^'\"\s]+)['\"]", source)), folder)
            elif script.endswith((".js", ".mjs", ".cjs", ".ts")) or "node" in first_line:
                self._scan_words(source, folder, ("", ".js", ".ts", "/index.js"))
            else:
                self._scan_shell(source, folder)
        # A named file that has changed since the start, other than a script, is most likely one that it writes.
        others = [path for path in self._named.difference(self._scripts) if path not in outputs]
        edited = [path for path in others if (stat := self._tree.stat(path)) and stat.ctime >= started]
        absolute = self._places.absolute
        return Accesses(
            read=set(map(absolute, self._scripts + edited)),
            examined=set(map(absolute, others)),
            executed=set(map(absolute, self._executed)),
            listed=set(map(absolute, self._listed)),
            edited=set(map(absolute, edited)),
        )

    def _scan_shell(self, text: str, folder: str, *, is_command: bool = False) -> None:
        for path in scripts_in(text, self._variable):
            self._add(self._resolved(self._cwd, path), is_script=True)
        if "$" in text:
            text = re.sub(_VARIABLE, lambda found: self._variable(found[1] or found[2])[:4096] or " ", text)
        for word in self._scan_words(re.sub(_REDIRECTION, " ", text) if ">" in text else text, folder):
            if "/" in word:
                stat = self._tree.stat(path := self._resolved(self._cwd, word))
                if stat and S_ISREG(stat.mode) and stat.mode & 0o111:
                    self._executed.add(path)
            elif (
                "." not in word.rstrip("0123456789.")
                and word[0] != "-"
                and (program := self._search.find(word))
            ):
                self.programs.add(word)
                self._executed.add(program)
                self._add(program)
                for name in _IMPLIED.get(word, ()):
                    self._add(join(self._cwd, name))
            if is_command:
                self._add_folder_or_absence(word)

    def _scan_words(self, text: str, folder: str, endings: tuple[str, ...] = ("",)) -> list[str]:
        words = [word for word in dict.fromkeys(re.findall(_WORD, text)) if len(word) <= _MOST_WORD_LENGTH]
        for word in words:
            for start in dict.fromkeys((self._cwd, folder)):
                if "*" not in word:
                    for ending in endings:  # `$(dirname "$0")/lib.sh` leaves a word that starts with a slash.
                        self._add(self._resolved(start, word + ending))
                        if word[0] == "/":
                            self._add(self._resolved(start, word.lstrip("/") + ending))
                elif word.strip("*") and (pattern := self._resolved(start, word))[0] != "/":
                    self._listed.add(paths.folder_of(pattern) or ".")
                    for path in walk.glob(self._places.root, [pattern]):
                        self.globbed.add(path)
                        self._add(path)
        return words

    def _add_folder_or_absence(self, word: str) -> None:
        """For a word of the command itself. A folder stands for the code in it, as in `pytest tests`."""
        path = self._resolved(self._cwd, word)
        if path[0] == "/" or path in (".", self._cwd) or word[0] == "-" or "*" in word:
            return
        if (stat := self._tree.stat(path)) is None:
            if "." in word or "/" in word:
                self._named.add(path)
        elif S_ISDIR(stat.mode):
            for each in walk.walk(
                self._places.root, [paths.escape(path)], pass_over={*BOOKKEEPING, "node_modules"}
            ):
                if vocabulary.is_code(each.path):
                    self._listed.add(split(each.path)[0])
                    self._add(each.path)

    def _scan_imports(self, source: str, folder: str) -> None:
        modules = [*imports.imported(source)] if "import" in source else []
        if "-m" in source:
            modules += re.findall(r"\s-m\s*([\w.]+)", source)
        if not modules:
            return
        search = (self._resolved(self._cwd, each) for each in self._variable("PYTHONPATH").split(":"))
        starts = dict.fromkeys(
            [folder, *(split(path)[0] for path in self._scripts[:1]), self._cwd, "src", *search]
        )
        for module in dict.fromkeys(modules):
            level = len(module) - len(module.lstrip("."))
            for start in [self._resolved(folder, "../" * (level - 1))] if level else starts:
                for path in _files_of(start, module.lstrip(".")):
                    self._add(path)

    def _add(self, path: str, *, is_script: bool = False) -> None:
        """If it is a file of the project."""
        if path[0] == "/" or not ((stat := self._tree.stat(path)) and S_ISREG(stat.mode)):
            return
        if path not in self._named:
            self._named.add(path)
            is_script = is_script or vocabulary.is_code(path) or bool(stat.mode & 0o111)
            if is_script and not self._is_binary(path):
                self._scripts.append(path)

    def _is_binary(self, path: str) -> bool:
        try:
            with open(self._tree.full_path(path), "rb") as file:
                return b"\0" in file.read(1024)
        except OSError:
            return True

    def _resolved(self, folder: str, path: str) -> str:
        if folder[0] != "/" and paths.is_bare(path):
            return join(folder, path)
        full = os.path.normpath(os.path.join(self._places.absolute(folder), path))
        return self._places.local("/" + full.lstrip("/"))


def _files_of(start: str, module: str) -> Iterator[str]:
    for part in filter(None, module.split(".")):
        start = join(start, part)
        yield from (f"{start}.py", f"{start}/__init__.py", f"{start}/__main__.py")
