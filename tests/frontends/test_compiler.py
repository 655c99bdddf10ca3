"""Pipeline files, compiled in this process: variables, selection and the place of each mistake."""

import textwrap
from itertools import combinations

import networkx
import pytest
from hypothesis import given, strategies as st

from longpole import UsageError
from longpole.frontends.pipeline.compiler import PipelineProgram
from longpole.frontends.pipeline.parser import parse_pipeline
from longpole.model.conflicts import find_conflicts
from longpole.model.program import Request


def compiled(text, **request):
    pipeline = parse_pipeline(textwrap.dedent(text).strip().encode(), "f.yaml")
    return PipelineProgram(pipeline, "/project", Request(**request), environ={"HOME": "/home"})


def command(text, name="t", values=None, **options):
    program = compiled(text, **options)
    return program.specs[program.graph.index[name]].command(name, values or {})


def test_variables_are_filled_in_once_and_in_any_order():
    text = """
        params: {mode: $HOME}
        env: {OUT: build/$mode}
        tasks:
          v: echo
          t:
            run: echo $OUT
            cwd: $OUT/${V}
            env: {A: $B!, B: "$OUT:$V", V: {from: v}, HOME: $HOME/x, PRICE: $$5 $$HOME, NONE: $UNSET}
    """
    made = command(text, values={"v": "$A"})
    assert (made.script, made.cwd) == ("echo $OUT", "build/$HOME/$A")
    assert made.env == {
        "mode": "$HOME",
        "OUT": "build/$HOME",
        "A": "build/$HOME:$A!",
        "B": "build/$HOME:$A",
        "V": "$A",
        "HOME": "/home/x",
        "PRICE": "$5 $HOME",
        "NONE": "",
    }


def test_a_command_tells_its_own_variables_from_those_of_the_top_level():
    text = """
        params: {a: 1, b: 2}
        env: {C: 3, D: 4}
        tasks: {t: {run: x, env: {D: 5}, foreach: {n: [6]}}, u: {run: x, params: a}}
    """
    assert set(command(text, "t@6", everything=True).shared) == {"a", "b", "C"}
    assert set(command(text, "u", everything=True).shared) == {"C", "D"}


def test_the_top_level_settings_reach_the_program_and_its_tasks():
    program = compiled(
        """
        observe: false
        dotenv: [./.env, ~/.env]
        ignore: [./logs/, "!logs/keep"]
        tasks: {t: x, own: {run: x, observe: true, dotenv: sub/.env}}
    """,
        everything=True,
    )
    assert program.settings.ignore == ["logs", "!logs/keep"]
    assert [(spec.observe, spec.dotenv) for spec in program.specs] == [
        (False, [".env", "/home/.env"]),
        (True, [".env", "/home/.env", "sub/.env"]),
    ]


def test_a_program_says_which_tasks_its_file_still_has():
    text = (
        "tasks: {t: x, other: x, each: {run: x, foreach: {n: [1]}}, late: {run: x, foreach: {n: {from: t}}}}"
    )
    answers = {"other": True, "gone": False, "each@1": True, "each@2": False, "late@1": None}
    assert {name: compiled(text, targets=["t"]).declares(name) for name in answers} == answers


def test_a_task_can_limit_its_params():
    assert command("params: {a: 1, b: 2}\ntasks: {t: {run: x, params: [b]}}").env == {"b": "2"}


def test_a_value_is_captured_only_if_a_selected_task_uses_it():
    text = "tasks: {t: echo, use: {run: x, env: {V: {from: t}}}}"
    assert [command(text, targets=[name]).captured for name in ("t", "use")] == [False, True]


def test_arguments_reach_only_the_targets():
    text = "tasks: {base: x, t: {run: x, needs: base}, all: {needs: t}}"
    assert [command(text, name, targets=["t"], args=["-v"]).args for name in ("base", "t")] == [(), ["-v"]]
    with pytest.raises(UsageError, match="none of those has a run"):
        compiled(text, targets=["all"], args=["-v"])


@pytest.mark.parametrize(
    ("tasks", "final"),
    [
        ("a: x, b: {run: x, needs: a}, alert: {run: x, when: b.failed}", "b"),
        ("a: {run: x, outputs: o}, b: {run: x, inputs: o}", "b"),
        ("a: {run: x, foreach: {n: [1, 2]}}, b: {run: x, foreach: {n: [1, 2]}, needs: a@$n}", "b"),
        ("l: x, a: {run: x, foreach: {n: [1]}}, b: {run: x, foreach: {n: {from: l}}, needs: a@$n}", "b"),
        (
            "l: x, a: {run: x, foreach: &e {n: {from: l}}, outputs: ./$n}, b: {foreach: *e, inputs: $n}",
            "b",
        ),
        (
            "l: x, a: {run: x, outputs: o/0}, b: {run: x, foreach: {n: {from: l}}, inputs: o/0, outputs: o/$n}",
            "b",
        ),
        ("a: x, b: {run: x, after: a}", None),
    ],
)
def test_the_one_final_task_is_the_default(tasks, final):
    if final:
        assert compiled(f"tasks: {{{tasks}}}").targets == [final]
    else:
        with pytest.raises(UsageError, match="no single final task"):
            compiled(f"tasks: {{{tasks}}}")


def test_an_exact_name_wins_over_a_branch():
    graph = compiled(
        "tasks: {p: {run: x, branches: [a]}, p.a: x, t: {run: x, needs: p.a}}", targets=["t"]
    ).graph
    assert list(graph) == ["p.a", "t"]


BASE = """\
params: {empty: ""}
phases: {build: []}
resources: {db: 1}
default: t
tasks:
  pick: {run: x, branches: [left, right]}
  each: {run: x, foreach: {n: [1, 2]}, branches: [left]}
  later: {run: x, foreach: {n: {from: pick}}}
  group: {needs: pick}
  t:
    run: x
    """


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("needs: [pikc]", "12:13: task 't' needs unknown task 'pikc'; did you mean 'pick'?"),
        ("after: [nope]", "comes after unknown task 'nope'"),
        ("when: pick.lfet", "unknown branch 'lfet' of 'pick'; did you mean 'left'?"),
        ("when: pick", "'pick' with no branch"),
        ("when: pikc.left", "unknown task 'pikc'"),
        ("when: each.left", "write 'each@ITEM.left'"),
        ("needs: each@3", "unknown instance 'each@3'"),
        ("needs: each@$empty", "unknown instance 'each@'"),
        ("needs: each@$nope", "uses $nope, which is not set"),
        ("phase: biuld", "unknown phase 'biuld'; did you mean 'build'?"),
        ("params: [emtpy]", "unknown param 'emtpy'"),
        ("resources: {db: 2}", "asks for 2 of 'db', but 1 exist"),
        ("resources: {bd: 1}", "unknown resource 'bd'"),
        ("outputs: $empty/x", "has the empty variable $empty"),
        ("outputs: $empty_x", "did you mean '${empty}_x'?"),
        *[
            (f"outputs: '{path}'", "covers the whole project")
            for path in (".", "a/..", "..", "**", "*", "/project/")
        ],
        ("cwd: $nope", "uses $nope, which is not set"),
        ("env: {V: {from: group}}", "has no run"),
        ("env: {V: {outputs: pick}}", "declares none"),
        ("env: {V: {from: pick}}\n    outputs: x-$V", "known only during the run"),
        ("isolated: true\n    writes: src", "would be lost"),
        ("branches: [failed]", "reserved"),
        ("foreach: [{a: 1, b: 2}, {a: 1, b: 3}]", "two rows that start with '1'"),
        ("foreach: {a: [1], b: {from: each@$a}}", "cannot depend on another variable"),
        ("foreach: {n: {from: pick}}\n    needs: ltaer@$n", "unknown task 'ltaer'"),
        ("foreach: {n: {from: pick}}\n    when: each@$n.lfet", "unknown branch 'lfet' of 'each'"),
        ("needs: t", "t -> t"),
        ("needs: [group, pick.left]", "join: any"),
        ("cleanup: x\n  t:cleanup: x", "'t:cleanup' is taken"),
    ],
)
def test_a_mistake_is_named_with_its_place(line, words):
    with pytest.raises(UsageError, match=r"^f\.yaml:1[23]:\d+: ") as caught:
        compiled(BASE + line)
    assert words in str(caught.value)


def test_mistakes_in_tasks_that_are_not_selected_are_found_together():
    with pytest.raises(UsageError) as caught:
        compiled("tasks:\n  t: x\n  a: {run: x, needs: nope}\n  b: {run: x, phase: nope}", targets=["t"])
    assert [line[:9] for line in str(caught.value).splitlines()] == ["f.yaml:3:", "f.yaml:4:"]
    with pytest.raises(UsageError, match="a -> b -> a"):
        compiled("tasks: {t: x, a: {needs: b}, b: {after: a}}", targets=["t"])


def test_a_cycle_of_phases_is_named():
    with pytest.raises(UsageError, match=r"f\.yaml:1:\d+: dependency cycle: a -> b -> a"):
        compiled("phases: {a: b, b: a}\ntasks: {t: x}")


def test_variables_that_multiply_are_refused():
    doubling = ", ".join(f"V{n + 1}: $V{n}$V{n}" for n in range(60))
    with pytest.raises(UsageError, match="past the limit"):
        compiled(f"env: {{V0: x, {doubling}}}\ntasks: {{t: x}}")


PATHS = ["a", "a/x", "a/y", "a/x/z", "b"]
TASKS = st.fixed_dictionaries(
    {"needs": st.sets(st.integers(0, 7), max_size=2), "writes": st.sampled_from(PATHS), "lock": st.booleans()}
)


@given(st.lists(TASKS, min_size=2, max_size=14))
def test_conflicts_are_those_of_a_naive_model(tasks):
    edges = networkx.DiGraph(
        (need, at) for at, task in enumerate(tasks) for need in task["needs"] if need < at
    )
    edges.add_nodes_from(range(len(tasks)))
    lines = [
        f"  t{at}: {{run: x, needs: {[f't{need}' for need in edges.pred[at]]}, writes: {task['writes']}, "
        f"resources: {{lock: {int(task['lock'])}}}}}"
        for at, task in enumerate(tasks)
    ]
    program = compiled("\n".join(["resources: {lock: 1}", "tasks:", *lines]), everything=True)
    expected = [
        (f"t{one}", f"t{other}")
        for (one, first), (other, second) in combinations(enumerate(tasks), 2)
        if not networkx.has_path(edges, one, other) and not (first["lock"] and second["lock"])
        if first["writes"].startswith(second["writes"]) or second["writes"].startswith(first["writes"])
    ]
    assert [conflict.tasks for conflict in find_conflicts(program)] == expected


def test_mistakes_of_every_kind_come_in_one_pass():
    def lines(text):
        with pytest.raises(UsageError) as caught:
            compiled(text, everything=True)
        return [line.split(":")[1] for line in str(caught.value).splitlines()]

    task = "tasks:\n  bad: [x]\n  t:\n    run: x\n"
    assert lines(f"{task}    retries: -1\n    needs: [bad, zz]\n    phase: p\n    resources: {{r: 1}}") == [
        *"25678"
    ]
    assert lines("tasks:\n  t:\n    run: x\n    needs: zz\n    inputs: nofile\n    cwd: $no") == [*"456"]


def test_instances_that_match_each_others_outputs_make_no_cycle():
    graph = compiled("tasks: {t: {run: x, foreach: {s: [b, a1, a2]}, inputs: o/a*, outputs: o/$s}}").graph
    assert graph.waves()[:3] == [1, 0, 0]


@pytest.mark.parametrize(("allowed", "count"), [("false", 0), ("true", 1)])
def test_a_handler_does_not_conflict_with_what_its_failure_skips(allowed, count):
    text = f"""
        tasks:
          deploy: {{run: x, allow_failure: {allowed}}}
          verify: {{run: x, needs: deploy, writes: log}}
          rollback: {{run: x, when: deploy.failed, writes: log}}
    """
    assert len(find_conflicts(compiled(text))) == count


def test_lists_that_multiply_are_refused_before_any_instance_is_made():
    items = list(range(1000))
    tasks = ", ".join(f"t{n}: *big" for n in range(500))
    with pytest.raises(UsageError, match="lists 500,000,000 instances, past the limit"):
        compiled(f"x-big: &big {{run: x, foreach: {{a: {items}, b: {items}}}}}\ntasks: {{{tasks}}}")


def test_a_no_break_space_is_named_although_yaml_trips_a_line_later():
    with pytest.raises(UsageError, match=r"f\.yaml:2:5: .*no-break space"):
        compiled("params:\n  a:\xa0 1\n  b: 2\ntasks: {t: x}")
