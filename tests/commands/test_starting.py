import os
import random
import shutil
import subprocess

import pytest

from longpole.core.errors import CommandFailed, TaskError
from longpole.executors.command.argv import direct_argv
from longpole.model.spec import Command


@pytest.fixture
def cwd(tmp_path):
    (tmp_path / "sub folder").mkdir()
    return "sub folder"


def write_script(path, text, mode=0o755):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    path.chmod(mode)


def test_words_split_without_a_shell_are_those_that_bash_gives():
    variables = {"a": "x", "two": "p  q", "empty": "", "star": "*", "odd": "$a'\"\\\n"}
    environment = {b"PATH": b"/bin", **{name.encode(): text.encode() for name, text in variables.items()}}
    pieces = [
        " ",
        " ",
        "\t",
        "w",
        "-k=v",
        "é",
        "''",
        "'a b'",
        "'$a'",
        '""',
        '"',
        "'",
        "$",
        "\\",
        "~",
        "#",
        "*",
    ]
    pieces += ["{a,b}", "$IFS", "$unset", ":", "$1", '"$@"', '"$"', '"${a:-b}"', '"$a[0]"', "!"]
    pieces += [form % name for name in variables for form in ("$%s", '"$%s"', '"<${%s}>"')]
    rng = random.Random(1)
    scripts = ["show " + "".join(rng.choices(pieces, k=rng.randint(1, 5))) for _ in range(3000)]
    direct = {script: words for script in scripts if (words := direct_argv(Command(script), environment))}
    source = "show() { printf '%s\\1' show \"$@\"; printf '\\2'; }\n" + "\n".join(direct)
    printed = subprocess.check_output([shutil.which("bash"), "-c", source], env=environment).decode()
    assert len(direct) > 150
    assert [call.split("\1")[:-1] for call in printed.split("\2")[:-1]] == list(direct.values())


def test_no_builtin_or_keyword_is_taken_for_a_program():
    words = subprocess.check_output(["bash", "-c", "compgen -b -k"], text=True).split()
    direct = {word for word in words if direct_argv(Command(word), {b"PATH": b"/bin"})}
    assert direct == {"echo", "true", "false"}


@pytest.mark.parametrize(
    "script", ["A=1 env", "a | b", "a > b", "a\nb", "a *.c", "a ~", "echo -e x", "", "a &"]
)
def test_shell_syntax_needs_the_shell(script):
    assert direct_argv(Command(script), {b"PATH": b"/bin"}) is None


def test_an_exported_function_wins_over_a_program(runner):
    assert runner.value("ls", env={"BASH_FUNC_ls%%": "() { echo mine; }"}) == "mine"


@pytest.mark.parametrize("script", ["false | cat", "false\ntrue", "false"])
def test_any_failing_step_fails_the_command(runner, script):
    with pytest.raises(CommandFailed, match="exited with code 1"):
        runner.run(script)


def test_arguments_stay_text(runner):
    assert runner.value('printf "[%s]" "$@"', args=["a b", "", "$(x)"]) == "[a b][][$(x)]"


def test_folder_and_variables(runner, cwd, tmp_path):
    runner.granted = {"cpu": 3, "memory": 512, "gpu": ("0", "2"), "db": 1}
    attempt = runner.attempt("env", cwd=cwd, env={"A": "ż", "HOME": None}, captured=True)
    attempt.env = {"EXTRA": "1"}
    lines = runner.finish(attempt).splitlines()
    expected = ["A=ż", "EXTRA=1", "cpu=3", "memory=512", "gpu=0,2", "CUDA_VISIBLE_DEVICES=0,2", "db=1"]
    assert {*expected, f"PWD={tmp_path / cwd}"} <= set(lines)
    assert not any(line.startswith("HOME=") for line in lines)
    assert os.path.samefile(runner.value("pwd -P", cwd=cwd), tmp_path / cwd)


def test_input_is_empty_and_a_closed_pipe_ends_a_writer(runner, cwd):
    assert runner.value("cat", cwd=cwd) == ""
    assert runner.value("{ yes || echo $? >&3; } 3>code | head -1; cat code", cwd=cwd) == "y\n141"


def test_a_program_installed_earlier_on_the_tasks_path_is_used_at_once(runner, tmp_path):
    env = {"PATH": f"{tmp_path}/first:{tmp_path}/second"}
    write_script(tmp_path / "second/tool", "#!/bin/sh\necho second")
    assert runner.value("tool", env=env) == "second"
    write_script(tmp_path / "first/tool", "#!/bin/sh\necho first")
    assert runner.value("tool", env=env) == "first"
    assert runner.value("echo builtin", env=env) == "builtin"


def test_the_first_program_on_path_runs_or_fails_as_under_bash(runner, tmp_path):
    env = {"HOME": str(tmp_path), "PATH": f"~/first:{tmp_path}/second"}
    write_script(tmp_path / "second/tool", "#!/bin/sh\necho second")
    write_script(tmp_path / "first/tool", "#!/bin/sh\necho first")
    assert runner.value("tool", env=env) == runner.value("tool; true", env=env) == "first"
    write_script(tmp_path / "first/tool", "echo bare")
    assert runner.value("tool", env=env) == "bare"
    write_script(tmp_path / "first/tool", "#!/no/such/interpreter")
    with pytest.raises(CommandFailed, match=r"#! line of '.*first/tool'"):
        runner.run("tool", env=env)
    write_script(tmp_path / "first/tool", "", 0o644)
    assert runner.value("tool", env=env) == "second"


def test_a_declared_cpu_sets_thread_counts_that_are_not_set(project, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    show = 'echo "${OMP_NUM_THREADS-unset} $MKL_NUM_THREADS" > "$0"'
    project.tasks({"declared": {"run": show, "resources": {"cpu": 3}}, "plain": {"run": show}})
    project.run("-j4", env={"MKL_NUM_THREADS": "7"})
    assert (project.read("declared"), project.read("plain")) == ("3 7\n", "unset 7\n")


def test_a_script_without_an_interpreter_line_runs(runner, cwd, tmp_path):
    write_script(tmp_path / cwd / "bare", "echo $1")
    assert runner.value("./bare word", cwd=cwd) == "word"


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        ("sh", 'echo "$1"'),
        ("bash -eu", 'echo "$1"'),
        ("/usr/bin/env bash -c", 'echo "$1"'),
        ("python3", "import sys; print(sys.argv[1])"),
        ("python3 -u -c", "import sys; print(sys.argv[1])"),
        ("perl", "print $ARGV[0]"),
        ("perl -w", "print $ARGV[0]"),
        ("node", "console.log(process.argv[1])"),
        ("ruby", "print ARGV[0]"),
        ("lua", "print(arg[1])"),
        ("php", "echo $argv[1];"),
    ],
)
def test_other_shells(runner, shell, script):
    if not shutil.which(shell.split()[0]):
        pytest.skip(f"{shell} is not installed")
    for argument in ("a b", "-v", "--version"):
        assert runner.value(script, shell=shell, args=[argument]) == argument


@pytest.mark.parametrize(
    ("script", "message", "code"),
    [
        ("exit 3", "exited with code 3", 3),
        ("kill -TERM $$", "was killed by SIGTERM", 143),
        ("no-such-program", "program 'no-such-program' was not found on PATH", 127),
        ("./absent", "program './absent' was not found", 127),
        ("./plain", "'./plain' is not executable", 126),
        ("./crlf", "#! line of './crlf'", 127),
        ("/usr", "is a folder", 126),
    ],
)
def test_failures_are_plain(runner, cwd, tmp_path, script, message, code):
    write_script(tmp_path / cwd / "plain", "true", 0o644)
    write_script(tmp_path / cwd / "crlf", "#!/bin/sh\r\ntrue\r\n")
    with pytest.raises(CommandFailed, match=message) as caught:
        runner.run(script, cwd=cwd)
    assert caught.value.code == code


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cwd": "nowhere"}, "cwd '.*nowhere' does not exist"),
        ({"env": {"BIG": "x" * 4_000_000}}, "variable 'BIG' is too large.*file"),
        ({"env": {"RAW": "a\0b"}}, "variable 'RAW' holds a NUL byte.*file"),
        ({"env": {"HALF": "\ud800"}}, "variable 'HALF' cannot be passed"),
        ({"shell": "no-such-shell"}, "'no-such-shell' was not found"),
        ({"shell": "sh '"}, "cannot read the shell"),
    ],
)
def test_what_cannot_start_says_why(runner, fields, message):
    with pytest.raises(TaskError, match=message):
        runner.run("true", **fields)
