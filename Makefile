PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: run test lint bench real-model

run: $(VENV)/.run
	@$(BIN)/python examples/support_desk/demo.py

test: $(VENV)/.test
	$(BIN)/pytest -q -n auto $(ARGS)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy examples/retail/*.py
	$(BIN)/lint-imports

# The peers get an environment of their own, since their dependencies are not ours.
bench: .venv-peers/.bench
	.venv-peers/bin/python benchmarks/peers.py $(ARGS)

real-model: $(VENV)/.test
	PYTHON=$(BIN)/python sh tests/ollama/run.sh

$(VENV)/.run: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) -e .
	@touch $@

$(VENV)/.test: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) 'pip>=25.1'
	$(PIP) -e '.[all]' --group test --group lint
	@touch $@ $(VENV)/.run

.venv-peers/.bench: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet 'pip>=25.1'
	.venv-peers/bin/python -m pip install --quiet -e . --group peers
	@touch $@
