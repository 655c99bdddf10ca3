"""The coordinator's connection to a scheduler: a Dask client of its own, on an event loop of its own.

A user's client is only asked for its address and credentials. Closing this one releases all that the run held.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine, Mapping
from typing import Any, Final, TypeVar

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from distributed import Client, rpc
from distributed.versions import get_versions

from longpole.core.errors import UsageError
from longpole.core.units import format_duration

T = TypeVar("T")
F = TypeVar("F", bound="asyncio.Future[Any]")

_CLOSE_SECONDS: Final = 3.0
_VERSIONS_SECONDS: Final = 1.0
_POLL_SECONDS: Final = 0.005


def unwatched(future: F) -> F:
    """Keeps asyncio from logging a failure that nobody has asked about."""
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    return future


def start_loop(name: str) -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    """An event loop on a thread of its own. Stopping it cancels its tasks and closes it."""
    loop = asyncio.new_event_loop()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.get_loop().run_forever()

    thread = threading.Thread(target=serve, name=name, daemon=True)
    thread.start()
    return loop, thread


class _Client(Client):
    async def _reconnect(self) -> None:
        """The scheduler has dropped all that the run held. Dask would try again, and log a traceback."""
        self.scheduler_comm = None


class Connection:
    """`client` may be used only on `loop`."""

    client: Any = None
    _lifeline_future: Any = None

    def __init__(self) -> None:
        self.run_id = os.urandom(8).hex()
        self.topic = f"longpole-{self.run_id}"
        self.lifeline = f"longpole-lifeline-{self.run_id}"
        self.loop, self._thread = start_loop("longpole-cluster")

    @property
    def is_connected(self) -> bool:
        return bool(self.client.status == "running" and self._lifeline_future.status != "cancelled")

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """For other threads: does the work on the loop."""
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def open(self, target: Any, seconds: float) -> None:
        """`target` is an address, a scheduler file, a client, or one of Dask's cluster objects."""
        if isinstance(target, Client):
            if target.scheduler is None:
                raise UsageError(
                    "the Dask client given as cluster= is not connected; it may have been closed"
                )
            options = {"address": target.scheduler.address, "security": target.security}
        elif hasattr(target, "scheduler_address"):
            options = {"address": target.scheduler_address, "security": getattr(target, "security", None)}
        elif not isinstance(target, str | os.PathLike) or not str(target).strip():
            raise UsageError(f"a cluster is an address, 'local' or a distributed.Client, not {target!r}")
        elif os.path.isfile(target) or str(target).endswith(".json"):
            options = {"scheduler_file": os.fspath(target)}
        else:
            options = {"address": str(target).strip()}
        self.address = options.get("address") or options["scheduler_file"]
        try:
            self.wait(self._connect_or_compare_versions(options, seconds))
        except UsageError:
            raise
        except OSError as error:
            cause = f" ({error.__cause__.__cause__})" if error.__cause__ and error.__cause__.__cause__ else ""
            raise UsageError(
                f"no Dask scheduler answered at {self.address} within {format_duration(seconds)}{cause}; "
                "check the address, and that the scheduler is running"
            ) from None
        except Exception as error:
            raise UsageError(
                f"cannot connect to the cluster at {self.address}: {error}; "
                "an address looks like tcp://HOST:8786, and 'local' starts a cluster on this machine"
            ) from None

    def key(self, family: str, serial: int) -> tuple[str, int]:
        """Dask groups and times tasks by the first word."""
        return f"{''.join(filter(str.isalnum, family))[:40]}-{self.run_id}", serial

    def submit(self, tasks: Mapping[Any, Any], annotations: Mapping[str, Any]) -> list[Any]:
        """Sends Dask tasks in one message, and returns their futures."""
        graph = HighLevelGraph({"longpole": MaterializedLayer(tasks, annotations)}, {"longpole": set()})
        return list(self.client.get(graph, list(tasks), sync=False))

    async def call(self, worker: str, function: Any, *args: Any) -> Any:
        """Has one worker call the function, outside its queue of tasks."""
        return (await self.client.run(function, *args, workers=[worker]))[worker]

    def close(self) -> None:
        try:
            if self.client is not None:
                self.wait(asyncio.wait_for(self._disconnect(), _CLOSE_SECONDS))
        except Exception:  # The scheduler has gone, and with it all that there was to release.
            pass
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join(_CLOSE_SECONDS)

    async def _connect_or_compare_versions(self, options: dict[str, Any], seconds: float) -> None:
        """Dask's releases often work together, so a difference is only a problem if connecting fails."""
        try:
            await asyncio.wait_for(self._connect(options, seconds), seconds + 1)
        except Exception:
            if difference := await self._version_difference():
                raise UsageError(
                    f"the scheduler at {self.address} {difference}; they must be the same"
                ) from None
            raise

    async def _version_difference(self) -> str | None:
        if not (self.client and self.client.scheduler):
            return None
        try:
            async with rpc(
                self.client.scheduler.address, connection_args=self.client.connection_args
            ) as scheduler:
                theirs = (await asyncio.wait_for(scheduler.versions(), _VERSIONS_SECONDS))["packages"]
        except Exception:
            return None
        there, here = (
            f"Python {'.'.join(each['python'].split('.')[:2])} with distributed {each['distributed']}"
            for each in (theirs, get_versions()["packages"])
        )
        return None if there == here else f"runs {there}, and this is {here}"

    async def _connect(self, options: dict[str, Any], seconds: float) -> None:
        self.client = _Client(  # type: ignore[no-untyped-call]
            **options, name="longpole", asynchronous=True, set_as_default=False, timeout=seconds
        )
        await self.client
        self._lifeline_future = self.client.submit(int, key=self.lifeline)
        while not (await self.client.scheduler.get_task_status(keys=[self.lifeline]))[self.lifeline]:
            await asyncio.sleep(_POLL_SECONDS)

    async def _disconnect(self) -> None:
        try:
            if self._lifeline_future and self.is_connected:
                # The scheduler would keep the run's last events, output included, for as long as it lives.
                await self.client.run_on_scheduler(
                    lambda topic, dask_scheduler: dask_scheduler._broker.truncate(topic), self.topic
                )
        finally:
            await self.client.close()
