PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo dev test quick test-matrix lint chaos bench lock

demo: $(READY)
	$(BIN)/python -m tasks.demo

dev: $(READY)
	$(BIN)/orchestrator dev

test: $(READY)
	$(BIN)/pytest -n 3 --dist loadfile

quick: $(READY)
	EXAMPLES=12 $(BIN)/pytest -n 3 --dist loadfile --quick -rfE

test-matrix: $(READY)
	$(BIN)/python -m tests.matrix

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	PYTHONWARNINGS=ignore $(BIN)/django-admin makemigrations --check --dry-run --pythonpath . --settings tests.settings

chaos: $(READY)
	$(BIN)/python -m benchmarks chaos

bench: $(READY)
	$(BIN)/python -m benchmarks peers

lock: $(READY)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate --custom-compile-command "make lock" \
		--extra local --group dev pyproject.toml --output-file requirements.lock

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@
