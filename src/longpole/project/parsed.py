"""Parsed pipeline files. They are kept in the store, since even importing a YAML parser is slow."""

import marshal
import os
from typing import Any

from longpole.files.packing import digest_of
from longpole.frontends.pipeline.declarations import Pipeline
from longpole.store.state import Store


class ParsedFiles:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._installation = digest_of((__file__, os.stat(__file__).st_ctime_ns, marshal.version))
        kept = store.recall(self._installation)
        self._kept: dict[bytes, Any] = marshal.loads(kept) if kept else {}
        self._used: dict[bytes, Any] = {}

    def parse(self, data: bytes, path: str, *, is_root: bool = True) -> Pipeline:
        if (key := digest_of(data)) not in self._kept:
            from longpole.frontends.pipeline.parser import parse_pipeline

            self._used[key] = parse_pipeline(data, path, is_root=is_root).to_plain()[1:]
        return Pipeline.from_plain((path, *self._used.setdefault(key, self._kept.get(key))))

    def save(self) -> None:
        if self._used.keys() != self._kept.keys():
            self._store.remember(self._installation, marshal.dumps(self._used))
