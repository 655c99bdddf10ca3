"""Keeps track of a run's process trees, and stops them.

    tree = trees.new()
    pid = ...  # Start it in its own session or group, with MARK_VARIABLE set to tree.marks.
    trees.adopt(tree, pid)
    ...  # Perhaps trees.stop(tree, how). Reap the leader.
    trees.release(tree)

One thread does all the signalling, from one process table a round, so stopping a thousand trees costs little
more than stopping one. It exists only while a tree is being stopped or lives on without its leader.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from itertools import count
from typing import Final

from longpole.executors.command.guardian import Guardian
from longpole.executors.command.process_table import MARK_VARIABLE, Process, ProcessTable, send, stray_marks
from longpole.executors.meter import Meter, Probe
from longpole.executors.protocol import GRACE_SECONDS, Stop

_SIGNALS: Final = {Stop.TERMINATE: signal.SIGTERM, Stop.INTERRUPT: signal.SIGINT, Stop.KILL: signal.SIGKILL}
_SHORTEST_PAUSE: Final = 0.001
_LONGEST_PAUSE: Final = 0.05
# No machine goes through all its pids in this time.
_PID_CYCLE_SECONDS: Final = 0.5


class ProcessTree:
    leader: int | None = None  # None once the number could be handed out again.
    probe: Probe
    slot = 0  # The guardian's.
    born = 0.0
    asked: Stop | None = None
    sent: Stop | None = None
    members: Sequence[Process] = ()
    seemed_empty = False
    gone = False  # It was asked to stop, and nothing of it is left.

    def __init__(self, mark: bytes, marks: bytes) -> None:
        self.mark = mark
        self.marks = marks  # The value of `MARK_VARIABLE` for its leader.


class Trees:
    """Any thread may use it. It holds nothing until the first tree is made."""

    def __init__(self) -> None:
        self._mark = os.urandom(8).hex().encode()
        enclosing = os.environb.get(MARK_VARIABLE)
        self._enclosing = enclosing + b":" if enclosing else b""
        self._numbers = count()
        self._guardian: Guardian | None = None
        self._meter = Meter()
        self._began = 0.0
        self._led: dict[int, ProcessTree] = {}
        self._searching = threading.Lock()
        self._searched = 0.0, set[bytes]()  # When the latest search began, and what it found.
        # The rest is shared with the thread, under `_changed`.
        self._changed = threading.Condition()
        self._stopping: set[ProcessTree] = set()
        self._lingering: set[ProcessTree] = set()
        self._thread: threading.Thread | None = None
        self._tending = False
        self._news = False

    def new(self) -> ProcessTree:
        if self._guardian is None:
            with self._changed:
                if self._guardian is None:
                    self._began = time.monotonic()
                    self._guardian = Guardian(self._mark)
        mark = b"%s.%d" % (self._mark, next(self._numbers))
        return ProcessTree(mark, self._enclosing + mark)

    def adopt(self, tree: ProcessTree, leader: int) -> None:
        assert self._guardian is not None
        tree.slot = self._guardian.watch(leader)
        tree.born = time.monotonic()
        tree.leader, tree.probe = leader, self._meter.watch(leader)
        self._led[leader] = tree

    def release(self, tree: ProcessTree, *, search: bool = False) -> bool:
        """After the leader was reaped: whether anything lives on. If so, `close` stops it.

        With `search`, processes that left the leader's group count too. `close` finds those either way.
        """
        self._meter.forget(tree.probe)
        leader = tree.leader
        if leader is None:
            return False
        if not tree.gone and _group_exists(leader):
            with self._changed:
                self._lingering.add(tree)
                self._wake()
            return True
        self._forget_leader(tree)
        return search and not tree.gone and self._any_marked(tree.mark, leader, tree.born)

    def stop(self, tree: ProcessTree, how: Stop) -> None:
        """Has the signal sent, once, and returns without waiting."""
        with self._changed:
            if not tree.gone and (tree.asked is None or how > tree.asked):
                tree.asked = how
                self._stopping.add(tree)
                self._wake()

    def wait(self, tree: ProcessTree, timeout: float | None = None) -> bool:
        """After `stop`: whether the tree went in that time."""
        if not tree.gone:
            with self._changed:
                self._changed.wait_for(lambda: tree.gone, timeout)
        return tree.gone

    def end(self, tree: ProcessTree, hurried: Callable[[], bool]) -> None:
        """Terminates the tree, kills it after the grace period or once `hurried()`, and waits for that."""
        deadline = time.monotonic() + GRACE_SECONDS
        while not tree.gone:
            self.stop(tree, Stop.KILL if hurried() or time.monotonic() > deadline else Stop.TERMINATE)
            self.wait(tree, _LONGEST_PAUSE)

    def close(self, hurried: Callable[[], bool]) -> None:
        """Ends every process of the run, and then the guardian."""
        self._meter.close()
        if (guardian := self._guardian) is None:
            return
        if self._led or self._any_marked(self._mark, guardian.pid, self._began):
            self.end(ProcessTree(self._mark, b""), hurried)
        with self._changed:
            self._lingering.clear()
            self._changed.notify_all()
        if self._thread is not None:
            self._thread.join()
        self._guardian = None
        self._led.clear()
        guardian.close()

    def _any_marked(self, mark: bytes, earlier_pid: int, since: float) -> bool:
        asked = time.monotonic()
        try:
            if asked - since < _PID_CYCLE_SECONDS:
                return mark in stray_marks(self._led, earlier_pid)
            # Commands that end together share a search, or a thousand of them would take a million looks.
            with self._searching:
                if self._searched[0] <= asked:
                    self._searched = time.monotonic(), stray_marks(self._led, None)
                return mark in self._searched[1]
        except OSError:  # Out of descriptors. Taking it for granted is the safe side.
            return True

    def _forget_leader(self, tree: ProcessTree) -> None:
        leader, tree.leader = tree.leader, None
        # Two threads may get here for one tree, and only one finds the entry.
        if leader is not None and self._led.pop(leader, None) is not None and self._guardian is not None:
            self._guardian.forget(tree.slot)

    def _wake(self) -> None:
        self._news = True
        if self._tending:
            self._changed.notify_all()
        else:
            self._thread = threading.Thread(target=self._tend, name="longpole-trees", daemon=True)
            self._thread.start()
            self._tending = True

    def _tend(self) -> None:
        pause = _SHORTEST_PAUSE
        while True:
            with self._changed:
                if not self._news and (self._stopping or self._lingering):
                    self._changed.wait(pause)
                pause = _SHORTEST_PAUSE if self._news else min(pause * 2, _LONGEST_PAUSE)
                self._news = False
                # An empty group's number can be handed out again, so it must not be remembered.
                for tree in [tree for tree in self._lingering if tree.gone or not _group_exists(tree.leader)]:
                    self._lingering.remove(tree)
                    self._forget_leader(tree)
                if not self._stopping and not self._lingering:
                    self._tending = False
                    return
                stopping = list(self._stopping)
            if stopping:
                self._signal_round(stopping)

    def _signal_round(self, stopping: list[ProcessTree]) -> None:
        try:
            table = ProcessTable()
        except OSError:  # Out of descriptors or processes. Killing the groups frees some.
            for tree in stopping:
                if tree.asked is Stop.KILL and (leader := tree.leader):
                    send(signal.SIGKILL, [Process(leader, 0, leader, leader, 0)], [leader])
            return
        if gone := [tree for tree in stopping if self._signal(tree, table)]:
            with self._changed:
                for tree in gone:
                    tree.gone = True
                self._stopping.difference_update(gone)
                self._changed.notify_all()

    def _signal(self, tree: ProcessTree, table: ProcessTable) -> bool:
        """Sends what is due, and says whether the tree is gone."""
        leader, asked = tree.leader, tree.asked
        leaders = set(self._led) if tree.mark == self._mark else {leader} if leader else set()
        tree.members = members = table.tree(tree.mark, leaders, tree.members)
        alive = bool(members)
        if asked is Stop.KILL:
            alive = send(signal.SIGKILL, members, leaders)  # What may not be killed is not waited for.
        elif asked is not None and asked is not tree.sent and members:
            # A run inside a task passes the signal on to its own tasks, which should not get it twice.
            own = [each for each in members if not each.marks or each.marks[-1].startswith(self._mark)]
            send(_SIGNALS[asked], own or members, leaders)
            tree.sent = asked
        if leader and not _group_exists(leader):
            self._forget_leader(tree)
        # A table is not read in an instant, and can miss both a parent that ends and its new child.
        gone = tree.seemed_empty and not alive
        tree.seemed_empty = not alive
        return gone


def _group_exists(leader: int | None) -> bool:
    if leader is None:
        return False
    try:
        os.killpg(leader, 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True
