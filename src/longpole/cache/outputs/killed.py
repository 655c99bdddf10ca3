"""Works out which files a killed attempt made, from their times and its run's last sign of life."""

import time
from collections.abc import Sequence
from stat import S_ISDIR
from typing import Final, NamedTuple

from longpole.cache.outputs.attempt import LONG_SECONDS, OutputAttempt
from longpole.cache.outputs.declared import DeclaredOutputs
from longpole.cache.outputs.items import scan
from longpole.cache.outputs.own_files import OwnFiles
from longpole.model.spec import Files
from longpole.store.ownership import Origin, Owned

# For so long after a run's last heartbeat, it or one of its commands may still have been writing.
_DOUBT_NS: Final = 1_000_000_000


class AttemptNote(NamedTuple):
    """What is written down before an attempt starts."""

    pipeline: str
    place: str  # As `Ownership` has it.
    task: str
    files: Files
    started: int  # Unix nanoseconds.
    others: Sequence[str]  # The paths under its outputs that were not its own.


def note_of(files: OwnFiles, attempt: OutputAttempt) -> AttemptNote:
    records, outputs = files.records, attempt.outputs
    return AttemptNote(
        records.pipeline, records.place, outputs.task, outputs.files, time.time_ns(), list(attempt.others)
    )


def settle(files: OwnFiles, note: AttemptNote, last_alive: int) -> None:
    """What changed while the run lived is the attempt's, and what changed well after is a person's. What lies
    between counts as adopted: the next attempt starts without it, but it is not thrown away."""
    outputs, others = DeclaredOutputs(note.task, Files._make(note.files)), set(note.others)
    failed = Origin.FAILED_LATE if last_alive - note.started >= LONG_SECONDS * 1e9 else Origin.FAILED
    earlier = files.records.under(outputs.patterns)
    records: dict[str, Owned] = {}
    for path, stat in scan(files.tree, outputs.patterns, others.__contains__).items():
        record = earlier.get(path)
        if path in others or outputs.is_in_place(path) or (record and files.is_intact(stat, record)):
            continue
        is_sure = stat.ctime < last_alive and not (record and record.origin == Origin.ADOPTED)
        if S_ISDIR(stat.mode) or stat.ctime < last_alive + _DOUBT_NS:
            records[path] = files.record_of(outputs, stat, failed if is_sure else Origin.ADOPTED)
    files.records.update(records)
    files.put_back(note.task)
