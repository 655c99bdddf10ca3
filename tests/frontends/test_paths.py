"""Patterns against real folders, and the index against the patterns."""

from itertools import product

import pytest
from hypothesis import given, strategies as st

from longpole.files import paths
from longpole.files.path_index import PathIndex
from longpole.files.walk import glob, walk

FILES = [
    "/".join(parts) for depth in (0, 1, 2) for parts in product(*[("a", "ab")] * depth, ("x.c", "y.h", ".z"))
]
PATTERNS = st.builds(
    lambda folders, last: "/".join([*folders, last]),
    st.lists(st.sampled_from(["a", "ab", "*", "**", "a*"]), max_size=2),
    st.sampled_from(["x.c", "*.c", "*.{c,h}", "*", "a", "[xy].h"]),
)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tree")
    for name in FILES:
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).touch()
    return str(folder)


@pytest.mark.parametrize(
    ("patterns", "found"),
    [
        (["*.c"], ["x.c"]),
        (["a/**/*.h", "!a/ab"], ["a/a/y.h", "a/y.h"]),
        (["a", "!a/a*", "a/ab/x.c"], ["a/.z", "a/ab/x.c", "a/x.c", "a/y.h"]),
        (["missing"], []),
    ],
)
def test_what_patterns_name(root, patterns, found):
    assert sorted(stat.path for stat in walk(root, patterns)) == found


def test_a_fan_out_lists_as_a_shell_does(root):
    assert glob(root, ["*", "!y.h"]) == ["a", "ab", "x.c"]
    assert glob(root, ["a/*/"]) == ["a/a", "a/ab"]


@given(PATTERNS, st.lists(PATTERNS.map("!".__add__), max_size=1))
def test_walking_agrees_with_matching(root, pattern, exclusions):
    patterns = [pattern, *exclusions]
    assert {stat.path for stat in walk(root, patterns)} == {
        name for name in FILES if paths.matches(patterns, name)
    }


@given(st.lists(PATTERNS, max_size=12), PATTERNS)
def test_the_index_misses_no_pattern_that_shares_a_file(indexed, asked):
    index = PathIndex()
    for pattern in indexed:
        index.add([pattern], pattern)
    named = [name for name in FILES if paths.matches([asked], name)]
    sharing = {pattern for pattern in indexed if any(paths.matches([pattern], name) for name in named)}
    assert sharing <= {entry.pattern for entry, _ in index.overlapping(asked)}
