"""What a task is now: its definition, its needs and its input files. The cache and resume both ask here."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Final

from longpole.cache.commands import Commands, Placeholders
from longpole.cache.findings import Finding, NoKey
from longpole.cache.ledger import Ledger, Stamp, Unstamped, awaiting
from longpole.cache.protocol import TooSlow
from longpole.core.states import FAILED
from longpole.core.traits import Kind
from longpole.files import paths
from longpole.files.digests import Stat
from longpole.files.packing import digest_of
from longpole.model.program import Command, Files, Job, Program, Values
from longpole.store.project_files import ProjectFiles
from longpole.store.state import Store

if TYPE_CHECKING:
    from longpole.cache.ahead import Ahead
    from longpole.cache.calls import Calls

NO_FILES: Final = Files()

# A quick check holds up the whole run, so it gives up beyond about a millisecond's work.
_MOST_FILES_QUICKLY: Final = 200
_MOST_BYTES_QUICKLY: Final = 1 << 20


class Subjects:
    def __init__(
        self, program: Program, store: Store, ledger: Ledger, values: Values, aliases: Mapping[str, str]
    ) -> None:
        self.program = program
        self.ledger = ledger
        self.values = values
        self.digests = store.tree(program.root)
        self.files = ProjectFiles(program.root, store.folder, self.digests)
        # In Python a task is known by what it does, since its name may shift from run to run.
        self.by_name = not program.graph.needs_are_values
        self.ahead: Ahead | None = None  # Set when looking ahead.
        self._store = store
        # Projects may share a state folder, and one's work is not another's.
        self._place = os.path.relpath(program.root, store.folder)
        self._aliases = aliases
        self._placeholders = Placeholders(named=self.by_name)

    @cached_property
    def commands(self) -> Commands:
        return Commands(self.program.root)

    @cached_property
    def calls(self) -> "Calls":
        from longpole.cache.calls import Calls

        return Calls(self.program, self._aliases)

    def prepare(self, tasks: range) -> None:
        jobs = self.program.jobs
        if not self.by_name:
            self.calls.prepare(tasks)
        elif any(job and job.executor != "command" for job in set(jobs[tasks.start : tasks.stop])):
            graph = self.program.graph
            work = (task for task in tasks if task not in graph.rules or graph.traits(task).kind is Kind.WORK)
            if calls := [task for task in work if (job := jobs[task]) and job.executor != "command"]:
                self.calls.prepare(calls)

    def aliases(self) -> Mapping[str, str]:
        return self.calls.aliases() if "calls" in vars(self) else {}

    def identity(self, task: int, name: str, job: Job) -> bytes:
        """What a resumed run knows the task by, apart from its needs and files. Raises `NoKey`."""
        if job.executor != "command":
            identity = self.calls.identities.get(task, b"")
            if isinstance(identity, NoKey):
                raise NoKey(*identity.args)
            return identity
        command, traits = job.command(name, self._placeholders), self.program.graph.traits(task)
        name = f"{self._place}\0{name if self.by_name else ''}"
        return self.commands.digest(name, command, job.files, traits, job.cacheable)

    def tokens(self, task: int) -> list[int]:
        """The executions that the task follows."""
        ledger = self.ledger
        followed = ledger.followed(task)
        tokens = ledger.tokens_of(followed)
        if len(tokens) > 1:
            tokens.sort()
            if not self.by_name:
                tokens += ledger.tokens_of(self.calls.arguments.get(task, ()))
        return tokens

    def command(self, task: int, name: str, job: Job, quick: bool) -> tuple[Command, dict[int, Stamp]]:
        """The command with its values filled in, and the stamps of its needs."""
        stamps = self.stamps(task, quick) if self.program.graph.wait_counts[task] else {}
        if self.ahead is None:
            return job.command(name, self.values), stamps
        values = self.ahead.values()
        command = job.command(name, values)
        for need in values.missed:
            if not isinstance(stamps.get(need), Unstamped):
                stamps[need] = awaiting(self.program.graph.names[need])
        return command, stamps

    def call_parts(
        self, task: int, name: str, job: Job, quick: bool
    ) -> tuple[Mapping[str, str], dict[int, Stamp]]:
        """The parts of a call's key, and the stamps of its needs, which hold the values of its arguments."""
        parts, arguments = self.calls.parts(name, job, quick)
        stamps = self.stamps(task, quick)
        for number, need in enumerate(map(self.program.graph.index.__getitem__, arguments)):
            if isinstance(stamp := stamps.get(need, b""), bytes):
                value = self._value_stamp(need, quick)
                stamps[need] = digest_of((number, stamp, value)) if isinstance(value, str) else value
        return parts, stamps

    def stamps(self, task: int, quick: bool) -> dict[int, Stamp]:
        return self.ledger.stamps(task, lambda need: self._outputs_digest(need, quick))

    def list_inputs(self, finding: Finding, job: Job, command: Command | None, quick: bool) -> None:
        files = job.files or NO_FILES
        patterns = files.inputs or ()
        finding.scripts = scripts = self.commands.scripts(command) if command else ()
        if scripts or files.writes:
            writes = files.edits if job.cacheable else ()
            finding.input_stats = self._listed(
                [patterns, writes, [*map(paths.escape, scripts)]], files, quick
            )
        elif patterns:
            finding.input_stats = self.files.inputs(
                patterns, files.outputs, _MOST_FILES_QUICKLY if quick else None
            )
        else:
            finding.input_stats = ()
        if quick and len(finding.input_stats) >= _MOST_FILES_QUICKLY:
            raise TooSlow

    def names_its_files(self, job: Job, command: Command | None) -> bool:
        """Whether it is keyed on a few bare paths and no others, whatever files come to exist."""
        if job.files is None or job.files.writes:
            return False
        declared = (*(job.files.inputs or ()), *job.files.outputs)
        are_bare = all(map(paths.is_bare, declared))
        return (
            are_bare
            and len(declared) < _MOST_FILES_QUICKLY
            and not (command and self.commands.candidates(command))
        )

    def read_inputs(self, finding: Finding, job: Job, quick: bool) -> None:
        """Digests the files that `list_inputs` found."""
        self.check_quick(finding.input_stats, quick)
        finding.inputs = inputs = self.contents(finding.input_stats)
        if self.ahead and job.files:
            self.ahead.restore_into(inputs, job.files)

    def contents(self, stats: Iterable[Stat]) -> dict[str, bytes]:
        digests = {}
        for stat in stats:
            try:
                digests[stat[0]] = self.digests.digest(stat)
            except OSError:  # The task cannot read it either. It counts as changed whenever it is touched.
                digests[stat[0]] = digest_of(stat)
        return digests

    def list_outputs(self, job: Job, quick: bool) -> Sequence[Stat]:
        if not (job.files and job.files.outputs):
            return ()
        stats = self.files.outputs(job.files.outputs, _MOST_FILES_QUICKLY if quick else None)
        if quick and len(stats) >= _MOST_FILES_QUICKLY:
            raise TooSlow
        return stats

    def outputs_now(self, task: int, quick: bool) -> bytes:
        job = self.program.jobs[task]
        assert job
        stats = self.list_outputs(job, quick)
        self.check_quick(stats, quick)
        return digest_of(self.files.items(stats))

    def check_quick(self, stats: Sequence[Stat], quick: bool) -> None:
        if quick and self.files.bytes_to_read(stats) > _MOST_BYTES_QUICKLY:
            raise TooSlow

    def shown_name(self, task: int) -> str:
        """A family's gate goes by the family's name."""
        name = str(self.program.graph.names[task])
        return name.removesuffix(" (instances)").removesuffix(" (all instances)")

    def _listed(self, pattern_lists: Iterable[Sequence[str]], files: Files, quick: bool) -> list[Stat]:
        """Each list is walked by itself, so that its exclusions do not apply to the others."""
        most = _MOST_FILES_QUICKLY if quick else None
        listings = (
            self.files.inputs(patterns, files.outputs, most) for patterns in pattern_lists if patterns
        )
        return list(dict.fromkeys(stat for listing in listings for stat in listing))

    def _outputs_digest(self, need: int, quick: bool) -> bytes:
        """For a need that the cache does not know. Its outputs are read only because a key asks for them."""
        digest = self.ledger.outputs[need] = self.outputs_now(need, quick)
        return digest

    def _value_stamp(self, need: int, quick: bool) -> str | Unstamped:
        known, name = self.ledger.value_digests, self.program.graph.names[need]
        if need not in known:
            if name not in self.values:
                pruned = self.ledger.outcomes.states[need] >= FAILED
                return "" if pruned else Unstamped(f"it depends on the value of '{name}'", False)
            if quick and not isinstance(self.values[name], int | float | str | None):
                raise TooSlow
            known[need] = self.calls.value_digest(self.values[name], f"the value of '{name}'")
        return known[need]
