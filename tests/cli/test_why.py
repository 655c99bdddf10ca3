"""`why` and `run --dry-run`."""


def test_a_dry_run_refuses_the_conflict_that_a_run_does(project):
    project.tasks({"a": {"run": "true", "outputs": ["out"]}, "b": {"run": "true", "writes": ["out"]}})
    refused, dry = project.cli("run", "-j", "2"), project.cli("run", "-j", "2", "--dry-run")
    assert (dry.returncode, dry.stderr) == (2, refused.stderr)
    assert project.cli("run", "-j", "1", "--dry-run").returncode == 0


def test_why_knows_clean_ups(project):
    project.tasks({"db": {"run": "true", "cleanup": "true"}, "bare": {"run": "true"}})
    said = "db:cleanup will run: it cleans up after a task that ran\n"
    assert project.cli("why", "db:cleanup").stdout == said
    assert project.cli("why", "bare:cleanup").returncode == 2
    source = "import longpole\ndef pipeline(): return longpole.shell('true', name='db', cleanup='true')"
    project.write("flow.py", source)
    assert project.cli("why", "-f", "flow.py", "db:cleanup").stdout == said
