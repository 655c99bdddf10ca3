"""What a command that runs git depends on. Packing the refs or refreshing the index does not change it."""

import os
from hashlib import sha256

from longpole.files import effort
from longpole.files.packing import digest_of


def refs_digest(folder: str) -> bytes:
    """Of HEAD and the refs of the repository that holds the folder. Empty if none does."""
    if (own := _git_folder(folder)) is None:
        return b""
    common = os.path.join(own, _text(own, "commondir"))  # A linked worktree has a HEAD, and shares the rest.
    lines = (line.split(" ") for line in _text(common, "packed-refs").splitlines() if line[:1] not in "#^")
    refs = {line[-1]: line[0] for line in lines}
    for inner, _, names in os.walk(os.path.join(common, "refs")):
        effort.spend(len(names) * effort.FILE_COST)
        refs |= {os.path.relpath(os.path.join(inner, name), common): _text(inner, name) for name in names}
    return digest_of((_text(own, "HEAD"), sorted(refs.items()), _text(common, "reftable/tables.list")))


def index_path(folder: str) -> str:
    return os.path.join(_git_folder(folder) or os.path.join(folder, ".git"), "index")


def index_digest(folder: str) -> bytes:
    """Of the staged paths and their contents, without the timestamps that the index also holds."""
    effort.slow()
    import subprocess

    try:
        listing = subprocess.run(
            ["git", "-c", "core.fsmonitor=false", "ls-files", "--stage", "-z"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError:
        return b""
    return sha256(listing.stdout).digest()


def _git_folder(folder: str) -> str | None:
    while not os.path.exists(path := os.path.join(folder, ".git")):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return (
        path if os.path.isdir(path) else os.path.join(folder, _text(folder, ".git").removeprefix("gitdir: "))
    )


def _text(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""
