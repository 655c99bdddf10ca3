"""Tells the runs of one script apart, so that resuming one of them does not use up another's journal.

A run with no unfinished twin may continue one that calls the same functions, since the script may have been
edited. So it must know which runs are rather its neighbours in the same script.
"""

import sys
from collections import deque
from typing import Final

from longpole.files.packing import digest_of
from longpole.frontends.python.compiler import NodeProgram
from longpole.model.program import Program, Request
from longpole.store.state import Store

# The variant of each recent run in this process, and a hash of the stack that started it.
_RECENT: Final[deque[tuple[bytes, int]]] = deque(maxlen=256)


def request_for(program: Program, store: Store) -> Request:
    if isinstance(program, NodeProgram):
        targets = sorted({program.graph.id_of(name).family for name in program.targets})
        variant = digest_of([targets, sorted(map(program.call_name, program.targets))])[:8]
    else:
        targets, variant = [], digest_of(list(map(str, program.graph.names)))[:8]
    place, frame = 0, sys._getframe()
    while frame := frame.f_back:  # type: ignore[assignment]
        place = hash((place, frame.f_code, frame.f_lineno))
    # A failed run from another place may be this one before an edit, as in a notebook. One from here is a loop's.
    failed = {run.request.variant for run in store.journal.unfinished()}
    neighbours = {other for other, where in _RECENT.copy() if where == place or other not in failed}
    _RECENT.append((variant, place))
    return Request(targets, variant=variant, neighbours=sorted(neighbours - {variant}))
