"""Times every feature through every interface, side by side with its peers, and prints Markdown tables.

    python benchmarks/run.py DATA [NAME…]

DATA is a folder that has `wfinstances/`. Names pick some of the benchmarks. Run nothing else meanwhile.
"""

import argparse
from pathlib import Path

import cluster
import commands
import functions
import linked_packages
import machine
import observation
import pipelines
import policies
import ranges
import remote
import samples


def main():
    benchmarks = {benchmark.__name__: benchmark for benchmark in functions.BENCHMARKS + commands.BENCHMARKS}
    benchmarks |= {f"cluster_{benchmark.__name__}": benchmark for benchmark in cluster.BENCHMARKS}
    benchmarks |= {"observation": observation.observation}
    benchmarks |= {"linked_packages": linked_packages.linked_packages}
    benchmarks |= {"samples": samples.samples, "remote": remote.remote}
    benchmarks |= {"compiling": pipelines.compiling}
    benchmarks |= {"real_history": policies.real_history, "ranges": ranges.ranges}
    benchmarks |= {f"machine_{benchmark.__name__}": benchmark for benchmark in machine.BENCHMARKS}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", help=", ".join(benchmarks))
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in benchmarks]:
        parser.error(f"unknown benchmark '{unknown[0]}'")
    for name in args.names or benchmarks:
        benchmarks[name](args.data.resolve())


if __name__ == "__main__":
    main()
