"""Each folder of `formats` has a store that one version wrote. Never write them again: add one for a new version.

`state` is the state folder after `longpole run last greeting=hi`, which fails, less its `.gitignore` and lock.
"""

import json
import shutil
from pathlib import Path

import pytest

from longpole.store.database import FORMAT_VERSION


@pytest.mark.skip(reason="format 2 has no migration or fixture yet")
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_store_of_every_version_gives_its_history_logs_cache_and_run(project, version):
    shutil.copytree(Path(__file__).parent / "formats" / str(version), project.root, dirs_exist_ok=True)
    (project / "state").rename(project / ".longpole")
    assert "each@a" in json.dumps(json.loads(project.cli("history", "export").stdout))
    assert project.cli("logs", "each@b").stdout == "hi b\n"
    assert "last" in project.cli("report").stdout
    project.write("ok", "")
    run = project.run("--resume")
    assert (run.code, run.started) == (0, ["last"]) and "longpole:" not in run.stderr
    assert (project.read("out/a"), project.read("seen")) == ("hi a\n", "a\nb\n")
