"""Reading JSON, by itself or through the YAML parser."""

import json
import re
from typing import Any, Final

from longpole.core.errors import UsageError
from longpole.core.linking import LARGEST_COST

# Halves of surrogate pairs, and characters that YAML forbids or takes for line breaks.
_NOT_YAML: Final = re.compile(
    rb"\\u[dD][89a-fA-F]|\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]|\xef\xbf[\xbe\xbf]"
)
_STRING_OR_NULL: Final = re.compile(rb'"(?:[^"\\]++|\\.)*+"|:\s*+null')


def load_json(data: bytes, path: str, **options: Any) -> Any:
    """Every number comes back as a float, so none is too long to convert."""
    try:
        return json.loads(data, parse_int=float, **options)
    except json.JSONDecodeError as error:
        cause = foreign_line(error.doc[error.pos : error.pos + 3]) or error.msg
        cause = cause if error.doc.strip() else "the file is empty"
        raise UsageError(f"{path}:{error.lineno}:{error.colno}: not valid JSON: {cause}") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: byte {error.start:,} is not valid text; save the file as UTF-8") from None
    except RecursionError:
        raise UsageError(f"{path}: lists and objects are nested too deeply") from None


def foreign_line(text: str) -> str | None:
    """Advice, if this starts like something that is often pasted in but is neither JSON nor YAML."""
    if text.startswith("```"):
        return "remove the Markdown fence (```)"
    return "remove the // or /* comment" if text.startswith(("//", "/*")) else None


def check_size(data: bytes, path: str, largest: int) -> None:
    if len(data) > largest:
        raise UsageError(f"{path}: the file is larger than the limit of {largest >> 20} MiB")


def seconds(value: object, field: str) -> float:
    if not isinstance(value, float) or not 0 <= value <= LARGEST_COST:
        raise UsageError(f"{field} must be a finite number of seconds, 0 or more, but is {described(value)}")
    return value


def described(value: object) -> str:
    """A JSON value, briefly."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    if isinstance(value, str):
        return f"the text {value[:80]!r}"
    return "missing" if value is None else json.dumps(value).removesuffix(".0")


def json_as_yaml(data: bytes) -> bytes:
    """Respells, in place, the few parts of a JSON file that YAML reads otherwise. Other files are unchanged."""
    try:
        json.loads(data.decode("utf-8-sig"), parse_int=float)
    except (ValueError, RecursionError):
        return data
    data = data.replace(b"\t", b" ")
    return _STRING_OR_NULL.sub(_respell, data) if b"null" in data or _NOT_YAML.search(data) else data


def _respell(match: re.Match[bytes]) -> bytes:
    typed = match[0]
    if typed.startswith(b":"):
        return typed.replace(b"null", b"    ")
    if not _NOT_YAML.search(typed):
        return typed
    text: str = json.loads(typed)
    escaped = text.encode("unicode_escape").replace(b'"', b'\\"')
    return (b'"' + escaped + b'"').ljust(len(typed.decode()))
