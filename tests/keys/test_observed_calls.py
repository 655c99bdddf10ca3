"""A cached call depends on what it was seen to use, and on nothing else."""

import ast
import asyncio
import ctypes
import functools
import json
import os
import sqlite3
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars
import pytest

import longpole

POOL = ThreadPoolExecutor(1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outcome(node):
    """Its value, and whether it ran."""
    result = longpole.run(node, store="state")
    return result[node], list(result.states.values())[-1] == "succeeded"


def read(name="data"):
    with open(name) as file:
        return file.read()


def read_in_c(path):
    libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(99)
    libc.read(descriptor := libc.open(os.fsencode(path), 0), buffer, 98)
    libc.close(descriptor)
    return buffer.value.decode()


def read_on_a_thread():
    got = []
    thread = threading.Thread(target=lambda: got.append(read()))
    thread.start()
    thread.join()
    return got[0]


async def read_in_a_coroutine():
    await asyncio.sleep(0)
    return await asyncio.to_thread(read)


def query():
    database = sqlite3.connect("file:data.db?mode=ro", uri=True)
    try:
        return database.execute("select word from words").fetchone()[0]
    finally:
        database.close()


def set_word(word, monkeypatch):
    monkeypatch.setenv("WORD", word)
    monkeypatch.setenv(f"MARK_{word}", "1")
    Path("data").write_text(word)
    Path("data.txt").write_text(word)
    Path("tree/deep").mkdir(parents=True, exist_ok=True)
    Path("tree/deep/data").write_text(word)
    Path("tree", f"z{word}").touch()
    database = sqlite3.connect("data.db")
    database.executescript(f"drop table if exists words; create table words as select '{word}' as word")
    database.close()


USES = {
    "file": (read, ()),
    "variable": (lambda: os.environ["WORD"], ()),
    "unset variable": (lambda: "two" if os.getenv("MARK_" + "two") else "one", ()),
    "all variables": (lambda: max(name[5:] for name in os.environ if name.startswith("MARK_")), ()),
    "absent file": (lambda: "two" if os.path.exists("tree/ztwo") else "one", ()),
    "listing": (lambda: max(Path("tree").glob("z*")).name[1:], ()),
    "thread": (read_on_a_thread, ()),
    "pool": (lambda: POOL.submit(read).result(), ()),
    "coroutine": (read_in_a_coroutine, ()),
    "database": (query, ()),
    "command": (lambda: subprocess.check_output("cat data", shell=True, text=True), ()),
    "name": (read_in_c, ("data",)),
    "constant": (lambda: read_in_c("data.txt"), ()),
    "joined path": (lambda: read_in_c(Path("tree") / "deep" / "data"), ()),
    "path": (read_in_c, (Path("data"),)),
    "folder": (lambda settings: read_in_c(settings["in"][0] / "deep/data"), ({"in": [Path("tree")]},)),
}


@pytest.mark.parametrize(
    ("use", "executor"), [*((use, None) for use in USES), ("file", "process"), ("variable", "process")]
)
def test_a_change_to_what_it_used_reruns_it(use, executor, monkeypatch):
    function, args = USES[use]
    call = longpole.task(function, cache=True, executor=executor)
    POOL.submit(int).result()
    for word in ("one", "two"):
        set_word(word, monkeypatch)
        assert outcome(call(*args)) == (word, True)
        Path(f"unrelated-{word}").touch()
        if use != "all variables":
            monkeypatch.setenv("UNRELATED", word)
        assert outcome(call(*args)) == (word, False)


def test_a_run_can_ignore_a_variable_or_rerun_a_call(monkeypatch):
    one, other = (longpole.task(os.getenv, cache=True)("WORD", number) for number in (1, 2))
    for word, rerun, expected in (("a", [], "aa"), ("b", [], "aa"), ("c", one, "ca"), ("d", "getenv", "dd")):
        monkeypatch.setenv("WORD", word)
        result = longpole.run(one, other, store="state", ignore_env="WO*", rerun=rerun)
        assert result[one] + result[other] == expected


def test_calls_at_the_same_time_do_not_share_what_they_use():
    @longpole.task(cache=True, ignore="meeting")
    async def meet(name, meeting):
        await meeting.wait()
        text = read(name)
        await meeting.wait()
        return text

    for name in "ab":
        Path(name).write_text("old")
    meeting = asyncio.Barrier(2)
    longpole.run(meet("a", meeting), meet("b", meeting), store="state")
    Path("b").write_text("new")
    assert [outcome(meet(name, asyncio.Barrier(1))) for name in "ab"] == [("old", False), ("new", True)]


def test_what_it_writes_is_no_input():
    @longpole.task(cache=True)
    def make(target, folder, name):
        os.environ["SET_BY_THE_CALL"] = name
        for path in (target, folder / name, Path("scratch")):
            path.write_text(os.environ["SET_BY_THE_CALL"])
            path.read_text()
        os.remove("scratch")
        with open("calls.log", "a") as log:
            log.write(name)
        del os.environ["SET_BY_THE_CALL"]

    os.mkdir("out")
    for has_run in (True, False):
        assert [outcome(make(Path(name), Path("out"), name))[1] for name in "ab"] == [has_run] * 2


def test_a_file_that_code_in_c_writes_is_no_input():
    @longpole.task(cache=True)
    def make(path):
        libc = ctypes.CDLL(None)
        libc.write(descriptor := libc.creat(os.fsencode(path), 0o644), b"made", 4)
        libc.close(descriptor)

    Path("old").touch()
    assert [outcome(make(Path(name)))[1] for name in ("new", "new", "old", "old")] == [True, False] * 2


def test_a_warning_does_not_make_the_source_a_dependency():
    body = "import warnings; warnings.warn('careful')"
    assert [in_a_new_process(body, f"# {comment}")[1] for comment in "ab"] == [True, False]


def test_each_call_depends_on_what_a_memoised_helper_read_for_the_first():
    for word in ("one", "two"):
        Path("data").write_text(word)
        memoised = functools.cache(lambda: read())
        call = longpole.task(lambda _, helper=memoised: helper(), cache=True)
        nodes = call(1), call(2)
        result = longpole.run(*nodes, store="state", jobs=1)
        assert [result[node] for node in nodes] == [word] * 2
    for word in ("three", "four"):
        Path("data").write_text(word)
        memoised.cache_clear()
        memoised()
        assert outcome(call(1)) == (word, True)


def test_a_lazy_frame_leads_to_its_files():
    scan = longpole.task(lambda pattern: polars.scan_csv(pattern).select("n"))
    total = longpole.task(lambda frame: frame.collect()["n"].sum(), cache=True)
    os.mkdir("a folder with a name of some length")
    for name, number, expected in (("a", 1, 1), ("a", 2, 2), ("b", 3, 5)):
        Path(f"a folder with a name of some length/{name}.csv").write_text(f"n\n{number}\n")
        assert [outcome(total(scan("a folder with a name of some length/*.csv"))) for _ in "12"] == [
            (expected, True),
            (expected, False),
        ]


@pytest.mark.parametrize("child", ["cached", "plain", "nested", "command"])
def test_a_call_that_returns_tasks_depends_on_what_they_used(child):
    @longpole.task(cache=True)
    def parent(kind):
        if kind == "command":
            return longpole.shell("cat data")
        if kind == "nested":
            return longpole.task(lambda: longpole.merge(parent("plain"))[0])()
        return longpole.task(lambda: read("DATA".lower()), cache=kind == "cached")()

    seen = []
    for word in ("one", "one", "two", "one"):
        Path("data").write_text(word)
        result = longpole.run(node := parent(child), store="state")
        assert result[node] == word
        seen.append(result.states["parent@0"] == "cached")
    assert seen == [False, child != "command"] * 2


def test_the_programs_arguments_count(monkeypatch):
    for word in ("one", "two"):
        monkeypatch.setattr(sys, "argv", ["flow.py", word])
        assert outcome(longpole.task(lambda: sys.argv[1], cache=True)()) == (word, True)


def test_nothing_is_left_wrapped():
    before = os.stat, __import__, type(os.environ).__getitem__, threading.Thread.start
    with pytest.raises(longpole.RunFailed, match="FileNotFoundError"):
        outcome(longpole.task(read, cache=True)("missing"))
    assert before == (os.stat, __import__, type(os.environ).__getitem__, threading.Thread.start)


def test_a_value_that_only_refers_to_an_input_passes_it_on():
    name = longpole.task(lambda: {"lazy": "data"}, inputs=["data"])
    for word in ("one", "two"):
        Path("data").write_text(word)
        assert outcome(longpole.task(read_in_c, cache=True)(name()["lazy"])) == (word, True)


def test_a_variable_that_cannot_be_keyed_makes_it_run_unless_it_is_ignored(capsys):
    database, lock = sqlite3.connect(":memory:", check_same_thread=False), threading.Lock()

    @longpole.task(cache=True)
    def ask():
        with lock:
            return database.execute("select 1").fetchone()[0]

    assert [outcome(ask())[1] for _ in range(2)] == [True, True]
    assert (
        'cannot be pickled; if results do not depend on it, say ignore=["database"]'
        in capsys.readouterr().err
    )
    assert [outcome(ask.options(ignore=["database"])())[1] for _ in range(2)] == [True, False]
    assert capsys.readouterr().err == ""
    database.close()


class Counted:
    digests = 0

    def __reduce__(self):
        Counted.digests += 1
        return json.loads, ("1",)


def test_a_shared_argument_is_digested_once_unless_a_need_may_have_changed_it():
    rows = [Counted(), *range(100)]
    size = longpole.task(lambda *args: len(args[0]), cache=True)
    Counted.digests = 0
    longpole.run(
        [size(rows, number) for number in range(25)],
        [size([rows, 1], number) for number in range(25)],
        store="state",
    )
    assert Counted.digests == 1
    for count in (1, 2):
        rows = list(range(100))
        assert outcome(size(rows, longpole.task(list.extend)(rows, [0] * count))) == (100 + count, True)


def in_a_new_process(body, head=""):
    """The values of two calls, and whether any ran. The second finds modules already imported."""
    source = f"""
        import sys, longpole
        from importlib import import_module
        sys.path.append("site-packages")
        {head}
        @longpole.task(cache=True)
        def call(number, name="hel" "per"):
            {body}
        nodes = call(1), call(2)
        result = longpole.run(*nodes, store="state", jobs=1)
        print(([result[node] for node in nodes], "succeeded" in result.states.values()))
    """
    Path("flow.py").write_text(textwrap.dedent(source))
    return ast.literal_eval(subprocess.check_output([sys.executable, "-B", "flow.py"], text=True))


@pytest.mark.parametrize(
    ("body", "head", "edited"),
    [
        ("return import_module(name).WORD", "", "inner.py"),
        ("return import_module(name).WORD", "import helper", "inner.py"),
        ("return __import__(name).WORD", "import helper", "inner.py"),
        ("return import_module(name).LOADED", "", "data"),
    ],
)
def test_modules_that_it_fetches_count(body, head, edited):
    Path("helper.py").write_text("from inner import WORD\nLOADED = open('data').read()")
    Path("inner.py").write_text("WORD = 'one'")
    Path("data").write_text("one")
    assert in_a_new_process(body, head) == (["one"] * 2, True)
    Path("neighbour.py").touch()
    assert in_a_new_process(body, head) == (["one"] * 2, False)
    Path(edited).write_text(read(edited).replace("one", "two"))
    assert in_a_new_process(body, head) == (["two"] * 2, True)


def test_a_module_that_was_edited_after_it_was_loaded_is_not_taken_for_the_new_one():
    Path("helper.py").write_text("WORD = 'one'")
    body = "return import_module(name).WORD"
    edit = (
        "import helper, time; longpole.task(int); time.sleep(0.02); open('helper.py', 'w').write('WORD = 2')"
    )
    assert in_a_new_process(body, edit) == (["one"] * 2, True)
    assert in_a_new_process(body) == ([2, 2], True)


def install(name, module, version, source, requires=""):
    folder = Path("site-packages", f"{name}-{version}.dist-info")
    folder.parent.mkdir(exist_ok=True)
    for old in folder.parent.glob(f"{name}-*"):
        old.rename(folder)
    folder.mkdir(exist_ok=True)
    (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\nRequires-Dist: {requires}\n")
    (folder / "RECORD").write_text(f"{module}.py,,\n")
    Path("site-packages", f"{module}.py").write_text(source)


@pytest.mark.parametrize("body", ["import helper; return helper.WORD", "return import_module(name).WORD"])
def test_a_library_counts_by_its_version_and_those_of_its_requirements(body):
    install("py_helper", "helper", "1.0", "from inner import WORD", "Inner>=1")
    install("inner", "inner", "1.0", "WORD = 'one'")
    assert in_a_new_process(body) == (["one"] * 2, True)
    install("other", "other", "1.0", "")
    assert in_a_new_process(body) == (["one"] * 2, False)
    install("inner", "inner", "1.1", "WORD = 'two'")
    assert in_a_new_process(body) == (["two"] * 2, True)
