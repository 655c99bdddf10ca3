"""Plans and records that the tests of pages, reports and diagrams share."""

from longpole.core.graph import Graph
from longpole.core.traits import GATE
from longpole.planning.costs import Estimator
from longpole.planning.plan import Plan
from longpole.store.records import AttemptRecord, RunRecord, TaskRecord

AWKWARD_NAMES = [
    "</script><b id=injected>x</b>",
    '<!--<script> "quoted" & &amp; &#35;',
    "back\\slash \\N \\",
    "end",
    "a --> b; c[d]|e| {f} (g)",
    "`tick` *star* _under_ $$x$$ #35; %%{init: {}}%%",
    "style x fill:#f00;",
    "direction TB",
    "fa:fa-car",
    "build@3.12",
    "1. item",
    "{{ 7 * 7 }}",
    "naïve 日本語 🙂",
    "__proto__",
    "two\nlines \x1b[31m \udcff",
]

# The texts of the charts and the table that reach outside what is shown.
CUT_TEXTS = """[...document.querySelectorAll(".chart text, td:not(:empty)")].filter((text) => {
  const [inner, outer] = [text, text.closest("svg, .canvas")].map((element) => element.getBoundingClientRect());
  return inner.left < outer.left || inner.right > outer.right;
}).map((text) => text.textContent)"""


def plan_of(needs, costs=None, traits=None, jobs=2, **options):
    graph = Graph(needs, costs, traits=traits)
    return Plan(graph, Estimator(graph).estimates(), jobs=jobs, **options)


def barrier(before, after):
    """The needs and traits by which every `late@` task waits for every `early@` task."""
    needs = {f"early@{item}": [] for item in range(before)}
    needs["secret gate"] = list(needs)
    needs |= {f"late@{item}": ["secret gate"] for item in range(after)}
    return needs, {"secret gate": GATE}


def attempt(start, end, outcome="succeeded", held=None, delay=None, **fields):
    return AttemptRecord(start, end, outcome, "", held or {"cpu": 1}, delay, **fields)


def task(name, start=None, end=None, needs=(), state="succeeded", **fields):
    if start is not None:
        fields["attempts"] = [attempt(start, end, state, {"cpu": 1, **fields.get("resources", {})})]
    return TaskRecord(name, state, needs, **fields)


def record(*tasks, **fields):
    duration = max((last.end or 0 for each in tasks for last in each.attempts), default=0)
    plain = RunRecord(7, "succeeded", 1.8e9, duration, 2, "critical-path", {}, (), {}, tasks)
    return plain._replace(**fields)


def failed_run():
    """On two jobs. `lint` waits for a slot, `test@b` for the database, and `test@a` for `build`."""
    flaky = [
        attempt(5, 6, "failed", error="exit 1"),
        attempt(7, 8, delay=("retry", 7), cpu_seconds=0.5, peak_memory=3 << 20),
    ]
    return record(
        task("fetch", state="cached", reason="inputs unchanged", saved=90),
        task("build", 0, 10, ["fetch"], estimate=8, reason="src/a.c changed"),
        task("docs", 0, 3, estimate=3),
        task("lint", 3, 5, estimate=1),
        task("test@a", 10, 14, ["build"], estimate=4, resources={"db": 1}),
        task(
            "test@b",
            14,
            20,
            ["build"],
            estimate=4,
            resources={"db": 1},
            state="failed",
            error="exit 3",
            reason="new",
        ),
        task("secret gate", needs=["test@a", "test@b"], hidden=True, state="skipped"),
        task("flaky", estimate=1, attempts=flaky),
        task("ship", needs=["secret gate"], state="skipped", reason="'test@b' failed", cause="test@b"),
        status="failed",
        resources={"db": 1},
        targets=["ship"],
        params={"target": "prod"},
    )
