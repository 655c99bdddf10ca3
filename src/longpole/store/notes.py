"""Plain data that is kept for a pipeline under a topic, and read or replaced whole."""

from collections.abc import Iterator, Mapping
from typing import Any

from longpole.files.packing import pack, unpack
from longpole.store.database import Database, Statement


class Notes:
    def __init__(self, database: Database, pipeline: str) -> None:
        self._database = database
        self._pipeline = pipeline

    def get(self, topic: str) -> Any:
        sql = "SELECT data FROM notes WHERE pipeline = ? AND topic = ?"
        rows = self._database.read(sql, (self._pipeline, topic))
        note = unpack(rows[0][0]) if rows else None
        return note[1] if note and note[0] == topic else None  # A damaged index may lead to another row.

    def adding(self, topic: str, news: Mapping[str, Any]) -> Iterator[Statement]:
        """For a topic that holds a dict. It is read when the write begins, so no other run's news is lost."""
        known = self.get(topic) or {}
        if any(known.get(name) != data for name, data in news.items()):
            yield self.put(topic, {**known, **news})

    def put(self, topic: str, data: Any) -> Statement:
        return "INSERT OR REPLACE INTO notes VALUES (?, ?, ?)", [(self._pipeline, topic, pack((topic, data)))]
