"""Checks observation on real tools in both directions: no stale hit, and no needless rerun.

    python benchmarks/real_tools.py [TOOL…]

Each tool gets a small project whose one task declares `inputs: []`. After each edit that matters, the task must
run and give what the edit calls for. After each that does not, it must be cached. A tool that is not on PATH is
skipped. With `--install PACKAGE`, root can have a Debian package installed and removed as one of the edits.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from measure import LONGPOLE

GIT = "git -c user.name=test -c user.email=test@example.org"
MAIN_C = '#include <stdio.h>\n#include "word.h"\n#ifndef N\n#define N 0\n#endif\n'
MAIN_C += 'int main(void) { printf("%s %d", WORD, N); }\n'
C_FILES = {"main.c": MAIN_C, "b/word.h": '#define WORD "one"\n', "b/unused.h": "", "a/.keep": ""}
PACKAGE = {"pkg/__init__.py": "", "pkg/word.py": "WORD: str = 'one'\n", "docs/unused.txt": ""}


@dataclass
class Tool:
    run: str  # It writes `out`.
    files: dict[str, str]
    # Each is a shell command or a variable, and text that `out` must hold afterwards.
    edits: dict[str, tuple[str | dict[str, str], str]]
    unused: str  # A file that it never uses.
    keys: dict = field(default_factory=dict)
    set_up: str = ""


HEADER = {"header": ("sed -i s/one/two/ b/word.h", "two")}
TOOLS = {
    "gcc": Tool(
        "gcc -Ia -Ib main.c -o app && ./app > out",
        C_FILES,
        {
            **HEADER,
            "shadowing header": ("echo '#define WORD \"three\"' > a/word.h", "three"),
            "another gcc on PATH": (
                "mkdir ../bin; printf '#!/bin/sh\\nsed s/WORD/__FILE__/ main.c | /usr/bin/gcc -Ib -xc - -o app'"
                " > ../bin/gcc; chmod +x ../bin/gcc",
                "<stdin>",
            ),
        },
        "b/unused.h",
        {"outputs": ["out", "app"]},
    ),
    "make": Tool(
        "make -s -j4 && ./app > out",
        {**C_FILES, "Makefile": "app: main.c\n\t$(CC) $(CFLAGS) -Ib main.c -o app\n"},
        {
            **HEADER,
            "CFLAGS set": ({"CFLAGS": "-DN=7"}, "two 7"),
            "Makefile": ("printf 'app:\\n\\techo echo three > app; chmod +x app\\n' > Makefile", "three"),
        },
        "b/unused.h",
        {"outputs": ["out", "app"]},
    ),
    "cmake": Tool(
        "cmake -S . -B build >/dev/null && cmake --build build >/dev/null && build/app > out",
        {
            **C_FILES,
            "CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(p C)\n"
            "add_executable(app main.c)\ninclude_directories(b)\n",
            "a/word.h": '#define WORD "three"\n',
        },
        {**HEADER, "CMakeLists.txt": ("sed -i 's/(b)/(a)/' CMakeLists.txt", "three")},
        "b/unused.h",
        {"outputs": ["out", "build"], "incremental": True},
    ),
    "pytest": Tool(
        "pytest -q tests > out || true",
        {
            **PACKAGE,
            "pyproject.toml": "[tool.pytest.ini_options]\npythonpath = ['.']\n",
            "tests/test_a.py": "import os\nfrom pkg.word import WORD\n"
            "def test(): assert WORD == os.environ.get('WANTED', 'one')\n",
        },
        {
            "module": ("sed -i s/one/three/ pkg/word.py", "1 failed"),
            "variable": ({"WANTED": "three"}, "1 passed"),
            "new test file": ("echo 'def test(): pass' > tests/test_b.py", "2 passed"),
            "new conftest.py": ("echo 'collect_ignore = [\"test_b.py\"]' > tests/conftest.py", "1 passed"),
        },
        "docs/unused.txt",
    ),
    "mypy": Tool(
        "mypy main.py > out || true",
        {**PACKAGE, "main.py": "from pkg.word import WORD\nWORD.upper()\ndef f(): pass\n"},
        {
            "module": ("echo 'WORD: int = 1' > pkg/word.py", "1 error"),
            "new mypy.ini": ("printf '[mypy]\\nstrict = True\\n' > mypy.ini", "2 errors"),
        },
        "docs/unused.txt",
    ),
    "ruff": Tool(
        "ruff check pkg > out || true",
        PACKAGE,
        {
            "module": ("echo 'import os' >> pkg/__init__.py", "F401"),
            "new file": ("echo 'print(nothing)' > pkg/new.py", "F821"),
            "new ruff.toml": ("echo 'lint.select = [\"W\"]' > ruff.toml", "passed"),
        },
        "docs/unused.txt",
    ),
    "uv": Tool(
        "uv run -q --offline main.py > out",
        {
            **PACKAGE,
            "pyproject.toml": "[project]\nname = 'p'\nversion = '1'\nrequires-python = '>=3.11'\n",
            "main.py": "from pkg.word import WORD\nprint(WORD)\ntry: import extra\nexcept ImportError: pass\n",
        },
        {
            "module": ("sed -i s/one/three/ pkg/word.py", "three"),
            "package installed": ("cd .venv/lib/*/site-packages; echo 'print(4)' > extra.py", "4"),
        },
        "docs/unused.txt",
        set_up=f"uv sync -q --offline --python {sys.executable}",
    ),
    "node": Tool(
        "node main.js > out",
        {
            "main.js": "console.log(require('dep'), process.env.NODE_ENV)",
            "node_modules/dep/index.js": "module.exports = 'one'",
            "node_modules/other/index.js": "",
        },
        {
            "package": ("sed -i s/one/two/ node_modules/dep/index.js", "two"),
            "NODE_ENV": ({"NODE_ENV": "production"}, "production"),
            "shadowing file": ("echo 'module.exports = 3' > node_modules/dep.js", "3"),
        },
        "node_modules/other/index.js",
    ),
    "tsc": Tool(
        "tsc && cat dist/*.js > out",
        {
            "tsconfig.json": '{"compilerOptions": {"outDir": "dist", "lib": ["es5"], "types": []},'
            ' "include": ["src"]}',
            "src/a.ts": "// note\nexport const word = 'one';\n",
            "docs/unused.txt": "",
        },
        {
            "source": ("sed -i s/one/two/ src/a.ts", "two"),
            "new file": ("echo 'export const three = 3' > src/b.ts", "three"),
            "tsconfig.json": ('sed -i \'s/"types/"sourceMap": true, &/\' tsconfig.json', "sourceMappingURL"),
        },
        "docs/unused.txt",
        {"outputs": ["out", "dist"]},
    ),
    "cargo": Tool(
        "cargo run -q --offline > out",
        {
            "Cargo.toml": "[package]\nname = 'p'\nversion = '0.1.0'\nedition = '2021'\n",
            "src/main.rs": 'mod word;\nfn main() { println!("{} {}", word::WORD, cfg!(debug_assertions)); }\n',
            "src/word.rs": 'pub const WORD: &str = "one";\n',
            "docs/unused.txt": "",
        },
        {
            "module": ("sed -i s/one/two/ src/word.rs", "two true"),
            "RUSTFLAGS": ({"RUSTFLAGS": "-Cdebug-assertions=off"}, "two false"),
            "module again": ("sed -i s/two/three/ src/word.rs", "three"),
        },
        "docs/unused.txt",
        {"outputs": ["out", "target"], "incremental": True},
    ),
    "git": Tool(
        "(git log --format=%s; git describe --always --tags; git ls-files) > out",
        {"tracked": "", "untracked": ""},
        {
            "commit": (f"{GIT} commit -q --allow-empty -m second", "second"),
            "tag": ("git tag v3", "v3"),
            "file staged": ("touch added; git add added", "added"),
        },
        "untracked",
        set_up=f"git add tracked; {GIT} commit -qm first",
    ),
}


class Trial:
    def __init__(self, tool, scratch):
        self.tool, self.scratch, self.folder = tool, scratch, scratch / "project"
        self.env = os.environ | {"PATH": f"{scratch}/bin:{os.environ['PATH']}"}
        task = {"run": tool.run, "inputs": [], "outputs": ["out"]} | tool.keys
        for name, text in {**tool.files, "longpole.yaml": json.dumps({"tasks": {"t": task}})}.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self.shell(f"git init -q; {tool.set_up}")
        self.faults = []

    def shell(self, script):
        subprocess.run(
            ["bash", "-ec", script], cwd=self.folder, env=self.env, check=True, stdout=subprocess.DEVNULL
        )

    def runs(self, env=None):
        """Whether the task started."""
        return '"task_started"' in self.longpole("run", env)

    def longpole(self, command, env):
        argv = [LONGPOLE, command, "--json", "t"]
        done = subprocess.run(
            argv, cwd=self.folder, env=self.env | (env or {}), capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout

    def stays_cached(self, label, script="", env=None):
        self.shell(script)
        reasons = json.loads(self.longpole("why", env))["reasons"]
        if self.runs(env):
            self.faults.append(f"**needless rerun** after {label}: {', '.join(reasons)}")
        return label

    def unrelated_edits(self, package):
        """Yields the label of each once it has been tried."""
        yield self.stays_cached("nothing")
        yield self.stays_cached("touch", f"touch {' '.join(self.tool.files)}")
        yield self.stays_cached("unused file", f"echo >> {self.tool.unused}")
        caches = "find . -name __pycache__ -o -name '.*_cache' | xargs rm -rf; git status; git gc -q"
        yield self.stays_cached("caches cleared", caches)
        terminal = {
            "TERM": "xterm-kitty",
            "WINDOWID": "7",
            "SHLVL": "4",
            "SSH_TTY": "/dev/pts/9",
            "OLDPWD": "/",
        }
        yield self.stays_cached("new terminal", env=terminal | {"TMPDIR": str(self.scratch), "COLUMNS": "97"})
        venv = self.scratch / "venv"
        active = {"VIRTUAL_ENV": str(venv), "VIRTUAL_ENV_PROMPT": "(venv) ", "PS1": "(venv) $ "}
        active["PATH"] = f"{venv}/bin:{self.env['PATH']}"
        yield self.stays_cached(
            "virtual environment", f"{sys.executable} -m venv --without-pip {venv}", active
        )
        if package:
            yield self.stays_cached("system package", f"dpkg -i {package}")
            self.shell(f"dpkg -r $(dpkg-deb -f {package} Package)")

    def related_edits(self):
        for label, (edit, wanted) in self.tool.edits.items():
            time.sleep(0.02)  # make and cargo go by timestamps.
            self.shell(edit) if isinstance(edit, str) else self.env.update(edit)
            if not self.runs() or wanted not in (self.folder / "out").read_text():
                self.faults.append(f"**stale** after {label}")
            self.stays_cached(f"the run for {label}")
            yield label


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tools", nargs="*", help=", ".join(TOOLS))
    parser.add_argument("--install", type=Path, metavar="PACKAGE", help="a .deb file that no tool here uses")
    asked = parser.parse_args()
    print("| Tool | Edits that reran it | Edits that did not | Faults |\n| --- | --- | --- | --- |")
    faults = 0
    for name in asked.tools or TOOLS:
        if not shutil.which(name):
            print(f"| {name} | not installed | | |")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            trial = Trial(TOOLS[name], Path(scratch))
            trial.runs()
            unrelated = [*trial.unrelated_edits(asked.install and asked.install.resolve())]
            related = [*trial.related_edits()]
        print(
            f"| {name} | {', '.join(related)} | {', '.join(unrelated)} | {'; '.join(trial.faults) or 'none'} |",
            flush=True,
        )
        faults += len(trial.faults)
    sys.exit(faults > 0)


if __name__ == "__main__":
    main()
