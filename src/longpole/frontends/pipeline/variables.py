"""`$name` and `${name}` in a pipeline file. A value goes in as it is and is never read again. `$$` is a `$`."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Final

Lookup = Callable[[str], str | None]

# These stand for what only the run will tell. No real text holds a NUL.
LATER_VALUE: Final = "\0value\0"
LATER_ITEM: Final = "\0item\0"  # A pair of them encloses a glob for what the item could be.

_LONGEST_TEXT: Final = 64 * 2**20
_DEEPEST_CHAIN: Final = 100


class BadVariable(Exception):
    """The message completes a sentence about the text that holds the variable."""


def expand(text: str, lookup: Callable[[str], str]) -> str:
    if "$" not in text:
        return text
    pieces = list(_pieces(text))
    pieces[1::2] = map(lookup, pieces[1::2])
    if sum(map(len, pieces)) > _LONGEST_TEXT:
        raise BadVariable("expands past the limit of 64 MiB")
    return "".join(pieces)


def from_home(path: str) -> str:
    """`~/` means what it does to the command."""
    return f"${{HOME}}{path[1:]}" if path == "~" or path.startswith("~/") else path


def mentioned(text: str) -> tuple[str, ...]:
    return _pieces(text)[1::2] if "$" in text else ()


def expand_all(texts: Mapping[str, str], outer: Lookup) -> dict[str, str]:
    """Entries of `env` may use each other in any order. One that uses itself gets the outer value."""
    done: dict[str, str] = {}
    open_names: list[str] = []

    def lookup(name: str) -> str:
        if name not in texts or name in open_names:
            return outer(name) or ""
        if name not in done:
            if len(open_names) == _DEEPEST_CHAIN:
                raise BadVariable(f"chains more than {_DEEPEST_CHAIN} variables")
            open_names.append(name)
            done[name] = expand(texts[name], lookup)
            open_names.pop()
        return done[name]

    return {name: lookup(name) for name in texts}


@lru_cache(maxsize=4096)
def _pieces(text: str) -> tuple[str, ...]:
    """Plain text and names in turn."""
    pieces = [""]
    for position, piece in enumerate(re.split(r"(?a)\$(\$|[A-Za-z_]\w*|\{[A-Za-z_]\w*\})", text)):
        if position % 2 == 0 or piece == "$":
            pieces[-1] += piece
        else:
            pieces += piece.strip("{}"), ""
    return tuple(pieces)
