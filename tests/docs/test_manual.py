"""The manual's examples run, and its links lead somewhere."""

import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import Project

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, pages=PAGES):
    return [
        pytest.param(match[1], id=f"{page.name}-{number}")
        for page in pages
        for number, match in enumerate(
            re.finditer(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        )
    ]


@pytest.mark.parametrize("source", blocks("python"))
def test_python_examples_run(project, source):
    done = project.script(source)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("source", blocks("yaml"))
def test_pipeline_examples_are_valid(project, source):
    project.yaml(source)
    shutil.copy(ROOT / "examples/samples/samples.csv", project.root)
    done = project.cli("check", "--all")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.parametrize(
    ("script", "says"),
    [
        ("api_calls.py", "escalated 28 of 200 items, after 40 retries"),
        ("map_reduce.py", "17984 primes below 200000"),
        ("workflow_editor.py", "Invoice for 240"),
    ],
)
def test_example_scripts(tmp_path, script, says):
    shutil.copy(ROOT / "examples" / script, tmp_path)
    assert says in subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)


def test_the_projects_own_pipeline_covers_every_folder_of_tests(project):
    planned = {name for wave in project.plan("-f", str(ROOT / "longpole.yaml"))["waves"] for name in wave}
    folders = {f"test@{path.parent.name}" for path in (ROOT / "tests").rglob("test_*.py")}
    assert planned == folders | {"install", "lint", "types", "layers"}


def example(project, name):
    shutil.copy(ROOT / "examples" / name / "longpole.yaml", project.root)
    return project


def test_the_release_example(project):
    run = example(project, "release").run("-j2", "target=prod", "healthy=no")
    assert (run.code, run.started[0], run.started[-1]) == (1, "compile", "rollback")
    assert run.skipped == {"deploy-staging": "branch_not_taken", "announce": "upstream_failed"}
    assert "to staging" in project.cli("run", "-j4").stdout


def test_the_shards_example(project):
    assert "1084 numbers have a 7" in example(project, "shards").cli("run").stdout
    assert project.run("shards=5").started == ["list", "generate@5", "count@5", "total"]


def test_the_samples_example(project):
    shutil.copytree(ROOT / "examples/samples", project.root, dirs_exist_ok=True)
    assert project.run().code == 0 and project.read("out/summary.csv") == "S1,liver,5\n007,kidney,2\n"
    for old, new, expected in (
        ("second attempt", "redone", []),
        ("kidney", "lung", ["count@007", "summary"]),
        ("007,", "S3,L1,reads/S1_L1.txt,skin,\n007,", ["align@S3@L1", "merge@S3", "count@S3", "summary"]),
        ("S1,L2,reads/S1_L2.txt,liver,redone\n", "", ["merge@S1", "count@S1", "summary"]),
    ):
        project.write("samples.csv", project.read("samples.csv").replace(old, new))
        assert project.run().started == expected
    assert project.read("out/summary.csv") == "S1,liver,3\nS3,skin,3\n007,lung,2\n"


@pytest.mark.parametrize(("rows", "code"), [(2, 0), (3, 1)])
def test_the_database_example(project, rows, code):
    done = example(project, "database").cli("run", f"rows={rows}")
    assert done.returncode == code and "suites: accounts orders" in done.stdout
    assert not (project / "test.db").exists()


def test_the_monorepo_example(project):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = f"port={free.getsockname()[1]}"
    one, other = (Project(shutil.copytree(ROOT / "examples/monorepo", project / name)) for name in "ab")
    assert len(one.run(port, env={"LONGPOLE_REMOTE_WRITE": "1"}).started) == 5
    assert other.run(port).started == ["packages/site:serve"]
    assert "<p>tent</p>" in other.read("packages/site/dist/index.html")
