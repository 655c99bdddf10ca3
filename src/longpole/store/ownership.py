"""Which files in a project are Longpole's own, and which task made them."""

from typing import NamedTuple


class Item(NamedTuple):
    """A file, folder or link among a task's outputs."""

    path: str
    mode: int
    size: int  # Zero unless it is a file.
    content: bytes  # The digest of a file, or the target of a link.
    own: bool = (
        True  # Otherwise it is a person's, which the task used or edited. That is checked, never stored.
    )
