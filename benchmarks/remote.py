"""A fresh clone that gets everything from a remote cache: an S3 server on this machine, behind a delay.

It needs rclone 1.65 or later on PATH.
"""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from measure import LONGPOLE, call, heading, row, seconds

LATENCY = 0.020


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command, port):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(200):
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield
        finally:
            server.kill()


@contextmanager
def slow_bucket():
    """Gives the environment for a run that uses it."""
    direct, delayed = free_port(), free_port()
    with tempfile.TemporaryDirectory() as root:
        (Path(root) / "cache").mkdir()
        options = ["--auth-key", "dummy-key,dummy-secret", "--config", os.devnull]
        with (
            serving(["rclone", "serve", "s3", "--addr", f"127.0.0.1:{direct}", *options, root], direct),
            serving([sys.executable, __file__, str(delayed), str(direct)], delayed),
        ):
            yield os.environ | {
                "LONGPOLE_REMOTE": "s3://cache",
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{delayed}",
                "AWS_ACCESS_KEY_ID": "dummy-key",
                "AWS_SECRET_ACCESS_KEY": "dummy-secret",
                "AWS_REGION": "none",
            }


async def delay_requests(port, server_port):
    async def forward(reader, writer, delay):
        def send(data):
            return writer.write(data) if data else writer.close()

        while True:
            data = await reader.read(1 << 18)
            asyncio.get_running_loop().call_later(delay, send, data) if delay else send(data)
            if not data:
                return

    async def connect(reader, writer):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server_port)
        both = forward(reader, to_server, LATENCY), forward(from_server, writer, 0)
        await asyncio.gather(*both, return_exceptions=True)

    await (await asyncio.start_server(connect, "127.0.0.1", port)).serve_forever()


def write_project(folder, chains):
    """Four stages for each source file."""
    (folder / "src").mkdir(parents=True)
    for number in range(chains):
        (folder / f"src/{number}").write_text(f"{number}\n" * 500)
    tasks = {
        stage: {
            "foreach": {"i": list(range(chains))},
            "run": f'sed s/$/{stage}/ "{source}/$i" > "{stage}/$i"',
            "inputs": [f"{source}/$i"],
            "outputs": [f"{stage}/$i"],
        }
        for source, stage in zip(["src", *"abc"], "abcd", strict=True)
    }
    (folder / "longpole.yaml").write_text(json.dumps({"default": ["d"], "tasks": tasks}))


def remote(_data):
    heading(f"A fresh clone, and a remote cache with {LATENCY * 1000:.0f} ms of latency")
    with slow_bucket() as env, tempfile.TemporaryDirectory() as root:
        folder = Path(root) / "clone"

        def clone():
            shutil.rmtree(folder, ignore_errors=True)
            write_project(folder, 250)

        def all_hits():
            events = subprocess.run(
                [LONGPOLE, "run", "--json"], cwd=folder, env=env, capture_output=True
            ).stdout
            assert list(json.loads(events.splitlines()[-1])["states"].values()) == ["cached"] * 1000

        writing = call(LONGPOLE, "run", cwd=folder, env=env | {"LONGPOLE_REMOTE_WRITE": "1"})
        alone = seconds(call(LONGPOLE, "run", cwd=folder), 1, clone)
        row("1,000 tasks run and uploaded", seconds(writing, 1, clone), "with no remote", alone, at_most=True)
        row("1,000 tasks, all hits", seconds(all_hits, 3, clone), "goal", 3.0, 1, at_most=True)
        row("`run --dry-run`", seconds(call(LONGPOLE, "run", "-n", cwd=folder, env=env), 3, clone))


if __name__ == "__main__":
    asyncio.run(delay_requests(*map(int, sys.argv[1:])))
