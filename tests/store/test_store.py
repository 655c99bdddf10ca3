"""History, and a state folder in every kind of trouble."""

import os
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest

from longpole.files.digests import stat_of
from longpole.planning.costs import Timing
from longpole.store.database import FORMAT_VERSION
from longpole.store.facts import Attempted
from longpole.store.folder import network_type_in
from longpole.store.spool import Spool, unframed
from longpole.store.state import Store
from longpole.views.terminal.history_text import render_history
from tests.conftest import COMMAND, Ran

COPY = {"run": "cp in out", "inputs": ["in"], "outputs": ["out"]}


@pytest.fixture
def built(project):
    project.write("in", "text")
    project.tasks({"t": COPY})
    assert project.run().code == 0
    return project


def on_disk(folder):
    paths = [folder, *folder.rglob("*")]
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


def test_history_follows_a_slower_task_and_starts_again_after_an_edit(tmp_path):
    with Store(tmp_path / "state", "p") as store:

        def median_after(version, *durations):
            for seconds in durations:
                store.database.write(
                    store.history.adding([Attempted(0, 0, "t", version.encode(), 0, seconds, "succeeded")])
                )
            return store.history.timings()["t"].median

        store.database.write(store.history.importing({"t": 50}))
        assert store.history.timings()["t"] == Timing(50)
        assert median_after("v1", 1) == 1
        assert median_after("v1", *[1] * 30, 9, 9) == 1
        assert median_after("v1", 9) == 9 and store.history.timings()["t"].spread > 1
        assert store.history.timings()["t"].version == b"v1"
        assert median_after("v2", 3) == 3
    with Store(tmp_path / "state", "another") as store:
        assert store.history.timings() == {}


def test_failures_stay_out_of_history_and_the_record_is_whole(project):
    bad = {"needs": ["good"], "run": "exit 3", "retries": 1, "retry_delay": 0, "cost": 7}
    project.tasks({"good": {"run": "true"}, "bad": bad, "never": {"needs": ["bad"], "run": "true"}})
    project.run("-j", "3")
    with Store(project / ".longpole", "longpole.yaml", read_only=True) as store:
        assert list(store.history.timings()) == ["good"] and store.history.overhead().startup > 0
        record = store.last_run()
    good, bad, never = record.tasks
    assert (record.status, record.jobs) == ("failed", 3)
    assert (bad.state, len(bad.attempts), bad.estimate, bad.waits_for) == ("failed", 2, 7, ["good"])
    times = [time for attempt in (*good.attempts, *bad.attempts) for time in (attempt.start, attempt.end)]
    assert times == sorted(times) and times[-1] <= record.duration
    assert (never.state, never.attempts, never.reason) == ("skipped", [], "'bad' did not succeed")


def test_looking_changes_nothing_even_after_a_crash(built):
    built.tasks({"t": COPY, "hang": {"needs": ["t"], "run": "echo up > up; sleep 60"}})
    for crashed in (False, True):
        if crashed:
            runner = built.start()
            built.wait_for("up")
            runner.kill()
            runner.wait()
        before = on_disk(built / ".longpole")
        for words in (["plan"], ["report"], ["cache"], ["why", "t"]):
            done = built.cli(*words)
            assert (done.returncode, done.stderr) == (0, "")
        assert "up to date" in done.stdout and on_disk(built / ".longpole") == before


@pytest.mark.parametrize("keep", [0, 2048])
def test_a_damaged_database_is_set_aside(built, keep):
    database = built / ".longpole/state.db"
    damaged = database.read_bytes()[:keep] + b"not a database" * 5000
    database.write_bytes(damaged)
    assert built.cli("plan").returncode == 0 and database.read_bytes() == damaged
    run = built.run()
    assert (run.code, run.started) == (0, ["t"]) and run.stderr.count("is damaged") == 1
    assert (
        min(database.parent.glob("state.db.damaged-*")).read_bytes() == damaged
    )  # Its log may lie beside it.
    assert built.run().started == []


def test_a_garbled_schema_is_damage(built):
    database = built / ".longpole/state.db"
    database.write_bytes(database.read_bytes().replace(b"CREATE TABLE uses", b"CREATE \xb9ABLE uses"))
    assert built.cli("plan").returncode == 0
    run = built.run()
    assert (run.code, run.started) == (0, ["t"]) and run.stderr.count("is damaged") == 1


def test_rows_that_are_garbled_or_mixed_up_are_passed_over(built):
    built.run()
    with closing(sqlite3.connect(built / ".longpole/state.db")) as database, database:
        database.execute("UPDATE notes SET data = (SELECT data FROM notes WHERE topic = 'parsed')")
        database.execute("UPDATE runs SET status = 'fai?ed'")
        database.execute("UPDATE results SET used = 'x', size = NULL")
        database.execute("UPDATE uses SET ids = 7")
    assert "no run to report" in built.cli("report").stderr
    assert [built.cli(*words).returncode for words in (["history"], ["cache", "prune"], ["run"])] == [0, 0, 0]


def test_a_damaged_entry_is_a_miss(built):
    with closing(sqlite3.connect(built / ".longpole/state.db")) as database, database:
        database.execute("UPDATE results SET data = substr(data, 1, 30)")
        database.execute("UPDATE digest_sets SET data = NULL")
    assert built.run().started == ["t"]


def test_a_newer_store_is_left_alone(built):
    with closing(sqlite3.connect(built / ".longpole/state.db")) as database:
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = (built / ".longpole/state.db").read_bytes()
    run = built.run()
    assert (run.code, run.started) == (0, ["t"]) and run.stderr.count("newer Longpole") == 1
    assert (built / ".longpole/state.db").read_bytes() == before


def test_a_state_folder_that_cannot_be_made_stops_only_what_would_lose_a_file(built):
    broken = {"LONGPOLE_DIR": str(built / "in/state")}
    built.write("out", "the only copy")
    run = built.run(env=broken)
    assert (run.code, built.read("out")) == (1, "the only copy") and "cannot move 'out' aside" in str(
        run.events
    )
    (built / "out").unlink()
    run = built.run(env=broken)
    assert (run.code, run.started) == (0, ["t"]) and run.stderr.count("cannot write") == 1


@pytest.mark.skipif(os.getuid() == 0 and not shutil.which("setpriv"), reason="root may write anywhere")
def test_a_read_only_folder_is_still_read(built):
    state = built / ".longpole"
    (state / "state.db").chmod(0o400)
    state.chmod(0o500)
    before = on_disk(state)
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] * (os.getuid() == 0)
    argv = [*as_a_user, *COMMAND, "run", "--json"]
    run = Ran(subprocess.run(argv, cwd=built.root, capture_output=True, text=True))
    state.chmod(0o700)
    assert run.states == {"t": "cached"} and run.stderr.count("cannot write") == 1
    assert on_disk(state) == before


def test_a_disk_that_fills_up_stops_nothing(built):
    """A limit on the size of files makes writes fail as a full disk does."""
    many = {"foreach": {"n": list(range(30))}, "run": 'echo "$n" > "o/$n"', "inputs": [], "outputs": ["o/$n"]}
    built.tasks({"many": many})
    runner = built.start(
        stderr=-1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (80_000, 80_000))
    )
    assert runner.communicate()[1].count(b"cannot write") == 1 and runner.returncode == 0
    shutil.rmtree(built / "o")
    run = built.run()
    assert run.code == 0 and 0 < len(run.started) < 30
    assert [built.read(f"o/{n}") for n in range(30)] == [f"{n}\n" for n in range(30)]


def test_all_is_private_in_a_folder_that_others_can_read(built):
    built.write("state/mine.txt", "")
    for _ in range(2):
        built.write("out", "in the way")
        assert built.run(env={"LONGPOLE_DIR": str(built / "state")}).code == 0
    assert (built / "state/aside").exists()
    assert [path.name for path in (built / "state").iterdir() if path.stat().st_mode & 0o077] == ["mine.txt"]


def test_a_folder_with_other_things_in_it_is_not_hidden_from_git(tmp_path):
    (tmp_path / "mine.txt").touch()
    Store(tmp_path, "p").close()
    Store(tmp_path / "new", "p").close()
    assert "*" not in (tmp_path / ".gitignore").read_text().split()
    assert (tmp_path / "new/.gitignore").read_text() == "*\n"


def test_network_mounts_are_recognised():
    mounts = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n40 22 0:51 / /home rw shared:7 - nfs4 server:/home rw\n"
    assert [network_type_in(mounts, os.makedev(*device)) for device in ((0, 51), (8, 1))] == ["nfs4", None]


def test_a_folder_on_a_network_says_so_and_works(tmp_path, monkeypatch):
    monkeypatch.setattr("longpole.store.database.network_type", lambda folder: "nfs4")
    notices = []
    with Store(tmp_path, "p", notice=notices.append) as store:
        assert (
            store.database.write(store.history.importing({"t": 5}))
            and not (tmp_path / "state.db-wal").exists()
        )
        with Store(tmp_path, "p", read_only=True) as looker:
            assert looker.history.timings()["t"].median == 5
    assert len(notices) == 1 and "network file system (nfs4)" in notices[0]


def test_a_spool_that_was_cut_short_keeps_its_whole_frames(tmp_path):
    spool = Spool(str(tmp_path), str(tmp_path / "spool"))
    for item in ("one", "two", "three"):
        spool.append(item)
    spool.close()
    data = (tmp_path / "spool").read_bytes()
    read = {tuple(unframed(data[:length])) for length in range(len(data) + 1)}
    assert read == {(), ("one",), ("one", "two"), ("one", "two", "three")}


def test_the_digest_of_a_fresh_file_is_not_remembered(tmp_path):
    (tmp_path / "file").write_text("text")
    status = stat_of("file", (tmp_path / "file").stat())
    fresh, old = (status._replace(ctime=status.ctime + shift * 10**10) for shift in (1, -1))
    with Store(tmp_path / "state", "p") as store:
        tree = store.tree(str(tmp_path))
        assert tree.digest(old) == tree.digest(fresh) == sha256(b"text").digest()
        tree.save()
        later = store.tree(str(tmp_path)).digests
        assert (later.known(fresh), later.known(old)) == (None, tree.digest(old))


def test_no_name_steers_a_log_out_of_its_folder(tmp_path):
    names = ["../../escape", "/absolute", "x" * 5000, "a", "A", "\udcff"]
    with Store(tmp_path / "state", "p") as store:
        for number, name in enumerate(names):
            store.logs.append(name, b"%d" % number)
        logs = [Path(store.log(name)) for name in names]
    assert [int(log.read_text()) for log in logs] == list(range(len(names)))
    assert {log.parent for log in logs} == {tmp_path / "state/logs"}


def test_a_few_kills_at_random_moments(project):
    script = Path(__file__).parents[2] / "benchmarks/crashes.py"
    runner = project.spawn([sys.executable, script, "--kills", "4"], stdout=-1)
    assert runner.communicate()[0].endswith(b" 0 faults\n")


def test_history_keeps_the_recent_highest_use_and_leaves_out_time_lost_to_other_tasks(tmp_path):
    with Store(tmp_path, "p") as store:

        def after(seconds, *usage):
            attempt = Attempted(
                0, 0, "f@digest", b"v", 0, seconds, "succeeded", *usage, called=("f@7", "n=1")
            )
            store.database.write(store.history.adding([attempt]))
            timing = store.history.timings()["f@digest"]
            return timing.median, timing.cpu, timing.memory

        assert after(4, 1, 900, 3) == (1, 1, 900)
        assert [after(1, 0.25, 100) for _ in range(5)][-2:] == [(1, 1, 900), (1, 0.25, 100)]
        assert render_history(store.history.rows()).splitlines()[1].split()[:5] == [
            "f@7",
            "[n=1]",
            "1s",
            "250ms",
            "100B",
        ]
