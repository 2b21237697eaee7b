PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

INSTALL_TOOLS = infra/install-tools "$(abspath $(BIN))"

# Packages are installed uncompiled, and the demo and the tests start Python hundreds of times.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint format setup requirements

demo: $(VENV)/.runtime
	@$(BIN)/python examples/demo.py

test: lint
	@$(INSTALL_TOOLS)
	. $(BIN)/activate && pytest $(PYTEST_FLAGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

setup: $(VENV)/.dev
	@$(INSTALL_TOOLS)

# Pins what pyproject.toml asks for. Add UPGRADE=--upgrade to move existing pins.
requirements: $(VENV)/.dev
	$(BIN)/uv pip compile $(COMPILE) -o requirements.txt
	$(BIN)/uv pip compile $(COMPILE) --extra dev -c requirements.txt -o requirements-dev.txt

COMPILE = pyproject.toml --quiet --universal --python-version 3.11 --no-header --no-annotate $(UPGRADE)
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --no-deps

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Shoal needs Python 3.11 or later: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.runtime: requirements.txt pyproject.toml | $(BIN)/python
	$(INSTALL) -r requirements.txt -e .
	@touch $@

$(VENV)/.dev: requirements-dev.txt pyproject.toml | $(BIN)/python
	$(INSTALL) -r requirements-dev.txt -e .
	@touch $@ $(VENV)/.runtime
