"""What is worth remembering, but can be worked out again."""

from typing import Any, Final

from longpole.files.packing import pack, unpack
from longpole.store.database import Database

_MOST_ROWS: Final = 20_000  # In all topics together. Beyond it the oldest go.


class Memo:
    """Plain data by key. All pipelines share it."""

    def __init__(self, database: Database, topic: str) -> None:
        self._database = database
        self._prefix = topic.encode() + b":"

    def get(self, key: bytes) -> Any:
        rows = self._database.read("SELECT data FROM memo WHERE key = ?", (self._prefix + key,))
        kept = unpack(rows[0][0]) if rows else None
        return kept[1] if kept and kept[0] == key else None  # A damaged index may lead to another row.

    def put(self, key: bytes, data: Any) -> None:
        self._database.write(
            [
                ("INSERT OR REPLACE INTO memo VALUES (?, ?)", [(self._prefix + key, pack((key, data)))]),
                ("DELETE FROM memo WHERE rowid <= (SELECT max(rowid) FROM memo) - ?", [(_MOST_ROWS,)]),
            ]
        )
