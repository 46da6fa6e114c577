# Each target sets up what it needs in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PARALLEL := -q -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test lab test-all test-oldest test-verifiers lint notebooks bench
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-local
	$(BIN)/qakit demo

test: $(VENV)/.has-test
	$(BIN)/pytest $(PARALLEL)

# In a container the user is often root. The server still listens on localhost only, and asks for its token.
lab: $(VENV)/.has-local $(VENV)/.has-lab
	$(BIN)/jupyter lab --allow-root notebooks

test-all: $(VENV)/.has-dev
	CI=true $(MAKE) test

# The tests that lean on a library, on the oldest version of each that pyproject.toml allows.
OLDEST_TESTS := tests/models tests/tables tests/search tests/documents tests/adapters/test_trl.py \
	tests/engine/test_saved_runs.py tests/pipeline/test_columns.py tests/views/test_widgets.py tests/views/test_rendering.py

test-oldest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/oldest
	$(BIN)/uv pip install --quiet --python $(VENV)/oldest --resolution lowest-direct --editable .
	$(BIN)/uv pip install --quiet --python $(VENV)/oldest hypothesis pytest pytest-xdist
	CI= $(VENV)/oldest/bin/pytest $(PARALLEL) $(OLDEST_TESTS)

# verifiers 0.4 cannot share an environment with 0.3.1 or with openreward.
test-verifiers: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/verifiers
	$(BIN)/uv pip install --quiet --python $(VENV)/verifiers --editable . "verifiers==0.4.*" hypothesis pytest
	$(VENV)/verifiers/bin/pytest -q tests/adapters/test_verifiers_taskset.py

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

$(BIN)/uv: | $(BIN)/pip
	@$(BIN)/pip install --quiet uv

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	@echo "Installing qakit[$*] into $(VENV). The first time takes a minute or two."
	@$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
