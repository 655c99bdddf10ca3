"""A glob among packages that link to each other, as a package manager's workspace has them."""

import json
import tempfile
from pathlib import Path

from measure import LONGPOLE, call, heading, row, side_by_side

from longpole.files.tree import Tree

PATTERN = "packages/**/*.ts"


def make_workspace(root, packages, files=50):
    for number in range(packages):
        package = root / f"packages/p{number}"
        (package / "src").mkdir(parents=True)
        (package / "node_modules").mkdir()
        for file in range(files):
            (package / f"src/{file}.ts").write_text(f"{number} {file}")
        for earlier in range(max(number - 3, 0), number):
            (package / f"node_modules/p{earlier}").symlink_to(f"../../p{earlier}")
    (root / "longpole.yaml").write_text(json.dumps({"tasks": {"t": {"run": "true", "inputs": [PATTERN]}}}))


def linked_packages(_data):
    heading(f"`{PATTERN}` among linked packages of 50 files")
    for packages in (25, 250):
        with tempfile.TemporaryDirectory() as folder:
            make_workspace(Path(folder), packages)
            run = call(LONGPOLE, "run", "t", cwd=folder)
            run()
            script = f"for file in {PATTERN}; do test -s $file; done"
            times = side_by_side(
                {
                    "walk": lambda folder=folder: Tree(folder).listing([PATTERN]),
                    "bash": call("bash", "-O", "globstar", "-c", script, cwd=folder),
                    "run": run,
                }
            )
        row(
            f"Finding and examining the files of {packages}",
            times["walk"],
            "bash",
            times["bash"],
            1,
            unit="ms",
        )
        row(f"A whole run with nothing to do, {packages} packages", times["run"], unit="ms")


if __name__ == "__main__":
    linked_packages(None)
