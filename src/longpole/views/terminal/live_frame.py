"""The lines at the bottom of the terminal during a run."""

import os
import time
from typing import Final, TextIO

from rich.cells import cell_len
from rich.console import Console, OverflowMethod
from rich.text import Text

from longpole.core.states import State
from longpole.core.units import format_duration
from longpole.project.launch import Launch
from longpole.views.terminal.outlook import Outlook, Running
from longpole.views.terminal.progress import Progress
from longpole.views.wording import tally

_MOST_ROWS: Final = 8
_TIMES_WIDTH: Final = 16
_BAR_WIDTH: Final = 20
_NARROWEST_WITH_BARS: Final = 72
_OVERDUE: Final = 1.25
_COUNT_STYLES: Final = {State.FAILED: "red", State.CACHED: "", State.SKIPPED: "", State.CANCELLED: "yellow"}


class Frames:
    """Names only ever become `Text`, so rich never reads them as markup."""

    def __init__(self, run: Launch, progress: Progress, terminal: TextIO, *, colour: bool) -> None:
        self._progress = progress
        self._outlook = Outlook(run, progress)
        self._console = Console(file=terminal, color_system="standard" if colour else None)
        ascii_only = self._console.options.ascii_only
        self._filled, self._unfilled = ("#", "-") if ascii_only else ("━", "─")
        self._overflow: OverflowMethod = "crop" if ascii_only else "ellipsis"

    def render(self, size: os.terminal_size) -> list[str]:
        now, width = time.time(), size.columns - 1
        running = self._outlook.running(now)
        shown = running[: max(min(_MOST_ROWS, size.lines - 4), 0)]
        bars = width >= _NARROWEST_WITH_BARS
        room = width - _TIMES_WIDTH - len("  critical") - 4 - (_BAR_WIDTH + 2 if bars else 0)
        name_width = max(min(max((cell_len(task.title) for task in shown), default=0), room), 8)
        lines = [
            self._headline(now, len(running), bars),
            *(self._row(task, name_width, bars) for task in shown),
        ]
        if len(running) > len(shown) > 0:
            lines.append(Text(f"  and {len(running) - len(shown):,} more", "dim"))
        return [self._as_ansi(line, width) for line in lines]

    def _headline(self, now: float, running: int, bars: bool) -> Text:
        progress = self._progress
        line = Text()
        if bars:
            line += self._bar(progress.ended / max(progress.total, 1), "green") + "  "
        line.append(f"{progress.ended:,}/{progress.total:,}", "bold")
        line.append(f"  {_clock(now - (progress.started or now))}")
        if (left := self._outlook.time_left(now)) is not None:
            line.append(f", {'at least' if self._outlook.will_grow else 'about'} {_clock(max(left, 1))} left")
        line.append(f"  {running:,} running")
        for state, style in _COUNT_STYLES.items():
            if count := progress.counts[state]:
                line.append(", ").append(tally({state: count}, progress.allowed), style)
        return line

    def _row(self, task: Running, name_width: int, bars: bool) -> Text:
        name = Text(task.title, "bold" if task.critical else "")
        name.truncate(name_width, overflow=self._overflow, pad=True)
        times, style = _clock(task.elapsed), "cyan"
        if task.expected is not None:
            times += f" / {format_duration(task.expected)}"
            style = "yellow" if task.elapsed > task.expected * _OVERDUE else style
        row = Text.assemble("  ", name, "  ", (f"{times:{_TIMES_WIDTH}}", style))
        if bars:
            bar = self._bar(task.elapsed / task.expected, style) if task.expected else " " * _BAR_WIDTH
            row += Text.assemble("  ", bar)
        if task.critical:
            row.append("  critical", "bold magenta")
        if task.attempt > 1:
            row.append(f"  attempt {task.attempt}", "yellow")
        row.rstrip()
        return row

    def _bar(self, fraction: float, style: str) -> Text:
        filled = int(min(fraction, 1) * _BAR_WIDTH)
        return Text.assemble((self._filled * filled, style), (self._unfilled * (_BAR_WIDTH - filled), "dim"))

    def _as_ansi(self, line: Text, width: int) -> str:
        line.truncate(width, overflow=self._overflow)
        with self._console.capture() as capture:
            self._console.print(line, soft_wrap=True, end="")
        return capture.get()


def _clock(seconds: float) -> str:
    """Whole seconds, which do not flicker."""
    return format_duration(int(max(seconds, 0)))
