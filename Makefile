PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
ARGS ?=

.PHONY: help install train test lint bench reproduce pins
.DEFAULT_GOAL := help

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "make %-10s %s\n", $$1, $$2}' Makefile

install: .venv/installed ## Make .venv, with the versions in constraints.txt

train: .venv/installed ## Train TransE, or what ARGS="model=bert" says
	$(BIN)/python train.py $(ARGS)

test: .venv/installed-dev ## Run the tests; those on published data need LEHR_DATA
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: .venv/installed-dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench ## Measure Lehr beside its peers; ARGS="transe bert" picks some
	$(BIN)/python experiments/benchmarks/bench.py $(ARGS)

reproduce: .venv/installed ## Run the recipes, resumably, and print ours beside the published figures
	$(BIN)/python experiments/reproduce.py $(ARGS)

pins: .venv/installed-dev .venv/installed-bench ## Write constraints.txt from .venv
	$(BIN)/pip freeze --exclude-editable | sed 's/+[a-z0-9.]*$$//' > constraints.txt

.venv/installed: pyproject.toml constraints.txt
	@echo "Installing into .venv; the first time, this takes a few minutes."
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) torch==2.13.0
	$(PIP) --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(PIP) --editable '.[$*]'
	touch $@
