"""`graph`, `plan --html` and `report` on real runs."""

import json
import re
import signal
import sqlite3
from contextlib import closing

PIPELINE = """
    default: [ship]
    tasks:
      source: {run: echo hi > a.txt, inputs: [], outputs: [a.txt], description: Makes the source}
      items: {run: printf 'x\\ny\\n'}
      test: {foreach: {item: {from: items}}, needs: [source], run: "true"}
      pick: {needs: [test], run: echo left, branches: [left, right]}
      left: {when: pick.left, run: echo '<b>no</b> ticket'; test -e ticket}
      right: {when: pick.right, run: "true"}
      ship: {needs: [left, right], run: "true"}
"""


def output(project, *words):
    process = project.cli(*words)
    assert process.returncode == 0, process.stderr
    return process.stdout


def page_tasks(project, command):
    output(project, command, "--html", "page.html")
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', project.read("page.html"))[1])
    return {task["name"]: task for task in data["tasks"]}


def test_a_failed_run_and_its_resumption(project):
    project.yaml(PIPELINE)
    states = project.run("-j2").states
    assert re.match(r"Run 1 failed after .* on 2 jobs", output(project, "report"))
    tasks = page_tasks(project, "report")
    assert {name: task["state"] for name, task in tasks.items()} == states
    assert tasks["left"]["output"] == "<b>no</b> ticket"
    assert tasks["pick"]["branch"] == "left"
    assert tasks["source"]["description"] == "Makes the source"
    assert tasks["pick"]["need"] in (tasks["test@x"]["id"], tasks["test@y"]["id"])

    project.write("ticket", "")
    resumed = project.run("--resume")
    tasks = page_tasks(project, "report")
    assert {name: task["state"] for name, task in tasks.items()} == resumed.states
    output(project, "report", "--trace", "trace.json")
    events = json.loads(project.read("trace.json"))["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == resumed.started == ["left", "ship"]


def test_a_plan_page_gives_descriptions_and_cache_reasons(project):
    project.yaml(PIPELINE)
    project.run()
    tasks = page_tasks(project, "plan")
    assert (tasks["source"]["state"], tasks["source"]["description"]) == ("cached", "Makes the source")
    assert tasks["source"]["reason"]
    assert tasks["right"]["state"] == "skipped"


def test_a_report_outlives_a_broken_edit(project):
    project.tasks({"only": {"run": "true"}})
    project.run()
    project.yaml("tasks: [")
    assert page_tasks(project, "report")["only"]["state"] == "succeeded"


def test_a_run_in_which_nothing_ran(project):
    project.tasks({"only": {"run": "true", "inputs": []}})
    project.run()
    project.run()
    assert "1 task: 1 cached; the cache saved " in output(project, "report")
    assert page_tasks(project, "report")["only"]["state"] == "cached"


def test_runs_that_are_going_cancelled_and_dead(project):
    project.tasks({"first": {"run": "true"}, "slow": {"needs": ["first"], "run": "echo > begun; sleep 60"}})
    for stop, outcome in [(signal.SIGINT, "was cancelled"), (signal.SIGKILL, "died")]:
        process = project.start()
        project.wait_for("begun")
        assert re.search(r"is still going.*slow +running", output(project, "report"), re.S)
        process.send_signal(stop)
        process.wait()
        assert outcome in output(project, "report").partition("\n")[0]
        assert page_tasks(project, "report")["first"]["state"] == "succeeded"
        (project / "begun").unlink()


def test_a_killed_run_keeps_its_running_task_and_its_length(project):
    project.tasks({"slow": {"run": "sleep 60"}})
    process = project.start()
    assert project.soon(lambda: re.search(r"after (?!1\b)[1-9][.0-9]*s", project.cli("report").stdout), 30)
    process.kill()
    process.wait()
    assert re.search(r"died after [1-9][.0-9]*s.*slow +running", output(project, "report"), re.S)


def test_a_clock_that_was_ahead_does_not_lengthen_later_runs(project):
    project.tasks({"only": {"run": "true"}})
    project.run()
    with closing(sqlite3.connect(project / ".longpole/state.db")) as database, database:
        database.execute("UPDATE runs SET touched = touched + 86400")
    project.run()
    assert re.match(r"Run 2 succeeded in [.0-9]+m?s ", output(project, "report"))


def test_a_failure_shows_every_attempt_and_what_a_value_or_decider_printed(project):
    project.tasks(
        {
            "flaky": {"run": "echo >> tries; wc -l < tries; false", "retries": 1, "retry_delay": 0},
            "version": {"run": "echo no credentials; false"},
            "use": {"env": {"V": {"from": "version"}}, "run": "true"},
            "pick": {"run": "echo thinking; echo middle", "branches": ["left", "right"]},
        }
    )
    project.run()
    tasks = page_tasks(project, "report")
    assert tasks["flaky"]["output"].split("\n") == ["1", "--- attempt 2 ---", "2"]
    assert (tasks["version"]["output"], tasks["pick"]["output"]) == ("no credentials", "thinking\nmiddle")
    assert tasks["use"]["cause"] == tasks["version"]["id"]


def test_a_python_failure_shows_its_traceback(project):
    source = (
        "import longpole\n@longpole.task\ndef train():\n    return 1 / 0\ndef pipeline(): return train()\n"
    )
    project.write("flow.py", source)
    project.cli("run", "-f", "flow.py")
    text = output(project, "report", "-f", "flow.py")
    assert "line 4, in train" in text and "return 1 / 0" in text and "executors" not in text


def test_a_call_is_shown_with_its_arguments_and_its_history_follows_them(project):
    project.write(
        "flow.py",
        "import longpole\n@longpole.task\ndef train(rate): return 1 / rate\n"
        "def pipeline(rates): return [train(int(rate)) for rate in rates.split()]\n",
    )
    lines = project.cli("run", "-f", "flow.py", "rates=5 0").stderr
    assert "ok train@0 [rate=5] (" in lines and "task 'train@1' [rate=0] failed: ZeroDivisionError" in lines
    assert "train@1 [rate=0]: ZeroDivisionError" in output(project, "report", "-f", "flow.py")
    assert "train@0 [rate=5]" in output(project, "history", "-f", "flow.py")
    assert project.plan("-f", "flow.py", "rates=7 5")["guesses"] == ["train@0"]


def test_github_gets_a_summary_of_the_step(project):
    bad = {"run": "echo '</pre>*oops*'; exit 3", "needs": "kept"}
    project.tasks(
        {"kept": {"run": "true", "inputs": []}, "bad": bad, "never": {"run": "true", "needs": "bad"}}
    )
    project.run("kept")
    project.write("summary.md", "earlier\n")
    project.cli("run", env={"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(project / "summary.md")})
    blocks = re.sub(r"[.0-9]+m?s\b", "T", project.read("summary.md")).split("\n\n")
    assert blocks == [
        "earlier\n<h3>Longpole: Run failed after T</h3>",
        "<p>1 cached, 1 failed, 1 skipped; the cache saved T</p>",
        "<p>Critical path, T: bad T</p>",
        "<h4>task 'bad' exited with code 3</h4>",
        "<p>skipped because of it: 'never'</p>",
        "<pre>&lt;/pre&gt;*oops*</pre>",
        "",
    ]
    done = project.cli(
        "run", "kept", env={"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(project.root)}
    )
    assert done.returncode == 0 and "cannot write the step summary" in done.stderr


def test_larger_inputs_go_first_also_in_a_fan_out_that_the_run_finds(project):
    split = "mkdir -p parts; for n in 1 3 2; do head -c ${n}000 /dev/zero > parts/$n; done"
    each = {"foreach": {"f": {"glob": "parts/*"}}, "needs": "split", "inputs": ["$f"], "run": "true"}
    project.tasks({"split": {"run": split, "outputs": ["parts"]}, "t": each})
    assert project.run("-j1").started == ["split", "t@parts/3", "t@parts/2", "t@parts/1"]


def test_an_edit_keeps_durations_as_guesses_until_the_task_has_run(project):
    project.tasks({"t": {"run": "true"}})
    project.run()
    project.run()
    before = project.plan()
    assert before["range"][0] <= before["makespan"] <= before["range"][1]
    project.tasks({"t": {"run": "true # edited"}})
    after = project.plan()
    assert (after["makespan"], after["guesses"], after["range"]) == (before["makespan"], ["t"], None)
    project.run()
    assert project.plan()["guesses"] == []


def test_graph_in_both_formats(project):
    project.yaml(PIPELINE)
    assert output(project, "graph").startswith("flowchart LR\n")
    assert '"pick" -> "right" [label="right"' in output(project, "graph", "--format", "dot")


def test_an_empty_pipeline(project):
    project.yaml("tasks: {}")
    assert output(project, "graph").strip() == "flowchart LR"
    assert page_tasks(project, "plan") == {}
