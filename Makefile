# Each target sets up what it needs in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lab test-all lint notebooks bench
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-local
	$(BIN)/qakit demo

test: $(VENV)/.has-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

# In a container the user is often root. The server still listens on localhost only, and asks for its token.
lab: $(VENV)/.has-local $(VENV)/.has-lab
	$(BIN)/jupyter lab --allow-root notebooks

test-all: $(VENV)/.has-dev
	CI=true $(MAKE) test

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes oxlint@1.97.0 --deny-warnings qakit/views/static

notebooks: $(VENV)/.has-local $(VENV)/.has-test
	$(BIN)/python notebooks/execute.py

bench: $(VENV)/.has-test
	$(BIN)/python tests/benchmarks/speed.py

# The pip that comes with Python 3.11 takes twice as long to install.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "qakit needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet --upgrade pip

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	@echo "Installing qakit[$*] into $(VENV). The first time takes a minute or two."
	@$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
