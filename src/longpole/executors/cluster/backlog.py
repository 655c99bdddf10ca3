"""Shows Dask the ready tasks that the coordinator holds back, since an adaptive cluster grows by what it sees.

Each is stood for by a Dask task that can never start. Its key begins as the real one's will, so Dask expects it
to take as long as the tasks of that family that it has timed.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import count
from typing import Any, Final

from dask.task_spec import Task

from longpole.executors.cluster.connection import Connection

_NOWHERE: Final = {"longpole-backlog": 1}  # No worker has this resource.


class DaskBacklog:
    """It is used on the connection's loop."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._serials = count()
        self._futures: defaultdict[str, list[Any]] = defaultdict(list)

    def show(self, ready: Mapping[str, int]) -> None:
        """`ready` counts tasks by family."""
        if not self._connection.is_connected:
            return
        for family, futures in self._futures.items():
            del futures[ready.get(family, 0) :]  # Dask forgets a task with its last future.
        families = {
            self._connection.key(family, -1 - next(self._serials)): family
            for family, wanted in ready.items()
            for _ in range(wanted - len(self._futures[family]))
        }
        if tasks := {key: Task(key, int) for key in families}:
            futures = self._connection.submit(tasks, {"resources": _NOWHERE})
            for family, future in zip(families.values(), futures, strict=True):
                self._futures[family].append(future)
