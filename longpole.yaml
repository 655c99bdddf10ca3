# The project's own checks: ./dev longpole run
default: [lint, types, layers, test]

tasks:
  install:
    description: Sets up the development tools
    run: ./dev true

  lint:
    description: Style and likely bugs, in all code
    needs: [install]
    run: |
      ./dev ruff check .
      ./dev ruff format --check .
    cost: 1s

  types:
    description: Strict mypy on the source
    needs: [install]
    run: ./dev mypy
    cost: 20s

  layers:
    description: Imports point one way
    needs: [install]
    run: ./dev lint-imports
    cost: 1s

  test:
    description: One instance for each folder of tests; pytest's own flags go after --
    needs: [install]
    foreach:
      area: [api, cli, cluster, commands, core, docs, engine, executors, flow, frontends, keys, mcp, observed, pages, planning, remote, secrets, store, terminal]
    run: ./dev pytest -q "tests/$area" "$@"
    cost: 20s
