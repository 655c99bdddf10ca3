params: {greeting: hello}
default: [report, site, fresh, stale, after-stale, scripted, left]
tasks:
  install: {run: echo installing, inputs: [deps.lock]}
  each:
    foreach: {x: [a, b]}
    needs: [install]
    run: echo "$greeting $x ${FLAVOUR-plain}" > "out/$x.txt"
    inputs: []
    outputs: [out/$x.txt]
  version: {run: echo 1.0, inputs: []}
  report:
    needs: [each]
    env: {V: {from: version}}
    run: cat out/*.txt > report.txt; echo "$V" >> report.txt
    inputs: [out/*.txt]
    outputs: [report.txt]
  site:
    run: mkdir -p site/empty; cp src/* site/; ln -sf page site/link
    inputs: [src]
    outputs: [site]
  fresh: {needs: [site], run: cp site/page parts/1.part, inputs: [], outputs: [parts/*.part]}
  stale: {run: cp edited stale.txt, inputs: [edited], outputs: [stale.txt]}
  after-stale: {run: cp stale.txt later.txt, inputs: [stale.txt], outputs: [later.txt]}
  scripted: {run: sh make.sh, inputs: [], outputs: [scripted.txt]}
  pick: {run: echo left, branches: [left, right], inputs: []}
  left: {when: pick.left, run: echo left > left.txt, inputs: [], outputs: [left.txt]}
  first: {run: echo $$ | tee first.txt, outputs: [first.txt]}
  killed:
    needs: [first, each]
    run: test -e ok || kill -9 $PPID
