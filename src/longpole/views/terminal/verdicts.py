"""Why a task would run, as text."""

from collections.abc import Sequence
from typing import Final

from longpole.cache.predict import Verdict
from longpole.model.reasons import ALWAYS_RUNS
from longpole.views.terminal_text import printable

_WORDS: Final = {True: "will run", False: "will not run", None: "may run"}
_MOST_REASONS: Final = 20


def reasons_of(verdict: Verdict) -> list[str]:
    """Of a task that may be skipped, "it always runs" would be untrue."""
    return [str(reason) for reason in verdict.reasons if verdict.will_run or reason.kind not in ALWAYS_RUNS]


def render_verdict(name: str, verdict: Verdict, used: Sequence[tuple[str, str]] = ()) -> str:
    """`used` is what its result depends on: the kind of each thing, and its name."""
    every_reason = reasons_of(verdict)
    reasons = [printable(reason) for reason in every_reason[:_MOST_REASONS]]
    if more := len(every_reason) - len(reasons):
        reasons.append(f"and {more:,} more")
    head = f"{printable(name)} {_WORDS[verdict.will_run]}"
    text = "\n  ".join([f"{head}:", *reasons]) if len(reasons) > 1 else ": ".join([head, *reasons])
    return "\n".join([text, *(f"  {kind:<8} {printable(subject)}" for kind, subject in used)])
