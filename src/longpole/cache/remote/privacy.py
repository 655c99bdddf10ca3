"""Finds the digests of secrets in keys and results. They may leave the machine only under the remote's key."""

from collections.abc import Mapping

from longpole.cache.disk import Disk
from longpole.files.digests import chunks_of
from longpole.files.packing import canonical
from longpole.model.manifest import Manifest
from longpole.model.program import Program
from longpole.secrets.values import SECRETS
from longpole.store.results import Result


class Privacy:
    def __init__(self, program: Program, disk: Disk) -> None:
        self._program = program
        self._disk = disk
        self._passes_on: dict[int, bool] = {}  # Whether what a task adds to its dependents' keys is private.
        self._has_met_any = False

    def key_is_private(self, manifest: Manifest) -> bool:
        if not SECRETS.all.each:
            return False
        spec = self._program.specs[manifest.task]
        dotenv = [path for path in (spec.dotenv if spec else ()) if self._holds_secret(path)]
        return (
            SECRETS.all.are_in(canonical(manifest.definition))
            or (manifest.command is None and SECRETS.reached_call_key)
            or any(path in listing.digests for listing in manifest.inputs for path in dotenv)
            or any(map(self._need_is_private, self._disk.needs.direct(manifest.task)))
        )

    def secret_dependencies(self, manifest: Manifest, observed: Mapping[str, bytes]) -> list[str]:
        if not SECRETS.all.each:
            return []
        spec = self._program.specs[manifest.task]
        files = [path for path in (spec.dotenv if spec else ()) if self._holds_secret(path)]
        return self._disk.dependencies.on_secrets(observed, manifest, files)

    def ancestors_are_private(self, result: Result) -> bool:
        """An unobserved result has a digest of all its ancestors' outputs."""
        return bool(result.ancestors) and self._has_met_any

    def note(self, manifest: Manifest, result: Result) -> None:
        """For each result that a task made or reused."""
        if not SECRETS.all.each:
            return
        if manifest.files.outputs:
            self._passes_on[manifest.task] = bool(result.secrets)
            self._has_met_any |= bool(result.secrets)
        else:
            observed = self._disk.observed(result)
            is_private = self.key_is_private(manifest) or self.secret_dependencies(manifest, observed)
            self._passes_on[manifest.task] = bool(is_private)

    def _need_is_private(self, need: int) -> bool:
        if need not in self._passes_on:
            needs, spec = self._disk.needs, self._program.specs[need]
            if needs.is_group(need):
                is_private = any(map(self._need_is_private, needs.direct(need)))
            elif spec and spec.ready:  # Its definition is in the key, with every variable that it names.
                is_private = True
            else:
                stats = self._disk.listing(spec.files.outputs, ()).stats if spec and spec.files else ()
                is_private = any(self._holds_secret(stat.path) for stat in stats if stat.size)
            self._passes_on[need] = is_private
            self._has_met_any |= is_private
        return self._passes_on[need]

    def _holds_secret(self, path: str) -> bool:
        tree = self._disk.tree
        try:
            return tree.once((Privacy, path), lambda: bool(SECRETS.found_in(chunks_of(tree.full_path(path)))))
        except OSError:
            return False
