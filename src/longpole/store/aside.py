"""Keeps files that are in the way and may exist nowhere else. Nothing here is ever evicted."""

import os
import threading
import time
from itertools import count
from typing import Final

from longpole.store.folder import ASIDE, make_private, move

_STAND_INS: Final = {"": "_root_", os.pardir: "_parent_"}

_choosing = threading.Lock()


def move_aside(state_folder: str, source: str, path: str, *, copy: bool = False) -> str:
    """Moves or copies a file, link or folder, and returns where it now is. It goes by `path` there."""
    make_private(state_folder, shelves := os.path.join(state_folder, ASIDE))
    stamp = os.path.join(shelves, f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
    with _choosing:
        places = (_place_on(f"{stamp}-{number}" if number else stamp, path) for number in count())
        place = next(place for place in places if _is_free(place, shelves))
        os.makedirs(os.path.dirname(place), exist_ok=True)
        try:
            if copy:
                import shutil

                shutil.copy2(source, place, follow_symlinks=False)
            else:
                move(source, place)
        except OSError:
            if os.path.isfile(source) and os.path.lexists(place):  # Half a copy would pass for the file.
                os.unlink(place)
            raise
    return place


def _place_on(shelf: str, path: str) -> str:
    """Where a path goes within a folder. One that leaves the project cannot leave the folder."""
    return os.path.join(shelf, *(_STAND_INS.get(name, name) for name in path.split("/")))


def _is_free(place: str, shelves: str) -> bool:
    """Whether nothing is there, and there is no file or link on the way."""
    folder = place
    while (folder := os.path.dirname(folder)) != shelves:
        if os.path.islink(folder) or os.path.isfile(folder):
            return False
    return not os.path.lexists(place)
