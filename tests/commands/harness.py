"""A host for the command executor, without the engine."""

import os
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from longpole.core.retry import RetryPolicy
from longpole.executors.command.executor import CommandExecutor
from longpole.executors.protocol import Attempt
from longpole.model.spec import Command, TaskSpec


class Runner:
    def __init__(self, root, **options):
        self.root = str(root)
        self.values = {}
        self.granted = {"cpu": 1}
        self.executions = {}
        self.chunks = []
        self.notices = []
        self.interrupted = False
        self.executor = CommandExecutor(**options)
        self._threads = ThreadPoolExecutor(2000)

    def grants(self, attempt):
        return self.granted

    def output(self, attempt, lines):
        self.chunks.append(lines)

    def notice(self, message):
        self.notices.append(message)

    def interrupt(self):
        self.interrupted = True

    @property
    def shown(self):
        return b"".join(self.chunks)

    def attempt(self, script, *, retries=0, files=None, **fields):
        return Attempt(
            self, 0, "task", TaskSpec(Command(script, **fields), retry=RetryPolicy(retries), files=files)
        )

    def run(self, script, **fields):
        return self.finish(self.attempt(script, **fields))

    def finish(self, attempt):
        """The attempt's value. Its error is raised."""
        self.executions[attempt] = execution = self.executor.run(attempt)
        if execution.error:
            raise execution.error
        return execution.value

    def value(self, script, **fields):
        return self.run(script, captured=True, **fields)

    def start(self, script, **fields):
        attempt = self.attempt(script, **fields)
        return attempt, self._threads.submit(self.finish, attempt)

    def stop(self, attempt, how):
        attempt.stopping = how
        self.executor.stop(attempt)

    def close(self, hurried=True):
        self.executor.close(lambda: hurried)
        self._threads.shutdown()

    def line(self, name):
        """The line that a command writes to this file, once it has."""
        path = Path(self.root, name)
        assert soon(lambda: path.exists() and path.read_text().endswith("\n")), f"no {name}"
        return path.read_text().strip()


def soon(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def alive(pid):
    if sys.platform == "linux":
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        except (FileNotFoundError, ProcessLookupError):
            return False
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def program(source):
    """The arguments that run this source in a process of its own, with a `runner` in the current folder."""
    preamble = (
        f"import os, sys; sys.path.insert(0, {os.path.dirname(__file__)!r})\n"
        "from harness import *; runner = Runner(os.getcwd())\n"
    )
    return [sys.executable, "-c", preamble + textwrap.dedent(source)]
