"""Recognises the results of commands that a store of format 1 had, by working out their old keys once more.

A result that is still good by the old rules is adopted: it gets a key of this format, and counts as not observed.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from stat import S_ISDIR, S_ISLNK, S_ISREG
from time import time_ns
from typing import Any, Final

from longpole.cache.audit import Audit, Untrusted
from longpole.cache.disk import Disk
from longpole.cache.needs import NeedDigest, Needs
from longpole.cache.outputs.declared import DeclaredOutputs
from longpole.cache.outputs.items import behind_link, digest_of_items, scan
from longpole.files import effort, paths
from longpole.files.digests import Stat
from longpole.files.walk import walk
from longpole.model.manifest import Manifest
from longpole.model.program import Program
from longpole.model.reasons import Reason
from longpole.model.spec import Command, TaskSpec
from longpole.store import format1
from longpole.store.carried import carried_result
from longpole.store.ownership import Item
from longpole.store.results import Result
from longpole.store.state import Store

_WHY_UNOBSERVED: Final = "it was adopted when Longpole was upgraded"
_NEVER_INHERITED: Final = {"_", "OLDPWD", "cpu", "memory", "LONGPOLE_RUNS", "LONGPOLE_TREE"}


class CarriedOver:
    def __init__(self, program: Program, store: Store, disk: Disk, salt: bytes) -> None:
        self._program = program
        self._store = store
        self._disk = disk
        self._tree = disk.tree
        self._salt = salt
        self._needs = _OldNeeds(program, disk.needs, self)
        self._digests: dict[Stat, bytes] = {}

    def cached(self, manifest: Manifest, spec: TaskSpec) -> Result | None:
        """The task's old result, if it was up to date."""
        old = carried_result(self._store.database, self._store.pipeline, manifest.name)
        if not (old and manifest.command and self._has_inputs(manifest, old.inputs)):
            return None
        needs = list(self._needs.digests(manifest.task).values())
        if any(isinstance(need, Reason) for need in needs):
            return None
        keys = (
            format1.digest_of((definition, sorted(needs), sorted(old.inputs.items())))
            for definition in self._definitions(manifest.name, manifest.command, spec)
        )
        if old.key not in keys:
            return None
        items = [self._upgraded(Item._make(item)) for item in old.outputs]
        outputs = DeclaredOutputs(manifest.name, manifest.files)
        sets = {listing.digest: listing.digests for listing in manifest.inputs}
        result = Result(
            manifest.name,
            old.execution,
            value=old.value,
            branch=old.branch,
            inputs=[listing.digest for listing in manifest.inputs],
            outputs=items,
            outputs_digest=digest_of_items(item for item in items if not outputs.bookkeeping(item.path)),
        )
        audit, results = Audit(self._program, self._disk), self._store.results
        observed = audit.observed(manifest, None, time_ns(), None)
        present = [item for item in items if self._tree.stat(item.path)]  # Only these can be searched.
        try:
            result = audit.keyed(result._replace(outputs=present), manifest, observed, None, _WHY_UNOBSERVED)
        except Untrusted:
            return None
        result, sets[result.observed] = result._replace(outputs=items), observed
        self._disk.remember(result.observed, observed)
        self._store.database.write([*map(results.adding_set, sets, sets.values()), *results.adding(result)])
        return result

    def is_finished(self, manifest: Manifest, spec: TaskSpec, placeholders: Command, old: Result) -> bool:
        """Whether a result from the journal is still that of this task, by the old rules for resuming."""
        name = f"{self._disk.place}\0{'' if self._program.graph.needs_are_values else manifest.name}"
        return (
            old.identity in set(self._definitions(name, placeholders, spec))
            and sorted(self._needs.executions(self._needs.followed(manifest.task))) == sorted(old.follows)
            and self._has_inputs(manifest, old.parts or {})
        )

    def old_key(self, result: Result) -> bytes | None:
        """If that is an old result."""
        old = carried_result(self._store.database, self._store.pipeline, result.task)
        return old.key if old and old.execution == result.execution else None

    def outputs_digest(self, patterns: Sequence[str]) -> bytes:
        items = []
        is_plain = all(map(paths.is_plain, patterns))
        for path, stat in scan(self._tree, patterns).items():
            if is_plain or not (S_ISDIR(stat.mode) or ".git" in path.split("/")):
                content = os.fsencode(stat.link) if S_ISLNK(stat.mode) else self._digest(stat)
                items.append((path, stat.mode, stat.size * S_ISREG(stat.mode), content))
            if is_plain and stat.link and paths.escape(path) in patterns and (beyond := self._beyond(path)):
                items.append((path + "/", 0, 0, beyond))
        return format1.digest_of(sorted(items))

    def _definitions(self, name: str, command: Command, spec: TaskSpec) -> Iterator[bytes]:
        """An empty list of inputs was hashed as whichever type of sequence it happened to be."""
        files, inherited = spec.files, self._inherited(command, spec) if spec.cacheable else ()
        empties: Sequence[Any] = ([], ()) if files and files.inputs is not None else (None,)
        for empty in empties:
            declared = files and (
                tuple(files.inputs or ()) or empty,
                tuple(files.outputs),
                tuple(files.writes),
                files.isolated,
            )
            script, cwd, env, args, shell = command[:5]
            variables = sorted(env.items()) or ()
            described = (
                script,
                shell,
                cwd,
                tuple(args),
                declared,
                tuple(spec.traits.branches),
                variables,
                inherited,
            )
            yield format1.salted((str(name), described), self._salt)

    def _inherited(self, command: Command, spec: TaskSpec) -> Sequence[tuple[bytes, bytes]]:
        environment = {**os.environ, "PWD": self._program.root}
        words = set(re.findall(r"\w+", command.script, re.ASCII)) & environment.keys()
        words -= {*_NEVER_INHERITED, *command.env, *spec.traits.resources}
        if "gpu" in spec.traits.resources:
            words.discard("CUDA_VISIBLE_DEVICES")
        return [(name.encode(), os.fsencode(environment[name])) for name in sorted(words)] or ()

    def _has_inputs(self, manifest: Manifest, old: Mapping[str, bytes]) -> bool:
        """The old list also has the scripts that the command names, and had no folders."""
        effort.slow()
        listed = (stat for listing in manifest.inputs for stat in listing.stats if not S_ISDIR(stat.mode))
        is_new = (
            stat.path not in old
            and ".git" not in stat.path.split("/")
            and not paths.matches(manifest.files.outputs, stat.path)
            for stat in listed
        )
        return not any(is_new) and all(
            (stat := self._tree.stat(path)) and self._digest(stat) == digest for path, digest in old.items()
        )

    def _upgraded(self, item: Item) -> Item:
        """One that has its old digest still gets the new one from the file, if that is as it was."""
        if not item.mode:
            return (
                behind_link(self._tree, item.path[:-1])
                if self._beyond(item.path[:-1]) == item.content
                else item
            )
        stat = self._tree.stat(item.path, follow=False)
        is_old = S_ISREG(item.mode) and len(item.content) == format1.DIGEST_BYTES
        if is_old and stat and self._digest(stat) == item.content:
            return item._replace(content=self._tree.digest(stat))
        return item

    def _digest(self, stat: Stat) -> bytes:
        if not (stat.size and S_ISREG(stat.mode)):
            return format1.EMPTY
        if stat not in self._digests:
            self._digests[stat] = format1.hash_file(self._tree.full_path(stat.path))
        return self._digests[stat]

    def _beyond(self, link: str) -> bytes | None:
        """Of the timestamps behind a link that leaves the project."""
        root, target = (os.path.realpath(self._tree.full_path(path)) for path in (".", link))
        if f"{target}/".startswith(f"{root}/") or not os.path.exists(target):
            return None
        stats = sorted(tuple(stat)[:-1] for stat in walk(self._tree.root, [paths.escape(link)]))
        return format1.digest_of((link + "/", 0, 0, int.from_bytes(format1.digest_of(stats)), 0, 0))


class _OldNeeds(Needs):
    """The same needs, with the old digests."""

    def __init__(self, program: Program, needs: Needs, carried: CarriedOver) -> None:
        super().__init__(
            program, needs.outcomes, needs.run, lambda files: carried.outputs_digest(files.outputs)
        )
        self.results, self.growers, self.undecided = needs.results, needs.growers, needs.undecided
        self._carried = carried

    def _own_digest(self, need: int, used: bool) -> NeedDigest:
        digest, result = super()._own_digest(need, used), self.results.get(need)
        return (
            (self._carried.old_key(result) or digest) if result and digest and digest == result.id else digest
        )

    def _made(self, task: int) -> NeedDigest:
        spec = self._program.specs[task]
        if task not in self.outputs and spec and spec.files and spec.files.outputs:
            self.outputs[task] = self._digest_outputs(spec.files)
        return self.outputs.get(task, b"")

    def _hash(self, data: Any) -> bytes:
        return format1.digest_of(data)
