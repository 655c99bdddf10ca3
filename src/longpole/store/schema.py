"""The tables of the current format. A `data` column holds one packed record."""

from typing import Final

FORMAT_VERSION: Final = 2

TABLES: Final = (
    "CREATE TABLE notes (pipeline TEXT, topic TEXT, data BLOB, UNIQUE (pipeline, topic))",
    "CREATE TABLE runs (id INTEGER PRIMARY KEY AUTOINCREMENT, pipeline TEXT, mark TEXT, origin INTEGER,"
    " nested INTEGER, status TEXT, touched REAL, data BLOB)",
    "CREATE TABLE journal (id INTEGER PRIMARY KEY, facts BLOB)",
    "CREATE TABLE results (id BLOB PRIMARY KEY, key BLOB, used REAL, size INTEGER, data BLOB)",
    "CREATE INDEX results_by_key ON results (key)",
    "CREATE TABLE digest_sets (id BLOB PRIMARY KEY, data BLOB)",
    "CREATE TABLE latest (pipeline TEXT, task BLOB, id BLOB, varied INTEGER, PRIMARY KEY (pipeline, task))"
    " WITHOUT ROWID",
    "CREATE TABLE uses (id BLOB PRIMARY KEY, used REAL, ids BLOB)",
    "CREATE TABLE digests (folder BLOB PRIMARY KEY, data BLOB)",
    "CREATE TABLE owned (path BLOB PRIMARY KEY, pipeline TEXT, task BLOB, data BLOB) WITHOUT ROWID",
    "CREATE INDEX owned_by_task ON owned (pipeline, task)",
    "CREATE TABLE held (task BLOB, path BLOB, data BLOB, PRIMARY KEY (task, path)) WITHOUT ROWID",
    "CREATE TABLE memo (key BLOB PRIMARY KEY, data BLOB)",
    # Each command's latest result from format 1. Only with the pipeline in hand can it be given its new key.
    "CREATE TABLE carried (pipeline TEXT, task BLOB, data BLOB, PRIMARY KEY (pipeline, task))",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
