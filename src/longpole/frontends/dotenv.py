"""Variables from `.env` files."""

import io
import os
from typing import Final

from longpole.core.errors import UsageError

_LARGEST_FILE: Final = 1 << 20


def read_dotenv(path: str, shown: str) -> dict[str, str]:
    """A file that is missing has none. No message quotes the file, since it may hold secrets."""
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(_LARGEST_FILE + 1)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise UsageError(f"{shown}: cannot be read: {os.strerror(error.errno or 0).lower()}") from None
    if len(text) > _LARGEST_FILE:
        raise UsageError(f"{shown}: the file is larger than the limit of 1 MiB")
    if "\0" in text:
        raise UsageError(f"{shown}: holds NUL bytes, as UTF-16 does; save it as UTF-8")
    from dotenv.main import resolve_variables
    from dotenv.parser import parse_stream

    bindings = list(parse_stream(io.StringIO(text)))
    for binding in bindings:
        if binding.error:
            source, line = binding.original
            line += source[: len(source) - len(source.lstrip())].count("\n")
            raise UsageError(f"{shown}:{line}: expected NAME=value; look for a space or an open quote")
    pairs = [(binding.key, binding.value) for binding in bindings if binding.key]
    resolved = resolve_variables(pairs, override=False)
    return {name: value for name, value in resolved.items() if value is not None}
