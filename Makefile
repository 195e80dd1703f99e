PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test test-agents lint perf pin

demo: .venv/.runtime
	$(BIN)/evenhand demo

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

test-agents: .venv/.dev
	EVENHAND_TEST_AGENTS=pi,mini-swe-agent,codex,claude-code $(BIN)/pytest tests/agents/test_installed_shipped.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

perf: .venv/.runtime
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
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/.runtime
