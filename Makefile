PYTHON ?= python3
BIN := .venv/bin
# One BLAS thread for each test process: the tests are many and small.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --dist worksteal

.PHONY: demo test quick exhaustive lint docs installs fuzz oldest bench calibration

demo: .venv/has-dev
	$(BIN)/python examples/digits.py

test: .venv/has-dev
	$(PYTEST)

quick: .venv/has-dev
	$(PYTEST) -m "not simulation and not slow" --ignore tests/test_docs.py

exhaustive: .venv/has-dev
	SUBCCA_EXHAUSTIVE=1 $(PYTEST)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --keep-going docs build/docs

SOURCES ?= wheel sdist git
installs: .venv/has-build
	$(BIN)/python -m tests.installing $(SOURCES)

fuzz: .venv/has-dev
	SUBCCA_FUZZ=100 $(PYTEST) tests/fuzz

oldest: .venv/has-dev
	$(BIN)/python -m tests.installing oldest

bench: .venv/has-bench
	$(BIN)/python -m benchmarks.default_call 7
	$(BIN)/python -m benchmarks.fit_speed
	$(BIN)/python -m benchmarks.board 7
	$(BIN)/python -m benchmarks.features 7

calibration: .venv/has-bench
	$(BIN)/python -m benchmarks.calibration

# All that the check of installs needs, so that it can run while the rest is installed.
.venv/has-build:
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet build
	touch $@

.PRECIOUS: .venv/has-%
.venv/has-%: pyproject.toml | .venv/has-build
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
