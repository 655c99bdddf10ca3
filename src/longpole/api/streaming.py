"""`stream` and `stream_async`: a run that gives each requested value as soon as it is ready."""

import atexit
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar, Unpack

from longpole.api.result import result_of
from longpole.api.running import RunOptions, compile_nodes, open_engine, run_on_loop
from longpole.core.errors import TaskError
from longpole.engine.engine import Engine, Outcome
from longpole.frontends.python.compiler import NodeProgram
from longpole.frontends.python.nodes import Node

T = TypeVar("T")

# A node and its value, or why that could not be fetched from a cluster. None marks the end of the run.
_Ready = tuple[Node[Any], Any] | TaskError | None


def stream(
    *nodes: Node[T] | Iterable[Node[T]], **options: Unpack[RunOptions]
) -> Generator[tuple[Node[T], T], None, None]:
    """Runs as `run` does, and yields each of `nodes` with its value. Leaving the loop stops the run.

    If a task fails, the other values still come, and then `RunFailed` is raised.
    """
    return _stream(*compile_nodes(nodes, options))


def stream_async(
    *nodes: Node[T] | Iterable[Node[T]], **options: Unpack[RunOptions]
) -> AsyncGenerator[tuple[Node[T], T], None]:
    """As `stream`, for `async for`, with async tasks on the caller's loop."""
    return _stream_async(*compile_nodes(nodes, options))


def _stream(
    program: NodeProgram, asked_for: dict[Node[Any], str], options: RunOptions
) -> Generator[Any, None, None]:
    ready: SimpleQueue[_Ready] = SimpleQueue()
    _deliver(program, options, ready.put)
    outcome: Future[Outcome] = Future()
    outcome.add_done_callback(lambda _: ready.put(None))
    with open_engine(program, options, None) as engine:

        def drive() -> None:
            try:
                outcome.set_result(engine.run())
            except BaseException as error:
                outcome.set_exception(error)

        def stop() -> None:
            while not outcome.done():
                try:
                    engine.cancel()
                    outcome.exception()
                except KeyboardInterrupt:
                    engine.kill()

        threading.Thread(target=drive, name="longpole-stream", daemon=True).start()
        atexit.register(stop)  # The program may end while it still holds this generator.
        try:
            while pair := ready.get():
                yield _unless_error(pair)
        except KeyboardInterrupt:
            engine.interrupt()
            raise
        finally:
            stop()
            atexit.unregister(stop)
    result_of(outcome.result(), asked_for)


async def _stream_async(
    program: NodeProgram, asked_for: dict[Node[Any], str], options: RunOptions
) -> AsyncGenerator[Any, None]:
    import asyncio

    loop = asyncio.get_running_loop()
    ready: asyncio.Queue[_Ready] = asyncio.Queue()
    _deliver(program, options, lambda pair: loop.call_soon_threadsafe(ready.put_nowait, pair))
    engines: list[Engine] = []
    # The run has a task of its own, which ends it in good order whatever becomes of this generator.
    running = loop.create_task(run_on_loop(program, options, engines.append))
    running.add_done_callback(lambda _: ready.put_nowait(None))
    try:
        while pair := await ready.get():
            yield _unless_error(pair)
    finally:
        if not running.done():
            (engines[0] if engines else running).cancel()
            await asyncio.wait([running])
    result_of(running.result(), asked_for)


def _deliver(program: NodeProgram, options: RunOptions, put: Callable[[_Ready], object]) -> None:
    if options.get("cluster") is None:
        program.stream_to(lambda node, value: put((node, value)))
        return
    from longpole.executors.cluster.values import RemoteValue, localise

    def fetch_and_put(node: Node[Any], value: Any) -> None:
        try:
            put(
                (node, localise(value, RemoteValue.fetch))
            )  # A merge may hold values that are still on workers.
        except TaskError as error:
            put(error)

    program.stream_to(fetch_and_put)


def _unless_error(pair: _Ready) -> Any:
    if isinstance(pair, TaskError):
        raise pair
    return pair
