"""What the supervisor sees, and that a command does the same whether or not it is watched."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from commands.harness import alive, program, soon

from longpole.executors.command.observation import syscalls
from longpole.executors.command.observation.calls import HANDLERS
from longpole.executors.protocol import Stop
from longpole.model.spec import Files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has observation")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="changes user")
PYTHON = f"{sys.executable} -S"


def observed(runner, script, outputs=(), **fields):
    attempt = runner.attempt(script, files=Files([], outputs), **fields)
    attempt.observed = True
    return attempt


def watch(runner, script, **fields):
    return runner.executor.run(observed(runner, script, captured=True, **fields))


def here(paths):
    return {os.path.relpath(path) for path in paths if path.startswith(os.getcwd() + "/")}


def compiled(source, *options):
    Path("app.c").write_text(source)
    if subprocess.run(["cc", "app.c", "-o", "app", *options], capture_output=True).returncode:
        pytest.skip(f"cannot compile with {options}")


def supervisors(runner):
    return [tracer.pid for tracer in runner.executor._observing._observer._tracers]


def test_each_kind_of_access_is_told_apart(runner):
    for name in ("read", "examined", "appended", "truncated", "removed", "moved", "folder/x"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("1")
    Path("tool").write_text("#!/bin/sh\n")
    Path("tool").chmod(0o755)
    execution = watch(
        runner,
        "cat read; test -e examined; cat absent 2>/dev/null || true; echo >> appended; echo > truncated;"
        "rm removed; mv moved there; echo folder/*; ./tool; echo > scratch; cat scratch truncated",
    )
    seen = execution.accesses
    assert execution.error is None and seen.unseen is None and not seen.connected
    assert here(seen.read) == {"read", "absent", "moved", "tool"}
    assert "examined" in here(seen.examined)
    assert here(seen.executed) == {"tool"} and "/bin/sh" in seen.executed
    assert here(seen.listed) == {"folder"} and seen.names[os.path.abspath("folder")] == ["x"]
    assert here(seen.replaced) == {"truncated", "there", "scratch"}
    assert here(seen.created) == {"there", "scratch"}
    assert here(seen.edited) == {"appended"}
    assert here(seen.removed) == {"removed", "moved"}


def test_paths_are_followed_through_folders_links_and_odd_names(runner):
    odd = os.fsdecode(b"caf\xe9 \n") + "x" * 200
    Path(f"deep/{odd}/{odd}").mkdir(parents=True)
    for name in (f"deep/{odd}/{odd}/long", "deep/up", "target", "by_descriptor"):
        Path(name).write_text("")
    Path("link").symlink_to(f"deep/{odd}")
    by_descriptor = "import os; os.open('by_descriptor', os.O_RDONLY, dir_fd=os.open('.', os.O_RDONLY))"
    seen = watch(
        runner,
        f"cat link/../up; (cd deep; cat ./*/*/long); ln -s target own; cat own; rm own;"
        f'{PYTHON} -c "{by_descriptor}"',
    ).accesses
    assert here(seen.read) == {"deep/up", f"deep/{odd}/{odd}/long", "target", "by_descriptor"}


def test_a_link_that_only_realpath_reads_is_seen_except_in_a_plain_compilation(runner):
    Path("link").symlink_to("app.c")
    compiled('#include <stdlib.h>\nint main(void) { return !realpath("link", 0); }')
    assert "link" in here(watch(runner, "cc -c app.c && ./app").accesses.examined)
    assert len(supervisors(runner)) == 1
    seen = watch(runner, "mkdir -p o && cc -c app.c -o o/app.o").accesses
    assert len(supervisors(runner)) == 2 and "/usr/include/stdlib.h" in seen.read


def test_an_edited_file_is_noted_once_it_is_closed(runner):
    for name in "abc":
        Path(name).write_text("1")
    script = "sed -i s/1/22/ a; echo 333 >> b; exec 3>>c; for i in 1 2 3; do sleep 0.02; echo >&3; done"
    left = watch(runner, script).accesses.left
    assert {os.path.relpath(path): size for path, (_, size, _) in left.items()} == {"a": 2, "b": 5}


def test_what_is_in_a_renamed_folder_stays_its_own(runner):
    seen = watch(runner, "mkdir draft; echo > draft/a; mv draft final; cat final/a").accesses
    assert not here(seen.read) and "final/a" in here(seen.created)


def test_a_static_program_and_its_threads_are_seen(runner):
    compiled(
        """#include <pthread.h>
        #include <stdio.h>
        #include <unistd.h>
        void *work(void *name) { fopen(name, "r"); execl("/bin/cat", "cat", "app.c", NULL); return 0; }
        int main(void) { pthread_t t; pthread_create(&t, 0, work, "by_thread"); pause(); }""",
        "-static",
        "-pthread",
    )
    execution = watch(runner, "./app")
    assert execution.value.startswith("#include") and here(execution.accesses.read) == {"by_thread", "app.c"}


def test_commands_that_run_at_once_are_kept_apart(runner, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(3))
    os.mkfifo("go")
    script = "exec 3<>go; : > here{0}; read <&3; (test -e f{0} || true) & wait"
    attempts = [observed(runner, script.format(number)) for number in range(24)]
    futures = [runner._threads.submit(runner.finish, attempt) for attempt in attempts]
    assert soon(lambda: len(list(Path().glob("here*"))) == 24, 60)
    Path("go").write_text("\n" * 24)
    for number, (attempt, future) in enumerate(zip(attempts, futures, strict=True)):
        future.result()
        assert here(runner.executions[attempt].accesses.examined) == {f"f{number}"}
    assert len(supervisors(runner)) == 3


def test_parallel_make_and_background_children_are_seen(runner):
    names = [f"n{number}" for number in range(30)]
    for name in names:
        Path(f"{name}.in").write_text(name)
    Path("Makefile").write_text(f"all: {' '.join(names)}\nn%:\n\t@cat $@.in > $@ & wait\n")
    execution = watch(runner, "make -r -j8")
    assert execution.error is None and [Path(name).read_text() for name in names] == names
    assert here(execution.accesses.read) == {"Makefile", *(f"{name}.in" for name in names)}


def test_what_is_left_in_the_background_still_works_and_ends_with_the_run(runner):
    execution = watch(
        runner, "(until test -e go; do sleep 0.02; done; echo $BASHPID > pid; sleep 60) >/dev/null &"
    )
    Path("go").touch()
    pid, (supervisor,) = runner.line("pid"), supervisors(runner)
    assert execution.left_processes and alive(pid)
    runner.close()
    assert not alive(pid) and not alive(supervisor)


def test_a_storm_of_signals_fails_no_call(runner):
    Path("there").touch()
    script = """trap 'n=$((n + 1))' USR1
        (while kill -USR1 $$; do :; done) 2>/dev/null &
        i=0; missed=0
        while [ $i -lt 1500 ] || [ "${n:-0}" -lt 20 ]; do
            [ -f there ] || missed=$((missed + 1)); i=$((i + 1))
        done
        trap '' USR1; kill $!; echo $missed"""
    assert watch(runner, script, shell="sh").value == "0"


@pytest.mark.parametrize("name", ["SIGSEGV", "SIGTRAP", "SIGKILL"])
def test_a_signal_kills_as_it_would(runner, name):
    assert str(watch(runner, f"ulimit -c 0; kill -{name} $$").error) == f"was killed by {name}"


def test_job_control_stops_and_continues_a_command(runner):
    attempt = observed(runner, "echo $$ > pid; kill -STOP $$; echo on > went; until test -e go; do :; done")
    future = runner._threads.submit(runner.finish, attempt)
    pid = int(runner.line("pid"))
    assert not soon(Path("went").exists, 0.3)
    assert soon(lambda: os.kill(pid, signal.SIGCONT) or Path("went").exists())
    Path("go").touch()
    future.result()


def test_a_stopped_attempt_gets_its_signal(runner):
    attempt = observed(runner, "trap 'echo caught > trap; exit 3' TERM; echo > ready; sleep 60 & wait")
    future = runner._threads.submit(runner.executor.run, attempt)
    runner.line("ready")
    runner.stop(attempt, Stop.TERMINATE)
    assert future.result().error.code == 3 and runner.line("trap") == "caught"


def test_a_program_that_cannot_start_is_reported_as_usual(runner):
    assert "was not found on PATH" in str(watch(runner, "no-such-program").error)
    Path("plain").write_text("echo no first line\n")
    Path("plain").chmod(0o755)
    execution = watch(runner, "./plain")
    assert execution.value == "no first line" and "plain" in here(execution.accesses.read)


TRACES_ITS_CHILD = """#include <stdio.h>
    #include <sys/ptrace.h>
    #include <sys/wait.h>
    #include <unistd.h>
    int main(void) {
        int status;
        if (!fork()) _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) != 0);
        wait(&status);
        return status != 0;
    }"""


def test_a_debugger_starts_again_from_clean_outputs(runner):
    compiled(TRACES_ITS_CHILD)
    execution = watch(
        runner, "mkdir out; echo once >> out/a; t=$(mktemp); ./app; rm $t; echo done", outputs=["out"]
    )
    assert execution.value == "done" and Path("out/a").read_text() == "once\n"
    assert execution.accesses.unobservable and "'app' needs ptrace" in runner.notices[0]


def test_it_does_not_start_again_after_a_lasting_effect(runner):
    compiled(TRACES_ITS_CHILD)
    execution = watch(runner, "echo sent >> log; ./app; echo more >> log")
    assert "changed 'log'" in str(execution.error) and execution.accesses.unobservable
    assert Path("log").read_text() == "sent\n"
    with socket.create_server(("127.0.0.1", 0)) as server:
        execution = watch(runner, f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}; ./app")
    assert "opened a connection" in str(execution.error)


def test_a_leak_is_still_found_and_the_program_runs_once(runner):
    source = """#include <stdio.h>
        #include <stdlib.h>
        int main(void) {
            FILE *log = fopen("log", "a"); fputs("ran", log); fclose(log);
            for (int i = 0; i < 9; i++) malloc(9);
        }"""
    compiled(source, "-fsanitize=address")
    execution = watch(runner, "./app")
    assert execution.error and b"detected memory leaks" in runner.shown and Path("log").read_text() == "ran"
    execution = watch(runner, "./app", env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert execution.error is None and execution.accesses.unseen is None


@as_root
def test_a_setuid_program_gets_its_user(runner):
    shutil.copy(shutil.which("id"), "id")
    os.chown("id", 65534, 0)
    os.chmod("id", 0o4755)
    execution = watch(runner, "./id -u")
    assert execution.value == subprocess.check_output(["./id", "-u"], text=True).strip()
    assert execution.accesses.unobservable == (execution.value == "65534")


def test_io_uring_is_not_passed_off_as_seen(runner):
    script = "import ctypes; ctypes.CDLL(None).syscall(425, 8, ctypes.create_string_buffer(120))"
    execution = watch(runner, script, shell=f"{PYTHON} -c")
    assert execution.error is None and "io_uring" in execution.accesses.unseen


def test_a_killed_supervisor_takes_its_commands_along_and_is_replaced(runner):
    attempt = observed(runner, "echo $$ > pid; until test -e never; do sleep 0.02; done; touch wrongly")
    future = runner._threads.submit(runner.executor.run, attempt)
    runner.line("pid")
    os.kill(supervisors(runner)[0], signal.SIGKILL)
    assert "the process that observed it was killed" in str(future.result().error)
    assert here(watch(runner, "cat pid").accesses.read) == {"pid"} and not Path("wrongly").exists()


OBSERVES_CAT = """
    attempt = runner.attempt("cat /etc/passwd", captured=True)
    attempt.observed = True
    execution = runner.executor.run(attempt)
    print(execution.value[:4], "/etc/passwd" in execution.accesses.read, execution.accesses.unseen)
    runner.close()
"""


def test_a_run_inside_an_observed_one_shares_its_supervisor(runner):
    execution = watch(runner, '"$@"', args=program(OBSERVES_CAT))
    assert execution.value == "root True None"
    assert execution.accesses.unseen is None and "/etc/passwd" in execution.accesses.read


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_under_another_tracer_commands_run_unobserved(runner):
    printed = subprocess.check_output(["strace", "-f", "-o", os.devnull, *program(OBSERVES_CAT)], text=True)
    assert printed == "root False Longpole itself is being traced\n"


def test_children_whose_parents_are_killed_as_they_fork_do_not_hang(runner):
    script = "for i in $(seq 40); do (while :; do (:) & done) & sleep 0.003; kill -9 $!; done 2>&1 | cat"
    assert watch(runner, script).error is None


@as_root
def test_it_needs_no_privileges(runner):
    # Root with no capabilities is as any user to ptrace and seccomp, and can still read this checkout.
    without = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    assert subprocess.check_output([*without, *program(OBSERVES_CAT)], text=True) == "root True None\n"


def test_a_killed_runner_leaves_no_supervisor(runner):
    source = """
        attempt = runner.attempt("echo $$ $(awk '/TracerPid/ {print $2}' /proc/$$/status) > pids; sleep 60")
        attempt.observed = True
        runner.finish(attempt)
    """
    with subprocess.Popen(program(source)) as process:
        pids = runner.line("pids").split()
        process.kill()
    assert "0" not in pids and soon(lambda: not any(map(alive, pids)))


@pytest.mark.parametrize("machine", syscalls.ARCHITECTURES)
def test_call_numbers_are_those_of_the_kernels_headers(machine):
    # arm64 uses the generic table, which is installed on every architecture.
    wanted = "#define __ARCH_WANT_RENAMEAT\n#define __ARCH_WANT_NEW_STAT\n#include <asm-generic/unistd.h>\n"
    if machine == "x86_64" != os.uname().machine:
        pytest.skip("its table is not installed")
    source = wanted if machine == "aarch64" else "#include <asm/unistd.h>\n"
    source += "".join(f"call {name} __NR_{name}\n" for name in [*syscalls.NUMBERS, "seccomp"])
    expanded = subprocess.check_output(["cc", "-E", "-P", "-"], input=source, text=True)
    architecture = syscalls.ARCHITECTURES[machine]
    assert {name: int(number) for name, number in re.findall(r"call (\w+) +(\d+)", expanded)} == {
        **syscalls.numbers(architecture),
        "seccomp": architecture.seccomp,
    }
    assert HANDLERS.keys() == syscalls.NUMBERS.keys()


FORKS_BEHIND_A_STOPPED_SUPERVISOR = """
import os, signal, subprocess, sys
code = "from longpole.executors.command.observation.supervisor import main; main()"
supervisor = subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1, bufsize=0)
supervisor.stdin.write(b"%d" % os.getpid())
assert supervisor.stdout.read(4) == bytes(4)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # A signal would wait for the supervisor.
supervisor.send_signal(signal.SIGSTOP)
os.waitpid(supervisor.pid, os.WUNTRACED)
print(supervisor.pid, flush=True)
os.fork()
"""


@as_root  # Otherwise the system may not let a child trace its parent unasked.
def test_a_runner_that_is_killed_as_it_starts_a_command_leaves_nothing_stopped(project):
    runner = project.spawn([sys.executable, "-c", FORKS_BEHIND_A_STOPPED_SUPERVISOR], stdout=subprocess.PIPE)
    supervisor = int(runner.stdout.readline())
    try:
        children = ["ps", "-o", "stat=", "--ppid", str(runner.pid)]
        assert project.soon(lambda: "t" in subprocess.check_output(children, text=True))
        runner.kill()
        assert project.soon(lambda: not project.alive(runner.pid))
    finally:
        os.kill(supervisor, signal.SIGCONT)
    runner.communicate(timeout=10)  # A child that was left stopped would hold the pipe open.
