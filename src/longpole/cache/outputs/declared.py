"""A task's declared outputs, and what they say about each path that is found under them."""

from collections.abc import Sequence

from longpole.files import paths
from longpole.files.packing import digest_of
from longpole.files.tree import BOOKKEEPING
from longpole.model.spec import Files


def in_place(files: Files) -> Sequence[str]:
    """The patterns of `inputs` and `writes` that lie within the outputs. The task edits those files in place.

    An input that merely holds an output, as `src` holds `src/version.h`, is not one of them.
    """
    outputs, named = files.outputs, (*(files.inputs or ()), *files.writes)
    if not outputs or not named:
        return ()
    if all(map(paths.is_bare, outputs)):
        starts = tuple(outputs)
        within = [text for text in named if text.startswith(starts) and paths.matches(outputs, text)]
    else:
        included = (pattern for pattern in named if not pattern.startswith("!"))
        within = [
            text for text in included if text in outputs or paths.matches(outputs, paths.unescape(text))
        ]
    return within and [*within, *(pattern for pattern in named if pattern.startswith("!"))]


class DeclaredOutputs:
    def __init__(self, task: str, files: Files) -> None:
        self.task = str(task)
        self.files = files
        self.patterns = files.outputs
        self.exact = {paths.literal(pattern) for pattern in files.outputs if paths.is_plain(pattern)}
        self.digest = digest_of(files.outputs)[:4]
        self._in_place = in_place(files)

    def is_in_place(self, path: str) -> bool:
        return bool(self._in_place) and paths.matches(self._in_place, path)

    def bookkeeping(self, path: str) -> str | None:
        """The `.git` or tool cache that the path is in, unless a pattern spells it. Tools rewrite those."""
        names = path.split("/")
        if BOOKKEEPING.isdisjoint(names):
            return None
        for depth, name in enumerate(names, 1):
            if name in BOOKKEEPING and not any(name in paths.split(pattern) for pattern in self.patterns):
                return "/".join(names[:depth])
        return None
