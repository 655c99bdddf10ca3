"""A per-sample pipeline from a sample sheet, against Snakemake, which `SNAKEMAKE` or `PATH` leads to."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from measure import LONGPOLE, call, heading, row, seconds, side_by_side

PIPELINE = """\
default: summary
tasks:
  align:
    foreach: {rows: samples.csv, by: [sample, lane]}
    run: cp "$reads" "lanes/$sample.$lane"
    inputs: [$reads]
    outputs: [lanes/$sample.$lane]
  merge:
    foreach: {rows: samples.csv, by: sample}
    env: {LANES: {outputs: align@$sample@*}}
    run: cat $LANES > "merged/$sample"
    inputs: []
    outputs: [merged/$sample]
  count:
    foreach: {rows: samples.csv, by: sample}
    run: wc -l < "merged/$sample" > "counts/$sample"
    inputs: [merged/$sample]
    outputs: [counts/$sample]
  summary:
    run: cat counts/* > summary
    inputs: [counts/*]
    outputs: [summary]
"""
SNAKEFILE = """\
import csv
READS = {}
for row in csv.DictReader(open("samples.csv")):
    READS.setdefault(row["sample"], {})[row["lane"]] = row["reads"]

rule summary:
    input: expand("counts/{sample}", sample=READS)
    output: "summary"
    shell: "cat {input} > {output}"

rule align:
    input: lambda w: READS[w.sample][w.lane]
    output: "lanes/{sample}.{lane}"
    shell: "cp {input} {output}"

rule merge:
    input: lambda w: [f"lanes/{w.sample}.{lane}" for lane in READS[w.sample]]
    output: "merged/{sample}"
    shell: "cat {input} > {output}"

rule count:
    input: "merged/{sample}"
    output: "counts/{sample}"
    shell: "wc -l < {input} > {output}"
"""


def add_samples(folder, numbers):
    with open(folder / "samples.csv", "a") as sheet:
        for name, lane in ((f"S{number}", lane) for number in numbers for lane in ("L1", "L2")):
            (folder / f"reads/{name}.{lane}").write_text(f"{name} {lane}\n")
            sheet.write(f"{name},{lane},reads/{name}.{lane}\n")


def project(folder, count):
    (folder / "reads").mkdir(parents=True)
    (folder / "samples.csv").write_text("sample,lane,reads\n")
    (folder / "longpole.yaml").write_text(PIPELINE)
    (folder / "Snakefile").write_text(SNAKEFILE)
    add_samples(folder, range(count))
    return folder


def samples(_):
    heading("A sample sheet: three stages, two lanes a sample, whole process")
    snakemake = os.environ.get("SNAKEMAKE") or shutil.which("snakemake")
    if not snakemake:
        raise SystemExit("install Snakemake, or set SNAKEMAKE to its program")
    with tempfile.TemporaryDirectory() as top:
        small, ours, large = (project(Path(top, str(count)), count) for count in (100, 1000, 10_000))
        theirs = project(Path(top, "snakemake"), 1000)
        dry = {folder: call(LONGPOLE, "run", "-n", cwd=folder) for folder in (ours, large)}
        dry[theirs] = call(snakemake, "-n", "-c2", cwd=theirs)
        took = side_by_side(dry, rounds=1)
        row("1,000 samples, dry run before any is made", took[ours], "Snakemake", took[theirs], 10)
        row("The same, 10,000 samples", took[large], "1,000", took[ours], 12, at_most=True)

        run = {folder: call(LONGPOLE, "run", "-j2", cwd=folder) for folder in (small, ours)}
        run[theirs] = call(snakemake, "-c2", cwd=theirs)
        took = side_by_side(run, rounds=1)
        row("1,000 samples, first run", took[ours], "Snakemake", took[theirs])
        row("The same", took[ours], "100", took[small], 12, at_most=True)
        for folder in (small, ours):  # By now the files are old enough for their digests to be remembered.
            run[folder]()
        took = side_by_side(run, rounds=3)
        row("1,000 samples, nothing to do", took[ours], "Snakemake", took[theirs], 10)
        row("The same", took[ours], "100", took[small], 12, at_most=True)
        took = side_by_side({folder: dry[folder] for folder in (ours, theirs)}, rounds=3)
        row("The same, as a dry run", took[ours], "Snakemake", took[theirs], 10)

        add_samples(ours, [1000])
        with open(Path(top, "events"), "w+") as events:
            took = seconds(call(LONGPOLE, "run", "-j2", "--json", cwd=ours, stdout=events), rounds=1)
            events.seek(0)
            started = [event["task"] for event in map(json.loads, events) if event["event"] == "task_started"]
        assert sorted(started) == [
            "align@S1000@L1",
            "align@S1000@L2",
            "count@S1000",
            "merge@S1000",
            "summary",
        ]
        row("One sample added: its four tasks and the summary", took)
