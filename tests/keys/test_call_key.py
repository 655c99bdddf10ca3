"""Keys of Python calls: what must change them, and what must not."""

import collections
import copy
import dataclasses
import datetime
import decimal
import enum
import functools
import os
import pathlib
import re
import subprocess
import sys
import textwrap
import threading
import types

import numpy as np
import pandas
import pytest
from hypothesis import given, strategies as st

from longpole.cache.python.call_key import CallKeys
from longpole.model.reasons import NoKey

ROOT = "/nowhere"


def since(minor, *values):
    return pytest.param(
        *values, marks=pytest.mark.skipif(sys.version_info < (3, minor), reason="newer syntax")
    )


def call_key(function, args, kwargs, root):
    return CallKeys(root).parts(function, args, kwargs, {})


def function_of(source):
    sys.modules["flow_under_test"] = module = types.ModuleType("flow_under_test")
    exec(compile(textwrap.dedent(source), "flow.py", "exec"), vars(module))
    return module.f


def changed(before, after):
    old, new = (call_key(function_of(source), (), {}, ROOT) for source in (before, after))
    return {label for label in old | new if old.get(label) != new.get(label)}


def digest(value):
    return CallKeys(ROOT).of_value(value).digest


@pytest.mark.parametrize(
    ("source", "label"),
    [
        ("def f(): return X", "code"),
        ("def f(n=X): return n", "default n"),
        ("def f(*, n=X): return n", "default n"),
        ("def f(): return [(lambda: n + X)() for n in (5,)]", "code"),
        ("def f(n): return n in {X, 'a'}", "code"),
        ("def f():\n def tool(): 'Takes X.'\n return tool", "code"),
        ("def f():\n class A: 'Holds X.'\n return A", "code"),
        ("def f():\n class A: n: tuple[X]\n return A", "code"),
        ("def g(): pass\ng.__doc__ = 'Takes X.'\ndef f(): return g", "docstring of g"),
        ("class A: 'Holds X.'\ndef f(): return A", "docstring of A"),
        ("def g(n: tuple[X]): pass\ndef f(): return g", "annotations of g"),
        ("class A: n: tuple[X]\ndef f(): return A", "annotations of A"),
        ("class A: n: list['B']\nclass B: n: tuple[X]\ndef f(): return A", "annotations of B"),
        (
            "from __future__ import annotations\nT = tuple[X]\nclass A: n: T\ndef f(): return A",
            "annotations of A",
        ),
        ("import typing\nT = typing.TypeVar('T', bound=tuple[X])\ndef f(): return T", "global T"),
        ("import typing\nT = typing.NewType('T', tuple[X])\ndef f(): return T", "global T"),
        since(12, "type T = tuple[X] | list[T]\ndef f(): return T", "global T"),
        since(12, "type T = tuple[X]\nclass A: n: T\ndef f(): return A", "annotations of A"),
        since(14, "class A:\n n: tuple[X]\n m: Undefined\ndef f(): return A", "annotations of A"),
        since(14, "class A: n: B\nclass B: n: tuple[X]\ndef f(): return A", "annotations of B"),
        ("LIMIT = X\ndef f(): return LIMIT", "global LIMIT"),
        ("SEEN = [X]\ndef f(): SEEN.append(0); return len(SEEN)", "global SEEN"),
        ("def make(n): return lambda: n\nf = make(X)", "closure variable n"),
        ("def g(): return X\ndef h(): return g()\ndef f(): return h()", "code of g"),
        ("def g(n): return f(n - X)\ndef f(n): return g(n)", "code of g"),
        ("def g(): return X\nTABLE = {'a': [g]}\ndef f(): return TABLE", "code of g"),
        ("class A:\n def m(self): return X\nclass B(A): pass\ndef f(): return B().m()", "code of A.m"),
        ("class A:\n @property\n def p(self): return X\ndef f(): return A().p", "code of A.p"),
        ("class A: size = X\ndef f(): return A.size", "attribute size of A"),
        ("class A:\n def __call__(self): return X\nf = A()", "code of A.__call__"),
        ("class A:\n def m(self): return self.n\na = A(); a.n = X; f = a.m", "the callable"),
        ("import functools\nf = functools.partial(max, X)", "the callable"),
        ("import functools\n@functools.cache\ndef g(): return X\ndef f(): return g()", "code of g"),
        ("import contextlib\n@contextlib.contextmanager\ndef g(): yield X\ndef f(): return g()", "code of g"),
        ("import longpole\n@longpole.task\ndef g(): return X\ndef f(): return g()", "code of g"),
        ("import threading\nC = {'lock': threading.Lock(), 'n': X}\ndef f(): return C", "global C"),
        (
            "import threading\nclass A: pass\na = A(); a.lock = threading.Lock(); a.n = X\ndef f(): return a",
            "global a",
        ),
    ],
)
def test_an_edit_is_named(source, label):
    one, two = source.replace("X", "1"), source.replace("X", "2")
    assert changed(one, two) == {label}
    assert not changed(one, one)


def test_an_enums_values_and_their_order_count():
    source = "import enum\nclass A(enum.Enum): {}\ndef f(): return list(A)"
    assert "attribute ONE of A" in changed(source.format("ONE = 1"), source.format("ONE = 2"))
    assert changed(source.format("ONE = 1; TWO = 2"), source.format("TWO = 2; ONE = 1"))


def test_lambdas_are_told_apart():
    source = "a = lambda: 1\nb = lambda: 2\nORDER = [{}]\ndef f(): return a, b, ORDER"
    assert changed(source.format("a, b, a"), source.format("a, b, b"))
    assert changed(source.format("a"), source.format("b"))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("def f(): return 1", "\n\n# A comment.\ndef f():\n    return 1  # Another."),
        ("def f(): return 1", "def other(): return 1\nf = other"),
        ("def f():\n class A: n = 1\n return A", "\n\ndef f():\n\n class A: n = 1\n return A"),
        ("def unused(): return 1\ndef f(): pass", "def unused(): return 2\ndef f(): pass"),
        ("calls = []\ndef f(): calls.append(1)", "calls = [1, 1]\ndef f(): calls.append(1)"),
        (
            "import queue\nq = queue.Queue()\ndef f(): q.put(1)",
            "import queue\nq = queue.Queue(); q.put(0)\ndef f(): q.put(1)",
        ),
        (
            "import longpole\ng = longpole.task(abs, retries=1)\ndef f(): return g(1)",
            "import longpole\ng = longpole.task(abs, retries=2)\ndef f(): return g(1)",
        ),
    ],
)
def test_what_cannot_change_the_result_is_ignored(before, after):
    assert not changed(before, after)


def test_a_functions_part_is_fixed_for_the_run():
    function = function_of("seen = []\ndef f(): seen.append(len(seen))")
    keys = CallKeys(ROOT)
    keys.reach(function)
    expected = call_key(function, (1,), {}, ROOT)
    function()
    assert keys.parts(function, (1,), {}, {}) == expected != call_key(function, (1,), {}, ROOT)


def key_in_a_new_process(folder, source, seed=0):
    tail = "\nfrom longpole.cache.python.call_key import CallKeys"
    tail += "\nprint(sorted(CallKeys('.').parts(f, ARGS, {}, {}).items()))"
    (folder / "flow.py").write_text("ARGS = ()\n" + textwrap.dedent(source) + tail)
    command = [sys.executable, "-B", "flow.py"]
    return subprocess.check_output(
        command, cwd=folder, env={**os.environ, "PYTHONHASHSEED": str(seed)}, text=True
    )


def test_keys_are_the_same_in_any_process(tmp_path):
    source = """
        import abc, dataclasses, enum, logging, re, sys, threading, typing
        from concurrent.futures import ThreadPoolExecutor
        from os import environ
        from random import choice
        class Colour(enum.Flag): RED = 1; BLUE = 2
        class Base(abc.ABC): pass
        class Pair(typing.NamedTuple): left: str; right: int = 0
        @dataclasses.dataclass(frozen=True)
        class Job(Base): tags: frozenset[str] = dataclasses.field(default_factory=frozenset)
        @dataclasses.dataclass
        class Step: act: typing.Callable[[], "Job | None"] = lambda: 0; of: frozenset = frozenset("abcd")
        WORDS = {"alpha", "beta", "gamma", "delta"}
        SHARED = logging.getLogger("x"), threading.Lock(), ThreadPoolExecutor(), sys.stdout, re.compile("a+")
        def f(word):
            return word in {"one", "two", "three"}, WORDS, SHARED, environ, choice, Job, Pair, Colour, Step
        ARGS = WORDS, {Job(frozenset(WORDS)), Job(), Pair("a"), Colour.RED | Colour.BLUE}, object()
    """
    assert len({key_in_a_new_process(tmp_path, source, seed) for seed in (1, 2, 3)}) == 1


@pytest.mark.parametrize(
    "source",
    [
        "import tools.maths\ndef f(): return tools.maths.used()",
        "def f():\n from tools.maths import used\n return used()",
        "def f():\n import tools.maths as m\n return m.used()",
        since(15, "lazy import tools.maths\ndef f(): return tools.maths.used()"),
        since(15, "lazy from tools.maths import used\ndef f(): return used()"),
        since(15, "lazy from tools import maths\ndef f(): return maths.used()"),
    ],
)
def test_the_projects_modules_are_followed_as_far_as_they_are_used(tmp_path, source):
    (tmp_path / "tools").mkdir()
    keys = []
    for used, unused in ((1, 1), (1, 2), (2, 2)):
        module = f"STEP = {used}\ndef used(): return STEP\ndef unused(): return {unused}\n"
        (tmp_path / "tools/maths.py").write_text(module)
        keys.append(key_in_a_new_process(tmp_path, source))
    assert keys[0] == keys[1] != keys[2]


@dataclasses.dataclass
class Box:
    content: object


class Level(enum.IntEnum):
    ONE = 1


def test_different_values_have_different_digests():
    values = [
        *(
            None,
            0,
            1,
            1.0,
            True,
            Level.ONE,
            0.0,
            -0.0,
            "1",
            b"1",
            bytearray(b"1"),
            10**5000,
            decimal.Decimal(1),
        ),
        *(
            [1],
            (1,),
            {1},
            frozenset({1}),
            {1: None},
            [[1]],
            [(1,)],
            [True],
            [1, [2]],
            [[1], 2],
            ["ab"],
            ["a", "b"],
            [2**70],
            [2**70 + 1],
            [1j],
            ["\udc80"],
            ["\udc81"],
        ),
        *({"a": 1, "b": 2}, {"b": 2, "a": 1}, collections.OrderedDict(a=1, b=2), collections.deque([1])),
        *(Box(1), Box(1.0), pathlib.PurePosixPath("1"), datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)),
        *(np.zeros(4), np.zeros((2, 2)), np.zeros(4, "i8"), np.ones(4), np.float64(1), np.array([1], object)),
        *(
            np.zeros(4, "M8[s]"),
            np.zeros(0),
            np.array(1.0),
            range(2),
            range(3),
            re.compile("a"),
            re.compile("b"),
        ),
        *(abs, max, int, np.add, np.multiply, functools.partial(max, 1), "a".upper, "b".upper),
    ]
    assert len({digest(value) for value in values}) == len(values)


def test_arrays_and_frames_are_keyed_by_content():
    square = np.arange(16).reshape(4, 4)
    assert digest(square.T) == digest(square.T.copy()) != digest(square)
    whole = pandas.DataFrame({"a": [1, 2], "b": [3, 4], "c": ["x", "y"]})
    pieced = pandas.DataFrame({"a": [1, 2]}).assign(b=[3, 4], c=["x", "y"])
    assert digest(whole) == digest(pieced)
    others = [
        whole.assign(c=["x", "z"]),
        whole.rename(columns={"a": "z"}),
        whole.set_axis([5, 6]),
        whole["a"],
    ]
    assert len({digest(frame) for frame in (whole, *others)}) == 5


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from([1.0, "a", "b", b"a"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(st.sampled_from("ab"), inner)
        | inner.map(Box)
    ),
    max_leaves=6,
)


@given(VALUES, VALUES)
def test_digests_agree_exactly_when_values_do(one, other):
    keys = CallKeys(ROOT)
    assert (keys.of_value(one) == keys.of_value(other)) == (repr(one) == repr(other))
    assert digest([one, one]) == digest([one, copy.deepcopy(one)])


def test_interning_and_the_order_of_sets_do_not_matter():
    assert digest([sys.intern("some words"), {8, 0}]) == digest([" ".join(["some", "words"]), {0, 8}])


def test_deep_shared_and_circular_values():
    def nested(leaf):
        for _ in range(5_000):
            leaf = [leaf, leaf]
        return leaf

    def ring(back_to):
        boxes = [Box(None) for _ in range(3)]
        boxes[0].content, boxes[1].content, boxes[2].content = boxes[1], boxes[2], boxes[back_to]
        return boxes[0]

    assert digest(nested(1)) == digest(nested(1)) != digest(nested(2))
    assert digest(ring(0)) == digest(ring(0)) != digest(ring(1))


def test_the_code_of_an_argument_counts():
    assert digest(function_of("f = lambda: 1")) != digest(function_of("f = lambda: 2"))


def test_the_order_of_keywords_counts_only_if_it_can_be_seen():
    for function, same in ((lambda a, b: 0, True), (lambda **named: 0, False)):
        keys = [call_key(function, (), kwargs, ROOT) for kwargs in ({"a": 1, "b": 2}, {"b": 2, "a": 1})]
        assert (keys[0] == keys[1]) == same


def test_an_argument_that_cannot_be_keyed_is_named():
    with pytest.raises(NoKey, match="argument 2 holds a lock object"):
        call_key(print, (1, Box(threading.Lock())), {}, ROOT)
    with pytest.raises(NoKey, match="argument 'rows' is a generator object"):
        call_key(print, (), {"rows": (n for n in "ab")}, ROOT)


def test_a_class_that_a_library_describes_is_followed(tmp_path):
    source = """
        import dataclasses, pydantic
        class Answer(pydantic.BaseModel):
            "{}"
            score: int = pydantic.Field(description="{}")
        @dataclasses.dataclass
        class Question: text: str = dataclasses.field(metadata=dict(hint="{}"))
        def f(): return Answer.model_json_schema(), Question
    """
    edits = ["aaa", "aaa", "baa", "aba", "aab"]
    keys = [key_in_a_new_process(tmp_path, source.format(*edit), seed) for seed, edit in enumerate(edits)]
    assert keys[0] == keys[1] and len(set(keys)) == 4
