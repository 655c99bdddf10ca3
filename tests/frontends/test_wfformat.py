import json

import pytest
from frontends.samples import RUNTIMES, recorded_workflow

from longpole.core.errors import UsageError
from longpole.frontends.wfformat import parse_wfformat

SPECIFIED, EXECUTED = "workflow.specification.tasks", "workflow.execution.tasks"


def changed(field, value):
    """The sample with one field, such as `a.0.b`, set."""
    holder = document = recorded_workflow()
    *parents, last = [int(step) if step.isdigit() else step for step in field.split(".")]
    for step in parents:
        holder = holder[step]
    holder[last] = value
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    "data",
    [
        changed("schemaVersion", "1.6"),
        changed(f"{SPECIFIED}.0.parents", []),
        changed(f"{SPECIFIED}.2.children", []),
        json.dumps(recorded_workflow(), indent="\t").encode("utf-16"),
    ],
    ids=range(4),
)
def test_edges_and_costs(data):
    graph = parse_wfformat(data, "w.json")
    assert graph.names == ["left", "right", "split"] and graph.waits_for == [[2], [2], []]
    assert dict(zip(graph.names, graph.costs, strict=True)) == RUNTIMES


def test_a_plan_gives_each_task_one_cpu(project):
    project.write("w.json", json.dumps(recorded_workflow()))
    assert project.plan("-f", "w.json", "-j", "2")["makespan"] == 5


@pytest.mark.parametrize("data", [b"", b"[]", b'{"tasks": {}}', b"tasks: {a: jq '.\"schemaVersion\"'}"])
def test_other_files_are_left_to_the_pipeline_reader(data):
    assert parse_wfformat(data, "f") is None


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("schemaVersion", "1.4", "schemaVersion must be 1.5 or 1.6, but is the text '1.4'"),
        ("workflow.execution", None, "workflow.execution must be an object, but is missing"),
        (f"{SPECIFIED}.1", 3, f"{SPECIFIED}[1] must be an object"),
        (f"{SPECIFIED}.1.id", "left", f"{SPECIFIED}[1].id repeats 'left'"),
        (f"{SPECIFIED}.1.id", "a\nb", "printable"),
        (f"{SPECIFIED}.1.parents", "split", "[1].parents must be a list"),
        (f"{SPECIFIED}.1.parents", ["splat"], "did you mean 'split'?"),
        (f"{SPECIFIED}.2.parents", ["left"], "left -> split"),
        (f"{EXECUTED}.0.id", "other", f"{EXECUTED}[0].id holds the text 'other'"),
        (EXECUTED, [], "no runtimeInSeconds for task 'left'"),
        *[
            (f"{EXECUTED}.1.runtimeInSeconds", bad, f"{EXECUTED}[1].runtimeInSeconds must be")
            for bad in (-1, float("nan"), float("inf"), None, "2", True)
        ],
    ],
)
def test_a_bad_field_is_named(field, value, words):
    with pytest.raises(UsageError, match=r"^w\.json: ") as caught:
        parse_wfformat(changed(field, value), "w.json")
    assert words in str(caught.value)


def test_a_file_cut_short_is_not_taken_for_a_pipeline():
    with pytest.raises(UsageError, match=r"w\.json:1:\d+: not valid JSON"):
        parse_wfformat(changed("name", "cut")[:-9], "w.json")
