"""History as text."""

from collections.abc import Sequence

from longpole.core.units import format_duration, format_size
from longpole.store.history import HistoryRow
from longpole.views.terminal.tables import table
from longpole.views.wording import titled


def render_history(rows: Sequence[HistoryRow]) -> str:
    """The slowest first."""
    lines = [
        (
            titled(row.task, row.label),
            format_duration(row.median),
            "-" if row.cpu_seconds is None else format_duration(row.cpu_seconds),
            format_size(row.peak_memory) if row.peak_memory else "-",
            " ".join(map(format_duration, row.recent)) or "imported",
        )
        for row in sorted(rows, key=lambda row: (-row.median, row.name))
    ]
    return table([("task", "median", "CPU time", "peak memory", "recent, oldest first"), *lines])
