import json
import random
from html.parser import HTMLParser
from itertools import pairwise

import pytest
from pages.samples import AWKWARD_NAMES, attempt, barrier, failed_run, plan_of, record, task

from longpole.core.graph import Graph
from longpole.core.ids import TaskId
from longpole.core.traits import Traits
from longpole.views.exports.trace import chrome_trace
from longpole.views.notebook import plan_html, result_html
from longpole.views.page.data import readable
from longpole.views.page.families import families
from longpole.views.past_run import PastRun
from longpole.views.terminal.plan_text import render_plan
from longpole.views.terminal.report_text import render_report
from longpole.views.timeline import Timeline
from longpole.views.wording import jobs_advice


class Fragment(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_the_text_report_leads_with_the_outcome():
    text = render_report(failed_run(), lambda name: f"last words of {name}\n")
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert lines[0] == "Run 7 failed after 20s on 2 jobs (predicted 16s)."
    assert lines[1].endswith("for ship target=prod.")
    assert lines[2] == (
        "8 tasks: 5 succeeded, 1 cached, 1 failed, 1 skipped;"
        " 1 task passed only after a retry; the cache saved 1m30s."
    )
    assert lines[4:8] == [
        "Failures",
        "test@b: exit 3",
        "skipped because of it: 'ship'",
        "| last words of test@b",
    ]
    assert lines[9:13] == [
        "Critical path: 16s",
        "task state start took expected slack",
        "build succeeded 0s 10s 8s 0s src/a.c changed",
        "test@b failed 14s 6s 4s 0s exit 3",
    ]
    assert "flaky succeeded 5s 2s 1s 13s 500ms 3MiB 2 attempts" in lines
    assert "secret" not in text


def test_a_large_text_report_keeps_the_longest_tasks():
    text = render_report(record(*[task(f"t{number}", 0, number) for number in range(500)], jobs=500), str)
    assert len(text.splitlines()) < 50
    assert "t498 " in text
    assert "and 469 more" in text


def test_the_text_report_cannot_drive_a_terminal():
    text = render_report(
        record(*[task(name, 0, 1, state="failed", error=name) for name in AWKWARD_NAMES]), str
    )
    assert all(line.isprintable() for line in text.split("\n"))


def test_a_prediction_knows_nothing_of_how_long_the_task_then_took():
    slow = task("a", estimate=1, attempts=[attempt(0, 10, cpu_seconds=10)])
    assert PastRun(record(slow, cpus=2)).predicted.makespan == 1


def test_a_first_run_has_no_prediction():
    assert "predicted" not in render_report(record(task("a", 0, 1)), str)


def test_a_task_that_a_dead_run_left_lasts_until_its_end():
    run = PastRun(record(task("a", 0, 3), task("b", 1, None, state="running"), status="died"))
    assert run.durations == {"a": 3, "b": 2}


def test_a_run_without_tasks_has_a_report():
    assert render_report(record(), str).endswith("0 tasks.")
    assert [event["ph"] for event in chrome_trace(record())["traceEvents"]] == ["M"]


@pytest.mark.parametrize(
    ("tasks", "jobs", "advice"),
    [
        (4, 2, "4 jobs would save about 10s."),
        (4, 4, "More jobs would gain little."),
        (4, 8, "4 jobs would be about as fast."),
        (64, 16, "More jobs may be faster still."),
        (64, 32, "More jobs may be faster still."),
    ],
)
def test_advice_on_jobs(tasks, jobs, advice):
    needs = {f"t{number}": [] for number in range(tasks)}
    assert jobs_advice(plan_of(needs, dict.fromkeys(needs, 10), jobs=jobs)) == advice


def test_a_trace_has_a_slice_for_each_attempt():
    events = json.loads(json.dumps(chrome_trace(failed_run())))["traceEvents"]
    slices = {event["name"]: event for event in events if event["ph"] == "X"}
    assert sorted(slices) == ["build", "docs", "flaky", "lint", "test@a", "test@b"]
    flaky = [(event["ts"], event["cat"]) for event in events if event["name"] == "flaky"]
    assert flaky == [(5_000_000, "failed"), (7_000_000, "succeeded")]
    failed = slices["test@b"]
    assert (failed["ts"], failed["dur"], failed["cat"]) == (14_000_000, 6_000_000, "failed")
    assert failed["args"]["critical"]
    assert {event["tid"] for event in slices.values()} == {1, 2}
    marks = {event["name"]: event["ts"] for event in events if event["ph"] == "i"}
    assert marks == {"fetch": 0, "ship": 20_000_000}
    arrows = [(event["ph"], event["ts"]) for event in events if event["ph"] in "sf"]
    assert arrows == [("s", 0), ("f", 10_000_000), ("s", 0), ("f", 14_000_000)]


@pytest.mark.parametrize("seed", range(20))
def test_a_simulated_schedule_fits_its_workers(seed):
    chance = random.Random(seed)
    needs = {
        f"t{task}": [f"t{other}" for other in range(task) if chance.random() < 0.06] for task in range(40)
    }
    demands = [{}, {}, {"cpu": 2}, {"cpu": 9}, {"db": 1}]
    traits = {name: Traits(resources=chance.choice(demands)) for name in needs}
    costs = {name: chance.randint(1, 5) for name in needs}
    timeline = Timeline.of_plan(plan_of(needs, costs, traits, 3, resources={"db": 1}, policy="critical-path"))
    assert {lane for (lanes,) in timeline.lanes.values() for lane in lanes} <= {0, 1, 2}
    for lane in range(3):
        spans = sorted(
            timeline.spans[task][0][:2] for task, (lanes,) in timeline.lanes.items() if lane in lanes
        )
        assert all(end <= start for (_, end), (start, _) in pairwise(spans))


def test_a_task_that_was_retried_is_the_long_pole_with_all_its_attempts():
    tries = [
        attempt(start, start + 1, "failed", delay=("retry", start) if start else None) for start in (0, 2, 4)
    ]
    run = PastRun(record(task("flaky", attempts=tries), task("steady", 0, 4)))
    assert (run.critical_path, run.actual.critical_cost, run.durations["flaky"]) == (["flaky"], 5, 3)


def test_more_jobs_are_not_advised_for_work_that_filled_the_cpus():
    def advice(cpu_seconds):
        tasks = [
            task(f"t{n}", attempts=[attempt(n // 2, n // 2 + 1, cpu_seconds=cpu_seconds)]) for n in range(8)
        ]
        return PastRun(record(*tasks, cpus=2)).advice

    assert (advice(1), advice(0.1)) == ("More jobs would gain little.", "8 jobs would save about 3s.")


@pytest.mark.parametrize("text", ["می\u200cشود", "👩\u200d💻", "prix\xa0:\u202f5", "日本\u3000語"])
def test_every_script_is_shown_as_typed(text):
    assert f"  {text}: {text}" in render_report(record(task(text, 0, 1, state="failed", error=text)), str)
    assert f"{text} 1s" in render_plan(plan_of({text: []}, {text: 1}))
    assert readable(text + "\u202e") == text + "\\u202e"


def family_sizes(needs, traits=None):
    return {label: len(members) for label, members in families(Graph(needs, traits=traits)).items()}


def test_instances_fold_by_family():
    assert family_sizes(*barrier(3, 1)) == {"early@*": 3}


def test_numbered_names_fold_only_in_a_large_graph():
    def numbered(size):
        stems = ["mProject_ID00", "map_s1_sequence_7_ID0", "RNA.FASTQC_", "part"]
        return {f"{stem}{number}": [] for stem in stems for number in range(size)}

    assert family_sizes(numbered(2)) == {}
    assert family_sizes(numbered(9)) == {"mProject*": 9, "map_s1_sequence*": 9, "RNA.FASTQC*": 9, "part*": 9}


def test_packages_fold_in_a_large_graph():
    ids = [
        TaskId(name, name, package=f"p{n}")
        for n in range(3)
        for name in (f"p{n}:{job}" for job in "abcdefghi")
    ]
    graph = Graph({own.name: [] for own in ids} | {"all": []}, ids={own.name: own for own in ids})
    assert {label: len(members) for label, members in families(graph).items()} == {
        "p0:*": 9,
        "p1:*": 9,
        "p2:*": 9,
    }


def test_a_long_chain_folds_by_wave():
    sizes = family_sizes({f"t{step}": [f"t{step - 1}"] * (step > 0) for step in range(4800)})
    assert (len(sizes), sizes["waves 201 to 400"]) == (24, 200)


def test_output_reads_as_on_a_terminal():
    assert readable("10%\r100%\r\n\x1b[1;31mno\x1b[0m\tgood\x00\n") == "100%\nno      good\\x00"
    tail = readable("".join(f"line {number}\n" for number in range(100_000)))
    assert tail.startswith("…\nline 99800\n")
    assert tail.endswith("line 99999")
    assert len(readable("x" * 1_000_000)) < 13_000


def test_a_plan_in_a_notebook():
    shown = Fragment(plan_html(plan_of({"a": [], "b": ["a"], "c": []}, {"a": 60, "b": 30, "c": 5})))
    assert shown.text.startswith("About 1m30s on 2 jobs.")
    assert "Critical path, 1m30s: a 1m → b 30s" in shown.text
    assert "no tasks" in plan_html(plan_of({}))


def test_a_result_in_a_notebook_puts_failures_first():
    states = {f"t{number}": "succeeded" for number in range(5000)} | {"bad": "failed"}
    source = result_html(states, {"bad": ValueError("no <good>")}, {"t7": 2.0, "t8": 0.0})
    assert Fragment(source).text.startswith(
        "5,001 tasks: 5,000 succeeded, 1 failed.badfailedValueError: no <good>t7succeeded2s"
    )
    assert len(source) < 8_000


def test_notebook_output_has_no_style_sheet_script_or_users_markup():
    names = AWKWARD_NAMES[:10]
    errors = {name: ValueError(name) for name in names}
    for source in (
        plan_html(plan_of(dict.fromkeys(names, ()))),
        result_html(dict.fromkeys(names, "failed"), errors, {}),
    ):
        shown = Fragment(source)
        assert shown.tags <= {"div", "span", "b", "table", "tr", "td"}
        assert all(name in shown.text for name in names)
