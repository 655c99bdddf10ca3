import os
import shutil
import socket
import subprocess

import pytest
from conftest import Project

CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "dummy-key",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_REGION": "none",
}


class Remote:
    """`folder` has its objects as files, whichever way Longpole reaches them."""

    def __init__(self, folder, **variables):
        self.folder = folder
        self.read = variables
        self.write = variables | {"LONGPOLE_REMOTE_WRITE": "1"}

    def files(self, kind=""):
        return [path for path in (self.folder / "longpole-2" / kind).rglob("*") if path.is_file()]


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    pytest.importorskip("obstore")
    if (
        not shutil.which("rclone")
        or subprocess.run(["rclone", "serve", "s3", "-h"], capture_output=True).returncode
    ):
        pytest.skip("needs rclone 1.65 or later, which serves S3")
    root = tmp_path_factory.mktemp("s3")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    options = ["--auth-key", "dummy-key,dummy-secret", "--config", os.devnull, "--dir-cache-time", "0"]
    command = ["rclone", "serve", "s3", "--addr", f"127.0.0.1:{address[1]}", *options, root]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:

        def is_up():
            with socket.socket() as client:
                return client.connect_ex(address) == 0

        assert Project.soon(is_up, 30)
        yield root, f"http://127.0.0.1:{address[1]}"
        server.kill()


@pytest.fixture
def bucket(s3_server):
    root, endpoint = s3_server
    name = f"bucket-{os.urandom(4).hex()}"
    (root / name).mkdir()
    return Remote(root / name, LONGPOLE_REMOTE=f"s3://{name}", AWS_ENDPOINT_URL=endpoint, **CREDENTIALS)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "remote").mkdir()
    return Remote(tmp_path / "remote", LONGPOLE_REMOTE=str(tmp_path / "remote"))


@pytest.fixture(params=["folder", "bucket"])
def remote(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def clone(tmp_path):
    """Makes a fresh checkout of a project."""
    made = []

    def make(tasks, files=None, **top_level):
        made.append(project := Project(tmp_path / f"clone-{len(made)}"))
        project.tasks(tasks, **top_level)
        for path, text in (files or {}).items():
            project.write(path, text)
        return project

    yield make
    for project in made:
        for process in project.background:
            with process:
                process.kill()
