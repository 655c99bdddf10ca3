"""How often `range` holds the real makespan, on workflows that were each recorded five times.

    python benchmarks/ranges.py DATA

DATA has `repeats/*.csv`, with the columns `task`, `needs` (separated by spaces) and `run1` to `run5`. Each run
is predicted from the other four, and then simulated with its own durations. The figures are deterministic.
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from longpole.core.graph import Graph
from longpole.core.order import TICKS_PER_SECOND
from longpole.planning.costs import Estimates, Estimator, to_ticks
from longpole.planning.plan import Plan
from longpole.planning.simulation import Scenario, simulate
from longpole.store.history import timing_of

JOBS = (4, 16, 64)


class HeldOut(NamedTuple):
    """One run of a workflow, with the other runs as its history."""

    workflow: str
    graph: Graph
    recent: dict[int, list[float]]
    estimates: Estimates
    ticks: list[int]  # What really happened.


def held_out(data: Path) -> Iterator[HeldOut]:
    for path in sorted((data / "repeats").glob("*.csv")):
        with open(path, newline="") as file:
            rows = list(csv.DictReader(file))
        graph = Graph({row["task"]: row["needs"].split() for row in rows})
        runs = [column for column in rows[0] if column.startswith("run")]
        for run in runs:
            recent = [[float(row[other]) for other in runs if other != run] for row in rows]
            estimates = Estimator(
                graph, dict(zip(graph.names, map(timing_of, recent), strict=True))
            ).estimates()
            ticks = [to_ticks(float(row[run])) for row in rows]
            yield HeldOut(path.stem, graph, dict(enumerate(recent)), estimates, ticks)


def ranges(data: Path) -> None:
    results: dict[str, list[tuple[bool, float]]] = {}
    for workflow, graph, recent, estimates, ticks in held_out(data):
        for jobs in JOBS:
            plan = Plan(graph, estimates, jobs=jobs, recent=recent)
            low, high = plan.range
            real = simulate(Scenario(graph, ticks), plan.order, jobs).makespan / TICKS_PER_SECOND
            results.setdefault(workflow, []).append((low <= real <= high, high / low))
    results["all"] = [result for each in results.values() for result in each]
    print(
        "\n### Ranges\n\n| Workflow | Cases | Held | High over low, median | Widest |\n" + "| --- " * 5 + "|"
    )
    for workflow, found in results.items():
        held, widths = zip(*found, strict=True)
        share = sum(held) / len(held)
        print(f"| {workflow} | {len(held)} | {share:.0%} | {median(widths):.2f}x | {max(widths):.2f}x |")
    print("\nGoals: 75% to 90% held in all; high within 1.2x of low for blast and bwa.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    ranges(parser.parse_args().data)
