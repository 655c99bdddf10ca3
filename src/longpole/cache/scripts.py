"""Finds the files that a command runs as programs, such as `./build.sh` or `python train.py`.

This reads just enough of the shell's syntax for that. Naming a file too many costs only a rerun when it changes.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Final

_INTERPRETERS: Final = frozenset(
    [
        "sh",
        "bash",
        "dash",
        "zsh",
        "ksh",
        "fish",
        "source",
        ".",
        "python",
        "pypy",
        "node",
        "nodejs",
        "deno",
        "bun",
        "tsx",
        "ts-node",
        "ruby",
        "perl",
        "php",
        "lua",
        "luajit",
        "Rscript",
        "julia",
        "tclsh",
        "pwsh",
        "elixir",
        "escript",
        "groovy",
        "swift",
        "java",
        "runghc",
        "awk",
        "gawk",
    ]
)
# Words that another command, or a script, may follow.
_LEAD_INS: Final = frozenset(
    [
        "if",
        "then",
        "else",
        "elif",
        "while",
        "until",
        "do",
        "!",
        "{",
        "time",
        "exec",
        "command",
        "env",
        "nice",
        "nohup",
        "timeout",
        "stdbuf",
        "sudo",
        "xargs",
        "uv",
        "uvx",
        "poetry",
        "pipenv",
        "pdm",
        "hatch",
        "pixi",
        "conda",
        "bundle",
        "npx",
        "go",
        "mpirun",
        "srun",
        "torchrun",
        "coverage",
    ]
)
_STARTERS: Final = _INTERPRETERS | _LEAD_INS
_SYNTAX: Final = frozenset(";&|(`\n\"'$=\\")
_VERSION: Final = "0123456789."

_WORD: Final = r"""(?:[^\s;&|()`<>'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+"""
_TOKEN: Final = rf"#.*|\d*[<>]+&?\s*{_WORD}|[;&|()`\n]|{_WORD}"
_PIECE: Final = r"""'([^']*)'|\\(.)|\$\{(\w+)\}|\$(\w+)|\""""
_MOST_NESTING: Final = 3


def scripts_in(script: str, variable: Callable[[str], str], depth: int = 0) -> Sequence[str]:
    """Paths from the command's folder, which need not exist."""
    if _SYNTAX.isdisjoint(script):
        program = script.lstrip().partition(" ")[0]
        if "/" not in program and (program.rstrip(_VERSION) or program) not in _STARTERS:
            return ()
    found: list[str] = []
    folders = [""]  # A `cd` may be in a subshell or a branch, so the starting folder remains a candidate.
    for words in _commands(script, variable):
        if words[0] in ("cd", "pushd") and len(words) > 1:
            folders = ["", words[1], posixpath.join(folders[-1], words[1])]
        paths = list(_programs(words))
        if depth < _MOST_NESTING:
            for before, word in zip(["", *words], words, strict=False):
                inner = word if before == "-c" else word.partition("$(")[2]
                paths += scripts_in(inner, variable, depth + 1) if inner else ()
        found += [posixpath.join(folder, path) for folder in folders for path in paths if path]
    return list(dict.fromkeys(found))


def _commands(script: str, variable: Callable[[str], str]) -> Iterator[list[str]]:
    def unquoted(piece: re.Match[str]) -> str:
        name = piece[3] or piece[4]
        return variable(name) if name else piece[1] or piece[2] or ""

    words: list[str] = []
    for token in (*re.findall(_TOKEN, script.replace("\\\n", " ")), ";"):
        if token in ";&|()`\n":
            if words:
                yield words
            words = []
        elif token[0] == "<" and token[1] != "<":
            words.append(re.sub(_PIECE, unquoted, token[1:].lstrip()))  # As in `bash < build.sh`.
        elif token[0] != "#" and not token.lstrip("0123456789").startswith(("<", ">")):
            words.append(token if _SYNTAX.isdisjoint(token) else re.sub(_PIECE, unquoted, token))


def _programs(words: Sequence[str]) -> Iterator[str]:
    led_in = False
    for position, word in enumerate(words):
        name = word.rpartition("/")[2]
        if word.partition("=")[0].isidentifier() and "=" in word:
            continue
        if "/" in word or (led_in and "." in word):
            yield word
        if (name.rstrip(_VERSION) or name) in _INTERPRETERS:
            yield from _interpreted(words[position + 1 :])
            return
        if name in _LEAD_INS:
            led_in = True
        elif not (led_in and (word == "run" or word[:1] in "-0123456789" or words[position - 1][:1] == "-")):
            return


def _interpreted(arguments: Sequence[str]) -> Iterator[str]:
    previous = ""
    for word in arguments:
        if previous == "-c":
            return
        if previous == "-m":
            module = word.replace(".", "/")
            yield from (f"{module}.py", f"{module}/__main__.py")
            return
        if not word.startswith("-") and word != "run":
            yield word
            if not previous.startswith("-") or "." in word:  # Otherwise it may be an option's value.
                return
        previous = word
