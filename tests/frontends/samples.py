"""Valid pipelines, for the tests of the loader and of the schema."""

EVERY_KEY = """\
params: {target: staging, version: 3.10}
resources: {db: 1, gpu: [0, 1], memory: 2GiB}
default: [test]
env: {CITY: Łódź}
shell: sh
phases: {build: [], verify: [build]}
dotenv: .env
secrets: [KEY, "!NO_TOKEN"]
observe: false
ignore: shared.log
ignore_env: [RUN_ID]
remote: s3://bucket/cache
include: [packages/*]
x-shared: &shared {retries: 2, retry_delay: 250ms}
tasks:
  compile:
    description: Builds it
    run: |
      if ! test -d build; then mkdir build; fi
      cc -o build/app src/*.c
    inputs: [src/*.c, "!src/old.c"]
    outputs: [build/app]
    writes: [src]
    isolated: true
    cost: 4m
    phase: build
    cwd: .
    cache: true
    observe: true
    incremental: true
    dotenv: [.env.build]
    shell: bash
  test:
    <<: *shared
    foreach: {suite: [unit, integration]}
    needs: [compile]
    env: {APP: {outputs: compile}, LEVEL: 010}
    run: ./run-tests "$suite"
    resources: {db: 1, memory: 512MB}
    retry_on: [75, timeout]
    timeout: 10m
    allow_failure: no
    cleanup: ./stop-db
    params: [target]
  web: {run: ./serve, ready: ./ping}
  pick:
    after: test
    when: compile.failed
    join: any
    always: yes
    interactive: false
    run: echo "$target"
    branches: [staging, prod]
"""

MEANINGS = [
    ("run: true", {"run": "true"}),
    ("run: !!str 1", {"run": "1"}),
    ("run:\techo\t", {"run": "echo"}),
    ("run: test ! -e x", {"run": "test ! -e x"}),
    ("run: |\n      a\n      \tb", {"run": "a\n\tb\n"}),
    ("run:\n    needs:\n    env:\n    timeout:", {}),
    ("cwd: ~", {"cwd": "~"}),
    ("needs: a", {"needs": ["a"]}),
    ("branches: [yes, no, 1.0, null]", {"branches": ["yes", "no", "1.0", "null"]}),
    ("inputs: []", {"inputs": []}),
    ("params: []", {"params": []}),
    ("always: Yes\n    isolated: 'false'", {"always": True, "isolated": False}),
    ("retries: 010", {"retries": 10}),
    ("retries: 09", {"retries": 9}),
    ("timeout: 1h30m\n    cost: 0", {"timeout": 5400.0, "cost": 0.0}),
    ("retry_on: timeout", {"retry_on": ["timeout"]}),
    ("retry_on: [1, '75', timeout]", {"retry_on": [1, 75, "timeout"]}),
    ("resources: {cpu: 4, memory: 1.5KiB}", {"resources": {"cpu": 4, "memory": 1536}}),
    (
        "env: {A: 3.10, B: 010, C: no, D: , E: ''}",
        {"env": {"A": "3.10", "B": "010", "C": "no", "D": "", "E": ""}},
    ),
    ("env: {A: {from: a}, B: {outputs: b}}", {"env": {"A": ("from", "a"), "B": ("outputs", "b")}}),
    ("foreach: {a: [3.10, ''], b: x}", {"foreach": {"a": ("list", ["3.10", ""]), "b": ("list", ["x"])}}),
    ("foreach: {a: {from: ls}, b: []}", {"foreach": {"a": ("from", ["ls"]), "b": ("list", [])}}),
    ("foreach: {a: {glob: '*.c'}}", {"foreach": {"a": ("glob", ["*.c"])}}),
    ("foreach: {a: {glob: [x/*, '!x/y']}}", {"foreach": {"a": ("glob", ["x/*", "!x/y"])}}),
    ("foreach: [{b: 1, a: 2}, {a: 3, b: 4}]", {"foreach": [{"b": "1", "a": "2"}, {"b": "4", "a": "3"}]}),
    ("foreach: []", {"foreach": []}),
]


def in_task(lines):
    """The lines start at line 3, column 5."""
    return f"tasks:\n  t:\n    {lines}\n"


def recorded_workflow():
    """A WfFormat instance: `split`, then `left` and `right`."""
    tasks = [
        {"name": "work", "id": "left", "parents": ["split"], "children": []},
        {"name": "work", "id": "right", "parents": ["split"], "children": []},
        {"name": "split", "id": "split", "parents": [], "children": ["left", "right"]},
    ]
    runs = [{"id": name, "runtimeInSeconds": s, "coreCount": 8} for name, s in RUNTIMES.items()]
    workflow = {"specification": {"tasks": tasks}, "execution": {"tasks": runs}}
    return {"name": "sample", "schemaVersion": "1.5", "workflow": workflow}


RUNTIMES = {"split": 1, "right": 2.5, "left": 4}
