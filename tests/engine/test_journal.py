"""What the journal says of a run, whatever happened to it or to the clock."""

import sys

from longpole.store.state import Store

A_DAY_AHEAD = """
import time
real = time.time
time.time = lambda: real() + 86400
from longpole.cli import main
main()
"""


def last_run(project):
    with Store(project / ".longpole", "longpole.yaml") as store:
        return store.last_run()


def test_one_run_with_the_clock_a_day_ahead_lengthens_no_run(project):
    project.tasks({"t": "true"})
    assert project.spawn([sys.executable, "-c", A_DAY_AHEAD, "run"]).wait() == 0
    ahead = last_run(project)
    assert project.run().code == 0
    latest = last_run(project)
    assert latest.id > ahead.id and ahead.started - latest.started > 86000
    assert 0 < ahead.duration < 60 and 0 < latest.duration < 60


def test_every_attempt_is_recorded_with_its_wait_however_it_ends(project):
    project.tasks(
        {
            "flaky": {"run": "test -e tried || ! touch tried", "retries": 1, "retry_delay": 0.1},
            "slow": {"run": "sleep 60", "timeout": 0.1},
        }
    )
    assert project.run("-j", "2").code == 1
    flaky, slow = (task.attempts for task in last_run(project).tasks)
    assert [attempt.outcome for attempt in (*flaky, *slow)] == ["failed", "succeeded", "failed"]
    assert (flaky[0].error, slow[0].error) == ("exited with code 1", "timed out after 100ms")
    assert flaky[1].delay[0] == "retry" and flaky[0].end + 0.07 < flaky[1].delay[1] <= flaky[1].start
    assert all(attempt.cpu_seconds is not None for attempt in (*flaky, *slow))


def test_a_run_that_failed_is_not_said_to_be_unfinished(project):
    project.tasks({"good": "true", "bad": "false"})
    project.run()
    assert "the last run failed;" in project.run().stderr
    project.tasks({"good": "true", "bad": "echo > up; sleep 60"})
    runner = project.start()
    project.wait_for("up")
    runner.kill()
    runner.wait()
    project.tasks({"good": "true", "bad": "true"})
    assert "the last run did not finish;" in project.run().stderr
