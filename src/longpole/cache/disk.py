"""The files as they are now, for manifests and as the decision's `Evidence`."""

import os
from collections.abc import Callable, Mapping, Sequence

from longpole.cache.outputs import Outputs
from longpole.files.tree import Listing
from longpole.model.manifest import Manifest
from longpole.store.results import Result
from longpole.store.state import Store


class Disk:
    def __init__(
        self, root: str, store: Store, run_mark: str | None, notice: Callable[[str], object]
    ) -> None:
        self.tree = store.tree(root)
        self.outputs = Outputs(self.tree, store, run_mark, notice)
        # Projects may share a state folder, and one's unfinished work is not another's.
        self.place = os.path.relpath(root, store.folder)
        self._results = store.results

    def listing(self, inputs: Sequence[str], outputs: Sequence[str]) -> Listing:
        return self.tree.listing(inputs, outputs)

    def listed(self, inputs: Sequence[str], outputs: Sequence[str]) -> Mapping[str, bytes]:
        return self.listing(inputs, outputs).digests

    def drift(self, manifest: Manifest, result: Result) -> tuple[Sequence[tuple[str, str]], str | None]:
        return self.outputs.drift(manifest.name, manifest.files, result.outputs)

    def size(self, path: str) -> int | None:
        stat = self.tree.stat(path, follow=False)
        return stat.size if stat else None

    def recorded(self, id: bytes) -> Mapping[str, bytes] | None:
        return self._results.digests(id)
