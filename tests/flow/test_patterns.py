"""`*` in names, and families that come from tables."""

import re

import pytest
from hypothesis import given, strategies as st

from longpole.frontends.pipeline.names import NameIndex

OK = {"run": "true"}
SHEET = "sample,lane,word,note\nS1,L1,one,\nS1,L2,two,\nS10,L1,ten,\n"
LANES = {
    "align": {
        "foreach": {"rows": "samples.csv", "by": ["sample", "lane"]},
        "run": 'echo "$word" > "lanes/$sample.$lane"',
        "inputs": [],
        "outputs": "lanes/$sample.$lane",
    },
    "merge": {
        "foreach": {"rows": "samples.csv", "by": "sample"},
        "env": {"LANES": {"outputs": "align@$sample@*"}},
        "run": 'cat $LANES > "merged/$sample"',
        "inputs": [],
        "outputs": "merged/$sample",
    },
}
MAKE_SHEET = {"sheet": {"run": "cp source samples.csv", "inputs": "source", "outputs": "samples.csv"}}


@given(
    st.lists(st.tuples(st.text("ab", max_size=3), st.text("ab", max_size=3)), min_size=1),
    st.lists(st.text("ab*", max_size=4), min_size=1, max_size=2),
)
def test_the_index_finds_what_a_scan_would(rows, fields):
    tests = [re.compile(field.replace("*", ".*")).fullmatch for field in fields]
    expected = [
        at for at, row in enumerate(rows) if all(test(item) for test, item in zip(tests, row, strict=False))
    ]
    assert NameIndex([], lambda _: rows).instances("t", [field.split("*") for field in fields]) == expected


@pytest.mark.parametrize(
    ("target", "tasks"),
    [
        ("test*", {"test-a", "test:b"}),
        ("*:b", {"test:b"}),
        ("t@x@*", {"t@x@1", "t@x@2"}),
        ("t@*@2", {"t@x@2", "t@xy@2"}),
        ("t@*y", {"t@xy@1", "t@xy@2"}),
        ("odd@*", {"odd@*"}),
        ("odd@a*", {"odd@a@b"}),
    ],
)
def test_a_pattern_as_target(project, target, tasks):
    families = {
        "t": {"foreach": {"a": ["x", "xy"], "n": [1, 2]}, **OK},
        "odd": {"foreach": {"a": ["*", "a@b"]}, **OK},
    }
    project.tasks({"test-a": OK, "test:b": OK, **families})
    assert set(project.run(target).started) == tasks


def test_a_pattern_leaves_out_the_task_that_has_it(project):
    project.tasks({"test-a": OK, "test-all": {"needs": "test-*", **OK}, "late": {"after": "*", **OK}})
    assert project.run("-j1").started == ["test-a", "test-all", "late"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"needs": "tset*"}, "'tset*', which matches nothing"),
        ({"needs": "t@z*"}, "matches nothing; 't' has 't@a'"),
        ({"when": "t@*.failed"}, "takes only whole names"),
    ],
)
def test_a_pattern_that_cannot_be_used(project, keys, words):
    project.tasks({"t": {"foreach": {"s": ["a"]}, **OK}, "u": keys | OK})
    run = project.run()
    assert run.code == 2 and words in run.stderr


@pytest.mark.parametrize("each", [["ax", "b", "ay", "az"], {"from": "list"}])
def test_a_pattern_gathers_the_values_that_there_are(project, each):
    project.tasks(
        {
            "list": {"run": "printf '%s\\n' ax b ay az"},
            "t": {"foreach": {"s": each}, "allow_failure": True, "run": "test $s != ay; echo $s"},
            "sum": {"env": {"V": {"from": "t@a*"}}, "run": "echo $V > sum"},
            "again": {"foreach": {"s": {"from": "t@a*"}}, **OK},
        }
    )
    assert project.cli("run", "--dry-run").returncode == 0
    run = project.run("sum", "again")
    assert (run.code, project.read("sum")) == (0, "ax az\n")
    assert "t@b" not in run.states and {"again@ax", "again@az"} <= set(run.started)


@pytest.mark.parametrize("made", [False, True])
def test_an_edit_to_a_table_reruns_only_what_uses_it(project, made):
    def run_with(sheet):
        project.write("source" if made else "samples.csv", sheet)
        run = project.run("merge")
        assert run.code == 0, run.events
        return sorted(set(run.started) - {"sheet"})

    project.tasks(LANES | (MAKE_SHEET if made else {}))
    assert len(run_with(SHEET)) == 5 and project.read("merged/S1") == "one\ntwo\n"
    assert run_with(SHEET + "S2,L1,new,\n") == ["align@S2@L1", "merge@S2"]
    assert run_with(SHEET.replace("ten", "TEN")) == ["align@S10@L1", "merge@S10"]
    assert run_with(SHEET.replace("ten,", "TEN,unused")) == []


def test_a_plan_sees_the_rows_of_today(project):
    project.tasks(LANES)
    project.write("samples.csv", SHEET)
    assert project.plan("merge@S10")["waves"] == [["align@S10@L1"], ["merge@S10"]]


def test_a_table_that_is_yet_to_be_made(project):
    project.tasks(LANES | MAKE_SHEET | {"one": {"needs": "align@S1@L2", **OK}})
    project.write("source", SHEET)
    assert project.cli("check").returncode == 0
    assert project.run("one").started == ["sheet", "align@S1@L2", "one"]
    (project / "samples.csv").unlink()
    assert "align@S10@L1" in project.plan("align")["waves"][1]


def test_other_variables_multiply_a_table(project):
    project.write("samples.csv", SHEET)
    each = {"k": [1, 2], "rows": "$sheet", "by": "sample"}
    project.tasks(
        {"t": {"foreach": each, "run": 'echo "$lane" > "$sample.$k"'}}, params={"sheet": "samples.csv"}
    )
    assert project.run("-j1", "--policy", "fifo").started == ["t@1@S1", "t@1@S10", "t@2@S1", "t@2@S10"]
    assert project.read("S1.2") == "L1\nL2\n"


@pytest.mark.parametrize(
    ("keys", "code", "words"),
    [
        ({"foreach": {"csv": "samples.csv"}}, 0, "write {rows: samples.csv}"),
        ({"foreach": {"rows": "sample.csv"}}, 2, "sample.csv"),
        ({"foreach": {"rows": "samples.csv", "by": "smaple"}}, 2, "did you mean 'sample'"),
        ({"foreach": {"rows": "samples.csv", "by": "sample", "lane": [1]}}, 2, "also a column"),
        ({"foreach": {"rows": "samples.csv", "by": "word"}, "outputs": "$lnae"}, 2, "did you mean 'lane'"),
    ],
)
def test_slips_with_tables(project, keys, code, words):
    project.write("samples.csv", SHEET)
    project.tasks({"t": keys | OK})
    run = project.run()
    assert run.code == code and words in run.stderr and run.stderr.count("longpole.yaml:") < 4


def test_a_path_with_a_grouped_column_is_one_for_each_row(project):
    project.write("samples.csv", SHEET)
    gather = {
        "foreach": {"rows": "samples.csv", "by": "sample"},
        "run": 'for each in $lane; do cp "lanes/$sample.$each" "copies/$sample.$each"; done',
        "inputs": "lanes/$sample.$lane",
        "outputs": "copies/$sample.$lane",
    }
    project.tasks({"align": LANES["align"], "gather": gather})
    assert project.run("gather@S1").code == 0
    assert sorted(path.name for path in (project.root / "lanes").iterdir()) == ["S1.L1", "S1.L2"]
    project.write("samples.csv", SHEET.replace("two", "changed"))
    assert project.run("gather@S1").code == 0
    assert (project.root / "copies/S1.L2").read_text() == "changed\n"


def test_a_dry_run_promises_no_hit_on_a_table_that_will_be_made_again(project):
    project.write("source.csv", SHEET)
    sheet = {"run": "cp source.csv samples.csv", "inputs": "source.csv", "outputs": "samples.csv"}
    project.tasks({"sheet": sheet, "align": LANES["align"]})
    assert project.run("align").code == 0
    assert "align@S1@L2 will not run" in project.cli("why", "align").stdout
    project.write("source.csv", SHEET.replace("two", "changed"))
    assert "align@S1@L2 may run" in project.cli("why", "align").stdout
