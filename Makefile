PYTHON ?= python3
# The version that CI runs and the figures were measured on. `make test TORCH=torch` takes the newest.
TORCH ?= torch==2.13.0
BIN := .venv/bin
WALK := treetorch/_tree/walk.py treetorch/_tree/compiled_walk.pxd setup.py
# These tests are slow, and add nothing in the second build.
ONE_BUILD := compile distributed examples install

.PHONY: demo test bench check docs

demo: .venv/has-demo
	$(BIN)/python examples/digits.py

test: .venv/has-test
	$(BIN)/python -m pytest
	TREETORCH_PURE=1 $(BIN)/python -m pytest $(ONE_BUILD:%=--ignore=tests/test_%.py)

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

# The old build goes first, so that it cannot outlive a compiler that fails.
.venv/has-%: .venv/torch pyproject.toml $(WALK)
	rm -f treetorch/_tree/compiled_walk.*.so
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
