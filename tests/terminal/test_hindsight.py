"""What a long run ends with, on a virtual clock."""

import io
from types import SimpleNamespace

from longpole.core import events
from longpole.core.graph import Graph
from longpole.core.states import State
from longpole.model.program import Program
from longpole.views.terminal.plain import PlainView
from longpole.views.terminal.streams import Streams


def ending(needs, seconds, jobs, duration, status="succeeded"):
    run = SimpleNamespace(
        program=Program(Graph(needs), [], root="."), jobs=jobs, resources={}, cpus=2, by_use=False
    )
    stream = io.StringIO()
    view = PlainView(Streams(stream, stream), names=needs, resume_command=None, run=run)

    def send(event, time):
        event.time = time
        view(event)

    send(events.RunStarted(len(needs), jobs), 0)
    for name in needs:
        send(events.TaskStarted(name, 1), 0)
        send(events.TaskSucceeded(name, seconds[name]), seconds[name])
    stream.truncate(stream.seek(0))
    send(events.RunFinished(status, dict.fromkeys(needs, State.SUCCEEDED), duration), duration)
    return stream.getvalue().splitlines()[:-1]


DIAMOND = {"fetch": [], "compile": ["fetch"], "docs": ["fetch"], "ship": ["compile", "docs"]}


def test_a_short_run_says_nothing_more():
    assert ending(DIAMOND, dict.fromkeys(DIAMOND, 1), 2, 3) == []


def test_a_long_run_names_its_path_and_the_task_worth_speeding_up():
    assert ending(DIAMOND, {"fetch": 2, "compile": 60, "docs": 10, "ship": 3}, 2, 65) == [
        "Critical path, 1m05s: fetch 2s -> compile 1m -> ship 3s",
        "Advice: making 'compile' twice as fast would save about 30s.",
    ]


def test_no_advice_when_a_second_path_is_as_long():
    assert len(ending(DIAMOND, {"fetch": 2, "compile": 60, "docs": 59, "ship": 3}, 2, 65)) == 1


def test_more_jobs_are_advised_when_they_are_the_limit():
    needs = {name: [] for name in "abcdefgh"}
    lines = ending(needs, dict.fromkeys(needs, 10), 2, 40)
    assert lines[1:] == ["Advice: 8 jobs, on a machine with room for them, would save about 30s."]


def test_a_long_path_is_cut_and_a_failed_run_gets_no_advice():
    chain = {f"t{number}": [f"t{number - 1}"] * bool(number) for number in range(50)}
    (line,) = ending(chain, dict.fromkeys(chain, 1) | {"t0": 50}, 1, 99, "failed")
    assert line.startswith("Critical path, 1m39s: t0 50s -> t1 1s") and line.endswith("t7 1s -> (42 more)")
