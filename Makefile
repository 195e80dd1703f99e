PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Twice as quick at choosing files as the one that comes with Python 3.11.
PIP := pip==26.3.1
# Python keeps the bytecode of what is imported, which is far less than what is installed.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-agents lint docs perf pin

demo: .venv/.runtime
	$(BIN)/evenhand demo

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder --durations 20

test-agents: .venv/.dev
	EVENHAND_TEST_AGENTS=pi,mini-swe-agent,codex,claude-code $(BIN)/pytest tests/agents/test_installed_shipped.py tests/test_readme.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.runtime
	$(BIN)/python -m evenhand.cli.reference > docs/reference/options.md

perf: .venv/.dev
	$(BIN)/python -m perf $(ONLY)

pin: .venv/.dev
	$(BIN)/python -m pip list --format freeze --exclude evenhand --exclude pip --exclude setuptools > constraints.txt

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Evenhand needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv --clear .venv || { rm -rf .venv; exit 1; }

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) $(PIP)
	$(INSTALL) --no-compile --editable '.[dev]'
	touch $@ .venv/.runtime
