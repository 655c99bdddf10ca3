"""Families: their items, their instances, and what a target selects of them."""

import pytest

OK = {"run": "true"}
EACH = {"s": {"from": "list"}}


# With one slot and first come first served, a task starts as soon as the tasks that were ready before it have.
# So whatever needs `delay` is late by five turns, and a task that fails to wait for it goes first every time.
IN_TURN = "-j1", "--policy", "fifo"
DELAY = {"delay": {"needs": "delay4", **OK}} | {
    f"delay{n}": {"needs": f"delay{n - 1}", **OK} for n in (2, 3, 4)
}
DELAY["delay1"] = OK


def listing(*items):
    return {"run": "printf '%s\\n' " + " ".join(items)}


def test_rows_are_named_by_their_first_value(project):
    rows = [{"os": "linux", "cc": "gcc"}, {"os": "mac", "cc": "clang"}, {"os": "mac", "cc": "clang"}]
    project.tasks({"build": {"foreach": rows, "run": 'echo "$cc" > "$os"'}})
    assert project.run().states == {"build@linux": "succeeded", "build@mac": "succeeded"}
    assert project.read("mac") == "clang\n"


def test_a_list_and_a_value_combine(project):
    project.tasks({"list": listing("a", "b", "a", "''"), "t": {"foreach": {"n": [1, 2], **EACH}, **OK}})
    assert project.run("-j1").started == ["list", "t@1@a", "t@1@b", "t@2@a", "t@2@b"]


@pytest.mark.parametrize("late", [False, True])
def test_odd_items_stay_text_and_find_their_own_stage(project, late):
    items = ["a b", "it's", "../../up", "x@y", "żółć", "$(touch pwned)", "*", "-n", "a.failed"]
    project.write("items", "\n".join(items))
    each = EACH if late else {"s": items}
    project.tasks(
        {
            "list": {"run": "cat items"},
            "echo": {"foreach": each, "run": 'printf %s "$s"'},
            "same": {
                "foreach": each,
                "env": {"V": {"from": "echo@$s"}},
                "run": 'test "$V" = "$s"; printf %s "$V"',
            },
            "all": {"env": {"V": {"from": "same"}}, "run": 'printf %s "$V" > got'},
        }
    )
    run = project.run("all", "-j2")
    assert run.code == 0 and {f"same@{item}" for item in items} <= set(run.started)
    assert project.read("got") == project.read("items") and not (project / "pwned").exists()


def test_an_at_sign_cannot_make_two_instances_alike(project):
    each = {"a": ["x@y", "x", "x%40y"], "b": ["z", "y@z"]}
    project.tasks(
        {
            "one": {"foreach": each, "run": 'echo "$a|$b"'},
            "two": {"foreach": each, "env": {"V": {"from": "one@$a@$b"}}, "run": 'test "$V" = "$a|$b"'},
        }
    )
    run = project.run()
    assert (run.code, len(run.started)) == (0, 12)


@pytest.mark.parametrize("each", [{"s": ["a", "b"]}, EACH])
def test_an_instance_as_target_runs_only_its_own_stages(project, each):
    project.tasks(
        {
            "list": listing("a", "b"),
            "fetch": {"foreach": each, **OK},
            "parse": {"foreach": each, "needs": "fetch@$s", "run": 'echo "$@" > args'},
        }
    )
    run = project.run("parse@b", "--", "-v")
    assert [name for name in run.started if name != "list"] == ["fetch@b", "parse@b"]
    assert project.read("args") == "-v\n"
    run = project.run("parse@c")
    assert run.code == (1 if each is EACH else 2) and "parse@c" in run.stderr + str(run.of("task_failed"))


def test_a_run_time_item_selects_only_the_instance_that_it_names(project):
    project.tasks(
        {
            "list": listing("staging"),
            "deploy": {"foreach": {"s": ["staging", "prod"]}, **OK},
            "verify": {"foreach": EACH, "needs": "deploy@$s", **OK},
        }
    )
    assert project.run("verify").started == ["list", "deploy@staging", "verify@staging"]


def test_a_task_can_name_one_run_time_instance(project):
    project.tasks(
        {
            "list": listing("slow", "fast"),
            "fetch": {
                "foreach": EACH,
                "run": f'test "$s" = fast || {{ {project.until("used")}; }}; echo "$s"',
            },
            "use": {"env": {"V": {"from": "fetch@fast"}}, "run": 'echo "$V" > used'},
            "wrong": {"needs": "fetch@fats", **OK},
        }
    )
    run = project.run("-j3")
    assert project.read("used") == "fast\n"
    assert [(event["task"], "fetch@fast" in event["error"]) for event in run.of("task_failed")] == [
        ("wrong", True)
    ]
    assert set(run.states) == {"list", "fetch@slow", "fetch@fast", "use", "wrong"}


def test_each_run_time_instance_decides_for_itself(project):
    project.tasks(
        {
            "list": listing("big", "small"),
            "size": {"foreach": EACH, "run": 'echo "$s"', "branches": ["big", "small"]},
            "split": {"foreach": EACH, "when": "size@$s.big", **OK},
            "note": {"when": "size@small.big", **OK},
            "any": {"needs": "split", **OK},
            "all": {"needs": "split", "join": "all", **OK},
        }
    )
    run = project.run()
    assert run.code == 0 and {"split@big", "any"} <= set(run.started)
    assert run.skipped == {
        "split@small": "branch_not_taken",
        "note": "branch_not_taken",
        "all": "upstream_skipped",
    }


@pytest.mark.parametrize("each", [{"s": []}, EACH, {"s": {"glob": "none/*"}}])
def test_a_family_with_no_items_still_passes_on_a_failure(project, each):
    project.tasks(
        {
            "list": OK,
            "build": {"run": "test -e ok"},
            "each": {"foreach": each, "needs": "build", "run": "false"},
            "ship": {"env": {"V": {"from": "each"}}, "run": 'test "${V-unset}" = ""'},
        }
    )
    assert project.run().states["ship"] == "skipped"
    project.write("ok", "")
    assert project.run().states["ship"] == "succeeded"


def test_a_pruned_list_prunes_all_that_follows(project):
    project.tasks(
        {
            "pick": {"run": "echo no", "branches": ["yes", "no"]},
            "list": {"when": "pick.yes", **listing("a")},
            "fetch": {"foreach": EACH, "outputs": "raw/$s", **OK},
            "one": {"needs": "fetch@a", **OK},
            "file": {"inputs": "raw/a", **OK},
            "total": {"needs": "fetch", **OK},
        }
    )
    run = project.run()
    assert (run.code, run.started) == (0, ["pick"])
    assert {run.skipped[name] for name in ("fetch", "one", "file", "total")} == {"upstream_skipped"}


def test_values_and_outputs_are_gathered_around_allowed_failures(project):
    project.tasks(
        {
            "list": listing("c", "bad", "a"),
            "t": {
                "foreach": EACH,
                "allow_failure": True,
                "outputs": "o/$s",
                "run": "touch o/$s; test $s != bad; echo $s",
            },
            "sum": {
                "cwd": "o",
                "env": {"V": {"from": "t"}, "O": {"outputs": "t"}},
                "run": "echo $V $O > ../sum",
            },
        }
    )
    assert project.run().code == 0 and project.read("sum") == "c a c a\n"


def test_a_glob_passes_over_its_own_outputs(project):
    project.write("a.txt", "a")
    project.tasks(
        {
            "up": {
                "foreach": {"f": {"glob": "*.txt"}},
                "outputs": "$f_stem.up.txt",
                "run": "cp $f $f_stem.up.txt",
            }
        }
    )
    assert [project.run().started for _ in range(2)] == [["up@a.txt"]] * 2


def test_a_glob_waits_for_a_family_that_writes_there(project):
    project.tasks(
        {
            "count": {"foreach": {"f": {"glob": "raw/*.csv"}}, "inputs": "$f", **OK},
            "list": listing("b", "a"),
            "fetch": {"foreach": EACH, "outputs": "raw/$s.csv", "run": "touch raw/$s.csv"},
        }
    )
    assert project.run("-j1").started[-2:] == ["count@raw/a.csv", "count@raw/b.csv"]


@pytest.mark.parametrize("spelling", ["raw/$s", "./raw/${s}"])
def test_files_join_run_time_stages_with_no_barrier(project, spelling):
    wait = f"test $s = fast || {{ {project.until('out/fast')}; }}; touch raw/$s"
    project.tasks(
        {
            "list": listing("slow", "fast"),
            "parse": {"foreach": EACH, "inputs": spelling, "outputs": "out/$s", "run": "cp raw/$s out/$s"},
            "fetch": {"foreach": EACH, "outputs": "raw/$s", "run": wait},
        }
    )
    run = project.run("parse", "-j3")
    assert (run.code, len(run.started)) == (0, 5)
    assert project.run("out/fast").started == ["list", "fetch@fast"]


def test_a_source_of_the_list_is_not_mistaken_for_an_output_of_the_family(project):
    project.write("data/items.txt", "a\n")
    project.tasks(
        {
            "list": {"inputs": "data/items.txt", "run": "cat data/items.txt"},
            "fetch": {"foreach": EACH, "outputs": "data/$s.txt", "run": "touch data/$s.txt"},
        }
    )
    assert project.run().started == ["list", "fetch@a"]


@pytest.mark.parametrize("each", [{"s": ["a", "b"]}, EACH])
def test_clean_ups_wait_for_stages_that_are_added_later(project, each):
    project.tasks(
        {
            "list": listing("a", "b"),
            **DELAY,
            "db": {"foreach": each, "run": "touch up$s", "cleanup": "rm up$s"},
            "test": {"foreach": EACH, "needs": ["delay", "db@$s"], "run": "test -e up$s"},
            "one": {"needs": ["delay", "db@a"], "run": "test -e upa"},
            "total": {"needs": "test", "run": "test -e upa -a -e upb"},
        }
    )
    run = project.run(*IN_TURN)
    assert (run.code, set(run.started[-2:])) == (0, {"db@a:cleanup", "db@b:cleanup"})


@pytest.mark.parametrize("each", [{"s": ["a", "b"]}, EACH])
def test_handlers_come_along_with_the_instances_that_run(project, each):
    project.tasks(
        {
            "list": listing("a", "b"),
            "deploy": {"foreach": each, "run": "test $s = b"},
            "undo": {"foreach": each, "when": "deploy@$s.failed", **OK},
            "alert": {"when": "deploy.failed", **OK},
        }
    )
    assert set(project.run("deploy@a", "--fail-fast").started) - {"list"} == {"deploy@a", "undo@a", "alert"}
    run = project.run("deploy")
    assert (run.code, run.skipped) == (1, {"undo@b": "branch_not_taken"}) and "alert" in run.started


def test_a_phase_waits_for_run_time_instances(project):
    project.tasks(
        {
            "ship": {"phase": "two", "run": "test -e a"},
            "list": listing("a"),
            "build": {"phase": "one", "foreach": EACH, "needs": "delay", "run": "touch $s"},
            **DELAY,
        },
        phases={"one": [], "two": ["one"]},
    )
    assert project.run(*IN_TURN).code == 0
    assert project.run("ship").started == ["ship"]


def test_added_instances_are_checked_for_conflicts(project):
    project.tasks({"list": listing("a", "b"), "t": {"foreach": EACH, "writes": "log", **OK}})
    run = project.run("-j2")
    assert (run.code, run.started) == (1, ["list"]) and "conflict" in run.of("task_failed")[0]["error"]
    assert project.run("-j1").code == 0


def test_a_plan_assumes_the_last_fan_out(project):
    project.tasks(
        {
            "list": listing("a", "b", "c"),
            "fetch": {"foreach": EACH, "cost": 5, **OK},
            "parse": {"foreach": EACH, "needs": "fetch@$s", **OK},
        }
    )
    assert project.plan()["waves"] == [["list"], ["fetch@?"], ["parse@?"]]
    assert project.plan("parse@b")["critical_path"] == ["list", "fetch@b", "parse@b"]
    project.run()
    plan = project.plan()
    assert plan["waves"][2] == ["parse@a", "parse@b", "parse@c"] and "3 instances" in plan["assumptions"][0]


def test_the_list_of_a_heavy_fan_out_goes_first(project):
    project.tasks(
        {
            "other": {"cost": 5, **OK},
            "list": {"cost": 1, **listing("a")},
            "t": {"foreach": EACH, "cost": 60, **OK},
        }
    )
    assert project.run("-j1", "--policy", "critical-path").started == ["list", "t@a", "other"]


def test_a_fan_out_past_the_limit_is_refused(project):
    project.tasks({"list": {"run": "seq 2000"}, "t": {"foreach": {**EACH, "u": {"from": "list"}}, **OK}})
    assert "4,000,000 instances" in project.run().of("task_failed")[0]["error"]


def test_a_mistake_in_one_added_instance_fails_it_alone(project):
    project.write("raw/a", "")
    project.tasks(
        {
            "list": listing("a", "b", "c"),
            "fetch": {"foreach": {"s": ["a", "b"]}, **OK},
            "t": {"foreach": EACH, "needs": "fetch@$s", "inputs": "raw/$s", **OK},
        }
    )
    run = project.run("t")  # So `fetch@b` joins with `t@b`, and cannot end first and change the order.
    errors = {event["task"]: event["error"] for event in run.of("task_failed")}
    assert run.states["t@a"] == "succeeded" and list(errors) == ["t@c", "t@b"]
    assert "'raw/b' does not exist" in errors["t@b"] and "unknown instance 'fetch@c'" in errors["t@c"]


def test_a_list_as_an_editor_saves_it(project):
    project.write("items", "\ufeffa\r\n\r\nb\r\n")
    project.tasks({"list": {"run": "cat items"}, "t": {"foreach": EACH, **OK}})
    assert project.run("-j1").started == ["list", "t@a", "t@b"]


def test_a_param_can_be_an_item(project):
    project.tasks({"t": {"foreach": {"s": ["$where", "$HOME"]}, **OK}}, params={"where": "a"})
    assert project.run("-j1", "where=b").started == ["t@b", "t@$HOME"]


@pytest.mark.parametrize(
    ("db", "edge"),
    [
        ({"foreach": EACH}, {"inputs": "$x.url"}),
        ({"foreach": {"s": ["a"]}}, {"inputs": "$x.url"}),
        ({"foreach": EACH}, {"after": "db-a@$x"}),
        ({"env": {"s": "a"}}, {"needs": "db-$x"}),
    ],
)
def test_a_clean_up_waits_however_an_added_task_comes_to_follow_it(project, db, edge):
    project.tasks(
        {
            "list": {"needs": "delay", "run": "echo a"},
            **DELAY,
            "db-a": {**db, "run": "touch up $s.url", "outputs": "$s.url", "cleanup": "rm up"},
            "t": {"foreach": {"x": {"from": "list"}}, **edge, "run": "test -e up"},
        }
    )
    run = project.run(*IN_TURN)
    assert run.code == 0 and run.started[-1].endswith(":cleanup")


@pytest.mark.parametrize("edge", [{"phase": "verify"}, {"after": "build"}, {"inputs": "*.done"}])
def test_what_is_selected_late_is_still_waited_for(project, edge):
    project.tasks(
        {
            "list": listing("a"),
            "build": {
                "foreach": {"s": ["a", "b"]},
                "phase": "build",
                "outputs": "$s.done",
                "run": "touch $s.done",
            },
            "t": {"foreach": EACH, "phase": "verify", "needs": "build@$s", **OK},
            "last": {**edge, "run": "test -e a.done"},
        },
        phases={"build": [], "verify": ["build"]},
    )
    run = project.run("t", "last", *IN_TURN)
    assert (run.code, set(run.started)) == (0, {"list", "build@a", "t@a", "last"})


def test_a_handler_sees_an_instance_that_is_selected_late(project):
    project.tasks(
        {
            "list": {"needs": "delay", "run": "echo b"},
            **DELAY,
            "f": {"foreach": {"s": ["a", "b"]}, "run": "test $s = a"},
            "t": {"foreach": EACH, "needs": "f@$s", **OK},
            "alert": {"when": "f.failed", **OK},
        }
    )
    assert project.run("t", "f@a", *IN_TURN).states["alert"] == "succeeded"


def test_a_glob_waits_for_a_need_that_an_input_implies(project):
    project.tasks(
        {
            "unpack": {"run": "mkdir d; touch d/a.csv stamp", "outputs": "stamp"},
            "t": {"foreach": {"f": {"glob": "d/*.csv"}}, "inputs": ["stamp", "$f"], **OK},
        }
    )
    assert project.run("t").started == ["unpack", "t@d/a.csv"]


def test_a_source_that_looks_like_an_output_of_a_family(project):
    project.write("d/ref.csv", "")
    project.tasks(
        {
            "list": listing("a"),
            "pick": {"run": "echo no", "branches": ["yes", "no"]},
            "fetch": {"when": "pick.yes", "foreach": EACH, "outputs": "d/$s.csv", **OK},
            "other": {"inputs": "d/ref.csv", **OK},
        }
    )
    assert project.run().states["other"] == "succeeded"
    assert project.run("other", "--force").started == ["other"]


def test_an_output_from_last_time_still_needs_its_instance(project):
    project.tasks(
        {
            "list": listing("a", "b"),
            "fetch": {"foreach": EACH, "outputs": "d/$s", "run": "date +%N$$ > d/$s"},
            "use": {"inputs": "d/b", **OK},
        }
    )
    assert [project.run("use", "--first", "fetch@b").started for _ in range(2)] == [
        ["list", "fetch@b", "use"]
    ] * 2


def test_a_glob_of_an_added_task_yields_to_a_written_edge(project):
    project.write("d/a/in", "")
    project.tasks(
        {
            "list": listing("a"),
            "one": {"foreach": EACH, "inputs": "d/$s", "outputs": "d/$s/1.out", "run": "touch d/$s/1.out"},
            "two": {"foreach": EACH, "needs": "one@$s", "outputs": "d/$s/2.out", "run": "touch d/$s/2.out"},
        }
    )
    assert project.run("two@a").started == ["list", "one@a", "two@a"]


def test_a_condition_on_an_instance_is_not_met_if_its_family_fails(project):
    project.tasks(
        {
            "list": listing("a", "b"),
            "t": {"foreach": EACH, "writes": "log", "branches": ["go"], "run": "echo go"},
            "then": {"when": "t@a.go", **OK},
        }
    )
    run = project.run("-j2")
    assert (run.code, run.started) == (1, ["list"])


def test_a_task_can_name_instances_of_two_families_that_fan_out_at_different_times(project):
    project.tasks(
        {
            **DELAY,
            "list": listing("a", "b"),
            "early": {"foreach": EACH, "run": 'echo "early $s"'},
            "late": {"foreach": EACH, "needs": "delay", "run": 'echo "late $s"'},
            "both": {
                "env": {"A": {"from": "early@a"}, "B": {"from": "late@b"}},
                "run": 'echo "$A, $B" > got',
            },
        }
    )
    run = project.run("both", *IN_TURN)
    assert project.read("got") == "early a, late b\n" and not {"early@b", "late@a"} & set(run.started)
