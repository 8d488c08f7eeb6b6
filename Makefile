PYTHON ?= python3
BIN := .venv/bin
# Python compiles what it imports, which is a small part of what is installed.
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE

FIGURES := masked_sum accuracy protections privacy rounds contracts incentives trees regression lattice \
	transfer text cartpole swarm garbling serving crowd audit leaks network faults partition

.PHONY: demo test pytest lint bench figures

demo: .venv/base
	$(BIN)/hanse demo

test:
	$(MAKE) --jobs 2 --output-sync --no-print-directory lint pytest

pytest: .venv/dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/dev
	$(BIN)/python -m benchmarks.performance

figures: .venv/dev
	for name in $(FIGURES); do $(BIN)/python -m benchmarks.$$name || exit; done

.venv/base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

# torch goes in first and alone, so that nothing else chooses its build. uv is far quicker for the rest.
.venv/dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) torch uv
	$(BIN)/uv pip install --quiet --native-tls --python $(BIN)/python --constraint constraints.txt --editable '.[all,dev]'
	touch $@ .venv/base
