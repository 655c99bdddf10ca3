"""`$name` and `${name}` in a pipeline file. A value goes in as it is and is never read again. `$$` is a `$`."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Final, NamedTuple


class Unknown(NamedTuple):
    """What only the run will tell: an item of a family, which matches `glob`, or else a task's value."""

    glob: str | None = None
    is_wildcard: bool = False  # It is not unknown at all, but a `*` in a name.


# Text with its variables filled in. If some are unknown it is left in pieces, with text at both ends.
Pieces = tuple[str | Unknown, ...]
Text = str | Pieces

_LONGEST_TEXT: Final = 64 * 2**20
_MOST_PIECES: Final = 4096
_DEEPEST_CHAIN: Final = 100


class BadVariable(Exception):
    """The message completes a sentence about the text that holds the variable."""


def expand(text: str, lookup: Callable[[str], Text], quote: Callable[[str], str] = str) -> Text:
    """`quote` is applied to the values."""
    if "$" not in text:
        return text
    pieces: list[str | Unknown] = []
    parts = _split(text)
    last = parts[0]
    for at in range(1, len(parts), 2):
        if isinstance(value := lookup(parts[at]), str):
            last += quote(value)
        else:
            first, *rest = (quote(piece) if isinstance(piece, str) else piece for piece in value)
            pieces += f"{last}{first}", *rest
            last = str(pieces.pop())
        last += parts[at + 1]
        if len(last) > _LONGEST_TEXT or len(pieces) > _MOST_PIECES:
            raise BadVariable("expands past the limit of 64 MiB")
    return (*pieces, last) if pieces else last


def joined(text: Text, unknown: str | None = None) -> str:
    """With `unknown` in place of each unknown piece, or by default its glob."""
    if isinstance(text, str):
        return text
    return "".join(
        piece if isinstance(piece, str) else (piece.glob or "") if unknown is None else unknown
        for piece in text
    )


def concatenated(texts: Sequence[Text]) -> Text:
    pieces: list[str | Unknown] = [""]
    for text in texts:
        first, *rest = (text,) if isinstance(text, str) else text
        pieces[-1:] = f"{pieces[-1]}{first}", *rest
    return tuple(pieces) if pieces[1:] else str(pieces[0])


def with_wildcards(parts: Sequence[Text]) -> Text:
    """The name that has a `*` between each two parts."""
    if len(parts) == 1:
        return parts[0]
    wildcard = "", Unknown("*", is_wildcard=True), ""
    return concatenated([text for part in parts for text in (wildcard, part)][1:])


def is_known(text: Text) -> bool:
    return isinstance(text, str) or all(isinstance(piece, str) or piece.is_wildcard for piece in text[1::2])


def known(texts: Mapping[str, Text]) -> dict[str, str]:
    return {name: joined(text) for name, text in texts.items()}


def from_home(path: str) -> str:
    """`~/` means what it does to the command."""
    return f"${{HOME}}{path[1:]}" if path == "~" or path.startswith("~/") else path


def mentioned(text: str) -> tuple[str, ...]:
    return _split(text)[1::2] if "$" in text else ()


def expand_all(texts: Mapping[str, str], outer: Callable[[str], Text | None]) -> dict[str, Text]:
    """Entries of `env` may use each other in any order. One that uses itself gets the outer value."""
    done: dict[str, Text] = {}
    open_names: list[str] = []

    def lookup(name: str) -> Text:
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
def _split(text: str) -> tuple[str, ...]:
    """Plain text and names in turn."""
    pieces = [""]
    for position, piece in enumerate(re.split(r"(?a)\$(\$|[A-Za-z_]\w*|\{[A-Za-z_]\w*\})", text)):
        if position % 2 == 0 or piece == "$":
            pieces[-1] += piece
        else:
            pieces += piece.strip("{}"), ""
    return tuple(pieces)
