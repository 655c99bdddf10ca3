"""The words in a file that could be the names of variables that it reads."""

import os
import re
import struct
import zlib
from array import array
from collections.abc import Iterable, Iterator
from typing import BinaryIO, Final, NamedTuple

from longpole.cache.observed.places import SHELLS
from longpole.files import effort

CODE_SUFFIXES: Final = frozenset(
    """.py .pyx .ipynb .sh .bash .zsh .ksh .fish .js .mjs .cjs .jsx .ts .mts .cts .tsx .vue .svelte .rb .rake .pl
    .php .lua .r .R .Rmd .jl .tcl .ps1 .ex .exs .erl .groovy .gradle .kts .kt .scala .java .swift .hs .awk .jq .rs
    .go .nim .zig .mk .mak .cmake .bzl .nf .smk .nix .tf .toml .yaml .yml .ini .cfg .j2 .jinja .sql .class .wasm
    .pm""".split()  # noqa: SIM905
)
_CODE_NAMES: Final = (
    "makefile",
    "gnumakefile",
    "cmakelists.txt",
    "justfile",
    "snakefile",
    "rakefile",
    "meson.build",
)
_C_LIBRARY: Final = (
    "libc.",
    "libc-",
    "ld-",
    "libm.",
    "libdl.",
    "libpthread.",
    "librt.",
    "libresolv.",
    "libnss_",
    "libtinfo.",  # These two are part of the shell.
    "libreadline.",
)
_UPPER: Final = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ_"
_WORD: Final = _UPPER + _UPPER.lower() + b"0123456789"
_ONLY_WORDS: Final = bytes(byte if byte in _WORD else 32 for byte in range(256))
_ONLY_UPPER: Final = bytes(byte if byte in _UPPER else 32 for byte in range(256))
_SHORTEST_RUN: Final = 4
_CHUNK_BYTES: Final = 1 << 20
_LARGEST_TEMPLATE: Final = 1 << 20
_SECTION_OF_DATA: Final = 1  # SHT_PROGBITS
_LOADED, _EXECUTABLE = 2, 4  # SHF_ALLOC and SHF_EXECINSTR
_NO_TEXT: Final = (b".eh_frame", b".gcc_except", b".gopclntab", b".got", b".data.rel.ro", b".nv")


class Vocabulary(NamedTuple):
    words: bytes = b""  # A checksum of each, since a script may hold a secret.
    # Go and Rust pack their strings end to end. This has the runs of capitals, in which a name may be anywhere.
    runs: bytes = b""
    is_binary: bool = False

    def has_words(self, checksums: Iterable[int]) -> set[int]:
        return set(checksums).intersection(array("I", self.words))

    def has_run(self, name: bytes) -> bool:
        pieces = name.translate(_ONLY_UPPER).split()
        return (
            name.isupper()
            and max(map(len, pieces)) >= _SHORTEST_RUN
            and all(map(self.runs.__contains__, pieces))
        )


checksum: Final = zlib.crc32


def words_in(text: bytes) -> set[bytes]:
    return set(text.translate(_ONLY_WORDS).split())


def is_code(path: str) -> bool:
    """By its name. A program is code too, whatever it is called."""
    name = os.path.basename(path)
    return os.path.splitext(name)[1] in CODE_SUFFIXES or name.lower().startswith(_CODE_NAMES)


def is_library(path: str) -> bool:
    return path.endswith((".so", ".node", ".dylib")) or ".so." in path


def is_exempt(path: str) -> bool:
    """Shells and the C library name a great many variables that have no bearing on a result."""
    name = os.path.basename(path)
    return name in SHELLS or (name.startswith(_C_LIBRARY) and is_library(name))


def read(path: str) -> Vocabulary:
    """Any word of code may be a name. In other text, such as a template, only one that follows `$` may."""
    words: set[bytes] = set()
    runs: set[bytes] = set()
    with open(path, "rb") as file:
        start = file.read(4096)
        size = os.fstat(file.fileno()).st_size
        if is_elf := start.startswith(b"\x7fELF"):
            is_packed = False
            for chunk in _constants(file, size):
                words.update(chunk.translate(_ONLY_WORDS).split())
                is_packed = is_packed or b"/rustc/" in chunk or b"\xff Go buildinf:" in chunk
            for chunk in _constants(file, size) if is_packed else ():
                runs.update(chunk.translate(_ONLY_UPPER).split())
            words |= _shared_endings(words)
        elif path.endswith(".jar"):
            words = _words_in_jar(file)
        elif start.startswith((b"#!", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")) or is_code(
            path
        ):  # Or Mach-O.
            for chunk in _chunks(file, 0, size):
                words.update(chunk.translate(_ONLY_WORDS).split())
        elif size <= _LARGEST_TEMPLATE and b"\0" not in start:
            text = start + file.read()
            if "." not in os.path.basename(path) and re.search(
                rb"environ\b|getenv|process\.env|ENV[\[{]", text
            ):
                words = words_in(text)
            elif b"$" in text:
                words = set(re.findall(rb"\$(?:ENV)?[{(]?([A-Za-z_]\w*)", text))
    return Vocabulary(array("I", map(checksum, words)).tobytes(), b" ".join(sorted(runs)), is_elf)


def _chunks(file: BinaryIO, start: int, size: int) -> Iterator[bytes]:
    """No word is split between two."""
    file.seek(start)
    held = b""
    while size > 0 and (chunk := file.read(min(size, _CHUNK_BYTES))):
        effort.spend(16 * len(chunk))
        size -= len(chunk)
        whole = (held + chunk).rstrip(_WORD)
        held = (held + chunk)[len(whole) :][-4096:]
        yield whole
    yield held


def _constants(file: BinaryIO, size: int) -> Iterator[bytes]:
    """The parts of an ELF file that hold its strings, which are a small share of it; or else all of it."""
    try:
        file.seek(0)
        table, entry_size, count, names_index = struct.unpack("<40xQ10xHHH", file.read(64))
        file.seek(min(table, size))
        entries = [struct.unpack_from("<IIQ8xQQ", file.read(entry_size)) for _ in range(count)]
        file.seek(min(entries[names_index][3], size))
        names = file.read(min(entries[names_index][4], _CHUNK_BYTES))
        spans = [
            (min(start, size), length)
            for name, kind, flags, start, length in entries
            if kind == _SECTION_OF_DATA
            and flags & (_LOADED | _EXECUTABLE) == _LOADED
            and not names.startswith(_NO_TEXT, name)
        ]
    except (struct.error, IndexError):
        spans = [(0, size)]
    for start, length in spans:
        yield from _chunks(file, start, length)


def _shared_endings(words: set[bytes]) -> set[bytes]:
    """A linker keeps no `LIBRARY_PATH` of its own if it has `LD_LIBRARY_PATH` to point into."""
    long_names = (word.split(b"_") for word in filter(bytes.isupper, words) if word.count(b"_") > 1)
    return {b"_".join(parts[at:]) for parts in long_names for at in range(1, len(parts) - 1) if parts[-1]}


def _words_in_jar(file: BinaryIO) -> set[bytes]:
    import zipfile

    words: set[bytes] = set()
    try:
        with zipfile.ZipFile(file) as archive:
            for entry in archive.infolist():
                if entry.filename.endswith(".class"):
                    effort.spend(16 * entry.file_size)
                    if b"getenv" in (code := archive.read(entry)):
                        # A string's length comes just before it, and a letter may follow as the next one's tag.
                        words |= words_in(code) | set(code.translate(_ONLY_UPPER).split())
    except (zipfile.BadZipFile, zlib.error):
        pass
    return words
