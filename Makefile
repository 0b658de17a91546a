# Each target sets up what it needs in a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint wheel-check bench docs

run: $(VENV)/.installed
	$(BIN)/daphpy run scripts/dnn-conv2d.daph

test: $(VENV)/.installed-test
	$(BIN)/pytest -q -n auto

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: $(VENV)/.installed
	scripts/wheel-check $(BIN)/python

# `make bench ONLY="conv startup"` runs some of the benchmarks.
bench: $(VENV)/.installed-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE PYTHONPATH=scripts $(BIN)/python -m benchmarks $(ONLY)

docs: $(VENV)/.installed
	$(BIN)/python -m daphne_py.reference_page > docs/builtins.md

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
