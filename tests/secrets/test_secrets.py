import json
import subprocess
import sys

import pytest

SECRET = "hunter2-hunter2"
MINT = "v=$((6 * 7))-minted-value"
MINTED = "42-minted-value"


def stored(project, text):
    files = (project / ".longpole").rglob("*")
    return [file for file in files if file.is_file() and text.encode() in file.read_bytes()]


def everything_shown(project, *words, env=None):
    """A run, and then each command that looks back on it, in an environment that has no secret."""
    calls = [project.cli("run", *words, env=env), project.cli("run", "--json", *words, env=env)]
    calls += [project.cli(*more) for more in (["report"], ["history"], ["report", "--html", "page.html"])]
    calls += [project.cli("logs", name) for name in json.loads(project.read("longpole.yaml"))["tasks"]]
    assert not any("Traceback" in call.stderr for call in calls)
    return "".join(call.stdout + call.stderr for call in calls) + project.read("page.html")


def assert_hidden(project, shown, value):
    assert "***" in shown
    assert value not in shown and not stored(project, value)


@pytest.mark.parametrize(
    ("words", "env", "top"),
    [
        ([], {"MY_TOKEN": SECRET}, {}),
        ([f"MY_TOKEN={SECRET}"], {}, {"params": {"MY_TOKEN": ""}}),
        ([], {}, {"dotenv": ".env"}),
        ([], {"PLAIN": SECRET}, {"env": {"MY_TOKEN": "$PLAIN"}}),
        ([], {"MY_TOKEN": SECRET, "GITHUB_ACTIONS": "true"}, {}),
    ],
    ids=["inherited", "param", "dotenv", "derived", "github"],
)
def test_a_secret_reaches_the_task_and_nothing_else(project, words, env, top):
    project.write(".env", f"MY_TOKEN={SECRET}\n")
    project.tasks({"t": {"run": 'set -x; echo "$MY_TOKEN" | tee seen; exit 1', "inputs": []}}, **top)
    assert_hidden(project, everything_shown(project, *words, env=env), SECRET)
    assert project.read("seen") == f"{SECRET}\n"


@pytest.mark.parametrize("ending", ["", "; exit 1"])
@pytest.mark.parametrize(
    "use",
    [
        {"env": {"SESSION_TOKEN": {"from": "login"}}},
        {"env": {"RAW": {"from": "login"}, "SESSION_TOKEN": "Bearer $RAW"}},
        {"foreach": {"SESSION_TOKEN": {"from": "login"}}},
    ],
    ids=["env", "derived", "foreach"],
)
def test_a_value_is_hidden_even_in_the_trace_of_the_task_that_makes_it(project, use, ending):
    login = {"run": f'set -x; {MINT}; echo "$v"{ending}', "inputs": []}
    project.tasks({"login": login, "use": {"run": 'echo "$SESSION_TOKEN"; exit 1', **use}})
    assert_hidden(project, everything_shown(project), MINTED)
    assert_hidden(project, everything_shown(project, "login"), MINTED)


def test_a_secret_is_hidden_in_names_paths_arguments_and_errors(project):
    task = {
        "foreach": {"item": ["$token"]},
        "run": 'echo "$item"; touch "$item"',
        "inputs": [],
        "writes": ["$item"],
    }
    project.tasks({"t": task}, params={"token": "none"})
    assert_hidden(project, everything_shown(project, f"token={SECRET}", "--", SECRET), SECRET)
    for words in (["plan"], ["why", "t"], ["graph"], ["run", SECRET]):
        done = project.cli(*words, f"token={SECRET}")
        assert_hidden(project, done.stdout + done.stderr, SECRET)


def test_a_short_listed_secret_is_masked_and_leaves_json_whole(project):
    project.tasks({"t": {"run": 'echo "pin $PIN"'}}, secrets=["PIN"])
    assert [event["line"] for event in project.run(env={"PIN": "1"}).of("task_output")] == ["pin ***"]


def test_what_the_file_says_and_what_is_unmarked_is_shown(project):
    top = {"env": {"DB_PASSWORD": "in-the-file"}, "secrets": ["!PAD_TOKEN"]}
    project.tasks({"t": {"run": 'echo "$DB_PASSWORD $PAD_TOKEN"'}}, **top)
    assert "in-the-file <padding>" in project.cli("run", env={"PAD_TOKEN": "<padding>"}).stdout


def test_resume_asks_for_a_secret_param_and_remakes_a_secret_value(project):
    use = {"env": {"SESSION_TOKEN": {"from": "login"}}, "run": 'test -e ok; echo "$token" > seen'}
    tasks = {"other": {"run": "true"}, "login": {"run": f'{MINT}; echo "$v"'}, "use": use}
    project.tasks(tasks, params={"token": ""})
    assert project.run(f"token={SECRET}").code == 1
    project.write("ok", "")
    refused = project.run("--resume")
    assert refused.code == 2 and "token=" in refused.stderr
    assert project.run("--resume", f"token={SECRET}").started == ["login", "use"]
    assert project.read("seen") == f"{SECRET}\n"


@pytest.mark.parametrize("env", [{}, {"HEADER": "Bearer $LICENCE"}, {"LICENCE": "$LICENCE"}])
def test_rotating_a_listed_secret_reruns_only_a_task_whose_outputs_hold_it(project, env):
    tasks = {
        "uses": {"run": 'test -n "$LICENCE"; touch a', "inputs": [], "outputs": ["a"], "env": env},
        "writes": {"run": 'echo "$LICENCE" > b', "inputs": [], "outputs": ["b"], "env": env},
    }
    project.tasks(tasks, secrets=["LICENCE"])
    started = [sorted(project.run(env={"LICENCE": f"{SECRET}-{n}"}).started) for n in "112"]
    assert started == [["uses", "writes"], [], ["writes"]]
    assert project.read("b") == f"{SECRET}-2\n" and not stored(project, SECRET)


def test_a_task_that_masks_what_it_writes_runs_again_so_that_it_is_masked_again(project):
    mint = {"run": f'{MINT}; echo "::add-mask::$v"; echo "$v" > key', "inputs": [], "outputs": ["key"]}
    project.tasks({"mint": mint, "use": {"needs": ["mint"], "run": "cat key"}})
    assert_hidden(project, everything_shown(project, env={"GITHUB_ACTIONS": "true"}), MINTED)


def test_a_secret_of_several_lines_is_masked(project):
    project.tasks({"t": {"run": 'echo "$PRIVATE_KEY" | while read l; do echo "$l"; sleep 0.02; done'}})
    assert project.cli("run", env={"PRIVATE_KEY": "abc\ndef\nghi"}).stdout == "t | ***\n"


def test_python_values_errors_and_commands(project):
    source = """
        import os, longpole
        @longpole.task(cache=True)
        def login(): return f"{6 * 7}-minted-value"
        @longpole.task(cache=True)
        def settings(): return {"key": [os.environ["LICENCE"]]}
        @longpole.task(cache=True)
        def size(licence): print("sized"); return len(licence)
        @longpole.task
        def fail(token, *_): raise ValueError(f"bad {token} {os.environ['LICENCE']}")
        echo = longpole.shell('echo "$LICENCE $A_TOKEN"', env={"A_TOKEN": login()})
        last = fail(login(), settings(), echo, size(os.environ["LICENCE"]))
        longpole.run(last, store=".longpole", secrets=["LICENCE"], on_event=print)
    """
    first, second = (project.script(source, env={"LICENCE": f"{SECRET}-{n}"}) for n in "12")
    assert "ValueError: bad *** ***" in first.stderr
    for value in (SECRET, MINTED):
        assert_hidden(project, first.stdout + first.stderr, value)
    assert "sized" in first.stdout and "sized" not in second.stdout


def test_a_param_that_a_task_passes_to_a_secret_variable_is_hidden(project):
    project.tasks({"t": {"run": "echo $word; exit 1", "env": {"MY_TOKEN": "$word"}}}, params={"word": ""})
    assert_hidden(project, everything_shown(project, f"word={SECRET}", env={}), SECRET)


def test_a_result_made_without_a_listed_secret_is_not_reused_once_it_is_set(project):
    signs = {"run": "echo ${LICENCE:+signed} > out", "inputs": [], "outputs": ["out"]}
    project.tasks({"signs": signs, "other": {"run": "true", "inputs": []}}, secrets=["LICENCE"])
    project.run()
    assert project.run(env={"LICENCE": SECRET}).started == ["signs"]
    assert project.read("out") == "signed\n"
    assert project.run(env={"LICENCE": f"{SECRET}-rotated"}).started == []


def test_text_that_is_passed_to_a_secret_parameter_is_hidden_unless_the_script_spells_it(project):
    source = """
        import longpole
        @longpole.task
        def fail(password, eos_token): raise ValueError(f"bad {password} {eos_token}")
        longpole.run(fail(f"{6 * 7}-minted-value", eos_token="<end of text>"), store=".longpole")
    """
    done = project.script(source)
    assert "ValueError: bad *** <end of text>" in done.stderr
    assert_hidden(project, done.stderr, MINTED)


@pytest.mark.skipif(sys.platform != "linux", reason="the unit of ru_maxrss differs")
def test_masking_takes_constant_memory(project):
    project.tasks({"t": {"run": 'yes "$MY_TOKEN $(printf %0900d 0)" | head -c 300000000 || true'}})
    measure = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL, check=True);"
        "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [
        "env",
        f"MY_TOKEN={SECRET}",
        sys.executable,
        "-c",
        measure,
        sys.executable,
        "-m",
        "longpole",
        "run",
    ]
    assert int(subprocess.run(command, cwd=project.root, capture_output=True, check=True).stdout) < 80_000
