"""What inputs and outputs imply, and tasks that share a working tree."""

import pytest

OK = {"run": "true"}


def make(path, **more):
    return {"run": f"touch {path}", "outputs": path, **more}


def test_an_exact_input_selects_its_maker(project):
    project.tasks({"exact": {"inputs": "./gen//a.c", **OK}, "gen": make("gen/a.c")})
    assert project.run("exact").started == ["gen", "exact"]


@pytest.mark.parametrize(
    ("reader", "maker", "started"),
    [
        ({"inputs": "gen/*.c"}, {"inputs": []}, ["gen", "t"]),
        ({"inputs": "gen"}, {"inputs": []}, ["gen", "t"]),
        ({"inputs": "gen/*.c", "needs": "gen"}, {}, ["gen", "t"]),
        ({"inputs": "gen/*.c", "after": "gen"}, {}, ["t"]),
        ({"inputs": "gen/*.c"}, {}, None),
        ({"inputs": "gen/*.c"}, {"inputs": [], "cache": False}, None),
        ({"inputs": "**/*.c"}, {"inputs": []}, ["t"]),
        ({"inputs": "."}, {}, ["t"]),
        ({"inputs": "gen/*.c"}, {"needs": "t"}, ["t"]),
        ({"inputs": "gen/*.c"}, {"inputs": [], "after": "t"}, ["t"]),
        ({"foreach": {"f": {"glob": "gen/*.c"}}}, {"inputs": []}, ["gen", "t@gen/a.c"]),
    ],
)
def test_a_glob_selects_a_cacheable_maker_and_must_name_another(project, reader, maker, started):
    project.tasks({"t": reader | OK, "gen": make("gen/a.c", **maker)})
    run = project.run("t", "--policy", "fifo")
    assert run.started == (started or [])
    assert started or (run.code == 2 and "add `needs: gen`" in run.stderr and "`after: gen`" in run.stderr)


def test_a_glob_selects_only_the_run_time_instances_that_it_matches(project):
    each = {"s": {"from": "list"}}
    project.tasks(
        {
            "list": {"run": "echo a; echo b"},
            "fetch": {"foreach": each, **make("raw/$s.csv", inputs=[])},
            "parse": {"foreach": each, "inputs": "raw/$s.*", "run": "test -e raw/$s.csv"},
            "one": {"inputs": "raw/b*", "run": "test -e raw/b.csv"},
        }
    )
    assert project.run("parse@a", "--policy", "fifo").started == ["list", "fetch@a", "parse@a"]
    assert project.run("one", "--policy", "fifo").started == ["list", "fetch@b", "one"]


def test_the_reader_of_a_glob_is_the_final_task(project):
    project.tasks({"link": {"inputs": "*.o", **OK}, "cc": make("a.o", inputs=[])}, default=[])
    assert project.run().started == ["cc", "link"]


@pytest.mark.parametrize(
    ("inputs", "code", "advice"),
    [
        ("app.ts", 2, "web/app.ts"),
        ("*.ts", 0, "web/*.ts"),
        ("package.json", 0, "web/package.json"),
        (["package.json", "web/*.ts"], 0, None),
        ("**/*.ts", 0, None),
    ],
)
def test_inputs_that_look_relative_to_the_cwd(project, inputs, code, advice):
    for path in ("package.json", "web/package.json", "web/app.ts"):
        project.write(path, "")
    project.tasks({"t": {"cwd": "web", "inputs": inputs, **OK}})
    run = project.run()
    assert run.code == code and (f"so write '{advice}'" in run.stderr if advice else not run.stderr)


def test_an_exclusion_removes_the_edge(project):
    project.tasks({"lint": {"inputs": ["src", "!src/gen.c"], **OK}, "gen": make("src/gen.c")})
    project.write("src/a.c", "")
    assert project.plan()["waves"] == [["gen", "lint"]]


def test_a_glob_yields_to_a_written_edge(project):
    project.tasks(
        {"lint": {"inputs": "**/*.py", **OK}, "gen": make("gen.py", needs="lint"), "early": make("b.py")}
    )
    assert project.plan()["waves"] == [["early"], ["lint"], ["gen"]]


def test_folders_that_only_might_hold_matches_make_no_cycle(project):
    project.tasks({"lint": make("report", inputs="**/*.py"), "docs": make("site", inputs="**/*.md")})
    assert project.run().code == 0


def test_globs_that_surely_match_each_other_are_a_cycle(project):
    project.tasks({"a": make("x.a", inputs="*.b"), "b": make("x.b", inputs="*.a")})
    run = project.run()
    assert run.code == 2 and "a -> b -> a" in run.stderr and "inputs that match" in run.stderr


def test_either_branch_may_make_an_input(project):
    project.tasks(
        {
            "pick": {"run": "echo right", "branches": ["left", "right"]},
            "left": make("config", when="pick.left"),
            "right": make("config", when="pick.right"),
            "use": {"inputs": "config", **OK},
        }
    )
    assert project.run("use", "-j2").started == ["pick", "right", "use"]


def test_a_missing_input_stops_only_a_run_that_selects_it(project):
    project.write("main.c", "")
    project.yaml("tasks:\n  a:\n    run: true\n    inputs: [mian.c]\n  b: {run: true}\n")
    run = project.run("a")
    assert run.code == 2 and "longpole.yaml:4:14" in run.stderr and "main.c" in run.stderr
    assert project.run("b").code == 0


def test_a_value_in_a_path_is_not_a_glob(project):
    project.write("[a].txt", "")
    project.write("a.txt", "")
    project.tasks({"t": {"inputs": "$f", **OK}}, params={"f": "[a].txt"})
    project.run()
    project.write("a.txt", "other")
    assert project.run().started == []
    project.write("[a].txt", "own")
    assert project.run().started == ["t"]


def test_an_output_is_a_target_from_any_folder(project):
    project.tasks({"gen": make("sub/a"), "other": OK})
    project.write("sub/keep", "")
    assert project.cli("run", "a", cwd="sub").returncode == 0 and (project / "sub/a").exists()


@pytest.mark.parametrize(
    ("one", "other", "top", "path"),
    [
        ({"writes": "src"}, {"inputs": "src/*.py"}, {}, "src/*.py"),
        ({"writes": "src"}, {"inputs": "src", "isolated": True}, {}, "src"),
        ({"outputs": "build"}, {"outputs": "build/app"}, {}, "build/app"),
        ({"writes": "src/*.py"}, {"outputs": "src/gen.py"}, {}, "src/gen.py"),
        ({"writes": "src", "resources": {"r": 1}}, {"writes": "src", "resources": {"r": 1}}, {"r": 2}, "src"),
        ({"writes": "src", "resources": {"r": 1}}, {"writes": "src", "resources": {"r": 2}}, {"r": 2}, None),
        ({"writes": "src"}, {"writes": "src2"}, {}, None),
        ({"writes": "src/*.py"}, {"writes": "src/*.js"}, {}, None),
        ({"writes": ["src", "!src/gen"]}, {"writes": "src/gen"}, {}, None),
        ({"writes": "src"}, {"writes": "src", "after": "one"}, {}, None),
        ({"writes": "src", "isolated": True, "outputs": "patch"}, {"writes": "src"}, {}, None),
        ({"inputs": "src"}, {"inputs": "src"}, {}, None),
    ],
)
def test_what_conflicts(project, one, other, top, path):
    project.write("src/a.py", "")
    project.tasks({"one": one | OK, "other": other | OK}, resources=top)
    assert project.plan()["conflicts"] == ([{"tasks": ["one", "other"], "path": path}] if path else [])


def test_python_tasks_have_the_same_edges_and_conflicts(project):
    done = project.script("""
        import longpole
        use = longpole.shell("cat ./made", name="use", inputs="./made")
        longpole.run(use, longpole.shell("touch made", name="gen", outputs="made"), jobs=1, first=use)

        @longpole.task
        def spawn(**options):
            return [longpole.shell("true", writes="log", **options) for _ in range(2)]

        longpole.run(spawn(resources={"lock": 1}), jobs=2, resources={"lock": 1})
        try:
            longpole.run(spawn(), jobs=2)
        except longpole.RunFailed as error:
            print(error.__cause__)
    """)
    assert done.returncode == 0 and "conflict" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("task", "says"),
    [
        ({"foreach": {"f": {"glob": "*.o"}}}, "add `needs: compile`"),
        ({"inputs": "*.o", "after": "compile"}, None),
        ({"inputs": "*.o", "needs": "compile"}, None),
        ({"inputs": "scr/*.c"}, "'scr', which does not exist"),
        ({"foreach": {"f": {"glob": "dat/*.csv"}}}, "matches nothing"),
    ],
)
def test_a_likely_slip_is_pointed_out(project, task, says):
    project.tasks({"compile": make("a.o"), "link": task | OK})
    run = project.run("link")
    assert run.code == 0 and (says in run.stderr if says else not run.stderr)


def test_a_tilde_is_the_home_folder(project, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    project.tasks({"t": make("~/sub/made", cwd="~")})
    assert project.run(env={"HOME": str(home)}).code == 0
    assert (home / "sub/made").exists() and not (project / "~").exists()


def test_with_one_job_a_clean_that_is_typed_first_goes_before_any_restore(project):
    project.tasks(
        {"build": make("b/o", inputs=[], cost=9), "clean": {"run": "rm -rf b", "writes": "b", "cost": 1}}
    )
    project.run("build")
    assert project.run("-j1", "clean", "build").states == {"build": "cached", "clean": "succeeded"}
    assert (project / "b/o").exists()


def test_an_inherited_variable_that_a_param_hides_is_no_part_of_the_key(project):
    project.tasks({"t": {"run": "echo $FLAGS", "inputs": []}}, params={"FLAGS": "-O1"})
    project.run()
    assert project.run(env={"FLAGS": "-O0"}).started == []


@pytest.mark.parametrize("command", ["check", "plan"])
def test_looking_also_says_that_the_default_leaves_out_a_globs_maker(project, command):
    project.tasks({"compile": make("a.o"), "link": {"inputs": "*.o", **OK}}, default="link")
    done = project.cli(command)
    assert done.returncode == 2 and done.stderr.count("add `needs: compile`") == 1
