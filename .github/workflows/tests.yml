name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      benchmark:
        description: Run the benchmark in place of the tests (Linux and macOS)
        type: boolean
        default: false
      seed:
        description: The benchmark's seed
        default: "7"

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  PYTHON: python

jobs:
  tests:
    if: ${{ !inputs.benchmark }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
        python: ["3.12"]
        # Compiled code reads CPython's objects, whose layouts change between versions.
        include:
          - { os: ubuntu-latest, python: "3.15" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: sh .ci/demo
      - run: sh .ci/test

  benchmark:
    if: ${{ inputs.benchmark }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: sh .ci/setup dev,bench
      - run: sh .ci/in-venv -m pytest bench -q --seed="$SEED" --threads=1 --save=run.json
        env:
          SEED: ${{ inputs.seed }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: benchmark-${{ matrix.os }}
          path: run.json
