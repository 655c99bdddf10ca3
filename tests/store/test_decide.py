"""The decision, with no disk and no store."""

import pytest

from longpole.cache.decide import Action, Decision, decide
from longpole.files.tree import Listing
from longpole.model.manifest import Manifest
from longpole.model.reasons import Reason, Why, awaiting
from longpole.model.spec import Command
from longpole.store.results import Flag, Result


class Evidence:
    def __init__(self, drifted=(), loss=None, sizes=None, changed=None, dependents=False):
        self.changed, self.dependents = changed or {}, dependents
        self.drifted, self.loss, self.sizes = drifted, loss, sizes or {}

    def drift(self, manifest, result):
        return self.drifted, self.loss

    def changes(self, manifest, result):
        return self.changed.get(result.observed, ())

    def has_dependents(self, manifest):
        return self.dependents

    def size(self, path):
        return self.sizes.get(path)

    def recorded(self, id):
        return SETS.get(id)


SETS = {}
LOST = [("out", "is gone")]


def task(key=b"key", script="make", inputs=None, **fields):
    listing = Listing(None, ()).with_digests(inputs or {"a": b"1"})
    SETS[listing.digest] = listing.digests
    fields = {"command": Command(script), "definition": {"the command": script}, **fields}
    return Manifest(0, "t", inputs=[listing], key=key, **fields)


def result_of(manifest, **fields):
    inputs = [listing.digest for listing in manifest.inputs]
    return Result("t", 1, inputs=inputs, key=manifest.key, parts=manifest.parts(), **fields)


def offer(result, action=Action.REUSE):
    return Decision(action, [Reason(Why.FINISHED)], result)


def decided(manifest, *candidates, **evidence):
    decision = decide(manifest, candidates, Evidence(**evidence))
    return decision.action, *map(str, decision.reasons)


def test_the_first_result_that_fits_is_taken_and_no_later_one_is_asked_for():
    def candidates():
        yield result_of(task(b"other"))
        yield (fitting := result_of(task()))
        pytest.fail(f"asked for more after {fitting}")

    decision = decide(task(), candidates(), Evidence())
    assert decision == (Action.REUSE, (Reason(Why.UP_TO_DATE),), result_of(task()))


def test_a_miss_is_explained_by_the_latest_result():
    latest = result_of(task(b"old", inputs={"a": b"1", "b": b"1", "run.sh": b"1"}, needs={"need 'x'": b"1"}))
    now = task(script="make all", inputs={"a": b"2", "c": b"1", "run.sh": b"2"}, scripts=["run.sh"])
    assert decided(now, latest) == (
        Action.RUN,
        "need 'x' is gone",
        "the command changed",
        "input 'a' changed",
        "input 'b' is gone",
        "input 'c' is new",
        "script 'run.sh' changed",
    )
    assert decided(now) == (Action.RUN, "the cache has no earlier result of it")
    assert decided(task(), latest._replace(inputs=[b"lost"]))[-1] == "its inputs changed"


def test_many_changes_are_counted():
    now = task(inputs={str(number): b"1" for number in range(1500)})
    assert decided(now, result_of(task(b"old")))[-1] == "and 1,491 more"


@pytest.mark.parametrize(
    ("loss", "action", "last_reason"),
    [
        (None, Action.RESTORE, "output 'out' is gone"),
        ("it has no copy", Action.RUN, "it has no copy, so it cannot be restored"),
    ],
)
def test_outputs_that_differ_are_restored_if_they_can_be(loss, action, last_reason):
    result = result_of(task())
    answer = decided(task(), result, offer(result), drifted=LOST, loss=loss)
    assert (answer[0], answer[-1]) == (action, last_reason)
    assert decided(task(), result)[0] is Action.REUSE


def test_a_value_that_is_now_read_must_have_been_captured():
    now = task(command=Command("make", captured=True))
    assert decided(now, result_of(now))[0] is decided(now, offer(result_of(now)))[0] is Action.RUN
    assert decided(now, result_of(now, value=(0, "text")))[0] is Action.REUSE


def test_a_task_without_a_key_matches_no_result():
    now = task(None, obstacles=[Reason(Why.NEED_FAILED, "x")])
    assert decided(now, result_of(now)) == (Action.RUN, "need 'x' did not succeed")


def test_a_resumed_result_needs_the_same_inputs_and_outputs_that_are_there():
    now = task(None, obstacles=[Reason(Why.NO_INPUTS)])
    finished = offer(result_of(now, outputs=[("out", 0o100644, 5, b"")]), Action.SET_UP)
    assert decided(now, finished, sizes={"out": 7})[0] is Action.SET_UP
    assert decided(now, finished, sizes={"out": 0}) == (Action.RUN, "output 'out' is empty")
    assert decided(now, finished) == (Action.RUN, "output 'out' is gone")
    assert decided(task(None, inputs={"a": b"2"}), finished, sizes={"out": 5}) == (
        Action.RUN,
        "input 'a' changed",
    )


def test_a_prediction_passes_over_what_earlier_tasks_have_yet_to_settle():
    latest = result_of(task(inputs={"a": b"1", "gen/x": b"1"}, needs={"need 'gen'": b"1"}))
    waiting = {"obstacles": [awaiting("gen")], "unknown": ["need 'gen'"], "unsettled": ["gen"]}
    assert decided(task(None, **waiting), latest) == (Action.UNKNOWN, str(awaiting("gen")))
    assert decided(task(None, inputs={"a": b"2"}, **waiting), latest)[1] == "input 'a' changed"
    assert decided(task(None, **waiting))[0] is Action.RUN


def test_under_one_key_the_result_whose_observed_files_are_unchanged_is_taken():
    first, second = (result_of(task(), observed=id) for id in (b"1", b"2"))
    edited = [Reason(Why.CHANGED, "file 'a.h'", "changed")]
    assert decide(task(), [first, second], Evidence(changed={b"1": edited})).result == second
    assert decided(task(), first, offer(first), changed={b"1": edited}) == (Action.RUN, "file 'a.h' changed")
    assert decided(task(), first, changed={b"1": [awaiting("gen")]})[0] is Action.UNKNOWN
    assert decided(task(), first, changed={b"1": [awaiting("gen"), *edited]}) == (Action.RUN, str(edited[0]))


def test_a_failed_forced_attempt_outweighs_every_later_candidate():
    failure, success = result_of(task(), flags=Flag.FAILED), result_of(task())
    assert decided(task(), failure, success) == (Action.RUN, "its latest forced attempt failed")
    assert decided(task(), failure._replace(key=b"other"), success)[0] is Action.REUSE


@pytest.mark.parametrize(
    ("outputs", "dependents", "action"),
    [([("out",)], False, Action.REUSE), ([("out",)], True, Action.RUN), ([], False, Action.RUN)],
)
def test_background_processes_that_may_be_needed_are_started_again(outputs, dependents, action):
    result = result_of(task(), flags=Flag.LEFT_PROCESSES, outputs=outputs)
    assert decided(task(), result, dependents=dependents)[0] is action
