"""The plain and JSON views, fed with events."""

import io
import json
import tracemalloc

import pytest

from longpole.core import events
from longpole.core.errors import CommandFailed, TaskTimeout
from longpole.core.states import SkipReason, State
from longpole.views.exports.events_json import JsonView
from longpole.views.terminal.github import GitHubOutput, GitHubStreams
from longpole.views.terminal.labels import LabelledOutput
from longpole.views.terminal.plain import PlainView
from longpole.views.terminal.streams import Streams


class Shown:
    def __init__(self, names=("a", "b"), as_json=False, github=False):
        self._out, self._err = (io.TextIOWrapper(io.BytesIO(), "utf-8") for _ in range(2))
        resume = "longpole run --resume"
        if as_json:
            self.view = JsonView(self._out, self._err, resume_command=resume, label=lambda name: "")
        else:
            streams, output = (GitHubStreams, GitHubOutput) if github else (Streams, LabelledOutput)
            self.view = PlainView(
                streams(self._out, self._err), names=names, resume_command=resume, output=output
            )
        self.send(events.RunStarted(len(names), 2))

    def send(self, *sent):
        for event in sent:
            event.time = 100.0
            self.view(event)
        return self

    def task(self, name, output=b"", error=None, allowed=False):
        self.send(events.TaskStarted(name, 1))
        if output:
            self.send(events.TaskOutput(name, output))
        return self.send(
            events.TaskFailed(name, 1, error, allowed) if error else events.TaskSucceeded(name, 0.1)
        )

    def finish(self, status, **states):
        return self.send(events.RunFinished(status, {name: State(s) for name, s in states.items()}, 1.0))

    @property
    def out(self):
        return self._out.buffer.getvalue()

    @property
    def err(self):
        return self._err.buffer.getvalue().decode()


EXITED = CommandFailed("exited with code 3", 3)


def test_output_is_labelled_and_kept_byte_for_byte():
    shown = Shown(["a", "long"]).task("a", b"one\n\xff\x1b[31m\r\n\n").task("long", b"two\n")
    assert shown.out == b"a    | one\na    | \xff\x1b[31m\r\na    | \nlong | two\n"


def test_a_large_chunk_loses_no_line():
    lines = [b"%d" % number for number in range(100_000)] + [b"x" * 300_000, b""]
    shown = Shown().task("a", b"\n".join(lines) + b"\n")
    assert shown.out.split(b"\n")[:-1] == [b"a | " + line for line in lines]


def test_a_retry_says_what_happened_and_what_is_next():
    retry = events.TaskRetrying("a", 2, 3, 4.0, TaskTimeout("timed out after 30s"))
    shown = Shown().send(events.TaskStarted("a", 2), retry)
    assert shown.err == "task 'a' timed out after 30s (attempt 2 of 3); retrying in 4s\n"


def test_a_failed_run_ends_with_the_root_cause_its_tail_and_how_to_resume():
    shown = Shown().task("a", b"".join(b"line %d\n" % number for number in range(5000)), EXITED)
    shown.send(events.TaskSkipped("b", SkipReason.UPSTREAM_FAILED, "a"))
    lines = shown.finish("failed", a="failed", b="skipped").err.splitlines()
    assert lines[1] == "Run failed after 1s: 1 failed, 1 skipped"
    assert lines[3:5] == ["task 'a' exited with code 3", "  skipped because of it: 'b'"]
    assert lines[5:-2] == [f"  | line {number}" for number in range(4980, 5000)]
    assert lines[-1] == "To continue: longpole run --resume"


def test_the_tail_is_of_the_last_attempt_and_of_no_allowed_failure():
    shown = Shown().send(events.TaskStarted("a", 1), events.TaskOutput("a", b"first try\n"))
    shown.send(events.TaskRetrying("a", 1, 2, 0, EXITED)).task("a", b"second try\n", EXITED)
    ending = shown.task("b", b"tolerated\n", EXITED, allowed=True).finish("failed", a="failed").err
    assert "second try" in ending and "first try" not in ending and "tolerated" not in ending


def test_many_failures_make_a_short_ending():
    shown = Shown(names := [f"t{number}" for number in range(500)])
    for name in names:
        shown.task(name, b"why\n", EXITED)
    ending = shown.finish("failed").err.partition("Run failed")[2]
    assert "490 more tasks failed" in ending and len(ending.splitlines()) < 50


def test_a_large_run_is_quiet():
    shown = Shown(names := [f"t{number}" for number in range(10_000)])
    shown.send(*(events.TaskCached(name, "unchanged") for name in names[1:])).task("t0")
    shown.finish("succeeded", **dict.fromkeys(names[1:], "cached"), t0="succeeded")
    assert shown.err == "Done in 1s: 1 succeeded, 9,999 cached\n"


def test_control_characters_in_names_and_errors_are_spelled_out():
    name = "a\x1b]0;title\x07\n\x9b2J"
    shown = Shown([name]).task(name, b"hello\n", ValueError("\x1b[2J")).finish("failed")
    assert all(char.isprintable() or char == "\n" for char in shown.err + shown.out.decode())
    assert shown.out == rb"a\x1b]0;title\x07\n\x9b2J | hello" + b"\n"


def test_an_interactive_task_holds_everything_back_in_bounded_memory():
    shown = Shown().send(events.TaskStarted("b", 1), events.TaskStarted("a", 1, interactive=True))
    before = shown.err
    tracemalloc.start()
    for _ in range(200):
        shown.send(events.TaskOutput("b", b"x" * 49_999 + b"\n"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    shown.send(events.TaskSucceeded("b", 1), events.Notice("later"))
    assert (shown.out, shown.err) == (b"", before) and peak < 3_000_000
    shown.send(events.TaskSucceeded("a", 1))
    assert shown.out.count(b"\n") == 200
    assert shown.err.splitlines()[1:] == ["[1/2] ok b (1s)", "longpole: later", "[2/2] ok a (1s)"]


def test_github_gets_one_fold_a_task_and_failures_unfolded():
    shown = Shown(github=True).send(events.TaskStarted("a", 1), events.TaskOutput("a", b"1\n"))
    shown.task("b", b"bad\n", EXITED).send(events.TaskOutput("a", b"2\n"), events.TaskSucceeded("a", 1))
    assert shown.out == b"b | bad\n::group::a\na | 1\na | 2\n::endgroup::\n"


@pytest.mark.parametrize("name", ["::error::x", "  ::error::x", "a\n::error::x", "##[error]x", "a%0Ab"])
@pytest.mark.parametrize("error", [None, ValueError("x\n::error::y\r::error::z")])
def test_names_and_output_are_never_github_commands(name, error):
    shown = (
        Shown([name], github=True)
        .task(name, b"::debug::a\nb\r::stop-commands::c\nd ##[error]e ::error::f\n::errors::g\n", error)
        .finish("failed")
    )
    text = shown.out.decode() + shown.err
    commands = [line for line in text.splitlines() if line.lstrip().startswith("::")]
    assert [command.split("::")[1] for command in commands] == ([] if error else ["group", "endgroup"])
    assert "##[" not in text and not any("%0A" in command for command in commands)


def test_annotations_reach_github():
    printed = b"a\n::error file=a.c,line=3::bad\r\n  ::warning::hm\nb\n::notice title=x::see\n"
    shown = Shown(github=True).task("a", printed, EXITED)
    assert shown.out == b"a | a\n::error file=a.c,line=3::bad\n::warning::hm\na | b\n::notice title=x::see\n"


def test_the_last_line_counts_retries_and_the_time_that_the_cache_saved():
    shown = Shown("abc").send(events.TaskCached("b", "", 60.0), events.TaskCached("c", "", 30.0))
    shown.send(events.TaskStarted("a", 1), events.TaskRetrying("a", 1, 2, 0, EXITED))
    shown.send(events.TaskStarted("a", 2), events.TaskSucceeded("a", 1))
    assert shown.finish("succeeded", a="succeeded", b="cached", c="cached").err.splitlines()[-1] == (
        "Done in 1s: 1 succeeded, 2 cached; 1 task passed only after a retry; the cache saved 1m30s"
    )


def test_a_notebook_stream_gets_text():
    stream = io.StringIO()
    PlainView(Streams(stream, stream), names=["a"], resume_command=None)(
        events.TaskOutput("a", "é\n".encode() + b"\xff\n")
    )
    assert stream.getvalue() == "a | é\na | \ufffd\n"


def test_json_has_one_event_a_line_and_notices_go_elsewhere():
    shown = (
        Shown(as_json=True).task('a"', b'one\n\n"\xff\xe2\x80\xa8\n', EXITED).send(events.Notice("waiting"))
    )
    found = [json.loads(line) for line in shown.finish("failed", a="failed").out.decode().splitlines()]
    assert [event["line"] for event in found[2:5]] == ["one", "", '"\ufffd\u2028']
    assert found[2] == {"event": "task_output", "time": 100.0, "task": 'a"', "line": "one"}
    assert (found[5]["error"], found[5]["exit_code"]) == ("exited with code 3", 3)
    assert [event["event"] for event in found[5:]] == ["task_failed", "run_finished"]
    assert found[-1]["states"] == {"a": "failed"} and "waiting" in shown.err
