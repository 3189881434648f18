PYTHON ?= python3
# The version that CI runs and the figures were measured on. `make test TORCH=torch` takes the newest.
TORCH ?= torch==2.13.0
BIN := .venv/bin
COMPILED := setup.py treetorch/_tree/walk.py $(shell find treetorch -name '*.p[xy][dix]')
# These tests are slow, and add nothing in the second build.
ONE_BUILD := compile distributed examples frameworks install kernels kernel_safety mapped typing
# These start processes, compilers or large libraries. `make quick` does not even import them.
NOT_QUICK := against_jax compile distributed examples frameworks install mapped typing
# One worker a core. Threads that wait must not spin on the core of another worker.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 --dist=loadgroup

.PHONY: demo quick test matrix memcheck bench check docs

demo: .venv/has-demo
	$(BIN)/python examples/digits.py

quick: .venv/has-test
	$(PYTEST) --quiet -m 'not slow' $(NOT_QUICK:%=--ignore=tests/test_%.py) $(ARGS)

test: .venv/has-test
	$(PYTEST)
	TREETORCH_PURE=1 $(PYTEST) $(ONE_BUILD:%=--ignore=tests/test_%.py)

matrix:
	$(PYTHON) .ci/matrix.py $(ARGS)

# Linux and GCC only. A copy is built with AddressSanitizer, which must load before Python does.
memcheck: .venv/has-test
	rm -rf build/asan
	mkdir -p build/asan/source
	git ls-files | xargs cp --parents --target-directory=build/asan/source
	CFLAGS='-O1 -g -fsanitize=address' LDFLAGS=-fsanitize=address \
	  $(BIN)/pip install --quiet --no-deps --target build/asan/site build/asan/source
	grep -q __asan_init build/asan/site/treetorch/_arrays/kernels/compiled.*.so
	cd build/asan/site && ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc \
	  LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
	  $(CURDIR)/$(BIN)/python -m pytest --capture=sys --confcutdir=$(CURDIR)/tests \
	  $(CURDIR)/tests/test_kernels.py $(CURDIR)/tests/test_kernel_safety.py $(CURDIR)/tests/test_shuffle.py \
	  $(CURDIR)/tests/test_along_rows.py
	$(BIN)/python tests/leaks.py 1000000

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
.venv/has-%: .venv/torch pyproject.toml $(COMPILED)
	find treetorch -name '*.so' -delete
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
