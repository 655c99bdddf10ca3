"""What is worth remembering, but can be worked out again."""

from typing import Any, Final

from longpole.files.packing import pack, unpack
from longpole.store.database import Database, Statement

# In all topics together. Beyond either the oldest go.
_MOST_ROWS: Final = 10_000
_MOST_BYTES: Final = 64 << 20

_TRIM: Final = """
DELETE FROM memo WHERE rowid IN (
    SELECT id FROM (SELECT rowid AS id, sum(length(data)) OVER (ORDER BY rowid DESC) AS newer FROM memo)
    WHERE newer > ?
)"""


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
        packed = pack((key, data))
        statements: list[Statement] = [
            ("INSERT OR REPLACE INTO memo VALUES (?, ?)", [(self._prefix + key, packed)]),
            ("DELETE FROM memo WHERE rowid <= (SELECT max(rowid) FROM memo) - ?", [(_MOST_ROWS,)]),
        ]
        if len(packed) * _MOST_ROWS > _MOST_BYTES:  # Smaller rows are bounded by their number.
            statements.append((_TRIM, [(_MOST_BYTES,)]))
        self._database.write(statements)
