"""Threads for transfers. Unlike those of `concurrent.futures`, a stuck one cannot keep the process alive."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, Final, TypeVar

from longpole.files import effort

_T = TypeVar("_T")
_POLL_SECONDS: Final = 0.1


class TransferPool:
    def __init__(self, most_threads: int) -> None:
        self._most_threads = most_threads
        self._threads = 0
        self._lock = threading.Lock()
        self._queue: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()

    def submit(self, call: Callable[[], _T]) -> "Future[_T]":
        future: Future[_T] = Future()
        self._queue.put((future, call))
        with self._lock:
            if self._threads < self._most_threads:
                self._threads += 1
                threading.Thread(target=self._serve, name="longpole-remote", daemon=True).start()
        return future

    def run_all(self, calls: Sequence[Callable[[], object]]) -> None:
        """Raises the first error. A run that is stopping does not wait for the rest."""
        futures = list(map(self.submit, calls))
        try:
            for future in futures:
                while wait([future], _POLL_SECONDS).not_done:
                    effort.spend(0)
                future.result()
        finally:
            for future in futures:
                future.cancel()

    def close(self) -> None:
        for _ in range(self._threads):
            self._queue.put(None)

    def _serve(self) -> None:
        while job := self._queue.get():
            future, call = job
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except Exception as error:
                    future.set_exception(error)
