"""Builds a real C project with Longpole, make and ninja, from the same commands, and compares the times.

    python benchmarks/c_project.py path/to/lua-5.4/src

Every .c file in the folder is compiled, and all are linked into one program. No tool is told of any header: make
and ninja learn them from the compiler, by -MMD, and Longpole by observing it. The defaults suit Lua; the options
describe another project. The source is copied, so its folder is left as it is. It needs rclone on PATH.
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from measure import LONGPOLE, heading, row
from remote import slow_bucket

PROGRAM = "build/program"
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
UNOBSERVED = "longpole, not observed"


def options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path, help="a folder of .c and .h files")
    parser.add_argument(
        "--skip", nargs="*", default=["luac.c", "onelua.c", "ltests.c"], help="files to leave out"
    )
    parser.add_argument("--cflags", default="-O2 -DLUA_USE_POSIX")
    parser.add_argument("--libs", default="-lm")
    parser.add_argument("--check", default="-e 'print(6 * 7)'", help="arguments for the built program")
    parser.add_argument("--expect", default="42", help="text that it must then print")
    parser.add_argument("--header", default="lparser.h", help="the header to edit")
    parser.add_argument("--branch", default="lobject.h", help="the header that another branch changes")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--repeat", type=int, default=3)
    return parser.parse_args()


def write_build_files(folder, asked, observe):
    sources = sorted(path.name for path in folder.glob("*.c") if path.name not in asked.skip)
    objects = " ".join(f"build/{Path(source).stem}.o" for source in sources)
    compile_, link = f"cc {asked.cflags} -c", f"cc -o {PROGRAM} {objects} {asked.libs}"
    tasks = {
        "cc": {
            "foreach": {"src": {"glob": ["*.c", *(f"!{name}" for name in asked.skip)]}},
            "run": f'{compile_} "$src" -o "build/$src_stem.o"',
            "inputs": ["$src"],
            "outputs": ["build/$src_stem.o"],
        },
        "link": {"needs": ["cc"], "run": link, "inputs": [], "outputs": [PROGRAM]},
    }
    (folder / "longpole.yaml").write_text(
        json.dumps({"observe": observe, "default": ["link"], "tasks": tasks})
    )
    (folder / "Makefile").write_text(
        f"{PROGRAM}: {objects}\n\t{link}\nbuild/%.o: %.c\n\t{compile_} -MMD $< -o $@\n-include build/*.d\n"
    )
    (folder / "build.ninja").write_text(
        f"rule cc\n  command = {compile_} -MMD -MF $out.d $in -o $out\n  depfile = $out.d\n  deps = gcc\n"
        f"rule link\n  command = {link}\nbuild {PROGRAM}: link {objects}\n"
        + "".join(f"build build/{Path(source).stem}.o: cc {source}\n" for source in sources)
    )


class Checkout:
    """One tool's copy of the project."""

    def __init__(self, tool, folder, asked, seconds):
        self.tool, self.asked, self.seconds = tool, asked, seconds
        self.folder = Path(shutil.copytree(asked.source, folder))
        (self.folder / "build").mkdir()
        write_build_files(self.folder, asked, observe=tool != UNOBSERVED)
        for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "first"]):
            self.git(*words)

    def git(self, *words):
        subprocess.run([*GIT, *words], cwd=self.folder, check=True)

    def append(self, name):
        with (self.folder / name).open("a") as file:
            file.write("static int __attribute__((used)) added_by_the_benchmark;\n")

    def build(self, case, env=None):
        """Returns the objects that it wrote."""
        command = {"make": ["make", "-r", "-f", "Makefile"], "ninja": ["ninja"]}.get(
            self.tool, [LONGPOLE, "run"]
        )
        before = self.stamps()
        began = time.perf_counter()
        subprocess.run(
            [*command, "-j", str(self.asked.jobs)], cwd=self.folder, env=env, check=True, capture_output=True
        )
        self.seconds[case][self.tool].append(time.perf_counter() - began)
        printed = subprocess.check_output([self.folder / PROGRAM, *shlex.split(self.asked.check)], text=True)
        if self.asked.expect not in printed:
            sys.exit(f"the program that {self.tool} built printed {printed!r}, not {self.asked.expect!r}")
        return {name for name, stamp in self.stamps().items() if before.get(name) != stamp}

    def stamps(self):
        return {path.name: path.stat().st_mtime_ns for path in self.folder.glob("build/*.o")}

    def edit_and_undo(self):
        """Returns the objects that the edit rebuilt."""
        self.build("nothing changed")
        self.append(self.asked.header)
        rebuilt = self.build("one header edited")
        self.git("checkout", "-q", self.asked.header)
        self.build("that edit undone")
        self.git("checkout", "-qb", "other")
        self.append(self.asked.branch)
        self.git("commit", "-qam", "second")
        self.build("on another branch")
        self.git("checkout", "-q", "main")
        self.build("the branch switched back")
        return rebuilt


def main():
    asked = options()
    if not any(asked.source.glob("*.c")):
        sys.exit(f"{asked.source} has no .c files")
    seconds, rebuilt = defaultdict(lambda: defaultdict(list)), {}
    for repeat in range(asked.repeat):
        for tool in ("longpole", "make", UNOBSERVED, *["ninja"] * (repeat == 0)):
            with tempfile.TemporaryDirectory() as scratch:
                checkout = Checkout(tool, Path(scratch, "project"), asked, seconds)
                checkout.build("first build")
                if tool != UNOBSERVED and repeat == 0:
                    rebuilt[tool] = checkout.edit_and_undo()

    with slow_bucket() as env, tempfile.TemporaryDirectory() as scratch:
        writer = Checkout("longpole", Path(scratch, "writer"), asked, seconds)
        writer.build("uploading", env | {"LONGPOLE_REMOTE_WRITE": "1"})
        for repeat in range(3):
            Checkout("longpole", Path(scratch, str(repeat)), asked, seconds).build("fresh clone", env)

    if ccache := shutil.which("ccache"):
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "cc").symlink_to(ccache)
            env = os.environ | {"PATH": f"{scratch}:{os.environ['PATH']}", "CCACHE_DIR": f"{scratch}/cache"}
            for repeat, case in enumerate(["uploading", *["fresh clone"] * 3]):
                Checkout("make", Path(scratch, str(repeat)), asked, seconds).build(case, env)

    def median(case, tool="longpole"):
        return statistics.median(seconds[case][tool])

    heading(
        f"A C project on {asked.jobs} jobs: the median of {asked.repeat} first builds, and one of each other"
    )
    make = median("first build", "make")
    row("First build, observed", median("first build"), "make", make, 1.10, at_most=True)
    row("First build, `observe: false`", median("first build", UNOBSERVED), "make", make, at_most=True)
    row("A fresh clone, from a remote cache", median("fresh clone"), "make", make, 10)
    if ccache:
        row("The same", median("fresh clone"), "make with a full local ccache", median("fresh clone", "make"))
    for case in ("nothing changed", "one header edited"):
        row(case.capitalize(), median(case), "make", median(case, "make"), at_most=True)
    for case in ("that edit undone", "the branch switched back"):
        for peer in ("make", "ninja"):
            row(case.capitalize(), median(case), peer, median(case, peer), 4)
    if rebuilt["longpole"] != rebuilt["make"]:
        sys.exit(f"Longpole rebuilt {sorted(rebuilt['longpole'])}, and make {sorted(rebuilt['make'])}")
    print(f"\nEditing {asked.header} rebuilt the same {len(rebuilt['make'])} objects as with make.")


if __name__ == "__main__":
    main()
