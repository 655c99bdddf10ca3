"""What tasks used when they last ran, for `why --files` and `--watch`."""

from collections.abc import Iterator, Mapping
from typing import Final

from longpole.cache.observed.dependencies import Dependencies
from longpole.files.packing import digest_of
from longpole.model.manifest import Manifest
from longpole.model.program import Program
from longpole.store.results import Result
from longpole.store.state import Store

# A failure has no result, so what it used is kept under this topic, by project and task.
FAILURES: Final = "used by failure"


class UsedFiles:
    def __init__(self, program: Program, store: Store) -> None:
        self._program = program
        self._store = store
        self._dependencies = Dependencies(program, store.tree(program.root), store)

    def described(self, manifest: Manifest, result: Result | None) -> list[tuple[str, str]]:
        """The kind and name of each dependency. Those in the project come first."""
        observed = self._store.results.digests(result.observed) if result else self._of_failure(manifest.name)
        seen = sorted(
            self._dependencies.described(observed or {}), key=lambda each: (each[1][:1] in "/~", each)
        )
        return [*(("input", path) for path in sorted(manifest.input_digests())), *seen]

    def paths(self) -> tuple[set[str], set[str]]:
        """The files that any task used or looked for, and the folders that any listed."""
        files, folders = set[str](), set[str]()
        for observed in self._sets():
            files.update(self._dependencies.files(observed))
            folders.update(self._dependencies.folders(observed))
        return files, folders

    def _sets(self) -> Iterator[Mapping[str, bytes]]:
        results, program = self._store.results, self._program
        names = [
            name
            for name, spec in zip(program.graph.names, program.specs, strict=True)
            if spec and spec.cacheable
        ]
        ids = {result.observed for result in map(results.latest, names) if result}
        yield from filter(None, map(results.digests, ids))
        yield from filter(None, map(self._of_failure, names))

    def _of_failure(self, name: str) -> Mapping[str, bytes] | None:
        observed: Mapping[str, bytes] | None = self._store.memo(FAILURES).get(
            failure_key(self._program, name)
        )
        return observed


def failure_key(program: Program, name: str) -> bytes:
    return digest_of((program.root, name))
