"""Compares the policies on a virtual clock: makespan, and time to one requested task.

    python benchmarks/policies.py [FOLDER] [--history]

FOLDER holds `wfinstances/*.json` in WfFormat, `wfinstances-baselines.csv` with the columns `instance`, `jobs`
and `lower_bound`, and the `repeats/` that ranges.py describes. Without it only generated graphs are used.
`--history` stops after the first table, which takes seconds. All but the CPU times are deterministic.
"""

import argparse
import csv
from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import mean
from time import process_time
from typing import NamedTuple

import shapes
from ranges import JOBS, held_out

from longpole.core.graph import Graph
from longpole.core.order import POLICIES, TICKS_PER_SECOND
from longpole.frontends.wfformat import parse_wfformat
from longpole.planning.choice import choose_order
from longpole.planning.costs import Estimates, Estimator
from longpole.planning.plan import Plan
from longpole.planning.simulation import Scenario, simulate

# The spread of the log-normal error in each estimate, which history also reports. None is no history at all.
CONDITIONS = {"warm": 0.0, "cold": None, "10% noise": 0.1, "30% noise": 0.3}
ASKED_FIRST = "critical-path --first"
ROWS = (*POLICIES, ASKED_FIRST)


class Case(NamedTuple):
    graph: Graph  # Its costs are the true durations.
    jobs: int
    lower_bound: float


class Score(NamedTuple):
    excess: float  # Of the makespan over the lower bound.
    wait: float  # For the requested task, as a share of the lower bound.
    cpu: float  # Seconds spent choosing the order.
    makespan: float


def recorded(folder: Path) -> Iterator[Case]:
    with open(folder / "wfinstances-baselines.csv", newline="") as file:
        for row in csv.DictReader(file):
            path = folder / "wfinstances" / f"{row['instance']}.json"
            graph = parse_wfformat(path.read_bytes(), str(path))
            yield Case(graph, int(row["jobs"]), float(row["lower_bound"]))


def generated() -> dict[str, list[Case]]:
    def case(needs: shapes.Needs, costs: dict[str, float], jobs: int) -> Case:
        graph = Graph(needs, costs)
        return Case(graph, jobs, Plan(graph, Estimator(graph).estimates(), jobs=jobs).lower_bound)

    def skewed(graphs: list[shapes.Needs], jobs: int) -> list[Case]:
        return [case(needs, shapes.skewed_costs(needs, seed), jobs) for seed, needs in enumerate(graphs)]

    def fork(needs: shapes.Needs) -> list[Case]:
        """Repeated, so that each copy meets different noise."""
        needs = {"head": [], "left": ["head"], "right": ["head"], **needs, "long": [], "short": []}
        return [case(needs, dict.fromkeys(needs, 10) | {"head": 2, "short": 2}, 2)] * 50

    large = [shapes.layered(size, seed=size) for size in (800, 1200, 1600, 2000)]
    return {
        "chain": skewed([shapes.chain(200)] * 10, 4),
        "fan": skewed([shapes.fan(200)] * 10, 16),
        "diamonds": skewed([shapes.diamonds(200, width=8)] * 10, 4),
        "fork, joined": fork({"join": ["left", "right"]}),
        "fork, open": fork({"left 2": ["left"], "right 2": ["right"]}),
        "work-bound": skewed([shapes.layered(400, 40, seed) for seed in range(10)], 4),
        "path-bound": skewed([shapes.layered(400, 8, seed) for seed in range(10)], 4),
        "layered, 8 jobs": skewed(large, 8),
        "layered, 16 jobs": skewed(large, 16),
    }


def estimates_for(truth: Estimates, spread: float | None, random: Random) -> Estimates:
    tasks = range(len(truth.ticks))
    if spread is None:
        return Estimates((), tasks, {})
    if not spread:
        return truth
    ticks = [round(own * random.lognormvariate(0, spread)) for own in truth.ticks]
    return Estimates(ticks, (), dict.fromkeys(tasks, spread))


def measure(case: Case, spread: float | None, seed: int) -> dict[str, Score]:
    graph, jobs, lower_bound = case
    random = Random(seed)
    waves = graph.waves()
    requested = random.choice([task for task, wave in enumerate(waves) if wave == max(waves) // 2])
    truth = Estimator(graph).estimates()
    estimates = estimates_for(truth, spread, random)
    scores = {}
    for row in ROWS:
        policy, first = ("critical-path", [requested]) if row == ASKED_FIRST else (row, [])
        began = process_time()
        order = choose_order(graph, estimates, policy, jobs, {}, first)
        cpu = process_time() - began
        timeline = simulate(Scenario(graph, truth.ticks), order, jobs)
        makespan, wait = timeline.makespan / TICKS_PER_SECOND, timeline.ends[requested] / TICKS_PER_SECOND
        scores[row] = Score(makespan / lower_bound - 1, wait / lower_bound, cpu, makespan)
    return scores


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    print(f"\n{title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |")


def real_history(folder: Path) -> None:
    """Each recorded run is ordered from the four other runs of its workflow, and then from its own durations."""
    excesses: dict[str, dict[str, list[float]]] = {"four other runs": {}, "exact": {}, "none": {}}
    for _, graph, _, estimates, ticks in held_out(folder):
        exact = Estimates(ticks, (), {})
        for jobs in JOBS:
            bound = Plan(graph, exact, jobs=jobs).lower_bound * TICKS_PER_SECOND
            for row, known in zip(
                excesses.values(), (estimates, exact, estimates_for(exact, None, Random())), strict=True
            ):
                for policy in POLICIES:
                    order = choose_order(graph, known, policy, jobs, {})
                    makespan = simulate(Scenario(graph, ticks), order, jobs).makespan
                    row.setdefault(policy, []).append(makespan / bound - 1)
    print_table(
        "With real history: mean excess of the makespan over the lower bound",
        ["Estimates", *(f"`{policy}`" for policy in POLICIES)],
        [[known, *(f"{mean(each):.1%}" for each in row.values())] for known, row in excesses.items()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--history", action="store_true")
    args = parser.parse_args()
    if folder := args.folder:
        real_history(folder)
    if args.history:
        return
    workloads = ({"recorded": list(recorded(folder))} if folder else {}) | generated()

    excesses, waits, searches = [], [], []
    for workload, cases in workloads.items():
        for condition, spread in CONDITIONS.items():
            results = [measure(case, spread, seed) for seed, case in enumerate(cases)]
            label = [workload, condition]
            excesses.append(label + [f"{mean(each[row].excess for each in results):.2%}" for row in ROWS])
            waits.append(label + [f"{mean(each[row].wait for each in results):.0%}" for row in ROWS])
            gains = [each["critical-path"].makespan - each["auto"].makespan for each in results]
            autos = [each["auto"] for each in results]
            searches.append(
                [
                    *label,
                    str(len(cases)),
                    str(sum(gain > 0 for gain in gains)),
                    str(sum(gain < 0 for gain in gains)),
                    f"{max(auto.cpu for auto in autos):.2f} s",
                    f"{max(auto.cpu / auto.makespan for auto in autos):.2%}",
                ]
            )
    header = ["Graphs", "Estimates", *(f"`{row}`" for row in ROWS)]
    print_table("Mean excess of the makespan over the lower bound", header, excesses)
    print_table("Mean time to the requested task, as a share of the lower bound", header, waits)
    search_header = [*header[:2], "Cases", "Better", "Worse", "Most CPU time", "Most, as a share of the run"]
    print_table("`auto` against `critical-path`, and the cost of its search", search_header, searches)


if __name__ == "__main__":
    main()
