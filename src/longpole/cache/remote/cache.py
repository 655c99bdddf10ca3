"""The remote cache, as a run or a prediction uses it."""

from collections.abc import Callable

from longpole.cache.disk import Disk
from longpole.cache.remote.downloads import Downloads
from longpole.cache.remote.privacy import Privacy
from longpole.cache.remote.uploads import Uploads
from longpole.model.manifest import Manifest
from longpole.model.program import Program
from longpole.store.remote.connection import RemoteConnection
from longpole.store.results import Result
from longpole.store.state import Store


class RemoteCache:
    def __init__(
        self, connection: RemoteConnection, program: Program, store: Store, disk: Disk, *, runs: bool
    ) -> None:
        self._privacy = privacy = Privacy(program, disk)
        self.downloads = downloads = Downloads(connection, store, disk, privacy, copy=runs)
        self._uploads = (
            Uploads(connection, store, disk, privacy, downloads) if runs and connection.may_write else None
        )

    def settled(self, manifest: Manifest, result: Result, *, is_new: bool) -> None:
        """For each cacheable task, with the result that it has made or is to reuse."""
        self._privacy.note(manifest, result)
        if self._uploads:
            self._uploads.add(manifest, result, is_new=is_new)

    def close(self, is_hurried: Callable[[], bool] = bool) -> None:
        if self._uploads:
            self._uploads.finish(is_hurried)
        self.downloads.close()
