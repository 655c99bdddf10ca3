import hashlib
import json
import os
import shutil
import socket
import stat
import subprocess
import time
import zlib
from pathlib import Path

import pytest

from longpole.cache.remote.entries import RemoteEntry
from longpole.files.packing import pack, unpack
from longpole.store.ownership import Item
from longpole.store.remote.sealing import Sealer

BUILD = "echo building; mkdir -p dist/empty; cat config > dist/small; seq 30000 > dist/large"
TASKS = {
    "build": {
        "run": f"{BUILD}; ln -s small dist/link; chmod +x dist/small",
        "inputs": [],
        "outputs": ["dist"],
    },
    "size": {"run": "wc -l < dist/large", "inputs": ["dist"], "needs": ["build"]},
    "report": {
        "run": 'echo "$N" > report',
        "env": {"N": {"from": "size"}},
        "inputs": [],
        "outputs": ["report"],
    },
}
ALL = [*TASKS]
KEY = {"LONGPOLE_REMOTE_KEY": "k" * 32}
SECRET = "hunter2-hunter2"


@pytest.fixture
def checkout(clone):
    return lambda config="1": clone(TASKS, {"config": config})


def assert_built(project, config="1"):
    assert (project.read("dist/link"), project.read("report").strip()) == (config, "30000")
    assert project.read("dist/large").split() == [str(n) for n in range(1, 30001)]
    assert (project / "dist/empty").is_dir() and os.access(project / "dist/small", os.X_OK)


def notices(run):
    return [line for line in run.stderr.splitlines() if "the remote cache" in line]


def test_a_fresh_clone_gets_outputs_values_logs_and_history(remote, checkout):
    assert checkout().run(env=remote.read).started == ALL and not remote.files()
    assert checkout().run(env=remote.write).started == ALL
    fresh = checkout()
    assert "remote cache" in fresh.cli("why", "report", env=remote.read).stdout
    assert not (fresh / ".longpole").exists()
    done = fresh.cli("run", env=remote.read)
    assert "3 cached" in done.stderr and "saved" in done.stderr
    assert_built(fresh)
    assert fresh.cli("logs", "build").stdout == "building\n"
    assert fresh.run().started == []
    assert json.loads(checkout("2").cli("plan", "--json", env=remote.read).stdout)["guesses"] == []


def test_results_that_differ_in_an_observed_file_lie_side_by_side(folder, checkout):
    for config in "12":
        checkout(config).run(env=folder.write)
    for config in "12":
        fresh = checkout(config)
        assert fresh.run(env=folder.read).started == []
        assert_built(fresh, config)
    why = checkout("3").cli("why", "build", env=folder.read).stdout
    assert "the remote cache has a result, but file 'config' changed" in why


def test_a_writer_sends_what_it_already_had_and_heals_damage(remote, checkout):
    writer = checkout()
    writer.run()
    assert writer.run(env=remote.write).started == []
    (blob,) = remote.files("blobs")
    blob.write_bytes(blob.read_bytes()[::-1])
    run = (fresh := checkout()).run(env=remote.write)
    assert run.started == ["build"] and len(notices(run)) == 1
    assert_built(fresh)
    assert checkout().run(env=remote.read).started == []


def test_damaged_entries_cost_one_notice(remote, checkout):
    checkout().run(env=remote.write)
    for file in remote.files():
        file.write_bytes(file.read_bytes()[:-9])
    run = (fresh := checkout()).run(env=remote.read)
    assert run.started == ALL and len(notices(run)) == 1
    assert_built(fresh)


@pytest.mark.parametrize("fault", ["down", "silent", "refusing", "no bucket", "bad scheme", "no folder"])
def test_a_remote_that_cannot_be_used_costs_one_notice_and_a_few_seconds(bucket, checkout, fault, tmp_path):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if fault == "silent":
            server.listen(64)
        elsewhere = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.getsockname()[1]}"}
        change = {
            "refusing": {"AWS_SECRET_ACCESS_KEY": "another-secret"},
            "no bucket": {"LONGPOLE_REMOTE": "s3://missing"},
            "bad scheme": {"LONGPOLE_REMOTE": "ftp://127.0.0.1/cache"},
            "no folder": {"LONGPOLE_REMOTE": os.devnull},
        }.get(fault, elsewhere)
        began = time.monotonic()
        run = (fresh := checkout()).run(env=bucket.write | change)
    assert run.code == 0 and len(notices(run)) == 1 and time.monotonic() - began < 25
    assert_built(fresh)


def test_two_writers_at_once(remote, checkout):
    writers = [checkout(config).start(env=os.environ | remote.write) for config in "1122"]
    assert [writer.wait(60) for writer in writers] == [0] * 4
    runs = []
    for config in "12":
        runs.append((fresh := checkout(config)).run(env=remote.read))
        assert_built(fresh, config)
    if "AWS_REGION" not in remote.read:  # Unlike S3 itself, this server lets two writes of one object mix.
        assert not any(map(notices, runs)) and not all("build" in run.started for run in runs)


def test_a_writer_that_is_killed_while_it_uploads_leaves_no_bad_entry(remote, clone):
    tasks = {"t": {"run": "head -c 60000000 /dev/zero > out", "inputs": [], "outputs": ["out"]}}
    writer = clone(tasks)
    process = writer.start(env=os.environ | remote.write)
    blob = writer / f".longpole/blobs/{hashlib.sha256(bytes(60_000_000)).hexdigest()}"
    assert writer.soon(blob.exists, 60)
    writer.soon(remote.files, 0.2)
    process.kill()
    run = (fresh := clone(tasks)).run(env=remote.read)
    assert run.code == 0 and "damaged" not in run.stderr and (fresh / "out").read_bytes() == bytes(60_000_000)


def test_with_a_key_only_entries_signed_with_it_count(folder, checkout):
    checkout().run(env=folder.write)
    strict = checkout()
    assert "not signed" in strict.cli("why", "build", env=folder.read | KEY).stdout
    assert strict.run(env=folder.write | KEY).started == ALL
    assert checkout().run(env=folder.read | KEY).started == []
    assert checkout().run(env=folder.read | {"LONGPOLE_REMOTE_KEY": "x" * 32}).started == ALL


def test_a_pickle_is_loaded_only_with_the_key(folder, clone):
    source = """
        import longpole
        @longpole.task(cache=True)
        def number(): return 1
        @longpole.task(cache=True)
        def pickled(): return {1}
        print(*longpole.run(number(), pickled(), store="state").states.values())
    """
    shown = [
        clone({}).script(source, env=env).stdout
        for env in (folder.write | KEY, folder.read, folder.read | KEY)
    ]
    assert shown == ["succeeded succeeded\n", "cached succeeded\n", "cached cached\n"]


def opened(folder):
    """Each object of results, with its name and the fields of its entries."""
    for file in folder.files("results"):
        entries = [RemoteEntry(*unpack(zlib.decompress(sealed[64:]))) for sealed in unpack(file.read_bytes())]
        yield file, str(file.relative_to(folder.folder / "longpole-2")), entries


@pytest.mark.parametrize(
    "items",
    [
        [("../escaped", stat.S_IFREG)],
        [("dist/../escaped", stat.S_IFREG)],
        [("escaped", stat.S_IFREG)],
        [("{outside}/escaped", stat.S_IFREG)],
        [("dist/up", stat.S_IFLNK, "../.."), ("dist/up/escaped", stat.S_IFREG)],
        [("dist/escaped", stat.S_IFLNK, "{outside}")],
        [("dist/here", stat.S_IFLNK, "."), ("dist/escaped", stat.S_IFLNK, "here/..")],
        [("dist/escaped", stat.S_IFCHR)],
    ],
)
def test_an_entry_cannot_reach_outside_its_outputs(folder, checkout, items, tmp_path):
    checkout().run("build", env=folder.write)
    ((file, name, (entry,)),) = opened(folder)
    added = [
        Item(
            path.format(outside=tmp_path),
            kind | 0o644,
            0,
            target[0].format(outside=tmp_path).encode() if target else hashlib.sha256().digest(),
        )
        for path, kind, *target in items
    ]
    file.write_bytes(pack([Sealer(b"").seal(name, entry._replace(outputs=[*entry.outputs, *added]))]))
    assert checkout().run("build", env=folder.read).started == ["build"]
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize("env", [{}, {"MY_TOKEN": "$MY_TOKEN"}], ids=["observed", "declared"])
def test_the_digest_of_a_secret_leaves_only_under_the_key(folder, clone, env):
    tasks = {
        "uses": {"run": 'test -n "$MY_TOKEN"', "inputs": [], "env": env},
        "after": {"run": "true", "inputs": [], "needs": ["uses"]},
        "writes": {"run": 'echo "$MY_TOKEN" > out', "inputs": [], "outputs": ["out"], "env": env},
    }
    token = {"MY_TOKEN": SECRET}
    assert "LONGPOLE_REMOTE_KEY" in clone(tasks).run(env=folder.write | token).stderr
    assert not folder.files("results")
    clone(tasks).run(env=folder.write | token | KEY)
    assert clone(tasks).run(env=folder.read | token | KEY).started == ["writes"]
    assert len(clone(tasks).run(env=folder.read | KEY | {"MY_TOKEN": SECRET + "2"}).started) == 3
    sent = pack([entries for _, _, entries in opened(folder)])
    assert SECRET.encode() not in sent and hashlib.sha256(f"MY_TOKEN={SECRET}".encode()).digest() not in sent


def test_the_file_may_name_the_remote_and_adopted_results_stay_home(clone, tmp_path):
    tasks = {"t": {"run": "echo made > out", "inputs": [], "outputs": ["out"]}}
    writes = {"LONGPOLE_REMOTE_WRITE": "1"}
    adopter = clone(tasks, {"out": "by hand\n"}, remote="../team-cache")
    adopter.cli("adopt")
    assert adopter.run(env=writes).started == []
    assert clone(tasks, remote="../team-cache").run(env=writes).started == ["t"]
    assert clone(tasks, remote="../team-cache").run().started == []
    assert clone(tasks, remote="../team-cache").run(env={"LONGPOLE_REMOTE": ""}).started == ["t"]
    assert clone(tasks, remote="../team-cache").run("--force").started == ["t"]


def test_the_workflow_in_the_manual_passes_actionlint(tmp_path):
    if not shutil.which("actionlint"):
        pytest.skip("needs actionlint")
    page = (Path(__file__).parents[2] / "docs/remote-cache.md").read_text()
    (tmp_path / "ci.yml").write_text(page.split("```yml\n")[1].split("```")[0])
    checked = subprocess.run(["actionlint", "ci.yml"], cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
