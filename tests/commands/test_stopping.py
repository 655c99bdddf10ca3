import os
import signal
import subprocess
import sys
import threading

import pytest
from commands.harness import Runner, alive, program, soon

from longpole.core.errors import CommandFailed, TaskError
from longpole.executors.command import process_table, trees
from longpole.executors.protocol import Stop

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
SLEEPER = "sh -c 'echo $$ > pid; exec sleep 600'"
STUBBORN = """sh -c 'trap "" TERM INT; echo $$ > pid; exec sleep 600'"""
HIDING_PLACES = [
    pytest.param(f"{SLEEPER}; true", id="child"),
    pytest.param(f"set -m; (env -i {SLEEPER} &); sleep 600", id="orphan-in-another-group"),
    pytest.param(f"setsid env -i {SLEEPER} & wait", id="unmarked-in-another-session", marks=linux_only),
    pytest.param(f"(setsid {SLEEPER} &>/dev/null &); sleep 600", id="daemon", marks=linux_only),
]


@pytest.mark.parametrize("script", HIDING_PLACES)
def test_a_stop_ends_the_whole_tree_and_no_other(runner, script):
    bystander, _ = runner.start("echo $$ > other; sleep 600")
    attempt, ended = runner.start(script)
    pid, other = runner.line("pid"), runner.line("other")
    runner.stop(attempt, Stop.TERMINATE)
    assert isinstance(ended.exception(20), CommandFailed)
    assert not alive(pid) and not runner.executions[attempt].left_processes
    assert alive(other) and not bystander.stopping


def test_a_stop_works_from_ps_where_there_is_no_proc(runner, monkeypatch):
    monkeypatch.setattr(process_table, "HAS_PROC", False)
    attempt, ended = runner.start(f"set -m; {SLEEPER} & wait")
    pid = runner.line("pid")
    runner.stop(attempt, Stop.TERMINATE)
    assert ended.exception(20) and not alive(pid)


def test_a_stopped_command_is_not_over_until_its_last_process_is(runner):
    attempt, ended = runner.start(f"echo $$ > leader; {STUBBORN} & wait")
    pid, leader = runner.line("pid"), runner.line("leader")
    runner.stop(attempt, Stop.TERMINATE)
    assert soon(lambda: not alive(leader))
    assert alive(pid) and not ended.done()
    runner.stop(attempt, Stop.KILL)
    assert ended.exception(20) and not alive(pid)


COUNTER = """
import signal, time
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
open("up", "w").write("up\\n")
signal.pause()
time.sleep(0.3)
"""


def test_an_interrupt_is_delivered_once_and_last_words_are_shown(runner):
    attempt, ended = runner.start(COUNTER, shell=sys.executable)
    runner.line("up")
    runner.stop(attempt, Stop.INTERRUPT)
    assert soon(lambda: runner.shown)
    runner.stop(attempt, Stop.INTERRUPT)
    assert ended.result(20) == "" and runner.shown == b"interrupted\n"


def test_the_tasks_of_a_nested_run_are_left_for_it_to_interrupt(runner):
    inner = f"""
        import signal
        from longpole.executors.protocol import Stop
        attempt, ended = runner.start({COUNTER!r}, shell=sys.executable)
        signal.signal(signal.SIGINT, lambda *_: (time.sleep(0.1), runner.stop(attempt, Stop.INTERRUPT)))
        ended.result()
        print(runner.shown.decode(), end="")
        runner.close()
    """
    attempt, ended = runner.start(program(inner)[2], shell=sys.executable)
    runner.line("up")
    runner.stop(attempt, Stop.INTERRUPT)
    assert ended.result(20) == "" and runner.shown == b"interrupted\n"


def test_a_suspended_process_still_gets_to_handle_the_signal(runner):
    attempt, ended = runner.start("trap 'echo bye; exit' TERM; echo $$ > pid; while :; do sleep 0.01; done")
    os.kill(int(runner.line("pid")), signal.SIGSTOP)
    runner.stop(attempt, Stop.TERMINATE)
    ended.exception(20)
    assert b"bye\n" in runner.shown


def test_a_stop_before_the_start_runs_nothing(runner):
    attempt = runner.attempt("touch ran")
    runner.stop(attempt, Stop.TERMINATE)
    with pytest.raises(TaskError):
        runner.finish(attempt)
    assert not os.path.exists("ran")


@pytest.mark.parametrize(
    "script",
    [
        f"{SLEEPER} &",
        f"{SLEEPER} &>/dev/null &",
        pytest.param(f"setsid {SLEEPER} &>/dev/null &", marks=linux_only),
    ],
)
def test_what_is_left_in_the_background_lives_until_the_run_ends(runner, script):
    attempt, ended = runner.start(script + " until test -s pid; do sleep 0.01; done")
    ended.result(20)
    pid = runner.line("pid")
    runner.stop(attempt, Stop.KILL)  # Too late to count.
    runner.run("true")
    assert runner.executions[attempt].left_processes and alive(pid)
    runner.close(hurried=False)
    assert not alive(pid)


def test_a_leftover_that_ignores_the_signal_is_killed_after_the_grace_period(runner, monkeypatch):
    monkeypatch.setattr(trees, "GRACE_SECONDS", 0.1)
    runner.run(f"{STUBBORN} &")
    pid = runner.line("pid")
    runner.close(hurried=False)
    assert not alive(pid)


@pytest.mark.parametrize("code", [0, 1])
def test_leftovers_are_gone_before_a_retry(runner, code):
    _, ended = runner.start(f"{SLEEPER} & until test -s pid; do sleep 0.01; done; exit {code}", retries=1)
    ended.exception(20)
    retry = runner.attempt("ps -o stat= -p $(cat pid) || true", retries=1, captured=True)
    retry.number = 2
    assert runner.finish(retry).strip()[:1] in ("", "Z")


@pytest.mark.parametrize("script", [*HIDING_PLACES, pytest.param(f"exec env -i {STUBBORN}", id="unmarked")])
def test_no_task_outlives_a_killed_runner(runner, script):
    with subprocess.Popen(program(f"runner.run({script!r})"), start_new_session=True) as killed:
        pid = runner.line("pid")
        os.killpg(killed.pid, signal.SIGKILL)
    assert soon(lambda: not alive(pid))


def test_a_fork_of_the_runner_does_not_keep_the_guardian_waiting(runner):
    source = f"""
        runner.run({SLEEPER + " &"!r})
        runner.line("pid")
        if os.fork():
            os.kill(os.getpid(), 9)
        sys.stdin.read()
    """
    with subprocess.Popen(program(source), stdin=subprocess.PIPE):
        pid = runner.line("pid")
        assert soon(lambda: not alive(pid))


def test_no_task_of_a_nested_run_outlives_a_killed_outer_runner(runner):
    inner = program(f"runner.run({'exec env -i ' + SLEEPER!r})")[2]
    with subprocess.Popen(program(f"runner.run({inner!r}, shell=sys.executable)")) as killed:
        pid = runner.line("pid")
        killed.kill()
    assert soon(lambda: not alive(pid))


@linux_only
def test_runs_leave_no_thread_descriptor_or_child(tmp_path):
    def held():
        with open(f"/proc/self/task/{os.getpid()}/children") as children:
            return threading.active_count(), len(os.listdir("/proc/self/fd")), children.read()

    before = held()
    for _ in range(10):
        runner = Runner(tmp_path)
        runner.value("sleep 600 &")
        with pytest.raises(CommandFailed):
            runner.value("no-such-program")
        runner.close()
    assert held() == before


@pytest.mark.parametrize(
    ("commands", "hard_limit", "at_once"), [(100, 124, 100), (100, 40, 10), (100, 400, 100)]
)
def test_commands_share_few_descriptors(runner, commands, hard_limit, at_once):
    source = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, {hard_limit}))
        runner = Runner(os.getcwd())
        os.mkfifo("gate")
        gate = os.open("gate", os.O_RDWR)
        started = [runner.start("echo up; read -rn1 < gate", shell="bash") for _ in range({commands})]
        assert soon(lambda: len(runner.chunks) >= {at_once}, 60)
        os.write(gate, b"x" * {commands})
        for _, ended in started:
            ended.result()
        runner.close()
    """
    assert subprocess.run(program(source)).returncode == 0
