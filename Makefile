ARGS ?=

SUPPORTED := -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14))'
HAS_GPU := -c 'import sys, torch; sys.exit(not torch.accelerator.is_available())'
PYTHONS := python3.11 python3.12 python3.13 python3.14 python3 python
PYTHON ?= $(or $(shell for each in $(PYTHONS); do $$each $(SUPPORTED) 2>/dev/null && echo $$each && break; done),python3)

# These are read when a recipe starts, since .venv may not exist before. Asking for the torch that is there already
# makes pip keep it, or fail; it would otherwise replace one that does not suit.
BIN = $(shell test -d .venv/Scripts && echo .venv/Scripts || echo .venv/bin)
TORCH = $(or $(shell $(BIN)/python -c 'import importlib.metadata as m; print(m.version("torch"))' 2>/dev/null),2.13.0)
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt torch==$(TORCH)
PYTEST = $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal
refuse = { echo "error: $(1) See docs/installing.md." >&2; exit 1; }

.PHONY: help install peers train test test-all docs lint bench gpu-check reproduce pins environment
.DEFAULT_GOAL := help

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-10s %s\n", $$1, $$2}' Makefile

install: .venv/installed ## Make .venv, with the versions in constraints.txt; a torch that is there stays

peers: .venv/installed-bench ## Also install the libraries that Lehr's speed is compared with

train: .venv/installed ## Train TransE, or what ARGS="model=bert" says
	$(BIN)/python train.py $(ARGS)

test: .venv/installed-dev ## Run the quick tests, which need no published data
	$(PYTEST) -m 'not slow' $(ARGS)

test-all: .venv/installed-dev ## Run the slow tests too; those on published data need LEHR_DATA
	$(PYTEST) $(ARGS)

docs: .venv/installed-dev ## Build the manual into site/; a broken link fails it
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build $(ARGS)
	@echo "To read and search it: $(BIN)/python -m http.server --bind 127.0.0.1 --directory site"

lint: .venv/installed-dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench ## Measure Lehr beside its peers; ARGS="transe bert" picks some
	$(BIN)/python experiments/benchmarks/bench.py $(ARGS)

gpu-check: .venv/installed ## Check each family on a GPU: against the CPU, after a kill, and beside its peer
	@! $(BIN)/python $(HAS_GPU) || $(MAKE) -s peers || echo "The peers could not be installed, so Lehr is timed alone."
	$(BIN)/python experiments/gpu_check.py $(ARGS)

reproduce: .venv/installed ## Run the recipes and studies, resumably, and print ours beside the published figures
	$(BIN)/python experiments/reproduce.py $(ARGS)

pins: .venv/installed-dev .venv/installed-bench ## Write constraints.txt from .venv, without torch and its GPU packages
	$(BIN)/python -m pip freeze --exclude-editable | grep -Eiv '^(torch[= ]|nvidia|cuda|(pytorch.)?triton)' > constraints.txt

environment:
	@test -d $(BIN) || $(PYTHON) $(SUPPORTED) || $(call refuse,Lehr needs Python 3.11 to 3.14. Name one with PYTHON=PATH.)
	@test -d $(BIN) || $(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | environment
	@$(BIN)/python $(SUPPORTED) || $(call refuse,.venv has no working Python 3.11 to 3.14. Delete it and try again.)
	@echo "Installing into .venv, with torch $(TORCH); the first time, this takes a few minutes."
	@$(BIN)/python -m pip --version >/dev/null 2>&1 || $(BIN)/python -m ensurepip >/dev/null
	@$(INSTALL) --editable . || $(call refuse,pip failed as shown above. Lehr needs torch 2.8 or newer.)
	@touch $@

.venv/installed-%: .venv/installed
	$(INSTALL) --editable '.[$*]'
	@touch $@
