"""Makes a task's own files those of a stored result, and leaves a person's alone unless they are in the way."""

import os
from collections.abc import Iterable, Mapping, Sequence
from stat import S_IMODE, S_IRWXU, S_ISDIR, S_ISLNK, S_ISREG
from typing import Final

from longpole.cache.outputs.declared import DeclaredOutputs
from longpole.cache.outputs.drift import has_contents, intact_bookkeeping
from longpole.cache.outputs.own_files import OwnFiles, Survey
from longpole.files.digests import EMPTY, Stat, hash_file
from longpole.files.walk import look_at
from longpole.store.folder import move
from longpole.store.ownership import Item, Origin, Owned

_PERMISSIONS: Final = (
    0o1777  # A result may come from another machine, so it gives no program another user's rights.
)


def restore(files: OwnFiles, outputs: DeclaredOutputs, result: Sequence[Item]) -> None:
    """One that is cut short leaves outputs that match no result, so the next run restores them again."""
    survey = files.survey(outputs)
    files.keep_for_other_runs(survey)
    untouchable = intact_bookkeeping(files.tree, outputs, result, survey.records)
    wanted = [
        item
        for item in result
        if (item.own or S_ISDIR(item.mode)) and outputs.bookkeeping(item.path) not in untouchable
    ]
    right = {item.path for item in wanted if _is_there(files, survey, item)}
    staying = right | {item.path for item in result if not (item.own or S_ISDIR(item.mode))}
    staying.update(path for path in survey.present if outputs.bookkeeping(path) in untouchable)
    _open_folders(files, survey)
    _make_room(files, outputs, survey, [item for item in wanted if item.path not in right], staying)
    # A repository that went aside took with it the files that were right.
    missing = [item for item in wanted if not os.path.lexists(files.tree.full_path(item.path))]
    files.records.update(_records(files, outputs, survey, wanted, {item.path for item in missing}))
    held = files.records.held(outputs.task)
    for item in missing:
        _write(files, item, files.held_copy(outputs.task, held, item.path, item.content))
    for item in reversed(wanted):
        place = files.tree.full_path(item.path)
        if (
            item.own
            and (stat := look_at(place, item.path, False))
            and not stat.link
            and stat.mode != item.mode
        ):
            os.chmod(place, S_IMODE(item.mode) & (_PERMISSIONS if S_ISREG(item.mode) else ~0))
    files.release(outputs.task)


def _is_there(files: OwnFiles, survey: Survey, item: Item) -> bool:
    if (stat := survey.present.get(item.path)) is None:
        return False
    return S_ISDIR(stat.mode) if S_ISDIR(item.mode) else has_contents(files.tree, item)


def _open_folders(files: OwnFiles, survey: Survey) -> None:
    """Some tools leave their folders read-only."""
    for path in sorted(survey.own):
        if S_ISDIR(mode := survey.present[path].mode) and mode & S_IRWXU != S_IRWXU:
            os.chmod(files.tree.full_path(path), mode | S_IRWXU)


def _make_room(
    files: OwnFiles, outputs: DeclaredOutputs, survey: Survey, missing: Sequence[Item], staying: set[str]
) -> None:
    own = {path: record for path, record in survey.own.items() if path not in staying}
    for item in missing:  # Another task may have made a file of the same name.
        stat, record = survey.present.get(item.path), survey.records.get(item.path)
        if stat and record and not S_ISDIR(stat.mode) and files.is_intact(stat, record):
            own[item.path] = record._replace(origin=Origin.MADE) if record.origin == Origin.UNSEEN else record
    files.take_away(outputs.task, own)
    in_the_way = {path for path in survey.in_the_way if path not in staying}
    in_the_way.update(item.path for item in missing if os.path.lexists(files.tree.full_path(item.path)))
    in_the_way.update(_files_in_place_of_folders(files, missing))
    in_the_way = {path for path in in_the_way if in_the_way.isdisjoint(_folders_above([path]))}
    committed = files.committed(in_the_way)
    files.set_aside(in_the_way - committed, f"it is in the way of '{outputs.task}'")
    for path in committed:
        os.unlink(files.tree.full_path(path))
    files.records.update(dict.fromkeys(in_the_way))


def _files_in_place_of_folders(files: OwnFiles, missing: Sequence[Item]) -> list[str]:
    folders = _folders_above(item.path for item in missing)
    return [folder for folder in folders if os.path.isfile(files.tree.full_path(folder))]


def _folders_above(found: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in found:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders


def _records(
    files: OwnFiles, outputs: DeclaredOutputs, survey: Survey, wanted: Sequence[Item], missing: set[str]
) -> Mapping[str, Owned]:
    """They are written before the files, and so know them by their contents. An adopted file stays adopted."""
    records = {}
    for item in wanted:
        earlier = None if item.path in missing else survey.own.get(item.path)
        if item.own and (item.path in missing or earlier or not S_ISDIR(item.mode)):
            origin = (
                earlier.origin
                if earlier and earlier.origin in (Origin.ADOPTED, Origin.UNSEEN)
                else Origin.MADE
            )
            record = files.record_of(outputs, Stat(item.path, item.mode, 0, 0, 0, 0), origin, item.content)
            records[item.path] = record._replace(fingerprint=None)
    return records


def _write(files: OwnFiles, item: Item, held_copy: str | None) -> None:
    place, blobs = files.tree.full_path(item.path), files.store.blobs
    if not os.path.isdir(folder := os.path.dirname(place)):
        os.makedirs(folder, exist_ok=True)
    if S_ISDIR(item.mode):
        os.makedirs(place, exist_ok=True)
    elif S_ISLNK(item.mode):
        os.symlink(item.content, place)
    elif held_copy:
        move(held_copy, place)
    else:
        descriptor = os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            if item.content != EMPTY and hash_file(blobs.path(item.content), descriptor) != item.content:
                blobs.remove(item.content)
                raise OSError(f"the stored copy of '{item.path}' is damaged")
        except BaseException:
            os.unlink(place)
            raise
        finally:
            os.close(descriptor)
