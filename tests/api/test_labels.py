"""What tells one call from another, for people and for history."""

import enum
import time
from pathlib import Path

import longpole
from longpole.frontends.python.compiler import NodeProgram

same = longpole.task(lambda value: value)


class Mode(enum.Enum):
    FAST = 1


@longpole.task
def train(rate, data=None, *more, **named):
    pass


def labels(*nodes):
    program = NodeProgram(nodes, "/")
    return [program.label(program.graph.index[name]) for name in program.targets]


def test_a_label_has_short_arguments_and_no_part_of_a_secret():
    assert labels(
        train(0.1, Path("a.csv"), 7, mode=Mode.FAST),
        train([1, 2], same(0), text="x" * 41, thing=object(), huge=10**5000),
        train({"depth": 3, "api_key": "abc"}, token="abc"),
        train(*range(1000, 1040)),
        longpole.shell("make all"),
        train.options(name="best")(0.1),
    ) == [
        "rate=0.1, data='a.csv', 7, mode=FAST",
        "rate=[1, 2]",
        "rate={depth=3}",
        f"rate=1000, data=1001, {', '.join(map(str, range(1002, 1012)))}, …",
        "make all",
        "",
    ]


def test_a_plan_gives_each_call_its_own_durations_when_one_is_put_in_front(tmp_path):
    sleep = longpole.task(time.sleep)
    longpole.run(sleep(0.0), sleep(0.3), store=tmp_path, jobs=2)
    plan = longpole.plan(sleep(0.3), sleep(0.0), sleep(0.001), store=tmp_path, jobs=3)
    assert plan.critical_path == ["sleep@0"] and "sleep@0 [0.3]" in str(plan)


def test_history_follows_arguments_and_not_position():
    def names(*rates):
        program = NodeProgram([train(same(rate)) for rate in rates], "/")
        return [program.history_name(program.graph.index[name]) for name in program.targets]

    rates = [1, 2, "x" * 999 + "a", "x" * 999 + "b", Path("a"), Path("b"), {"a": [1]}, {"a": [2]}]
    assert names(0, *rates)[1:] == names(*rates) and len(set(names(*rates))) == len(rates)
