PYTHON ?= python3
VENV ?= .venv
NOW := $(shell date +%Y%m%d-%H%M%S)
OUT ?= results/quickstart-$(NOW)
BIN := $(VENV)/bin
NEWEST ?= $(shell .ci/newest-python)
CUDA ?= cuda
COMMIT ?= $(shell git rev-parse --short HEAD 2>/dev/null || echo 0)
# The tests that lean most on other libraries, for other versions of them.
QUICK := $(wildcard $(patsubst %,tests/*/test_%.py,cache cluster columns devices engines kernel_engine kernel_operations layout machines precision results tables))

.PHONY: quickstart test test-all test-share test-newest test-lowest test-bounds lint docs policy-pages notebooks benchmarks gpu

quickstart: $(VENV)/.run
	$(BIN)/glbjax run quickstart --out "$(OUT)"

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist loadfile

test-all: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal -m ""

test-share: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal -m slow --share $(COMMIT)

test-newest: $(VENV)/.dev
	$(BIN)/uv venv --quiet --clear --python "$(NEWEST)" $(VENV)/newest
	$(BIN)/uv pip install --quiet --upgrade --python $(VENV)/newest --editable ".[dev]"
	$(VENV)/newest/bin/python -c 'import sys, jax; print(sys.version, "with jax", jax.__version__)'
	$(VENV)/newest/bin/pytest -n 2 --dist loadfile $(QUICK)

test-lowest: $(VENV)/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/lowest
	$(BIN)/uv pip compile --quiet --python $(VENV)/lowest --resolution lowest-direct --extra cluster pyproject.toml \
		> $(VENV)/lowest/versions.txt
	$(BIN)/uv pip install --quiet --python $(VENV)/lowest --constraints $(VENV)/lowest/versions.txt --editable ".[dev]"
	$(VENV)/lowest/bin/pytest -n 2 --dist loadfile $(QUICK)

test-bounds: $(VENV)/.dev
	$(BIN)/python tests/bounds.py $(VENV)/bounds

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.dev
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs

policy-pages: $(VENV)/.dev
	$(BIN)/python docs/policy_pages.py

notebooks: $(VENV)/.dev
	$(BIN)/python notebooks/refresh.py

benchmarks: $(VENV)/.run
	$(BIN)/python -m pip install --quiet --editable ".[benchmarks]"
	$(BIN)/python benchmarks/run.py "results/benchmarks-$(NOW)"

gpu: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --editable ".[$(CUDA)]"
	$(BIN)/python benchmarks/gpu.py "results/gpu-$(NOW).md"

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "glbjax needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	@touch $@ $(VENV)/.run
