"""A variable counts if the code that ran names it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from observed.test_files import why

from longpole.cache.observed import variables, vocabulary

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has observation")


def tasks(project, scripts, **top_level):
    project.tasks({name: {"run": script, "inputs": []} for name, script in scripts.items()}, **top_level)


def test_only_tasks_whose_code_names_a_variable_rerun(project):
    project.write("lib.sh", 'echo "$SOURCED"')
    project.write("helper.py", "import os\nprint([name for name in os.environ if name.startswith('ZEBRA_')])")
    project.write("notes.txt", "SOURCED ZEBRA_ COMPILED")
    project.write("app.c", '#include <stdlib.h>\nint main(void) { getenv("COMPILED"); }')
    subprocess.run(["cc", "app.c", "-o", "app"], cwd=project.root, check=True)
    scripts = {
        "command": "echo $DIRECT",
        "script": ". ./lib.sh",
        "module": f"{sys.executable} -S -c 'import helper'",
        "program": "./app",
        "built": "cc app.c -o built; ./built",
        "data": "cat notes.txt; cp app copy",
    }
    tasks(project, scripts, params={"flavour": "a"})
    project.run()
    assert not project.run("flavour=b", env={"OKAPI": "1", "MALLOC_ARENA_MAX": "2", "CDPATH": "/"}).started
    env = {"DIRECT": "1", "SOURCED": "1", "ZEBRA_STRIPES": "1", "COMPILED": "1"}
    assert why(project, *scripts, env=env) == {
        "command": "variable DIRECT is set now",
        "script": "variable SOURCED is set now",
        "module": "variable ZEBRA_STRIPES is set now",
        "program": "variable COMPILED is set now",
        "built": "variable COMPILED is set now",
    }
    project.run(env=env)
    assert sorted(project.run(env=env | {"COMPILED": "2"}).started) == ["built", "program"]
    assert len(project.run(env=env | {"TZ": "Pacific/Chatham"}).started) == len(scripts)


def test_every_variable_counts_for_a_program_that_is_gone(project):
    project.write("app.c", "int main(void) { return 0; }")
    tasks(project, {"t": "cc app.c -o app; ./app; rm app"})
    project.run()
    assert not project.run(env={"TERM": "other"}).started
    assert project.run(env={"OKAPI": "1"}).started == ["t"]


def test_a_plain_word_in_a_system_program_is_not_a_param(project):
    tasks(project, {"t": "echo $a | sort"}, params={"a": 1, "b": 1, "key": 1})
    project.run()
    assert not project.run("b=2", "key=2").started and project.run("a=2").started


def test_bookkeeping_ignored_names_and_the_place_of_home_never_count(project):
    tasks(project, {"t": "echo $TERM $SSH_TTY $GITHUB_RUN_ID $NOISE_A $TOOLS"}, ignore_env=["NOISE_*"])
    for number in "12":
        env = dict.fromkeys(("TERM", "SSH_TTY", "GITHUB_RUN_ID", "NOISE_A"), number)
        ran = project.run(env=env | {"HOME": f"/home/{number}", "TOOLS": f"/home/{number}/tools"})
    assert not ran.started


def test_path_counts_where_a_script_searched_it(project):
    for name, text in {
        "one/tool": "echo 1",
        "two/tool": "echo 1",
        "run": "tool; command -v extra || true",
    }.items():
        project.write(name, f"#!/bin/sh\n{text}\n")
        (project / name).chmod(0o755)
    tasks(project, {"t": "./run"})

    def reasons(*folders):
        path = ":".join([*(str(project / folder) for folder in folders), os.environ["PATH"]])
        found = why(project, "t", env={"PATH": path})
        project.run(env={"PATH": path})
        return [*found.values()]

    assert reasons("one") and not reasons("empty", "one", "two")
    assert reasons("two", "one") == ["program 'tool' is now 'two/tool'"]
    (project / "one/extra").symlink_to("tool")
    assert reasons("two", "one") == ["program 'extra' is now 'one/extra'"]


def test_a_name_is_found_where_strings_are_packed_or_shared(tmp_path):
    def compiled(text):
        (tmp_path / "a.c").write_text(f'const char text[] = "{text}";')
        subprocess.run(["cc", "-shared", "a.c", "-o", "a.so"], cwd=tmp_path, check=True)
        return vocabulary.read(str(tmp_path / "a.so"))

    assert compiled("/rustc/1/lib.rsRUSTFLAGSAWS_S3_BUCKETfailed").has_run(b"AWS_S3_BUCKET")
    plain = compiled("LD_LIBRARY_PATH")
    assert plain.has_words([vocabulary.checksum(b"LIBRARY_PATH")]) and not plain.has_run(b"LIBRARY")


def test_no_word_is_lost_between_chunks_and_none_is_stored_in_clear(tmp_path):
    (tmp_path / "big.py").write_text("#" * ((1 << 20) - 4) + "STRADDLES")
    words = vocabulary.read(str(tmp_path / "big.py"))
    assert (
        words.has_words([vocabulary.checksum(b"STRADDLES")]) and b"STRADDLES" not in words.words + words.runs
    )


def test_the_manual_lists_the_variables_that_are_treated_apart():
    manual = (Path(__file__).parents[2] / "docs/observation.md").read_text()
    assert [name for name in [*variables.BOOKKEEPING, *variables.PERSONAL] if f"`{name}`" not in manual] == []


def test_the_inherited_part_of_a_tasks_own_path_counts_through_its_programs(project):
    def started(own, inherited):
        project.tasks({"t": {"run": "cat /dev/null", "inputs": [], "env": {"PATH": f"{own}:$PATH"}}})
        return project.run(env={"PATH": inherited}).started

    path = os.environ["PATH"]
    assert started("bin", path) == ["t"]
    assert started("bin", f"/no/such/environment/bin:{path}") == []
    assert started("tools", path) == ["t"]
