"""Parts of a value, results as they come, and the debugger."""

import asyncio
import gc
import subprocess
import sys
import textwrap
import threading
import weakref

import pytest

import longpole


@longpole.task
def same(value):
    return value


def test_a_part_is_a_node():
    whole = same({"rows": [10, 20, 30], "key": "rows"})
    parts = whole["rows"][1], whole["rows"][1:], whole[whole["key"]][-1]
    result = longpole.run(*parts, end := same([parts[0], parts[2]]))
    assert [result[node] for node in (*parts, end)] == [20, [20, 30], 30, [20, 30]]
    assert result[whole["rows"][1]] == 20
    with pytest.raises(longpole.RunFailed, match=r"'part@0' failed: KeyError: 'nope'"):
        longpole.run(whole["nope"])


def test_unpacking_goes_through_the_value_once_and_checks_its_length():
    left, right = longpole.task(lambda: iter("ab"))().unpack(2)
    result = longpole.run(left, right)
    assert (result[left], result[right]) == ("a", "b")
    for value, found in (("abc", "more"), ("a", "1")):
        with pytest.raises(longpole.RunFailed, match=f"expected 2 items to unpack, and got {found}"):
            longpole.run(same(value).unpack(2)[0])
    with pytest.raises(TypeError, match=r"node\.unpack\(2\)"):
        left, right = same("ab")


def test_a_cached_call_depends_only_on_the_part_that_it_takes(tmp_path):
    size = longpole.task(len, cache=True, name="size")
    states = [
        longpole.run(size(same(pair)[0]), store=tmp_path).states["size"]
        for pair in (("a", 1), ("a", 2), ("b", 2))
    ]
    assert states == ["succeeded", "cached", "succeeded"]


def test_values_come_as_they_are_ready_and_a_failure_comes_last():
    seen = threading.Event()
    slow, quick, broken = longpole.task(seen.wait)(20), same([1, 2])[0], longpole.task(int)("x")
    pairs = []
    with pytest.raises(longpole.RunFailed, match="ValueError"):
        for pair in longpole.stream(slow, [quick, broken, quick], jobs=2):
            pairs.append(pair)
            seen.set()
    assert pairs == [(quick, 1), (slow, True)]


def endless(log, started):
    @longpole.task(cleanup=lambda: log.append("cleaned"))
    def set_up():
        pass

    @longpole.task
    async def wait(_):
        started.set()
        try:
            await asyncio.sleep(600)
        finally:
            log.append("stopped")

    return longpole.task(started.wait)(20), longpole.task(log.append)(wait(set_up()))


def test_leaving_the_loop_stops_the_run():
    log = []
    for _ in longpole.stream(*endless(log, threading.Event()), jobs=2):
        break
    assert log == ["stopped", "cleaned"]


@pytest.mark.parametrize("pause", [None, 0, 0.001])
def test_leaving_an_async_loop_stops_the_run_even_if_the_program_then_ends(pause):
    log = []

    async def main():
        async for _ in longpole.stream_async(*endless(log, threading.Event()), jobs=2):
            break
        if pause is not None:
            await asyncio.sleep(pause)

    asyncio.run(main())
    assert log == ["stopped", "cleaned"]


def test_async_tasks_stream_on_the_callers_loop():
    @longpole.task
    async def where(event):
        await event.wait()
        return asyncio.get_running_loop()

    async def main():
        event, values = asyncio.Event(), []
        with pytest.raises(longpole.RunFailed):
            async for _, value in longpole.stream_async(where(event), same(1), longpole.task(int)("x")):
                values.append(value)
                event.set()
        assert values == [1, asyncio.get_running_loop()]

    asyncio.run(main())


def test_a_streamed_value_is_not_held():
    class Block:
        pass

    earlier = None
    for _, value in longpole.stream([longpole.task(Block)() for _ in range(3)], jobs=1):
        gc.collect()
        assert earlier is None or earlier() is None
        earlier = weakref.ref(value)


def script(folder, source, typed=""):
    (folder / "flow.py").write_text(textwrap.dedent(source))
    command = [sys.executable, "flow.py"]
    return subprocess.run(command, cwd=folder, input=typed, capture_output=True, text=True, timeout=60)


def test_a_program_that_ends_while_it_holds_a_stream_stops_the_run(tmp_path):
    source = """
        import longpole
        values = longpole.stream(
            longpole.shell("until test -e began; do sleep 0.01; done"),
            longpole.shell("touch began; sleep 600", cleanup="touch cleaned"),
            jobs=2,
        )
        next(values)
    """
    done = script(tmp_path, source)
    assert (done.returncode, done.stderr) == (0, "") and (tmp_path / "cleaned").exists()


def test_the_debugger_opens_in_the_tasks_frame(tmp_path):
    source = """
        import longpole
        @longpole.task
        def mean(numbers):
            count = len(numbers)
            return sum(numbers) / count
        try:
            longpole.run(mean([]))
        except longpole.RunFailed as failure:
            failure.post_mortem()
    """
    out = script(tmp_path, source, "p ('count', count)\nup\ncontinue\n").stdout
    assert "('count', 0)" in out and "Oldest frame" in out
