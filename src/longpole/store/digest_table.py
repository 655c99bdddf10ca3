"""Keeps the digests of files between runs: a row for each folder, so a run loads only those that it looks in."""

import os
from collections.abc import Iterator, Mapping

from longpole.files.digests import Remembered
from longpole.files.packing import pack, unpack
from longpole.store.database import Database, Statement
from longpole.store.folder import names_in


class StoredDigests:
    def __init__(self, database: Database) -> None:
        self._database = database

    def load(self, folder: str) -> Remembered:
        rows = self._database.read("SELECT data FROM digests WHERE folder = ?", (os.fsencode(folder),))
        return (unpack(rows[0][0]) if rows else None) or {}

    def save(self, folders: Mapping[str, Remembered]) -> None:
        rows = [
            (os.fsencode(folder), pack({name: known[name] for name in names_in(folder) if name in known}))
            for folder, known in folders.items()
        ]
        self._database.write([("INSERT OR REPLACE INTO digests VALUES (?, ?)", rows)])

    def pruning(self) -> Iterator[Statement]:
        folders = self._database.read("SELECT CAST(folder AS BLOB) FROM digests")
        yield "DELETE FROM digests WHERE folder = ?", [row for row in folders if not os.path.isdir(row[0])]
