"""Stops a resumed run from going on with code that was edited after a finished command had used it.

Nothing says what a command that is not cacheable reads. So any file that git tracks may matter to it, as the
code that a test passed does to the deployment that follows.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from longpole.cache.manifests import scripts_of
from longpole.cache.predict import Verdict
from longpole.core.topology import reachable
from longpole.files import paths
from longpole.files.git import git
from longpole.files.path_index import Overlap, PathIndex
from longpole.files.tree import Tree
from longpole.model.program import Program
from longpole.store.facts import ATTEMPTED, TRACKED, Attempted
from longpole.store.journal import Run
from longpole.store.state import Store


class TrackedState(NamedTuple):
    """Tells an edit from a file that was only touched. A run that was killed leaves none."""

    commit: str  # Empty if there is none yet.
    # The state and the time of last change of each tracked file that differed from the commit.
    changed: Mapping[str, tuple[bytes, int]]


class Outdated(NamedTuple):
    files: Sequence[str]
    tasks: Sequence[str]


def snapshot(tree: Tree) -> TrackedState:
    tree.forget()
    commit = "".join(_git(tree.root, "rev-parse", "--verify", "--quiet", "HEAD")).strip()
    changed = {path: (_state(tree, path), _changed_at(tree, path)) for path in _differing(tree.root, commit)}
    return TrackedState(commit, changed)


def outdated(program: Program, store: Store, run: Run, verdicts: Mapping[str, Verdict]) -> Outdated | None:
    """The finished commands that what remains of `run` needs, and the files that were edited after them."""
    graph, specs = program.graph, program.specs
    remaining = [
        task
        for task, name in enumerate(graph.names)
        if name in verdicts and verdicts[name].will_run is not False and graph.traits(task).undoes is None
    ]
    finished = [
        graph.names[task]
        for task in sorted(reachable(remaining, graph.waits_for.__getitem__))
        if (spec := specs[task]) and spec.is_command and not spec.cacheable
        if (verdict := verdicts.get(graph.names[task])) and verdict.will_run is False and verdict.result
    ]
    if not finished:
        return None
    # An edit from before the latest run began was settled then.
    ended, before = dict.fromkeys(finished, run.started), None
    for fact in store.journal.facts(run):
        if fact[0] == TRACKED:
            before = TrackedState(*fact[1])
        elif fact[0] == ATTEMPTED and (attempt := Attempted(*fact)).name in ended:
            ended[attempt.name] = run.started + attempt.start + attempt.duration
    edits = dict(_edits(store.tree(program.root), before, int(min(ended.values()) * 1e9)))
    for path in _expected(program, remaining, list(edits)):
        edits.pop(path, None)
    last_edit = max(edits.values(), default=0) / 1e9
    return Outdated(sorted(edits), [name for name in finished if ended[name] < last_edit]) if edits else None


def _edits(tree: Tree, before: TrackedState | None, since: int) -> Iterator[tuple[str, int]]:
    """Each tracked file that was edited after `since`, and when."""
    differing = _differing(tree.root, before.commit if before else "")
    for path in {*differing, *(before.changed if before else ())}:
        if (when := _changed_at(tree, path)) > since:
            state, then = before.changed.get(path, (None, 0)) if before else (None, 0)
            if (when := then if state == _state(tree, path) else when) > since:
                yield path, when


def _expected(program: Program, remaining: Sequence[int], edited: Sequence[str]) -> Iterator[str]:
    """Files that tasks write, and those that one edits to mend what has yet to run."""
    yield from (os.path.relpath(path, program.root) for path in program.sources)
    written: PathIndex[None] = PathIndex()
    for spec in set(program.specs):
        if spec and spec.files:
            written.add(spec.files.outputs, None)
            written.add(spec.files.edits, None)
    for path in edited:
        if any(overlap is Overlap.WHOLE for _, overlap in written.overlapping(paths.escape(path))):
            yield path
    for task in remaining:
        if (spec := program.specs[task]) and spec.is_command:
            yield from scripts_of(spec.command(program.graph.names[task], {}), program.root)


def _differing(root: str, commit: str) -> list[str]:
    """The tracked files that differ from the commit. With none, that is all of them."""
    if commit:
        return _git(root, "diff", "--name-only", "--no-renames", "--relative", "-z", commit, "--")
    return _git(root, "ls-files", "-z")


def _state(tree: Tree, path: str) -> bytes:
    stat = tree.stat(path)
    return tree.state(stat) if stat else b""


def _changed_at(tree: Tree, path: str) -> int:
    """For a file that is gone, this is when its folder last changed."""
    while (stat := tree.stat(path or ".", follow=False)) is None and path:
        path = os.path.dirname(path)
    return stat.ctime if stat else 0


def _git(root: str, *arguments: str) -> list[str]:
    """Nothing, if there is no git or no repository."""
    return [part for part in (git(root, "--no-optional-locks", *arguments) or "").split("\0") if part]
