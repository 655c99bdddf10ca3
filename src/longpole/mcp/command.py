"""Runs the `longpole` command for a tool.

A process for each call sees the files as they are now, and keeps a Python pipeline's prints, crashes and
changes of folder away from the server.
"""

import os
import sys
from collections.abc import Mapping, Sequence
from subprocess import DEVNULL
from tempfile import TemporaryFile
from typing import Final, NamedTuple

import anyio
from mcp.server.mcpserver.exceptions import ToolError

from longpole.mcp.bounds import MOST_CHARACTERS, tail
from longpole.project.project import Project

BAD_USAGE: Final = 2
_MOST_WORDS_BYTES: Final = 100_000


class Answer(NamedTuple):
    code: int
    out: str
    err: str


def words(targets: Sequence[str] | None, params: Mapping[str, str] | None) -> list[str]:
    """Command-line words that can be read only as these targets and params."""
    for target in targets or ():
        name, equals, _ = target.partition("=")
        if not target or target.startswith("-") or (equals and _is_param_name(name)):
            raise ToolError(
                f"{target[:200]!r} is not a task's name; options and params have arguments of their own"
            )
    for name in params or ():
        if not _is_param_name(name):
            raise ToolError(f"{name[:200]!r} is not a param's name")
    found = [*(targets or ()), *(f"{name}={value}" for name, value in (params or {}).items())]
    if any("\0" in word for word in found):
        raise ToolError("targets and params cannot hold a NUL character")
    if len(" ".join(found).encode()) > _MOST_WORDS_BYTES:
        raise ToolError(f"targets and params are longer than the limit of {_MOST_WORDS_BYTES:,} bytes")
    return found


async def call(project: Project, subcommand: str, *arguments: str, keep_out: bool = True) -> Answer:
    """If the tool call is cancelled, the command is stopped and waited for."""
    file = f"--file={os.path.relpath(project.nearest_path, project.root)}"
    with TemporaryFile() as out, TemporaryFile() as err:
        process = await anyio.open_process(
            # -P: a module in the project must not take the place of one of Longpole's.
            [sys.executable, "-P", "-m", "longpole", subcommand, file, *arguments],
            cwd=project.root,
            env={**os.environ, "LONGPOLE_DIR": project.state_folder, "PYTHONIOENCODING": "utf-8"},
            stdin=DEVNULL,
            stdout=out if keep_out else DEVNULL,
            stderr=err,
        )
        try:
            code = await process.wait()
        finally:
            if process.returncode is None:
                process.terminate()
                with anyio.CancelScope(shield=True):
                    await process.wait()
        out.seek(0)
        err.seek(max(0, err.seek(0, os.SEEK_END) - 2 * MOST_CHARACTERS))
        return Answer(
            code, out.read().decode(errors="replace"), tail(err.read().decode(errors="replace").strip())
        )


def _is_param_name(name: str) -> bool:
    return not name.startswith("-") and name.replace("-", "_").isidentifier()
