"""The cache and resume for Python calls. Tasks note what they do in files, since variables are part of keys."""

import os
import threading
from pathlib import Path

import pytest

import longpole


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def note(word):
    with open("ran", "a") as file:
        file.write(f"{word} ")


def ran():
    words = sorted(Path("ran").read_text().split()) if os.path.exists("ran") else []
    Path("ran").write_text("")
    return words


def run(*nodes, **options):
    try:
        return longpole.run(*nodes, store="state", **options)
    except longpole.RunFailed as failure:
        return failure.result


@longpole.task
def roll(label):
    note(label)
    return os.urandom(8)


@longpole.task
def gate(*values):
    assert os.path.exists("ok")
    return list(values)


@longpole.task
def same(value):
    note("same")
    return value


@longpole.task(cache=True)
def size(value):
    note("size")
    return {"size": len(value)}


@longpole.task
def read():
    return list(Path("source").read_text())


def test_calls_are_matched_by_what_they_do_and_not_by_position():
    run(gate(same(roll("a")), same(roll("b"))))
    ran()
    Path("ok").touch()
    assert len(run(end := gate(roll("new"), same(roll("b")), same(roll("a"))), resume=True)[end]) == 3
    assert ran() == ["new"]


def test_equal_calls_each_keep_their_own_result():
    def graph():
        rolls = [roll("r") for _ in range(4)]
        return gate(*map(same, rolls)), rolls

    end, rolls = graph()
    first = run(end, *rolls)
    values = [first[node] for node in rolls]
    ran()
    Path("ok").touch()
    end, _ = graph()
    assert run(end, resume=True)[end] == values and ran() == []


def test_a_call_that_returned_tasks_is_reused_whole_unless_their_files_are_gone():
    @longpole.task
    def spread():
        note("spread")
        return [roll("x"), longpole.shell("touch made", outputs=["made"])]

    run(gate(spread()))
    assert ran() == ["spread", "x"]
    run(gate(spread()), resume=True)
    assert ran() == []
    os.remove("made")
    run(gate(spread()), resume=True)
    assert ran() == ["spread"] and os.path.exists("made")


def test_a_variable_that_tasks_change_is_no_edit_but_one_that_the_user_changes_is():
    calls, settings = [], {"factor": 2}

    @longpole.task
    def scale(number):
        calls.append(number)
        return number * settings["factor"]

    for _ in range(3):
        run(gate(scale(1)), resume=True)
    assert calls == [1]
    settings["factor"] = 3
    Path("ok").touch()
    assert run(end := gate(scale(1)), resume=True)[end] == [3]


def test_a_value_that_cannot_be_stored_says_so_and_runs_again(capsys):
    @longpole.task
    def lock():
        note("lock")
        return threading.Lock()

    for _ in range(2):
        run(gate(lock()), resume=True)
        assert ran() == ["lock"] and "cannot be stored" in capsys.readouterr().err


def test_large_values_are_kept_until_the_run_succeeds():
    @longpole.task
    def large(unit):
        note("large")
        return unit * 200_000

    run(gate(large("é"), large(b"b")))
    Path("ok").touch()
    assert run(end := gate(large("é"), large(b"b")), resume=True)[end] == ["é" * 200_000, b"b" * 200_000]
    assert ran() == ["large", "large"] and os.listdir("state/runs") == []


def test_a_cached_call_is_keyed_on_the_values_of_its_needs():
    seen = []
    for text in ("abc", "abc", "xyz", "abc"):
        Path("source").write_text(text)
        assert run(end := size(size(read())))[end] == {"size": 1}
        seen.append(len(ran()))
    assert seen == [2, 0, 1, 0]


class Loud:
    def __reduce__(self):
        return note, ("unpickled",)


def test_a_plan_prices_hits_at_nothing_and_unpickles_nothing():
    @longpole.task(cache=True)
    def loud():
        return [Loud()]

    run(size(loud()))
    ran()
    assert longpole.plan(size(loud()), store="state", jobs=1).total_cost == 0
    assert ran() == []


def test_two_runs_in_one_process_take_turns_and_a_nested_one_does_not_wait():
    make = longpole.shell("echo x >> ran; sleep 0.2; touch out", inputs=[], outputs=["out"])
    threads = [threading.Thread(target=run, args=(make,)) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert ran() == ["x"]

    @longpole.task(outputs=["out"])
    def outer():
        return str(*run(longpole.shell("touch out", outputs=["out"])).errors.values())

    assert "enclosing run" in run(end := outer())[end]


def test_equal_calls_keep_their_own_answers_and_inputs_pass_to_consumers(project):
    source = """
        import uuid, longpole
        cached = longpole.task(cache=True)
        @cached
        def same(n): return "q"
        @cached
        def ask(question): return uuid.uuid4().hex
        @longpole.task(inputs=["data"])
        def scan(): return "a handle"
        nodes = [ask("q"), ask("q"), ask(same(1)), ask(same(2)), ask(same(scan()))]
        result = longpole.run(*nodes, store="state")
        print(*[result[node] for node in nodes])
    """
    project.write("data", "1")
    first = project.script(source).stdout.split()
    assert len(set(first)) == 5 and project.script(source).stdout.split() == first
    project.write("data", "2")
    assert [old == new for old, new in zip(first, project.script(source).stdout.split(), strict=True)] == [
        True
    ] * 4 + [False]


def test_the_runs_of_a_loop_do_not_use_up_each_others_journals(project):
    source = """
        import os, longpole
        @longpole.task
        def load(): return 1
        @longpole.task
        def draft(data, topic): print(topic)
        @longpole.task
        def publish(text, topic): assert topic in "ad" or os.path.exists("approved")
        for topic in "abcd":
            try:
                longpole.run(publish(draft(load(), topic), topic), store="state", resume=True)
            except longpole.RunFailed:
                pass
    """
    assert project.script(source).stdout.split() == list("abcd")
    project.write("approved", "")
    assert project.script(source).stdout.split() == list("ad")
