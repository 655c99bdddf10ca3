"""Rates in real runs. Only least times are asserted, which a busy machine cannot break."""

import time

import pytest

import longpole


def test_no_more_attempts_start_in_a_period_than_the_rate_allows(project):
    tasks = {
        "t": {"foreach": {"i": [1, 2, 3]}, "run": "test -e $i || ! touch $i", "resources": {"api": 1}},
        "free": "true",
    }
    tasks["t"] |= {"retries": 1, "retry_delay": 0}
    project.tasks(tasks, resources={"api": "4/s"})
    ran = project.run("-j", "8")
    starts = [event["time"] for event in ran.of("task_started") if event["task"] != "free"]
    assert ran.code == 0 and len(starts) == 6
    assert all(later - earlier > 1 for earlier, later in zip(starts, starts[4:], strict=False))


def test_a_request_to_retry_later_pauses_the_rate_for_all_and_no_other():
    starts = {}

    def call(name):
        starts.setdefault(name, []).append(time.monotonic())
        if name == "refused" and len(starts[name]) == 1:
            raise longpole.Retry(after=0.5)

    api = longpole.task(resources={"api": 1}, retries=1)(call)
    nodes = api("refused"), api("next"), longpole.task(resources={"other": 1})(call)("other")
    longpole.run(*nodes, jobs=1, policy="fifo", resources={"api": "100/m", "other": "100/h"})
    assert starts["next"][0] - starts["refused"][0] >= 0.5
    assert starts["other"][0] < starts["next"][0]


def test_a_hit_takes_nothing_of_a_rate(project):
    task = {"run": "true", "inputs": [], "resources": {"api": 1}}
    for items in ([1], [1, 2], [1, 2, 3]):
        project.tasks({"t": task | {"foreach": {"i": items}}}, resources={"api": "1/h"})
        assert project.run().started == [f"t@{items[-1]}"]


def test_a_rate_keeps_no_two_writers_apart(project):
    writer = {"run": "echo >> log", "writes": ["log"], "resources": {"api": 1}}
    project.tasks({"a": writer, "b": writer}, resources={"api": "1/s"})
    assert project.run("-j", "2").code == 2


@pytest.mark.parametrize(("rate", "message"), [("10/min", "is not a rate"), ("0/s", "above 0")])
def test_a_bad_rate_is_an_error_with_its_place(project, rate, message):
    project.yaml(f"resources: {{api: {rate}}}\ntasks: {{t: 'true'}}\n")
    refused = project.cli("run", "t")
    assert refused.returncode == 2 and "longpole.yaml:1:18" in refused.stderr and message in refused.stderr
