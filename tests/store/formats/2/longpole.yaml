shell: sh
params: {greeting: hello}
tasks:
  list: {run: printf 'a\nb\n'}
  each:
    foreach: {x: {from: list}}
    run: echo "$greeting $x" > "out/$x"; echo "$greeting $x"
    inputs: []
    outputs: [out/$x]
  pick: {run: echo left, branches: [left, right]}
  right: {when: pick.right, run: "false"}
  last:
    needs: [each]
    when: pick.left
    env: {ITEMS: {from: list}}
    run: test -e ok; echo "$ITEMS" > seen
