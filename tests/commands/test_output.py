import os
import random

import pytest
from commands.harness import soon

from longpole.core.errors import TaskError
from longpole.executors.command.pipes import LARGEST_VALUE, LONGEST_LINE, Lines


def test_both_streams_are_shown_in_order_and_the_last_line_is_finished(runner):
    assert runner.run(r"echo a; echo b >&2; printf '\377c'") == ""
    assert runner.shown == b"a\nb\n\xffc\n"


def test_a_value_loses_one_newline_and_is_not_shown(runner):
    assert os.fsencode(runner.value(r"printf 'a\377\n\n'; echo note >&2")) == b"a\xff\n"
    assert runner.shown == b"note\n"


def test_lines_are_whole_however_they_are_cut(runner):
    rng = random.Random(2)
    text = bytes(rng.choices(b"abc\r\n\xff", k=20_000)) + b"\n"
    lines, start = Lines(runner.attempt("")), 0
    while start < len(text):
        lines.write(text[start : (start := start + rng.randint(1, 12))])
    assert runner.shown == text
    assert all(chunk.endswith(b"\n") for chunk in runner.chunks)


def test_an_endless_line_is_broken_between_characters(runner):
    lines = Lines(runner.attempt(""))
    for _ in range(300):
        lines.write("日".encode() * 20_000)
    lines.flush()
    assert [len(chunk) <= LONGEST_LINE + 1 for chunk in runner.chunks] == [True] * 3
    assert sum(chunk.decode().count("日") for chunk in runner.chunks) == 300 * 20_000


def test_a_progress_bar_is_passed_on_before_it_ends(runner):
    lines = Lines(runner.attempt(""))
    for step in range(50_000):
        lines.write(b"\r%6d" % step)
    assert len(runner.chunks) == 5


def test_a_value_past_the_limit_fails_and_ends_the_command(runner):
    with pytest.raises(TaskError, match=r"limit of 64MiB.*file"):
        runner.value(f"head -c {LARGEST_VALUE + 1} /dev/zero; sleep 600")


def test_a_background_child_does_not_hold_the_command_and_is_still_heard(runner):
    script = "{ until test -e go; do sleep 0.01; done; echo late; } & printf early"
    assert runner.value(script) == "early"
    open("go", "w").close()
    assert soon(lambda: runner.shown == b"late\n")


def test_a_background_child_that_never_pauses_does_not_hold_the_command(runner):
    runner.output = lambda attempt, lines: None
    assert runner.run("yes &") == ""
