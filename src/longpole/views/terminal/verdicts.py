"""Why a task would run, as text."""

from typing import Final

from longpole.cache.predict import Verdict
from longpole.model.reasons import ALWAYS_RUNS
from longpole.views.terminal_text import printable

_WORDS: Final = {True: "will run", False: "will not run", None: "may run"}
_MOST_REASONS: Final = 20


def reasons_of(verdict: Verdict) -> list[str]:
    """Of a task that may be skipped, "it always runs" would be untrue."""
    return [str(reason) for reason in verdict.reasons if verdict.will_run or reason.kind not in ALWAYS_RUNS]


def render_verdict(name: str, verdict: Verdict) -> str:
    every_reason = reasons_of(verdict)
    reasons = [printable(reason) for reason in every_reason[:_MOST_REASONS]]
    if more := len(every_reason) - len(reasons):
        reasons.append(f"and {more:,} more")
    head = f"{printable(name)} {_WORDS[verdict.will_run]}"
    if len(reasons) > 1:
        return "\n  ".join([f"{head}:", *reasons])
    return ": ".join([head, *reasons])
