"""Which variables and params count for a task: those that its command, or the code that it ran, names."""

import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache, cached_property
from hashlib import sha256
from stat import S_ISREG
from typing import Final

from longpole.cache.observed import vocabulary
from longpole.cache.observed.places import Places, is_system_library
from longpole.cache.observed.vocabulary import Vocabulary, checksum
from longpole.files import effort
from longpole.files.tree import Tree
from longpole.model.spec import Command
from longpole.secrets.values import MASK, SECRETS
from longpole.store.memo import Memo

# They say where and when a task runs, not what it is to do. PATH counts through the programs that it leads to.
BOOKKEEPING: Final = """
    _ PWD OLDPWD SHLVL SHELL PATH MANPATH INFOPATH PS1 PS2 PS3 PS4 PROMPT_COMMAND HISTFILE HISTSIZE HISTFILESIZE
    HISTCONTROL HISTTIMEFORMAT HOSTNAME MAIL LS_COLORS TMPDIR TMP TEMP DIRENV_*
    TERM TERM_* COLORTERM COLORFGBG COLUMNS LINES TTY GPG_TTY WINDOWID TMUX TMUX_* STY ITERM_* KITTY_* WEZTERM_*
    ALACRITTY_* KONSOLE_* GNOME_TERMINAL_* VTE_VERSION WT_SESSION VSCODE_* LC_TERMINAL*
    SSH_* DISPLAY WAYLAND_DISPLAY XAUTHORITY DBUS_* XDG_SESSION_* XDG_RUNTIME_DIR XDG_SEAT XDG_VTNR INVOCATION_ID
    JOURNAL_STREAM SYSTEMD_EXEC_PID VIRTUAL_ENV_PROMPT _OLD_VIRTUAL_* CONDA_PROMPT_MODIFIER CONDA_SHLVL
    GITHUB_RUN_* GITHUB_JOB GITHUB_ACTION GITHUB_ENV GITHUB_OUTPUT GITHUB_PATH GITHUB_STATE GITHUB_STEP_SUMMARY
    RUNNER_NAME RUNNER_TEMP RUNNER_TRACKING_ID ACTIONS_* CI_JOB_* CI_PIPELINE_* CI_RUNNER_* CI_CONCURRENT_*
    BUILD_ID BUILD_NUMBER BUILD_TAG BUILD_URL BUILDKITE_BUILD_* BUILDKITE_JOB_ID CIRCLE_BUILD_* CIRCLE_WORKFLOW_*
    SLURM_JOB_ID SLURM_JOBID LONGPOLE_* cpu memory
""".split()  # noqa: SIM905
# Nearly every tool names these, and hardly a result depends on them. They count if the project itself names them.
PERSONAL: Final = frozenset(
    {
        "USER",
        "LOGNAME",
        "USERNAME",
        "EDITOR",
        "VISUAL",
        "PAGER",
        "VIRTUAL_ENV",
        "CONDA_PREFIX",
        "CONDA_DEFAULT_ENV",
    }
)
# The C library or the shell acts on these for every program.
_ALWAYS: Final = ("TZ", "LANG", "LD_PRELOAD", "BASH_ENV")
_SYSTEM_FOLDERS: Final = ("/usr/", "/bin/", "/sbin/", "/lib/", "/lib64/")
_WORTH_REMEMBERING: Final = 4 << 10  # A smaller file is read sooner than looked up.
_TAG_BYTES: Final = 6


class Environment:
    """The variables that a task receives and that may count, apart from its own."""

    def __init__(self, values: Mapping[str, str], names: "VariableNames", places: Places) -> None:
        self.values = values
        self.names = names
        self._places = places
        self._digests: dict[str, bytes] = {}

    def digest(self, name: str) -> bytes:
        if name not in self._digests:
            self._digests[name] = digest_of_variable(name, self.values.get(name), self._places)
        return self._digests[name]


class VariableNames:
    """What follows from the names alone. The rows of a table differ in values, and share this."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._new: dict[bytes, list[str]] = {}
        self.named_by_file: dict[tuple[str, bytes], Collection[str] | None] = {}

    @cached_property
    def always(self) -> list[str]:
        return [name for name in self._names if name in _ALWAYS or name.startswith("LC_")]

    @cached_property
    def tags(self) -> dict[str, bytes]:
        """A few bytes for each name, which are all that is stored of a variable that does not count."""
        return {name: sha256(os.fsencode(name)).digest()[:_TAG_BYTES] for name in sorted(self._names)}

    def new_since(self, tags: bytes, counted: Collection[str]) -> list[str]:
        if tags not in self._new:
            known = {tags[at : at + _TAG_BYTES] for at in range(0, len(tags), _TAG_BYTES)}
            self._new[tags] = [name for name, tag in self.tags.items() if tag not in known]
        return [name for name in self._new[tags] if name not in counted]

    def named_by_text(self, text: str) -> Iterator[str]:
        for word in self._by_word.keys() & vocabulary.words_in(text.encode("utf-8", "replace")):
            yield from self._by_word[word]

    def named_by(self, words: Vocabulary) -> set[str]:
        named = {name for found in words.has_words(self._by_checksum) for name in self._by_checksum[found]}
        if words.runs:
            for word, names in self._by_word.items():
                if (word + b" " in words.runs) if word.endswith(b"_") else words.has_run(word):
                    named.update(names)
        return named

    @cached_property
    def _by_checksum(self) -> dict[int, list[str]]:
        return {checksum(word): names for word, names in self._by_word.items()}

    @cached_property
    def _by_word(self) -> dict[bytes, list[str]]:
        """Each name, under itself and under each of its prefixes that ends in `_`."""
        by_word: dict[bytes, list[str]] = {}
        for name in self._names:
            word = os.fsencode(name).removeprefix(b"BASH_FUNC_").removesuffix(b"%%")
            for end in range(2, len(word)):
                if word[end - 1 : end] == b"_":
                    by_word.setdefault(word[:end], []).append(name)
            by_word.setdefault(word, []).append(name)
        return by_word


class Variables:
    def __init__(
        self, places: Places, tree: Tree, memo: Memo, ignored: Sequence[str], unkeyed: Iterable[str]
    ) -> None:
        self.inherited = dict(os.environ)
        self.unkeyed = frozenset(unkeyed)  # Listed secrets.
        self._places = places
        self._tree = tree
        self._memo = memo
        self.ignores = cache(_matcher([*BOOKKEEPING, *ignored]))
        self._may_count = self._kept(self.inherited)
        self._names = cache(VariableNames)
        self._reading = threading.Lock()  # Tasks that end together tend to have run the same large programs.
        self._environments: dict[tuple[object, ...], Environment] = {}

    def environment(self, command: Command | None) -> Environment:
        """Tasks that receive the same variables share one. A call gets them as they are now."""
        if command is None:
            # Decoding all of `os.environ` would be a quarter of the cost of a cached call.
            given: tuple[tuple[str, str | None], ...] = tuple(vars(os.environ)["_data"].items())
        else:
            given = tuple(
                (name, value if name in command.shared else None)
                for name, value in command.env.items()
                if name in command.shared or name in self.inherited
            )
        if (environment := self._environments.get(key := (command is None, given))) is None:
            values = self._may_count | self._kept(dict(given)) if command else self._kept(os.environ)
            for name in (name for name, value in given if value is None):
                values.pop(name, None)
            environment = Environment(values, self._names(tuple(values)), self._places)
            environment = self._environments.setdefault(key, environment)
        return environment

    def _kept(self, values: Mapping[str, str | None]) -> dict[str, str]:
        keyed = ((name, self.keyed(name, value)) for name, value in values.items() if not self.ignores(name))
        return {name: value for name, value in keyed if value is not None}

    def keyed(self, name: str, value: str | None) -> str | None:
        """Of a listed secret, all that counts is that it is set. A result made without it may lack something."""
        return (MASK if value else None) if name in self.unkeyed else value

    def counted(self, environment: Environment, command: Command | None, files: Iterable[str]) -> set[str]:
        names = set(environment.names.always)
        if command:
            names.update(environment.names.named_by_text(f"{command.script} {command.shell or ''}"))
        for path in files:
            names.update(self.named_by_file(environment, path) or ())
        return names

    def named_by_file(self, environment: Environment, path: str) -> Collection[str] | None:
        """None if the file could name no variable, whatever was set."""
        stat = self._tree.stat(path)
        if stat is None or not stat.size or not S_ISREG(stat.mode) or vocabulary.is_exempt(path):
            return None
        try:
            digest = self._tree.digest(stat)
            if (path, digest) not in environment.names.named_by_file:
                words = self._vocabulary(path, digest, stat.size)
                named = self._named(environment, path, words) if words.words else None
                environment.names.named_by_file[path, digest] = named
        except OSError:
            return None
        return environment.names.named_by_file[path, digest]

    def _named(self, environment: Environment, path: str, words: Vocabulary) -> set[str]:
        named = environment.names.named_by(words)
        if (
            path[0] == "/"
            or "/site-packages/" in path
            or "node_modules/" in path
            or path.startswith(".venv/")
        ):
            named -= PERSONAL
        if words.is_binary and path.startswith(_SYSTEM_FOLDERS):
            # Its tables and messages have every letter and most plain words, but it reads no such variable.
            named = {name for name in named if len(name) > 1 and ("_" in name or not name.islower())}
        if vocabulary.is_library(path) and not is_system_library(
            path
        ):  # The loader may have found it by this.
            named |= environment.values.keys() & {"LD_LIBRARY_PATH"}
        return named

    def _vocabulary(self, path: str, digest: bytes, size: int) -> Vocabulary:
        key = digest + bytes(
            [vocabulary.is_code(path)]
        )  # The same bytes under another name may be mere data.
        if size < _WORTH_REMEMBERING:
            return vocabulary.read(self._tree.full_path(path))
        effort.slow()
        with self._reading:
            if remembered := self._memo.get(key):
                return Vocabulary(*remembered)
            self._memo.put(key, words := vocabulary.read(self._tree.full_path(path)))
            return words


def digest_of_variable(name: str, value: str | None, places: Places) -> bytes:
    return (
        b""
        if value is None
        else sha256(os.fsencode(f"{name}={places.portable_text(SECRETS.listed.mask(value))}")).digest()
    )


def _matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Most patterns are names or prefixes, which need no regular expression to be compiled."""
    names = frozenset(patterns)
    prefixes = tuple(text[:-1] for text in patterns if text[-1:] == "*" and text[:-1].isidentifier())
    globs = [text for text in patterns if not text.removesuffix("*").isidentifier()]
    return lambda name: (
        name in names or name.startswith(prefixes) or any(fnmatchcase(name, glob) for glob in globs)
    )
