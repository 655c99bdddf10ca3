"""The same tasks, written in a pipeline file and in Python, mean the same and are refused alike."""

import json

import pytest

from longpole import UsageError, shell
from longpole.core.ids import Role
from longpole.frontends.pipeline.compiler import PipelineProgram
from longpole.frontends.pipeline.parser import parse_pipeline
from longpole.frontends.python.compiler import NodeProgram
from longpole.model.conflicts import find_conflicts
from longpole.model.program import Request


def from_file(root, tasks):
    pipeline = parse_pipeline(json.dumps({"tasks": tasks}).encode(), "longpole.yaml")
    return PipelineProgram(pipeline, root, Request(everything=True), environ={})


def from_python(root, tasks):
    nodes = {}
    for name, keys in tasks.items():
        options = {key: value for key, value in keys.items() if key != "run"}
        options |= {key: [nodes[other] for other in keys[key]] for key in ("needs", "after") if key in keys}
        options["env"] = {
            variable: nodes[value["from"]] if isinstance(value, dict) else value
            for variable, value in keys.get("env", {}).items()
        }
        nodes[name] = shell(keys["run"], name=name, **options)
    return NodeProgram(list(nodes.values()), root, keep_values=False)


@pytest.fixture(params=[from_file, from_python])
def compiled(request, tmp_path):
    return lambda **tasks: request.param(
        str(tmp_path), {name: {"run": "x"} | keys for name, keys in tasks.items()}
    )


def spec(program, name):
    return program.specs[program.graph.index[name]]


def waits(program, name):
    graph = program.graph
    return sorted(graph.names[task] for task in graph.visible(graph.waits_for[graph.index[name]]))


def required(program, name):
    return [program.graph.names[task] for task in program.graph.rule(program.graph.index[name]).requires]


def test_a_clean_up_has_the_folder_variables_and_shell_of_its_task(compiled):
    db = {"shell": "python3", "cwd": "sub", "env": {"A": "1", "PORT": {"from": "port"}}, "cleanup": "stop()"}
    program = compiled(port={}, db=db | {"interactive": True}, test={"needs": ["db"]})
    undo = spec(program, "db:cleanup").command("db:cleanup", {"port": "80"})
    assert (undo.script, undo.shell, undo.cwd, undo.interactive) == ("stop()", "python3", "sub", False)
    assert (undo.env["A"], undo.env["PORT"]) == ("1", "80")
    assert waits(program, "db:cleanup") == ["db", "test"]
    own = program.graph.id_of("db:cleanup")
    assert (own.role, own.task) == (Role.CLEANUP, "db")


def test_the_name_of_a_clean_up_is_not_free(compiled):
    with pytest.raises(UsageError, match="'db:cleanup' is taken"):
        compiled(**{"db": {"cleanup": "x"}, "db:cleanup": {}})


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        *[({"outputs": path}, "covers the whole project") for path in ("*", "**", ".", "a/..", "..", "*/**")],
        ({"isolated": True, "writes": "src"}, "would be lost"),
        ({"inputs": "nothing"}, "input 'nothing' does not exist"),
        ({"branches": ["failed"]}, "reserved"),
        ({"branches": ["a"], "allow_failure": True}, "must choose"),
        ({"ready": "x", "interactive": True}, "a service cannot have interactive"),
        ({"timeout": 0}, "must be more than 0"),
        ({"retries": -1}, "whole number"),
        ({"join": "some"}, "any"),
    ],
)
def test_what_is_refused(compiled, keys, words):
    with pytest.raises(UsageError, match=words):
        compiled(t=keys)


@pytest.mark.parametrize(
    ("keys", "cacheable"),
    [
        ({}, False),
        ({"outputs": "o"}, False),
        ({"inputs": []}, True),
        ({"inputs": [], "cleanup": "x"}, False),
        ({"cache": True}, True),
        ({"inputs": [], "cache": False}, False),
        ({"cache": True, "ready": "x"}, False),
    ],
)
def test_what_is_cacheable(compiled, keys, cacheable):
    assert spec(compiled(t=keys), "t").cacheable is cacheable


def test_the_keys_about_the_cache_and_services_reach_the_spec(compiled):
    made = spec(compiled(t={"observe": False, "incremental": True, "ready": "ping", "dotenv": ".env"}), "t")
    assert (made.observe, made.incremental, made.ready, made.timeout) == (False, True, "ping", 60)
    assert list(made.dotenv) == [".env"]


def test_dotenv_files_add_variables_and_a_later_one_wins(compiled, tmp_path):
    (tmp_path / "a.env").write_text("ONE=a\nTWO=a\nOWN=a\n")
    (tmp_path / "b.env").write_text("TWO=b\n")
    program = compiled(t={"dotenv": ["a.env", "missing.env", "b.env"], "env": {"OWN": "t"}})
    command = spec(program, "t").command("t", {})
    assert (command.env, set(command.shared)) == ({"ONE": "a", "TWO": "b", "OWN": "t"}, {"ONE", "TWO"})


def test_a_version_follows_the_command(compiled):
    one, same, other = (spec(compiled(t=keys), "t").version() for keys in ({}, {"retries": 1}, {"run": "y"}))
    assert one == same != other


def test_paths_have_one_spelling(compiled, tmp_path):
    files = spec(compiled(t={"outputs": ["./a//b", f"{tmp_path}/c"], "writes": "d/"}), "t").files
    assert (files.outputs, files.writes) == (["a/b", "c"], ["d"])


def test_an_exact_input_requires_its_maker_and_a_glob_comes_after_it(compiled):
    program = compiled(exact={"inputs": "./a.o"}, glob={"inputs": "*.o"}, make={"outputs": "a.o"})
    assert waits(program, "exact") == waits(program, "glob") == required(program, "exact") == ["make"]
    assert required(program, "glob") == []


def test_a_glob_yields_to_a_written_edge(compiled):
    program = compiled(lint={"inputs": "*.py"}, gen={"outputs": "gen.py", "needs": ["lint"]})
    assert waits(program, "lint") == []


def test_an_input_that_another_task_edits_need_not_exist_but_may_conflict(compiled):
    program = compiled(edit={"writes": "src"}, read={"inputs": "src/a"})
    assert [conflict.tasks for conflict in find_conflicts(program)] == [("edit", "read")]


def test_only_a_value_that_is_used_is_captured(compiled):
    program = compiled(version={}, use={"env": {"V": {"from": "version"}}})
    assert [spec(program, name).command(name, {}).captured for name in ("version", "use")] == [True, False]
