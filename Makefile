PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs installs fuzz oldest bench calibration

demo: .venv/has-dev
	$(BIN)/python examples/digits.py

# One BLAS thread for each test process: the tests are many and small.
test: .venv/has-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --dist worksteal

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --keep-going docs build/docs

SOURCES ?= wheel sdist git
installs: .venv/has-dev
	$(BIN)/python -m tests.installing $(SOURCES)

fuzz: .venv/has-dev
	SUBCCA_FUZZ=100 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto tests/fuzz

oldest: .venv/has-dev
	$(BIN)/python -m tests.installing oldest

bench: .venv/has-bench
	$(BIN)/python -m benchmarks.board
	$(BIN)/python -m benchmarks.fit_speed

calibration: .venv/has-bench
	$(BIN)/python -m benchmarks.calibration

.PRECIOUS: .venv/has-%
.venv/has-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
