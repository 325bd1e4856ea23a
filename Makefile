# `make demo` and `make test` install what they need into .venv. For a GPU: make demo EXTRAS=cuda
PYTHON ?= python3
EXTRAS ?= base
BIN := .venv/bin

.PHONY: demo test test-all lint

demo: .venv/installed-$(EXTRAS)
	$(BIN)/diffphys demo

test: .venv/installed-test .venv/installed-$(EXTRAS)
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test-all: .venv/installed-test .venv/installed-$(EXTRAS)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".$(if $(filter-out base,$*),[$*])"
	touch $@
