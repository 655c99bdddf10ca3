"""The file of `history export`: a JSON object from task name to median seconds."""

import json
from collections.abc import Mapping
from typing import Any, Final

from longpole.core.errors import UsageError
from longpole.frontends.json_text import check_size, load_json, seconds

LARGEST_FILE: Final = 64 * 2**20


def format_timings(medians: Mapping[str, float]) -> str:
    """Sorted, one task a line, and to four figures, so that a committed file changes little."""
    rounded = {name: float(f"{median:.4g}") for name, median in medians.items()}
    return json.dumps(rounded, indent=2, sort_keys=True) + "\n"


def parse_timings(data: bytes, path: str) -> dict[str, float]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, value in pairs:
            if found.setdefault(name, value) is not value and found[name] != value:
                raise UsageError(f"{path}: task {name!r} has two different durations; remove one")
        return found

    check_size(data, path, LARGEST_FILE)
    medians = load_json(data, path, object_pairs_hook=without_repeats)
    if not isinstance(medians, dict):
        raise UsageError(f"{path}: expected an object from task name to seconds, as `history export` writes")
    return {name: seconds(value, f"{path}: the duration of {name!r}") for name, value in medians.items()}
