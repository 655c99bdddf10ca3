"""`init` and `schema`."""

import json
import os
from argparse import Namespace
from typing import Final

from longpole.core.errors import UsageError
from longpole.frontends.pipeline.packages import FILE_NAMES

_STARTER: Final = """\
# `longpole plan` predicts a run of this file, and `longpole run` runs it.
params:
  name: world  # longpole run name=you

default: [report]

tasks:
  greet:
    description: Runs again only when its command or a param changes
    run: echo "hello, $name" > longpole-demo/greeting.txt
    inputs: []
    outputs: [longpole-demo/greeting.txt]
    cost: 10ms

  test:
    description: One instance for each suite, side by side
    foreach: {suite: [unit, integration]}
    needs: [greet]
    run: sleep 0.5 && echo "$suite tests passed"
    cost: 500ms

  report:
    description: Waits for every instance
    needs: [test]
    run: cat longpole-demo/greeting.txt
    cost: 10ms
"""


def init(_: Namespace) -> int:
    for name in FILE_NAMES:
        if os.path.lexists(name):
            raise UsageError(f"{name} exists already, and was left as it is")
    with open(FILE_NAMES[0], "x", encoding="utf-8") as file:
        file.write(_STARTER)
    print(f"Wrote {FILE_NAMES[0]}. Next: `longpole plan`, then `longpole run`.")
    return 0


def schema(_: Namespace) -> int:
    from longpole.frontends.pipeline.schema import pipeline_schema

    print(json.dumps(pipeline_schema(), indent=2))
    return 0
