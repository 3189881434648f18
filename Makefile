PYTHON ?= python3
# The version that CI runs and the figures were measured on. `make test TORCH=torch` takes the newest.
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: demo test bench check docs

demo: .venv/has-demo
	$(BIN)/python examples/digits.py

test: .venv/has-test
	$(BIN)/python -m pytest

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

check: .venv/has-check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/has-check
	$(BIN)/mkdocs build --strict

.venv/torch:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet '$(TORCH)'
	touch $@

.venv/has-%: .venv/torch pyproject.toml
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
