"""What git knows of a project's files."""

import hashlib
import os
import subprocess
from collections.abc import Iterable
from typing import Final

from longpole.files import effort

# A hook that runs Longpole passes these on, and they would point git at another folder.
_OF_THE_CALLER: Final = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_HASH_OF_LENGTH: Final = {40: "sha1", 64: "sha256"}
_CHUNK_BYTES: Final = 1 << 18


def git(folder: str, *arguments: str, given: str = "") -> str | None:
    """Its output, or None if it fails or is not installed."""
    environment = {name: value for name, value in os.environ.items() if name not in _OF_THE_CALLER}
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=environment, input=os.fsencode(given), capture_output=True
        )
    except OSError:
        return None
    return None if done.returncode else os.fsdecode(done.stdout)


def unmodified(root: str, candidates: Iterable[str]) -> set[str]:
    """The files whose very bytes are in the current commit. Git's index may be told to overlook edits."""
    asked = [path for path in candidates if path.isprintable() and not path.startswith(("/", "../"))]
    if not asked:
        return set()
    questions = "".join(f"HEAD:./{path}\n" for path in asked)
    answers = git(root, "cat-file", "--batch-check=%(objectname)", given=questions) or ""
    return {
        path
        for path, answer in zip(asked, answers.split("\n"), strict=False)
        if " " not in answer and answer and _has_id(os.path.join(root, path), answer)
    }


def _has_id(path: str, object_id: str) -> bool:
    if os.path.islink(path) or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    hasher = hashlib.new(_HASH_OF_LENGTH[len(object_id)], b"blob %d\0" % os.path.getsize(path))
    with open(path, "rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            effort.spend(len(chunk))
            hasher.update(chunk)
    return hasher.hexdigest() == object_id
