"""Why a task runs or is reused. Code tests a reason's kind, and only users read its text."""

from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from itertools import islice
from typing import Final, NamedTuple

_MOST_REASONS: Final = 10


class Why(Enum):
    """Each value is the wording, in which {0} is the reason's subject and {1} its detail."""

    UP_TO_DATE = "it is up to date"
    RESTORED = "its outputs are restored from the cache"
    IN_REMOTE = "the remote cache has its result"
    FINISHED = "it finished in the run that is resumed"
    ALLOWED_FAILURE = "it failed in the run that is resumed, which is allowed"

    # The cache is not asked.
    FORCED = "the run is forced"
    RERUN = "--rerun names it"
    NO_INPUTS = "it declares no inputs, so it always runs"
    NOT_CACHED = "it is not cached, so it always runs"
    IS_SERVICE = "it is a service, so it always runs"
    HAS_CLEANUP = "it has a clean-up, so it always runs"
    IS_CLEANUP = "it cleans up after a task that ran"
    UNKEYABLE = "it cannot be cached: {0}"
    UNREADABLE = "its files cannot be checked: {0}"
    NEED_FAILED = "need '{0}' did not succeed"
    NEED_UNCACHED = "need '{0}' {1}, so what follows it always runs"
    HANDLES_FAILURE = "it handles the failure of '{0}'"

    # The cache has no result that fits.
    NEVER_RAN = "the cache has no earlier result of it"
    CHANGED = "{0} {1}"
    INPUT = "input '{0}' {1}"
    SCRIPT = "script '{0}' {1}"
    OUTPUT = "output '{0}' {1}"
    NOT_CAPTURED = "its value is used now, and was not captured before"
    NOT_RESTORABLE = "{0}, so it cannot be restored"
    FORCE_FAILED = "its latest forced attempt failed"
    LEFT_PROCESSES = "it leaves processes in the background, which a hit would not start"
    OTHER_FOLDER = "its result names the folder that it was made in, and this is another"
    ANCESTORS = "the outputs of an earlier task changed"
    SECRET_CHANGED = "its outputs hold a secret that has changed, or that only running it can tell"
    DAMAGED = "{0}"
    NOT_IN_REMOTE = "the remote cache {0}"

    # The run that is resumed has no result that fits.
    UNFINISHED = "it did not finish in the run that is resumed"
    UNRECOGNISED = "it cannot be recognised: {0}"
    NEED_RUNS = "need '{0}' runs again"
    EDITS_UNDONE = "the outputs of '{0}' are made afresh, without its edits"
    SETS_UP = "unfinished tasks need what it sets up"
    NOT_CLEANED_UP = "its clean-up did not finish"

    # Only in a prediction.
    AWAITS = "it depends on {0}"
    HANDLER = "it runs only if '{0}' fails"
    BRANCH_NOT_TAKEN = "its branch is not taken"
    NEED_SKIPPED = "what it needs is skipped"
    NOT_LISTED = "'{0}' does not list it"
    OWNER_IDLE = "its task does not run"
    GROUP = "it only gathers its needs"
    UNEXPANDED = "its instances are known only during the run"

    NOT_OBSERVED = "it was not observed ({0}), so what it uses is partly a guess"
    MORE = "and {0} more"

    __hash__ = object.__hash__  # That of `Enum` is slow.


ALWAYS_RUNS: Final = (Why.NO_INPUTS, Why.NOT_CACHED, Why.HAS_CLEANUP, Why.IS_SERVICE)


class Reason(NamedTuple):
    kind: Why
    subject: str = ""
    detail: str = ""

    def __str__(self) -> str:
        return self.kind.value.format(self.subject, self.detail)


def awaiting(name: str) -> Reason:
    return Reason(Why.AWAITS, f"whether '{name}' gives the same result as before")


def differences(before: Mapping[str, object], now: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """Each name whose digest differs, and how."""
    for name in sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name)):
        yield name, "is new" if name not in before else "is gone" if name not in now else "changed"


def shortened(reasons: Iterable[Reason]) -> list[Reason]:
    """The first few, and how many more there are."""
    remaining = iter(reasons)
    first = list(islice(remaining, _MOST_REASONS))
    more = sum(1 for _ in remaining)
    return [*first, Reason(Why.MORE, f"{more:,}")] if more else first


class NoKey(Exception):
    """An argument or a value cannot be keyed. The message names it."""
