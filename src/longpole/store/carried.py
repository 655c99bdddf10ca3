"""Results that were carried over from format 1, and have yet to be given a key of this format."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from longpole.files.packing import unpack
from longpole.store.database import Database


class Carried(NamedTuple):
    """A digest of 16 bytes is one of format 1. A file has one if the migration found no stored copy of it."""

    key: bytes
    inputs: Mapping[str, bytes]
    execution: int
    value: Any
    branch: str | None
    outputs: Sequence[Any]  # The fields of each `Item`.


def carried_result(database: Database, pipeline: str, task: str) -> Carried | None:
    sql = "SELECT data FROM carried WHERE pipeline = ? AND task = ?"
    rows = database.read(sql, (pipeline, task.encode("utf-8", "surrogatepass")))
    return Carried._make(fields) if rows and (fields := unpack(rows[0][0])) else None
