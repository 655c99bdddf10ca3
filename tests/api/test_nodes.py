"""Making nodes, and the mistakes that are caught where they are written."""

import collections
import dataclasses
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import longpole
from longpole import GraphError, run, task


@task
def same(value):
    return value


def value_of(node, **options):
    return run(node, **options)[node]


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Box:
    content: object


def test_containers_keep_their_types_and_plain_ones_their_identity():
    plain, one = [[1], {"a": 2}], same(1)
    given = [Pair(one, (one, 2)), collections.defaultdict(list, k=[one]), plain]
    pair, table, untouched = value_of(same(value=given))
    assert (pair, type(pair), table, table["new"]) == ((1, (1, 2)), Pair, {"k": [1], "new": []}, [])
    assert untouched is plain


def test_a_container_of_nodes_is_taken_as_it_was_at_the_call():
    parts = [same(1)]
    node = same(parts)
    parts.append(same(2))
    assert value_of(node) == [1]


def test_a_container_that_holds_itself_is_passed_on():
    loop = [[]]
    loop[0].append(loop)
    assert value_of(same(loop)) is loop


@pytest.mark.parametrize(
    "hide", [lambda n: {n}, lambda n: {n: 1}, Box, lambda n: [Box([n])], lambda n: {1: n}.values()]
)
def test_a_node_that_could_not_be_replaced_is_refused(hide):
    with pytest.raises(GraphError, match="cannot be replaced by its value"):
        same(hide(same(1)))
    with pytest.raises(longpole.RunFailed, match="cannot be replaced by its value"):
        run(task(lambda: hide(same(1)))())


@pytest.mark.parametrize(
    "use",
    [
        bool,
        len,
        list,
        int,
        lambda n: n + 1,
        lambda n: 0 in n,
        lambda n: f"{n}",
        lambda n: n == 1,
        lambda n: n.x,
    ],
)
def test_a_node_is_not_its_value(use):
    with pytest.raises((TypeError, AttributeError), match="has not run, not its value"):
        use(same(1))


def test_a_wrong_call_fails_where_it_is_written():
    with pytest.raises(TypeError, match=r"same\(value\): too many"):
        same(1, 2)
    with pytest.raises(TypeError, match="did you mean 'retries'"):
        same.options(retires=2)
    with pytest.raises(GraphError, match="'soon' is not a duration"):
        same.options(timeout="soon")
    with pytest.raises(GraphError, match="did you mean 'left'"):
        same.options(branches=["left"])(1).branch("lefft")
    with pytest.raises(TypeError, match="call it to make one"):
        run(same)


def test_names_count_within_a_run_and_must_differ():
    for _ in range(2):
        assert list(run(same(same(1)), same.options(name="x")(2)).states) == ["same@0", "same@1", "x"]
    with pytest.raises(GraphError, match="two nodes are named 'x'"):
        run(same.options(name="x")(1), same.options(name="x")(2))


def test_methods_can_be_tasks():
    class Scaler:
        factor = 3

        @task
        def scale(self, n):
            return n * self.factor

    assert value_of(Scaler().scale(same(2))) == 6
    assert Scaler.scale.fn(Scaler(), 1) == 3


def test_a_result_explains_a_missing_value():
    inner = same(1)
    pick = same.options(branches=["a", "b"])("a")
    pruned = same.options(when=pick.branch("b"))(inner)
    result = run(pruned)
    assert pruned not in result
    with pytest.raises(KeyError, match="its state is skipped"):
        result[pruned]
    with pytest.raises(KeyError, match="was not asked for"):
        result[inner]


def test_types_flow_through_to_results(tmp_path):
    (tmp_path / "typed.py").write_text(
        textwrap.dedent("""
            from typing import assert_type
            import longpole
            from longpole import Node

            @longpole.task(retries=2)
            async def fetch(url: str) -> bytes: return b""
            @longpole.task
            def count(pages: list[bytes]) -> int: return 0
            @longpole.task
            def names() -> list[str]: return []
            @longpole.task
            def grow(n: int) -> int | Node[int]: return n
            @longpole.task
            def hand_over() -> Node[bytes]: return fetch("a")
            @longpole.task
            def spread() -> list[Node[bytes]]: return [fetch("a")]

            page = fetch.options(cost=1)("a")
            result = longpole.run(page)
            assert_type(result[page], bytes)
            assert_type(result[count([page])], int)
            assert_type(result[names()], list[str])
            assert_type(result[grow(1)], int)
            assert_type(result[hand_over()], bytes)
            assert_type(result[spread()], list[bytes])
            assert_type(result[longpole.merge(page, page)], list[bytes])
            pair = longpole.task(lambda: (1, {"a": b""}))()
            assert_type(pair.unpack(2), tuple[Node[int], Node[dict[str, bytes]]])
            assert_type(pair[1]["a"], Node[bytes])
            assert_type(names()[0], Node[str])
            assert_type(names().unpack(5), tuple[Node[str], ...])
            assert_type(next(longpole.stream(page, [page])), tuple[Node[bytes], bytes])
            async def streamed() -> None:
                async for _, value in longpole.stream_async(page):
                    assert_type(value, bytes)
            left, right = pair  # type: ignore[misc]
            count.fn("text")  # type: ignore[arg-type]
            count.options(retires=1)  # type: ignore[call-arg]
            len(page)  # type: ignore[arg-type]
        """)
    )
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "typed.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stdout


PUBLIC = """
    CommandFailed Context CycleError Event Graph GraphError Node Plan Result Retry RunFailed Scheduler State Task
    TaskError TaskTimeout UsageError amdahl context merge plan run run_async run_graph run_graph_async shell
    stream stream_async task
"""


def test_the_public_names_are_these_and_type_checkers_see_the_same_objects():
    assert sorted(longpole.__all__) == PUBLIC.split()
    typed = {}
    exec(Path(longpole.__file__).read_text().replace("TYPE_CHECKING = False", "TYPE_CHECKING = True"), typed)
    assert all(typed[name] is getattr(longpole, name) for name in PUBLIC.split())


def test_a_large_argument_is_searched_again_only_if_it_has_changed():
    class Counted(list):
        searches = 0

        def __iter__(self):
            Counted.searches += 1
            return super().__iter__()

    first = task(lambda rows: rows[0])
    rows = [[0], Counted(), *range(5000)]
    nodes = [first(rows) for _ in range(50)]
    assert Counted.searches == 1
    rows[0] = same(7)
    assert run(end := first(rows))[end] == 7
    rows[0] = [0]
    nodes = [first(rows)]
    rows[0].append(same(7))
    with pytest.raises(GraphError, match="pass a copy to each call"):
        run(nodes, first(rows))
