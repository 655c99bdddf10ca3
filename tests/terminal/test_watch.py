"""`run --watch`, as a real process that is handed real edits."""

import json
import os
import signal

import pytest
from conftest import COMMAND


class Watch:
    """Its own output goes to files in the project, where it must not set itself off."""

    def __init__(self, project, *words, prefix=()):
        self.project = project
        with open(project / "watch.out", "w") as out, open(project / "watch.err", "w") as err:
            self.process = project.spawn(
                [*prefix, *COMMAND, "run", "--watch", "--json", *words], stdout=out, stderr=err
            )
        self.rests = 0
        self.seen = 0

    def rest(self):
        """Waits until it is watching again, and gives the tasks that each run since the last rest started."""
        self.rests += 1
        assert self.project.soon(lambda: self.said.count("watching") >= self.rests, 30), self.said
        events = [json.loads(line) for line in self.project.read("watch.out").splitlines()]
        runs = []
        for event in events[self.seen :]:
            if event["event"] == "run_started":
                runs.append([])
            elif event["event"] == "task_started":
                runs[-1].append(event["task"])
        self.seen = len(events)
        return runs

    def after(self, path, text):
        self.project.write(path, text)
        return self.rest()

    @property
    def said(self):
        return self.project.read("watch.err")


def copy_task(name):
    return {
        "run": f"cp src/{name} out/{name}; date >> stray.log",
        "inputs": f"src/{name}",
        "outputs": f"out/{name}",
    }


def test_it_reruns_what_a_change_affects_and_ctrl_c_ends_it(project):
    for name in "ab":
        project.write(f"src/{name}", "1")
    both = {"run": "cat out/* > all", "inputs": "out", "outputs": "all"}
    project.tasks({"a": copy_task("a"), "b": copy_task("b"), "both": both})
    watch = Watch(project, "-j1")
    assert watch.rest() == [["a", "b", "both"]]
    project.write("unrelated", "x")
    assert watch.after("src/b", "2") == [["b", "both"]]
    assert watch.after("src/a", "3") == [["a", "both"]]
    assert project.read("all") == "32"
    watch.process.send_signal(signal.SIGINT)
    assert watch.process.wait(10) == 130 and "Traceback" not in watch.said


def test_it_reloads_the_pipeline_and_survives_a_broken_edit(project):
    project.tasks({"a": {"run": "true", "inputs": []}})
    watch = Watch(project)
    watch.rest()
    assert watch.after("longpole.yaml", "tasks: {a: {rnu: x}}") == []
    assert "rnu" in watch.said
    assert watch.after("longpole.yaml", "tasks: {b: {run: 'false'}}") == [["b"]]
    assert watch.after("longpole.yaml", "tasks: {c: {run: 'true'}}") == [["c"]]


def test_its_own_writes_do_not_set_it_off_but_an_edit_there_during_the_run_does(project):
    project.write("src/a", "1\n")
    project.tasks(
        {
            "format": {"run": "echo formatted >> src/a", "writes": "src"},
            "test": {"run": f"echo > began; {project.until('go')}", "inputs": "src", "needs": "format"},
        }
    )
    watch = Watch(project)
    project.wait_for("began")
    project.write("src/a", "edited\n")
    project.write("go", "")
    assert watch.rest() == [["format", "test"], ["format", "test"]]
    assert project.read("src/a") == "edited\nformatted\n"


def test_scripts_new_glob_matches_and_files_outside_the_project_are_watched(project):
    project.write("app/data/1.txt", "")
    project.write("app/step.sh", "true")
    project.write("common/config", "")
    tasks = {
        "each": {"foreach": {"file": {"glob": "data/*.txt"}}, "run": "true", "inputs": []},
        "step": {"run": "sh step.sh", "inputs": "../common"},
    }
    project.write("app/longpole.yaml", json.dumps({"tasks": tasks}))
    watch = Watch(project, "-f", "app/longpole.yaml", "--all")
    watch.rest()
    assert watch.after("app/step.sh", "true # edited") == [["step"]]
    assert watch.after("common/config", "edited") == [["step"]]
    assert watch.after("app/data/2.txt", "") == [["each@data/2.txt"]]


@pytest.mark.parametrize("items", [{"glob": "src/*"}, {"from": "list"}])
def test_inputs_that_a_fan_out_brings_to_light_are_watched_and_are_no_change(project, items):
    project.write("src/a", "")
    project.write("unrelated", "")
    each = {"foreach": {"file": items}, "run": "true", "inputs": "$file"}
    project.tasks({"list": {"run": "echo src/a"}, "each": each})
    watch = Watch(project, "-j1")
    assert [sorted(run) for run in watch.rest()] == [["each@src/a", "list"]]
    assert [sorted(run) for run in watch.after("src/a", "edited")] == [["each@src/a", "list"]]


def test_with_no_inputs_declared_it_watches_the_project_less_what_runs_leave(project):
    project.write("code.c", "")
    project.write("old.log", "")
    project.tasks({"a": {"run": "date >> old.log; mktemp new.XXXXXX"}})
    watch = Watch(project)
    assert watch.rest() == [["a"]]
    assert watch.after("code.c", "edited") == [["a"]]


def test_a_task_that_edits_its_input_without_saying_so_does_not_loop_for_ever(project):
    project.write("notes", "")
    project.tasks({"a": {"run": "date >> notes", "inputs": "notes"}})
    watch = Watch(project)
    assert len(watch.rest()) == 5 and "'notes' changed during each of the last 5 runs" in watch.said


def test_a_python_pipeline_and_its_helpers_are_read_afresh(project):
    project.write("app/helper.py", "NAME = 'one'\n")
    node = "longpole.shell('true', name=helper.NAME, inputs=[])"
    project.write("app/flow.py", f"import helper, longpole\ndef pipeline(): return {node}\n")
    watch = Watch(project, "-f", "app/flow.py")
    assert watch.rest() == [["one"]]
    assert watch.after("app/helper.py", "NAME = 'two'\n") == [["two"]]
    assert watch.after("app/helper.py", "NAME = \n") == []
    assert watch.after("app/helper.py", "NAME = 'six'\n") == [["six"]]


@pytest.mark.parametrize("words", [["nope"], ["-f", "missing.yaml"]])
def test_a_mistake_at_the_start_is_bad_usage(project, words):
    project.tasks({"a": {"run": "true"}})
    assert project.cli("run", "--watch", *words).returncode == 2


def test_a_glob_with_a_variable_sees_new_files(project):
    project.write("data/a.csv", "")
    project.tasks({"each": {"foreach": {"f": {"glob": "$dir/*.csv"}}, "run": "true"}}, params={"dir": "data"})
    watch = Watch(project)
    assert watch.rest() == [["each@data/a.csv"]]
    assert "each@data/b.csv" in watch.after("data/b.csv", "")[0]


def test_an_input_that_links_outside_the_project_is_watched(project):
    project.write("elsewhere/config", "1")
    project.write("app/longpole.yaml", "tasks: {a: {run: cat config, inputs: config}}")
    (project / "app/config").symlink_to("../elsewhere/config")
    watch = Watch(project, "-f", "app/longpole.yaml")
    watch.rest()
    assert watch.after("elsewhere/config", "22") == [["a"]]


def test_a_name_that_is_not_utf8_is_a_change_like_any_other(project):
    project.write("src/a", "")
    project.tasks({"a": {"run": "true", "inputs": "src"}})
    watch = Watch(project)
    watch.rest()
    assert watch.after(os.fsdecode(b"src/caf\xe9"), "") == [["a"]]
    assert watch.after("src/a", "edited") == [["a"]]


def test_an_unreadable_folder_does_not_end_the_watching(project):
    project.write("src/a", "")
    (project / "locked").mkdir(0)
    project.tasks({"a": {"run": "true", "inputs": "src"}})
    as_a_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.getuid() == 0 else []
    watch = Watch(project, prefix=as_a_user)
    watch.rest()
    assert watch.after("src/a", "edited") == [["a"]]
    assert "files are polled instead" in watch.said


def service(name, **keys):
    run = f"echo $$ >> {name}.pids; cp {name}.conf {name}.served; exec sleep 600"
    return {"run": run, "ready": f"cmp {name}.conf {name}.served", "inputs": f"{name}.conf"} | keys


def test_a_service_that_dies_between_runs_is_named_and_one_that_is_removed_is_stopped(project):
    project.write("web.conf", "1")
    project.write("spec", "1")
    test = {"run": "true", "inputs": "spec"}
    project.tasks({"web": service("web"), "test": test})
    watch = Watch(project)
    watch.rest()
    os.kill(int(project.read("web.pids")), signal.SIGKILL)
    assert project.soon(lambda: "service 'web' was killed by SIGKILL" in watch.said)
    watch.after("spec", "22")
    assert project.alive(second := project.read("web.pids").split()[1])
    project.tasks({"test": test})
    watch.rest()
    assert not project.alive(second)


def test_it_follows_what_a_task_was_seen_to_use_even_if_it_failed(project):
    project.write("check.sh", "false")
    project.write("data/a", "")
    project.tasks({"t": {"run": '. "./$(echo CHECK | tr A-Z a-z).sh"; ls data; test ! -e new', "inputs": []}})
    watch = Watch(project)
    assert watch.rest() == [["t"]]
    assert watch.after("check.sh", "true") == watch.after("data/b", "") == watch.after("new", "") == [["t"]]


def test_a_service_without_inputs_restarts_for_its_needs_and_not_for_what_it_writes(project):
    project.write("page", "1")
    web = {"run": "echo $$ >> pids; while :; do date +%N > state; sleep 0.02; done", "ready": "test -s state"}
    build = {"run": "cp page site", "inputs": ["page", "sta*"], "outputs": "site"}
    project.tasks({"build": build, "web": web | {"needs": "build", "writes": "state"}})
    watch = Watch(project)
    assert watch.rest() == watch.after("page", "2") == [["build", "web"]]
    assert project.soon(lambda: len(project.read("pids").split()) == 2)


def test_services_stay_up_restart_for_their_inputs_and_needs_and_end_with_the_watch(project):
    for name in ("db.conf", "web.conf", "spec"):
        project.write(name, "1")
    tasks = {
        "db": service("db", cleanup="echo cleaned >> log"),
        "web": service("web", needs="db"),
        "test": {"needs": "web", "run": "true", "inputs": "spec"},
    }
    project.tasks(tasks, default=["test"])

    def pids():
        return [project.read(f"{name}.pids").split() for name in ("db", "web")]

    watch = Watch(project)
    watch.rest()
    for path, starts in (("spec", [1, 1]), ("web.conf", [1, 2]), ("db.conf", [2, 3])):
        assert "test" in watch.after(path, "22")[0]
        assert list(map(len, pids())) == starts
        assert [list(filter(project.alive, each)) for each in pids()] == [each[-1:] for each in pids()]
    assert project.read("log") == "cleaned\n"
    watch.process.terminate()
    assert watch.process.wait(20) == 143 and project.read("log") == "cleaned\n" * 2
    assert not any(project.alive(each[-1]) for each in pids())
