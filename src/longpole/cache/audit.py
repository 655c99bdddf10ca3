"""After an attempt: whether its result can be trusted, and what it depends on beyond its manifest."""

import os
from collections.abc import Iterator, Mapping, Sequence
from math import inf
from stat import S_ISLNK
from time import time_ns
from typing import Any, NamedTuple

from longpole.cache.disk import Disk
from longpole.cache.outputs.declared import in_place
from longpole.files import paths
from longpole.files.digests import chunks_of
from longpole.files.packing import canonical, digest_of
from longpole.model.accesses import Accesses
from longpole.model.manifest import Manifest
from longpole.model.program import Program
from longpole.model.reasons import Reason
from longpole.model.spec import Files
from longpole.secrets.values import SECRETS
from longpole.store.ownership import Item
from longpole.store.results import Result


class Untrusted(Exception):
    """The task did not see what its result would be keyed on. The message says why."""


class MissingNeed(NamedTuple):
    path: str
    maker: str

    def __str__(self) -> str:
        return f"uses '{self.path}', which '{self.maker}' makes; add `needs: [{self.maker}]` to it"


class Audit:
    """Any thread may use it."""

    def __init__(self, program: Program, disk: Disk) -> None:
        self._program = program
        self._disk = disk
        self._roots = {program.root, os.path.realpath(program.root)}
        self._writing_until: dict[str, float] = {}  # When each task last wrote its outputs, in nanoseconds.

    def writes(self, name: str) -> None:
        self._writing_until[name] = inf

    def wrote(self, name: str) -> None:
        self._writing_until[name] = time_ns()

    def check_inputs(self, before: Manifest, after: Manifest, accesses: Accesses | None) -> None:
        """Raises `Untrusted` if anything but the task itself changed one of its inputs."""
        for path in _changed(before, after):
            if not _may_edit(before.files, path):
                raise Untrusted(f"'{path}' changed while it ran")
            if not accesses or accesses.unseen:
                if before.key:  # Once a run leaves the files as they were, it is cached.
                    raise Untrusted(f"it was not observed, and so may not be what changed '{path}'")
            elif not self._is_own_edit(path, accesses):
                raise Untrusted(f"something else changed '{path}' while it ran")

    def check_needs(self, manifest: Manifest) -> None:
        """Raises `Untrusted` if another run has made the outputs of a need anew."""
        needs, specs = self._disk.needs, self._program.specs
        for need in needs.keyed_outputs(manifest.task):
            spec, result, outputs = specs[need], needs.results.get(need), self._disk.outputs
            assert spec and spec.files
            if result and result.outputs_digest:
                is_intact = not outputs.drift(
                    self._program.graph.names[need], spec.files, result.outputs
                ).changes
            else:
                is_intact = outputs.digest(spec.files) == needs.outputs[need]
            if not is_intact:
                raise Untrusted(f"the outputs of '{needs.shown(need)}' changed")

    def observed(
        self, manifest: Manifest, accesses: Accesses | None, started: int, copy: str | None
    ) -> dict[str, bytes]:
        dependencies = self._disk.dependencies
        seen = dependencies.of(accesses, manifest, started, copy) if accesses else {}
        if accesses and not accesses.unseen:
            return seen
        return dict(sorted((seen | dependencies.wider(manifest, started)).items()))

    def missing_needs(
        self, manifest: Manifest, observed: Mapping[str, bytes], *, failed: bool = False
    ) -> list[MissingNeed]:
        """One for each task whose output it used with no edge between them."""
        makers = self._disk.dependencies.unordered_makers(observed, manifest, absent=failed)
        return list({maker: MissingNeed(path, maker) for path, maker in reversed(makers.items())}.values())

    def check_overlap(self, missing: Sequence[MissingNeed], started: int) -> None:
        for path, maker in missing:
            if self._writing_until.get(maker, 0) >= started:
                raise Untrusted(f"'{maker}' was making '{path}' while it ran")

    def keyed(
        self,
        result: Result,
        manifest: Manifest,
        observed: Mapping[str, bytes],
        value: Any,
        unobserved: str | None,
    ) -> Result:
        """The result with all that the cache knows it by. Raises `Untrusted` or `OSError`."""
        disk = self._disk
        ancestors = disk.needs.ancestors(manifest.task) if unobserved else b""
        if isinstance(ancestors, Reason):
            raise Untrusted(str(ancestors))
        # The store would mask it, and the result would then name other files than it should.
        if SECRETS.long.each and SECRETS.long.are_in(canonical((manifest.name, result.outputs, observed))):
            raise Untrusted("a secret is part of its name, or of a path that it uses")
        folder = disk.folder if self._names_root(list(map(Item._make, result.outputs)), value) else b""
        return result._replace(
            key=manifest.key,
            id=result_id(manifest.key, observed, ancestors, folder),
            observed=digest_of(observed),
            parts=manifest.parts(),
            ordinal=manifest.ordinal,
            unobserved=unobserved,
            ancestors=ancestors,
            folder=folder,
        )

    def _is_own_edit(self, path: str, accesses: Accesses) -> bool:
        tree = self._disk.tree
        spellings = {tree.full_path(path), os.path.realpath(tree.full_path(path))}
        written = accesses.written
        if spellings.isdisjoint(written):  # It may have gone by a link, or renamed a whole folder.
            real = set(map(os.path.realpath, written))
            return any(each == spelt or spelt.startswith(each + "/") for each in real for spelt in spellings)
        stat = tree.stat(path)
        left = [accesses.left[spelt] for spelt in spellings if spelt in accesses.left]
        return all(stat and (stat.mtime, stat.size) == each[:2] for each in left)

    def _names_root(self, outputs: Sequence[Item], value: Any) -> bool:
        """Whether they contain the project's absolute path, as a virtual environment does."""
        if self._program.root == "/" or not (outputs or isinstance(value, str | os.PathLike)):
            return False
        if isinstance(value, str | os.PathLike) and any(text in str(value) for text in self._roots):
            return True
        needles = list(map(os.fsencode, self._roots))
        return any(
            any(needle in item.content for needle in needles)
            if S_ISLNK(item.mode)
            else item.size and item.own and _contains(self._disk.tree.full_path(item.path), needles)
            for item in outputs
        )


def result_id(key: bytes | None, observed: Mapping[str, bytes], ancestors: bytes, folder: bytes) -> bytes:
    from longpole.cache.observed.dependencies import essence

    return digest_of((key, essence(observed), ancestors, folder))


def _may_edit(files: Files, path: str) -> bool:
    return paths.matches(files.edits, path) or paths.matches(in_place(files), path)


def _changed(before: Manifest, after: Manifest) -> Iterator[str]:
    if [(each.digest, each.stats) for each in before.inputs] == [(e.digest, e.stats) for e in after.inputs]:
        return
    then, now = before.input_digests(), after.input_digests()
    # An edit that was undone leaves only a new mtime. A new ctime alone may be just a new link to the file.
    mtimes = [{s.path: s.mtime for each in m.inputs for s in each.stats if s.size} for m in (before, after)]
    for path in sorted(then.keys() | now.keys()):
        if path in before.scripts or path in after.scripts:  # The command may have built it, or removed it.
            if path in then and path in now and then[path] != now[path]:
                yield path
        elif then.get(path) != now.get(path) or (
            mtimes[0].get(path) != mtimes[1].get(path) and not _may_edit(before.files, path)
        ):
            yield path


def _contains(path: str, needles: Sequence[bytes]) -> bool:
    overlap, data = max(map(len, needles)), b""
    for chunk in chunks_of(path):
        data = data[-overlap:] + chunk
        if any(needle in data for needle in needles):
            return True
    return False
