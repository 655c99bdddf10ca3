"""The program of a worker process: it makes one call at a time, on its main thread."""

import io
import os
import signal
import sys
import threading
from contextvars import Context
from typing import Any, cast

from longpole.executors.meter import OwnMeter
from longpole.executors.protocol import Attempt, Grants, Stop
from longpole.executors.python import process_channel as message, shipping
from longpole.executors.python.context import CURRENT_ATTEMPT
from longpole.executors.python.process_channel import Channel
from longpole.executors.python.thread import make_call


class _Attempt:
    """As much of an attempt and its host as `longpole.context()` reads."""

    is_watching = False
    stop: Stop | None = None

    def __init__(self, server: "_Server", name: str, number: int) -> None:
        self._server = server
        self.name = name
        self.number = number

    @property
    def host(self) -> "_Attempt":
        return self

    @property
    def stopping(self) -> Stop | None:
        self.is_watching = True
        return self.stop

    def grants(self, _: object) -> Grants:
        return cast(Grants, self._server.ask(self, message.ASK_GRANTS))

    def need_values(self, _: object) -> dict[str, Any]:
        return cast(dict[str, Any], self._server.ask(self, message.ASK_NEEDS))


class _Relay(io.RawIOBase):
    """A stream that leads to the runner's `sys.stdout` or `sys.stderr`, such as a notebook's cell."""

    def __init__(self, server: "_Server", kind: int, descriptor: int) -> None:
        self._server = server
        self._kind = kind
        self._descriptor = descriptor

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        return len(data) if self._server.tell(self._kind, bytes(data)) else os.write(self._descriptor, data)


class _Server:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._talking = threading.RLock()  # A task's own threads may print, or read its context.
        self._attempt: _Attempt | None = None
        self._stopped = False
        self._known = shipping.Known()
        self._meter = OwnMeter()
        self._home = os.getcwd()
        os.register_at_fork(after_in_child=self._disconnect)

    def serve(self) -> None:
        sys.argv, relayed = self._channel.receive()[2]
        self._open_streams(relayed)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        while not self._stopped and self._serve_one():
            pass

    def ask(self, attempt: _Attempt, question: int) -> Any:
        with self._talking:
            if attempt is not self._attempt:
                raise RuntimeError("this context's task has ended, or belongs to another process")
            self._channel.send(question)
            _, body, head = self._channel.receive()
        if not body:
            raise shipping.load_error(head, self._known)
        self._learn(head)
        return shipping.load(body, self._known)

    def tell(self, kind: int, body: bytes) -> bool:
        """Whether it was sent. The runner listens only during a call."""
        with self._talking:
            if self._attempt is None:
                return False
            self._channel.send(kind, body)
            return True

    def _serve_one(self) -> bool:
        kind, body, head = self._channel.receive()
        if kind == message.QUIT:
            return False
        name, number, folder, observed_root, token, afresh, definitions = head
        if afresh:
            self._known = shipping.Known()
        self._attempt = attempt = _Attempt(self, name, number)
        reply: tuple[int, bytes, object]
        try:
            os.chdir(folder or self._home)
            self._learn(definitions)
            args, kwargs = shipping.load(body, self._known)
        except Exception as error:
            reply = message.NOT_LOADED, shipping.dump_error(shipping.unloadable("the call", error)), None
        else:
            del body
            reply = Context().run(self._call, attempt, self._known[token], args, kwargs, observed_root)
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except (AttributeError, OSError, ValueError):  # The task closed or replaced it.
                pass
        with self._talking:
            self._attempt = None
            kind, body, accesses = reply
            self._channel.send(kind, body, (accesses, self._meter.lap()))
        return True

    def _call(self, attempt: _Attempt, *call: Any) -> tuple[int, bytes, object]:
        CURRENT_ATTEMPT.set(cast(Attempt, attempt))
        try:
            execution = make_call(*call)
            return (
                message.RETURNED,
                shipping.dump_result(execution.value, self._known.token_of),
                execution.accesses,
            )
        except BaseException as error:
            return message.RAISED, shipping.dump_error(error, self._known.token_of), None

    def _learn(self, definitions: list[bytes]) -> None:
        for data in definitions:
            self._known.learn(shipping.load_definition(data))

    def _open_streams(self, relayed: tuple[bool, bool]) -> None:
        """By the line, so that a crash loses no output and workers do not split each other's lines."""
        for descriptor, name, kind in ((1, "stdout", message.STDOUT), (2, "stderr", message.STDERR)):
            if relayed[descriptor - 1]:
                buffer = io.BufferedWriter(_Relay(self, kind, descriptor))
                setattr(sys, name, io.TextIOWrapper(buffer, "utf-8", "backslashreplace", line_buffering=True))
            elif stream := getattr(sys, name):
                stream.reconfigure(line_buffering=True, write_through=False)

    def _on_signal(self, number: int, _: object) -> None:
        """Unwinds the task, so that its `finally` blocks run. One that watches `cancelled` ends by itself."""
        self._stopped = True
        if attempt := self._attempt:
            attempt.stop = Stop.TERMINATE
            if attempt.is_watching:
                return
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    def _disconnect(self) -> None:
        """A fork of the worker must not speak for it, or hide its death by holding the socket open."""
        self._attempt = None
        self._talking = threading.RLock()
        _replace_with_nothing(self._channel.descriptor)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _replace_with_nothing(descriptor: int) -> None:
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, descriptor, inheritable=descriptor == 0)
    os.close(nothing)


def main() -> None:
    """The socket arrives as standard input, which tasks then find empty."""
    channel = Channel(os.dup(0))
    _replace_with_nothing(0)
    try:
        _Server(channel).serve()
    except (*message.GONE, OSError, KeyboardInterrupt):
        pass  # The runner has gone, or is stopping this worker.
