"""What a run would do with each task, and why, for commands that only look."""

from collections.abc import Mapping

from longpole.cache.forecast import Verdict, forecast
from longpole.cache.resumed import Past
from longpole.core.collector import PausedCollector
from longpole.model.program import Program
from longpole.store.state import Store

__all__ = ["Verdict", "preview"]


def preview(
    program: Program, store: Store, *, force: bool = False, resume: bool = False
) -> Mapping[str, Verdict]:
    """A verdict for each visible task, in an order in which they could run. Nothing on disk changes."""
    run = store.journal.unfinished() if resume else None
    graph = program.graph
    with PausedCollector():
        verdicts = forecast(
            program, store, force=force, past=Past(store.journal, run) if run else None
        ).verdicts
    return {graph.names[task]: verdict for task, verdict in verdicts.items() if task not in graph.hidden}
