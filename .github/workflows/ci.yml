name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  WANDB_MODE: offline
  WANDB_ERROR_REPORTING: "false"
  DISABLE_MPS: "1" # the tests' expected values are the CPU's
  # The others start scripts under @hydra.main, which fail on Python 3.14, or need Linux's signals and programs.
  PORTABLE_TESTS: tests/config tests/core tests/files tests/reports tests/tasks tests/test_contract.py tests/test_figures.py

defaults:
  run:
    shell: bash

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.11", everything: true }
          - { os: ubuntu-latest, python: "3.14" }
          - { os: macos-latest, python: "3.12" }
          - { os: windows-latest, python: "3.13" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}

      - name: Put the CPU build of torch into .venv
        run: |
          python -m pip install uv
          python -m venv .venv
          python -m uv pip install --python .venv --torch-backend cpu --constraint constraints.txt torch==2.13.0

      - name: Train, with make
        if: runner.os != 'Windows'
        run: make train
      - name: Lint, and run all tests
        if: matrix.everything
        run: make lint docs test-all
      - name: Run the portable tests, with make
        if: runner.os != 'Windows' && !matrix.everything
        run: make test-all ARGS="$PORTABLE_TESTS"

      - name: Train, without make
        if: runner.os == 'Windows'
        run: |
          .venv/Scripts/python -m pip install --constraint constraints.txt --editable ".[dev]"
          .venv/Scripts/python train.py
      - name: Run the portable tests, without make
        if: runner.os == 'Windows'
        env:
          PYTHONUTF8: "1" # the tests write their own files without naming an encoding
          PYTEST_ADDOPTS: --ignore tests/files/test_locks.py # it needs flock and fork
        run: xargs .venv/Scripts/python -m pytest --numprocesses auto <<< "$PORTABLE_TESTS"
