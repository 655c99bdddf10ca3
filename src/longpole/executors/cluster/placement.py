"""Which worker takes a task.

The scheduler has already decided that the task starts now, by the cluster's totals. Totals cannot tell whether
any one worker has room: two workers with a free thread each cannot run a task that wants two. Nor can Dask, which
gives every task one thread. So this module counts what each worker has free, and orders nothing.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from time import monotonic
from typing import Final, NamedTuple

from longpole.executors.cluster.messages import WorkerInfo
from longpole.executors.protocol import Grants

GPU: Final = "gpu"

Amounts = Mapping[str, int]  # By lower-case name.


class Reservation(NamedTuple):
    amounts: Amounts
    gpus: Sequence[str]


class DaskWorker:
    """A worker, for the length of one session on it."""

    gone = False
    is_paused = False  # Or is being retired, or is silent. It gets no new work.
    is_silent = False
    unacknowledged = 0  # Bytes of its output.

    def __init__(self, address: str, session: str, info: WorkerInfo) -> None:
        self.address = address
        self.session = session
        self.info = info
        self.spellings = {name.lower(): name for name in info.resources}
        self.capacity = Counter(cpu=info.threads, memory=info.memory)
        for name, amount in info.resources.items():  # Dask would never start a task that asks for more.
            self.capacity[name.lower()] = min(amount, info.threads) if name.lower() == "cpu" else amount
        self.taken = info.taken  # Threads that other clients, or ended runs, hold.
        self.last_heard = monotonic()
        self.used: Counter[str] = Counter()
        self._free_gpus = [*info.gpus, *map(str, range(len(info.gpus), self.capacity[GPU]))]

    @property
    def spare(self) -> int:
        """The threads that this run may use."""
        return max(self.capacity["cpu"] - self.taken, 0)

    @property
    def has_idle_thread(self) -> bool:
        return self.used["cpu"] < self.spare

    def fits(self, amounts: Amounts, slots: int) -> bool:
        if self.is_paused or not slots:  # Dask wants a thread even for a task that gives it back at once.
            return False
        return all(
            self.used[name] + amount <= (slots if name == "cpu" else self.capacity[name])
            for name, amount in amounts.items()
        )

    def could_ever_fit(self, amounts: Amounts) -> bool:
        return all(amount <= self.capacity[name] for name, amount in amounts.items())

    def could_fit_beside_others(self, amounts: Amounts) -> bool:
        return not self.is_paused and amounts.get("cpu", 1) <= self.spare and self.could_ever_fit(amounts)

    def reserve(self, amounts: Amounts) -> Reservation:
        self.used.update(amounts)
        return Reservation(amounts, [self._free_gpus.pop(0) for _ in range(amounts.get(GPU, 0))])

    def release(self, reserved: Reservation) -> None:
        self.used.subtract(reserved.amounts)
        self._free_gpus[:0] = reserved.gpus

    def grants(self, reserved: Reservation, of_the_run: Grants) -> Grants:
        """The run's grants, as they stand on this worker."""
        grants = dict(of_the_run)
        for name in grants:
            if name == "cpu" and name in reserved.amounts:
                grants[name] = reserved.amounts[name]
            elif name.lower() == GPU and reserved.gpus:
                grants[name] = tuple(reserved.gpus)
        return grants

    def dask_resources(self, amounts: Amounts) -> dict[str, int]:
        """So that Dask counts them against other clients' tasks too."""
        return {self.spellings[name]: amount for name, amount in amounts.items() if name in self.spellings}


def choose_worker(
    among: Collection[DaskWorker], amounts: Amounts, input_bytes: Mapping[DaskWorker, int], depth: int
) -> DaskWorker | None:
    """Of those with room: one with an idle thread, then the one with most of the inputs, then the idlest.

    A thread takes `depth` tasks. A task waits behind other clients' work only if every worker has some.
    """

    def cost(worker: DaskWorker) -> tuple[bool, int, float]:
        load = (worker.used["cpu"] + worker.taken) / worker.info.threads
        return not worker.has_idle_thread, -input_bytes.get(worker, 0), load

    roomy = [worker for worker in among if worker.fits(amounts, worker.spare * depth)]
    if not roomy and not any(worker.could_fit_beside_others(amounts) for worker in among):
        roomy = [worker for worker in among if worker.fits(amounts, worker.capacity["cpu"] * depth)]
    return min(roomy, key=cost, default=None)
