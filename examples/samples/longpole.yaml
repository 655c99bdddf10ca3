# A per-sample pipeline, driven by samples.csv. Add a row, and only that sample's tasks and the summary run.
# `sort` and `awk` stand in for an aligner and its companions.
default: summary

tasks:
  align:
    description: One instance for each row, such as align@S1@L2
    foreach: {rows: samples.csv, by: [sample, lane]}
    run: sort "$reads" > "out/lanes/$sample.$lane.txt"
    inputs: [$reads]
    outputs: [out/lanes/$sample.$lane.txt]

  merge:
    description: One instance for each sample, which waits only for its own lanes
    foreach: &samples {rows: samples.csv, by: sample}
    env: {LANES: {outputs: align@$sample@*}}
    run: sort -m $LANES > "out/merged/$sample.txt"
    inputs: []
    outputs: [out/merged/$sample.txt]

  count:
    foreach: *samples
    run: awk -v row="$sample,$tissue" 'END {print row "," NR}' "out/merged/$sample.txt" > "out/counts/$sample.csv"
    inputs: [out/merged/$sample.txt]
    outputs: [out/counts/$sample.csv]

  summary:
    env: {COUNTS: {outputs: count}}
    run: cat $COUNTS > out/summary.csv
    inputs: []
    outputs: [out/summary.csv]
