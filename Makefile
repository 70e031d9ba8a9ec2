PYTHON ?= python3
BIN := .venv/bin
# Each test process runs a worker of up to 2 GB.
PYTEST_FLAGS ?= -n auto --maxprocesses 4 --dist worksteal

.PHONY: quickstart test-quick test test-all lint relock relock-action

quickstart: .venv/.installed
	$(BIN)/ptebuild build resnet18 --locked --out dist

# The files that compile nothing, and start few commands.
QUICK_WORKER := closeness data_* detectors evidence hub_tasks kernels memory_guard metrics model scales \
	stored_graphs text_tasks token_passes tokens_and_weights trees
SLOW_HOST := conda_mirror damaged_input lock package_indexes plan released repository secrets

test-quick: lint
	$(BIN)/python -m tests.in_environment -m pytest $(PYTEST_FLAGS) -m "not slow" \
		$(wildcard $(QUICK_WORKER:%=tests/worker/test_%.py))
	$(BIN)/pytest $(PYTEST_FLAGS) -m "not slow" tests/host \
		$(SLOW_HOST:%=--ignore tests/host/test_%.py)

test: MARKS := not slow
test test-all: lint
	$(BIN)/python -m tests.in_environment -m pytest $(PYTEST_FLAGS) tests/worker -m "$(MARKS)"
	$(BIN)/pytest $(PYTEST_FLAGS) -m "$(MARKS)"

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

relock: .venv/.installed
	$(BIN)/python images/relock.py

relock-action: .venv/.installed
	$(BIN)/python action/relock.py

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
