"""The variables that a task finds around it: inherited ones, `dotenv` files, params and top-level `env`."""

import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from longpole.core.errors import GraphError
from longpole.files import paths
from longpole.frontends.pipeline.declarations import Pipeline
from longpole.frontends.pipeline.problems import placed
from longpole.frontends.pipeline.variables import (
    BadVariable,
    Text,
    expand,
    expand_all,
    from_home,
    joined,
    known,
)
from longpole.secrets.variables import SecretVariables


class Surroundings(NamedTuple):
    variables: Mapping[str, Text]  # All that `$name` can stand for.
    exported: Mapping[str, str]  # Those that a command would not inherit by itself.
    env: Mapping[str, str]  # Those of them that the top level of a file sets.
    dotenv: Sequence[str]  # The files that were looked for, from the root. A later one wins.


class TopLevelVariables:
    def __init__(
        self, pipeline: Pipeline, root: str, params: Mapping[str, str], inherited: Mapping[str, str]
    ) -> None:
        self.params = params
        files = pipeline.packages
        self.sources = [os.path.join(root, folder, os.path.basename(files[folder].path)) for folder in files]
        # Only the root can say that a variable is no secret.
        listed = [
            name for file in files.values() for name in file.secrets if file is pipeline or name[0] != "!"
        ]
        self.secrets = SecretVariables(listed, self.sources)
        self.secrets.learn(params)
        self._pipeline = pipeline
        self._root = root
        self._inherited = inherited
        self._from_files: dict[str, dict[str, str]] = {}
        self._surroundings: dict[tuple[str, Text, tuple[str, ...] | None], Surroundings] = {}

    @property
    def dotenv_files(self) -> list[str]:
        return list(self._from_files)

    def around(self, package: str, cwd: Text = "", dotenv: tuple[str, ...] | None = ()) -> Surroundings:
        """For a task with this folder and these `dotenv` files. None leaves out those of the top level too."""
        if (key := (package, cwd, dotenv)) not in self._surroundings:
            self._surroundings[key] = self._gather(package, cwd, dotenv, self._root)
        return self._surroundings[key]

    def in_copy(self, root: str, package: str, cwd: str, dotenv: tuple[str, ...]) -> Surroundings:
        return self._gather(package, cwd, dotenv, root)

    def patterns(self, package: str, texts: Sequence[str]) -> list[str]:
        """Paths at the top level of a file. A variable that is not set is empty, as it is in `env`."""

        def lookup(name: str) -> Text:
            return self.around(package, dotenv=None).variables.get(name, "")

        patterns = []
        for text in texts:
            if pattern := joined(expand(from_home(text.removeprefix("!")), lookup, paths.escape)):
                patterns.append("!" * text.startswith("!") + from_package(self._root, package, pattern))
        return patterns

    def _gather(self, package: str, cwd: Text, own_files: tuple[str, ...] | None, root: str) -> Surroundings:
        files = {folder: self._pipeline.packages[folder] for folder in self._pipeline.lineage(package)}
        dotenv = []
        if own_files is not None:
            dotenv = [path for folder, file in files.items() for path in self.patterns(folder, file.dotenv)]
            dotenv = [*map(paths.literal, dotenv), *own_files]
        added = {name: value for path in dotenv for name, value in self._read(path).items()}
        start, *rest = (cwd,) if isinstance(cwd, str) else cwd
        folder = os.path.join(root, package, str(start))
        pwd: Text = (folder, *rest) if rest else os.path.normpath(folder)
        env: dict[str, Text] = {}
        fixed = {"PWD": pwd, "LONGPOLE_ROOT": root}
        variables: Mapping[str, Text] = ChainMap(env, self.params, fixed, added, self._inherited)  # type: ignore[arg-type]
        for file in files.values():
            try:
                env |= expand_all(file.env, variables.get)
            except BadVariable as error:
                raise placed(GraphError(f"env {error}"), file, ("env",)) from None
        self.secrets.learn(known(env))
        return Surroundings(variables, added | {**self.params} | known(env), known(env), dotenv)

    def _read(self, path: str) -> Mapping[str, str]:
        """The variables that a file adds to those that are inherited."""
        if path not in self._from_files:
            from longpole.frontends.dotenv import read_dotenv

            self.secrets.learn(found := read_dotenv(os.path.join(self._root, path), path))
            self._from_files[path] = {name: found[name] for name in found if name not in self._inherited}
        return self._from_files[path]


def from_package(root: str, package: str, pattern: str) -> str:
    """A pattern that starts in a package's folder, tidied and from the root."""
    return paths.from_root(root, os.path.join(paths.escape(package), pattern))
