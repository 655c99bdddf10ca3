"""Signals and closed streams at awkward moments."""

import fcntl
import signal
import subprocess
import sys
import termios

import pytest
from conftest import COMMAND


@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_closed_stream_is_one_that_nobody_reads(project, closed):
    project.tasks({"a": {"run": "echo said; echo said >&2; echo ran > out"}})
    for words in ("run", "plan"):
        shell = ["sh", "-c", f'"$@" {words} {closed}', "sh", *COMMAND]
        done = subprocess.run(shell, cwd=project.root, capture_output=True, text=True)
        assert done.returncode == 0 and "Traceback" not in done.stderr
    assert project.read("out") == "ran\n"


@pytest.mark.parametrize("module", ["argparse", "yaml", "longpole.engine.engine"])
def test_ctrl_c_during_start_up_ends_it_quietly(project, module):
    project.tasks({"a": {"run": "true"}})
    done = project.script(
        f"""
        import signal, sys
        def interrupt(event, args):
            if event == "import" and args[0] == {module!r}:
                signal.raise_signal(signal.SIGINT)
        sys.addaudithook(interrupt)
        from longpole.cli import main
        sys.exit(main(["run"]))
        """
    )
    assert (done.returncode, done.stderr) == (130, "")


def waiting_bytes(pipe):
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


@pytest.mark.parametrize(("number", "words"), [(signal.SIGTERM, []), (signal.SIGINT, ["--json"])])
def test_a_signal_ends_a_run_whose_reader_has_stalled(project, number, words):
    project.tasks({"loud": {"run": "yes", "cleanup": "echo done; echo > cleaned"}})
    runner = project.start(*words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert project.soon(lambda: waiting_bytes(runner.stdout) > 60_000, 30)
    runner.send_signal(number)
    assert runner.wait(20) == 128 + number and (project / "cleaned").exists()


ENDLESS_WORK = {
    "input": {"run": "true", "inputs": "huge"},
    "output": {"run": "truncate -s 200G made", "inputs": [], "outputs": "made"},
    "glob": {"run": "true", "foreach": {"f": {"glob": "maze/" + "*/" * 12 + "none"}, "n": {"from": "up"}}},
}


@pytest.mark.parametrize("work", ENDLESS_WORK)
def test_a_signal_ends_hashing_and_walking_and_clean_ups_run(project, work):
    with open(project / "huge", "wb") as file:
        file.truncate(200 << 30)
    (project / "maze").mkdir()
    for number in range(10):
        (project / f"maze/{number}").symlink_to(".")
    up = {"run": "(sleep 0.5; echo > busy) >/dev/null 2>&1 & echo 1", "cleanup": "echo > cleaned"}
    project.tasks({"up": up, "t": {"needs": "up"} | ENDLESS_WORK[work]})
    runner = project.start()
    project.wait_for("busy")
    runner.terminate()
    assert runner.wait(20) == 143 and (project / "cleaned").exists()
