"""A cluster on this machine, for one run.

It lives in a process of its own, as a guarded tree. So Ctrl-C and `kill -9` treat it as they do a command, and
the user's script needs no `if __name__ == "__main__"`.
"""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from longpole.core.errors import UsageError
from longpole.executors.command.process_table import MARK_VARIABLE
from longpole.executors.command.trees import Trees

_HOST: Final = "127.0.0.1"
_PROGRAM: Final = (
    "import sys; sys.path[:] = sys.argv[5:]; import longpole.executors.cluster.local as local; "
    "local.serve(*sys.argv[1:5])"
)


@contextmanager
def local_cluster(threads: int, cpus: int) -> Iterator[str]:
    """Yields the scheduler's address."""
    trees = Trees()
    tree = trees.new()
    reading, writing = os.pipe()
    with tempfile.TemporaryDirectory(prefix="longpole-dask-") as scratch, open(reading) as answer:
        try:
            process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *map(str, (threads, cpus, scratch, writing, *sys.path))],
                env={**os.environb, MARK_VARIABLE: tree.marks},
                stdin=subprocess.PIPE,
                stdout=2,
                pass_fds=[writing],
                start_new_session=True,
            )
        finally:
            os.close(writing)
        trees.adopt(tree, process.pid)
        with process:
            try:
                is_up, _, detail = answer.readline().strip().partition(" ")
                if is_up != "up":
                    raise UsageError(f"cannot start a local cluster: {detail or 'its process ended'}")
                yield detail
            finally:
                trees.close(lambda: True)


def serve(threads: str, cpus: str, scratch: str, answer: str) -> None:
    """The cluster's own process. It is killed when the run ends."""
    import dask
    from distributed import LocalCluster, Security
    from distributed.system import MEMORY_LIMIT

    # As many processes as there are cores for, of those counts that share the threads evenly.
    workers = max(count for count in range(1, min(int(threads), int(cpus)) + 1) if int(threads) % count == 0)
    dask.config.set({"temporary-directory": scratch, "distributed.worker.daemon": False})
    os.set_inheritable(int(answer), False)
    with open(int(answer), "w") as runner:
        try:
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=int(threads) // workers,
                memory_limit=MEMORY_LIMIT,  # Dask would split it, and kill a task that fits the machine.
                host=_HOST,
                dashboard_address=f"{_HOST}:0",
                worker_dashboard_address=f"{_HOST}:0",
                security=Security(),
                silence_logs=logging.CRITICAL,
            )
        except Exception as error:
            print("failed", " ".join(str(error).split()), file=runner)
            return
        print("up", cluster.scheduler_address, file=runner)
    sys.stdin.read()
