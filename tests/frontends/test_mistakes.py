"""A bad pipeline file gets the place, the cause and a fix."""

import pytest
from frontends.samples import in_task

from longpole.core.errors import UsageError, suggest
from longpole.frontends.pipeline import yaml_tree
from longpole.frontends.pipeline.parser import parse_pipeline


def error_of(source):
    with pytest.raises(UsageError) as caught:
        parse_pipeline(source.encode() if isinstance(source, str) else source, "f.yaml")
    return str(caught.value)


@pytest.mark.parametrize(
    ("line", "at", "words"),
    [
        ("neds: [a]", "3:5", "task 't': neds: unknown key; did you mean 'needs'?"),
        ("depends-on: [a]", "3:5", "did you mean 'needs'?"),
        ("cmd: a", "3:5", "did you mean 'run'?"),
        ("other: {run: a}", "3:5", "indent it one level"),
        ("run: a\n    run: b", "4:5", "duplicate key 'run', first on line 3"),
        ("run:echo", "3:5", "a space after `run:`"),
        ("run: [a, b]", "3:10", "lines under `|`"),
        ('run: "a\\0"', "3:10", "NUL"),
        ("timeout: soon", "3:14", "'soon' is not a duration"),
        ("timeout: 0", "3:14", "more than 0"),
        ("retries: -1", "3:14", "whole number"),
        ("retries: " + "9" * 5000, "3:14", "limit of 18 digits"),
        ("always: maybe", "3:13", "true or false"),
        ("join: some", "3:11", "any or all"),
        ("retry_on: [1, 256]", "3:19", "from 1 to 255"),
        ("inputs:", "3:5", "write [] for none"),
        ("needs: ['']", "3:13", "cannot be empty"),
        ("inputs:\n    - a\n    -", "5:6", "an item is empty"),
        ("needs: {a: b}", "3:12", "expected a list"),
        ("env: [A=1]", "3:10", "expected a map"),
        ("env: {a-b: 1}", "3:11", "letters, digits and _"),
        ("env: {A: {form: a}}", "3:15", "{from: TASK}"),
        ("env: {A: {from: a, outputs: b}}", "3:14", "2 keys"),
        ("resources: {cpu: 0.5}", "3:22", "whole number"),
        ("resources: {memory: lots}", "3:25", "not a size"),
        ("foreach: {}", "3:5", "needs a variable"),
        ("foreach: [a]", "3:15", "name the variable"),
        ("foreach: {from: a}", "3:15", "name a variable first"),
        ("foreach:\n      a:", "4:7", "has no value"),
        ("foreach: [{a: 1}, {a: 2, b: 3}]", "3:23", "this one has 'b'"),
        ("foreach: [{a: 1, b: 2}, {a: 2}]", "3:29", "this one lacks 'b'"),
        ("<<: a", "3:5", "takes a map"),
        ("inputs: [a, !excluded/*]", "3:17", "in quotes"),
        ("inputs:\n      - !excluded/*", "4:9", "in quotes"),
        ("inputs: [*.c]", "3:14", "in quotes"),
        ("inputs: *c", "3:13", "in quotes"),
        ("needs: [fetch@${x}]", "3:20", "in quotes"),
        ("run: echo a: b", "3:16", "in quotes"),
        ("run: ! grep secret log", "3:10", "in quotes"),
        ("run: [ -f x ] && y", "3:19", "in quotes"),
        ('run: "$CC" a.c', "3:16", "in quotes"),
        ("run: > out", "3:12", "in quotes"),
        ("env: {A: x, y }", "3:17", "in quotes"),
        ('run: "grep \\d"', "3:16", "single quotes"),
        ('run: "\\ud83d"', "3:13", "not a whole character"),
        ('run: "a', "3:10", "not closed"),
        ("needs: [a\n    run: b", "4:8", "starts on line 3"),
        ("run: a\n\tcost: 1", "4:1", "replace the tab"),
        ("run: a\n---\ntasks:", "4:1", "one YAML document"),
        ("run: a\x1b", "3:11", "control characters"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_in_a_task(line, at, words):
    error = error_of(in_task(line))
    assert error.startswith(f"f.yaml:{at}: ") and words in error and "\n" not in error, error


@pytest.mark.parametrize(
    ("source", "at", "words"),
    [
        ("```yaml\ntasks: {}\n```", "1:1", "Markdown fence"),
        ('// note\n{\n  "tasks": {}\n}', "1:1", "remove the // or /* comment"),
        ("- a", "1:1", "the key `tasks`"),
        ("jobs: {}", "1:1", "did you mean 'tasks'?"),
        ("build: {run: a}", "1:1", "under `tasks`"),
        ("timeout: 1", "1:1", "inside a task"),
        ("tasks:\n\xa0\xa0a: b", "2:1", "no-break space"),
        ("tasks:\n  a:\n  run: make", "3:3", "indent it under its task"),
        ("tasks:\n  a: [b]", "2:6", "{needs: [a, b]}"),
        ("tasks:\n  a: x\n  a: y", "3:3", "duplicate key 'a'"),
        ("tasks: {'': x}", "1:9", "cannot be empty"),
        ('tasks: {"a\\e[2J": x}', "1:9", "task 'a\\x1b[2J': a name cannot hold a control character"),
        ("params: {1st: a}", "1:10", "no digit first"),
        ("env: {A: {from: a}}", "1:10", "a task's own `env`"),
        ("resources: {cpu: 4}", "1:13", "-j"),
        ("resources: {gpu: [0, 0]}", "1:22", "listed twice"),
        ("resources: {gpu: ['0,1']}", "1:19", "comma"),
        ("resources: {memory: [a]}", "1:21", "a size"),
        ("resources: {a=b: 1}", "1:13", "cannot hold ="),
        ("x-a: &a {<<: *a}", "1:6", "alias of itself"),
        ("tasks:\n  a: café au lait".encode("latin-1"), "2:10", "save the file as UTF-8"),
    ],
)
def test_a_mistake_elsewhere(source, at, words):
    error = error_of(source)
    assert error.startswith(f"f.yaml:{at}: ") and words in error and "\n" not in error, error


def test_one_pass_reports_every_mistake_in_order():
    error = error_of("defualt: a\ntasks:\n  a: {cost: x, retry_on: [0, 1, y]}\n  b: {env: {1: a, B: []}}")
    assert [line.split(": ")[0][7:] for line in error.splitlines()] == [
        "1:1",
        "3:13",
        "3:27",
        "3:33",
        "4:13",
        "4:22",
    ]


@pytest.mark.parametrize("opening", ["[", "{a: ", "- ", "? "])
def test_deep_nesting_is_refused(opening):
    assert "nested deeper than the limit" in error_of(opening * 1_000_000)


@pytest.mark.parametrize("twice", ["[*a{0}, *a{0}]", "{{<<: [*a{0}, *a{0}]}}"])
def test_aliases_that_multiply_are_refused(twice):
    source = "x-0: &a0 {a: b}\n" + "".join(f"x-{n + 1}: &a{n + 1} {twice.format(n)}\n" for n in range(100))
    assert "aliases written out" in error_of(source)


def test_a_large_map_merged_many_times_is_refused():
    large = ", ".join(f"k{n}: v" for n in range(20_000))
    assert "aliases written out" in error_of(f"x-a: &a {{{large}}}\nx-b: [{'{<<: *a}, ' * 50_000}]")


def test_aliases_that_repeat_long_text_are_refused():
    assert "aliases written out" in error_of(f"x-a: &a {'a' * 10**6}\ndefault: [{'*a, ' * 1000}]")


def test_too_much_is_refused(monkeypatch):
    assert "limit of 16 MiB" in error_of(b"#" * (yaml_tree.LARGEST_FILE + 1))
    monkeypatch.setattr(yaml_tree, "MOST_VALUES", 100)
    assert "the file holds more than the limit" in error_of(f"default: [{'a, ' * 100}]")


@pytest.mark.parametrize(
    "source",
    [
        "tasks:\n  a:~make",
        "tasks:\n  a~: make",
        "tasks:\n  a: {run:~x}",
        "env:\n  A:~1",
        *map(in_task, ["run:~make", "run: ~make", "run~: x", "env:\n      A:~1", "needs:\n      -~b"]),
    ],
)
def test_a_no_break_space_is_named_as_the_cause(source):
    with pytest.raises(UsageError, match="no-break space"):
        parse_pipeline(source.replace("~", "\xa0").encode(), "f.yaml")


def test_a_no_break_space_inside_text_is_text():
    assert (
        parse_pipeline("tasks: {t: echo Prix\xa0:\xa01}".encode(), "f").tasks["t"].run
        == "echo Prix\xa0:\xa01"
    )


@pytest.mark.parametrize(
    ("typed", "known", "is_offered"),
    [
        *[(typed, "compile", True) for typed in ("cmopile", "compil", "COMPILE", "comp", "recompile")],
        ("bd", "db", True),
        ("packages/cor:build", "packages/core:build", True),
        ("cache", "branches", False),
        ("deploy", "delay", False),
        ("packages/web:build", "packages/api:build", False),
        ("align@S1", "align@T2", False),
    ],
)
def test_a_suggestion_is_a_likely_slip(typed, known, is_offered):
    assert suggest(typed, [known]) == (f"; did you mean '{known}'?" if is_offered else "")


def test_pyyaml_without_libyaml_will_do(project):
    project.yaml("tasks: {t: echo made > out}")
    project.write("bad.yaml", "tasks: {t: [x}")
    source = """
        import sys
        sys.modules["yaml._yaml"] = None
        import yaml
        from longpole.cli import main
        assert not yaml.__with_libyaml__ and main(["check", "-f", "bad.yaml"]) == 2
        main(["run"])
    """
    assert project.script(source).stderr.startswith("bad.yaml:1:14: close the bracket")
    assert project.read("out") == "made\n"
