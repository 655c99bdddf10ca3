"""What the coordinator and a worker tell each other. Dask carries it all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from longpole.executors.cluster.projects import ProjectInfo
from longpole.executors.protocol import Grants

# An event is the submission's serial number, one of these, and a detail.
STARTED: Final = 0
OUTPUT: Final = 1  # Of a command.
PRINTED: Final = 2  # By a function: whether to standard error, and the text.
ENDED: Final = 3  # A `Report`.
HEARTBEAT: Final = 4  # Of no submission: how many of the worker's threads other work holds.
MISSED: Final = 5  # It did not start: the positions of the inputs that were void.
NOTICE: Final = 6  # For the user.

HEARTBEAT_SECONDS: Final = 2.0
# The executor of a request that only makes its body a value.
LITERAL: Final = "literal"
# A worker sends no more output while this much has not been acknowledged.
OUTPUT_WINDOW: Final = 4 << 20


class Refused(Exception):
    """A worker would not run a submission: the session that it was meant for has ended."""


@dataclass
class RunInfo:
    """What a worker is told as the run starts a session on it."""

    session: str
    topic: str  # For events.
    lifeline: str  # A key that the scheduler holds for as long as the coordinator is connected.
    project: ProjectInfo
    real_root: str  # The project's folder with links resolved, as accesses name it.
    variables: Mapping[str, str] = field(repr=False)  # Dask logs the arguments of a call that fails.


class WorkerInfo(NamedTuple):
    threads: int
    taken: int  # By other work.
    memory: int
    resources: Mapping[str, int]
    gpus: Sequence[str]  # Its CUDA_VISIBLE_DEVICES.
    sees_root: bool
    versions: str  # Of Python and Longpole.
    leftovers: Sequence[str]  # This project's tasks that an ended run could not stop.


class Header(NamedTuple):
    """What to do, besides the body: the pickle of a command's `TaskSpec`, or of a call with its needs' values."""

    name: str
    grants: Grants
    family: str = "value"
    number: int = 1
    executor: str = LITERAL
    definitions: Sequence[bytes] = ()
    root: str | None = None
    env: Mapping[str, str | None] | None = None
    observed: bool = False
    has_deadline: bool = False
    wanted_back: bool = False


class Report(NamedTuple):
    seconds: float = 0.0
    error: bytes | None = None
    data: bytes | None = None  # The pickled result, if it is small enough to come along.
    size: int = 0
    digest: bytes = b""
    tokens: Sequence[int] = ()  # Of the functions and classes that the pickle refers to.
    is_local: bool = False  # The coordinator needs the result itself: it is a mere scalar, or holds tasks.
    left_processes: bool = False
    measured: bytes | None = None  # Its usage and accesses, pickled.


def input_token(position: int) -> int:
    """Stands in a body for one of the Dask task's inputs. Tokens of definitions are positive."""
    return -1 - position
