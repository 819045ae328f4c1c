PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
AG_UI := tests/server/ag_ui/client

.PHONY: run test lint docs bench real-model

run: $(VENV)/.run
	@$(BIN)/python examples/support_desk/demo.py

# Many tests start Python, which would otherwise compile the source anew where it writes no cache.
test: $(VENV)/.test $(AG_UI)/node_modules
	$(BIN)/python -m compileall -q engine patterns tests/support
	$(BIN)/pytest -q -n auto $(ARGS)

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy examples/retail/*.py
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/python -m scripts.build_docs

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
	$(PIP) -e '.[all]' --group test --group lint --group docs
	@touch $@ $(VENV)/.run $(VENV)/.docs

$(VENV)/.docs: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) 'pip>=25.1'
	$(PIP) --group docs
	@touch $@

# Without npm, the tests that need the official AG-UI client are skipped.
$(AG_UI)/node_modules: $(AG_UI)/package-lock.json
	if command -v npm >/dev/null; then cd $(AG_UI) && npm ci --silent --no-audit --no-fund; fi

.venv-peers/.bench: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet 'pip>=25.1'
	.venv-peers/bin/python -m pip install --quiet -e '.[postgres,server]' --group peers
	@touch $@
