PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Tests and benchmarks choose their own parallelism.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: demo test test-unchecked test-bounds lint bench leaderboard docs

demo: .venv/installed
	$(BIN)/python train.py

test: test-unchecked test-bounds

test-unchecked: .venv/installed-dev
	$(ONE_THREAD) $(BIN)/pytest -q -n 2 --dist loadfile --ignore tests/test_edges.py

# One process, so that each kernel is compiled with bounds checks only once, and with little optimisation.
test-bounds: .venv/installed-dev
	$(ONE_THREAD) NUMBA_BOUNDSCHECK=1 NUMBA_OPT=1 $(BIN)/pytest -q -p no:cacheprovider tests/test_conformance.py tests/test_edges.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: .venv/installed-bench
	$(BIN)/pip install --quiet --no-deps mobile-env
	$(BIN)/python -m benchmarks

leaderboard: .venv/installed
	$(BIN)/python -m benchmarks.leaderboard

docs: .venv/installed
	$(BIN)/python -m docs.tables
	$(BIN)/python -m docs.gallery

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet -c constraints.txt -e '.[$*]'
	touch $@
