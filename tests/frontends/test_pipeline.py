"""What a pipeline file means, and where its parts are."""

import json
import marshal

import pytest
from frontends.samples import EVERY_KEY, MEANINGS, in_task

from longpole.frontends.pipeline.declarations import Declaration, Pipeline
from longpole.frontends.pipeline.keys import TASK_KEYS, TOP_KEYS
from longpole.frontends.pipeline.parser import parse_pipeline


def keys_of(source):
    return parse_pipeline(source.encode() if isinstance(source, str) else source, "f.yaml").to_plain()[1]


def test_the_table_the_declarations_and_the_sample_have_the_same_keys():
    keys = keys_of(EVERY_KEY)
    assert set(keys) == set(TOP_KEYS)
    declared = {key for key in dir(Declaration) if key[0] != "_" and not callable(getattr(Declaration, key))}
    declared.remove("package")  # No file says it.
    assert {key for task in keys["tasks"].values() for key in task} == set(TASK_KEYS) == declared


def test_top_level_keys_survive_the_store():
    plain = parse_pipeline(EVERY_KEY.encode(), "f.yaml").to_plain()
    pipeline = Pipeline.from_plain(marshal.loads(marshal.dumps(plain)))
    assert pipeline.params == {"target": "staging", "version": "3.10"}
    assert pipeline.resources == {"db": 1, "gpu": ["0", "1"], "memory": 2 << 30}
    assert pipeline.phases == {"build": [], "verify": ["build"]}
    assert (pipeline.default, pipeline.env, pipeline.tasks["test"].shell) == (
        ["test"],
        {"CITY": "Łódź"},
        "sh",
    )
    assert list(pipeline.tasks) == ["compile", "test", "web", "pick"]


@pytest.mark.parametrize(("line", "meaning"), MEANINGS)
def test_a_key_means_what_it_says(line, meaning):
    assert repr(keys_of(in_task(line))["tasks"]["t"]) == repr(meaning)  # Order and types count too.


@pytest.mark.parametrize(
    ("place", "text"),
    [
        (("tasks", "test"), "test:"),
        (("tasks", "test", "timeout"), "timeout: 10m"),
        (("tasks", "test", "needs", "compile"), "compile]"),
        (("tasks", "test", "needs", "absent"), "needs: [compile]"),
        (("tasks", "test", "env", "APP"), "APP: {outputs"),
        (("tasks", "test", "resources", "db"), "db: 1, memory"),
        (("tasks", "test", "foreach", "suite"), "suite: [unit"),
        (("default", "test"), "test]"),
        (("phases", "verify"), "verify: [build]"),
        (("phases", "verify", "build"), "build]"),
        (("params", "version"), "version: 3.10"),
        (("env", "CITY"), "CITY:"),
        (("resources", "gpu"), "gpu: [0"),
    ],
)
def test_places(place, text):
    line, column = parse_pipeline(EVERY_KEY.encode(), "f.yaml").locate(place)[1:]
    assert EVERY_KEY.splitlines()[line - 1][column - 1 :].startswith(text)


def test_task_names_and_shorthands():
    tasks = keys_of("tasks:\n  a.b:c/d e@f: make\n  3.10:\n  no: {}\n  run: {run: ./app}")["tasks"]
    assert tasks == {"a.b:c/d e@f": {"run": "make"}, "3.10": {}, "no": {}, "run": {"run": "./app"}}


def test_own_keys_win_over_merged_ones_and_earlier_sources_over_later():
    source = """
        x-base: &base {cwd: base, retries: 1, env: &env {A: 1, B: 1}}
        x-slow: &slow {<<: *base, retries: 2, timeout: 5}
        x-other: &other {cwd: other, cost: 3}
        tasks:
          t: {timeout: 9, <<: [*slow, *other], env: {<<: *env, B: 2}}
          u: *other
    """
    merged = {"timeout": 9, "cwd": "base", "retries": 2, "cost": 3, "env": {"A": "1", "B": "2"}}
    assert keys_of(source) == {"tasks": {"t": merged, "u": {"cwd": "other", "cost": 3}}}


def test_a_long_chain_of_merges_needs_no_deep_stack():
    chain = "".join(f"x-{n + 1}: &a{n + 1} {{<<: *a{n}}}\n" for n in range(1100))
    assert keys_of(f"x-0: &a0 {{run: x}}\n{chain}tasks: {{t: *a1100}}") == {"tasks": {"t": {"run": "x"}}}


@pytest.mark.parametrize(
    "saved",
    [
        EVERY_KEY.encode("utf-8-sig"),
        EVERY_KEY.encode("utf-16"),
        ("\ufeff" + EVERY_KEY).replace("\n", "\r\n").encode("utf-16-be"),
        EVERY_KEY.replace("\n", "\r\n"),
        EVERY_KEY.replace("\n", "\r"),
        EVERY_KEY.rstrip(),
        f"%YAML 1.2\n---\n{EVERY_KEY}...\n",
    ],
    ids=range(7),
)
def test_however_it_was_saved(saved):
    assert keys_of(saved) == keys_of(EVERY_KEY)


@pytest.mark.parametrize("source", ["", "# nothing\n", "---\n", "\ufeff", "tasks:\nenv:\n", "{}"])
def test_an_empty_file_declares_nothing(source):
    assert keys_of(source) == {}


@pytest.mark.parametrize("ascii_only", [True, False])
@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_json(indent, ascii_only):
    run = 'echo "😀 é" \\ud83d \x7f\x85\u2028 /: null\t\n'
    task = {"run": run, "cwd": None, "retries": 2.0, "always": True, "cost": 1e-05}
    source = json.dumps({"tasks": {"😀": task}}, indent=indent, ensure_ascii=ascii_only) + "\n\t"
    assert keys_of(source) == {"tasks": {"😀": {"run": run, "retries": 2, "always": True, "cost": 1e-05}}}
    column = source.index('"cost"') - source.rfind("\n", 0, source.index('"cost"'))
    if ascii_only:
        assert parse_pipeline(source.encode(), "f").locate(("tasks", "😀", "cost"))[2] == column
