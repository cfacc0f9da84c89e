# Each target first sets up a virtual environment, with the versions in constraints.txt.
PYTHON ?= python$(shell cat .python-version)
GAME ?= pong
ARGS ?= $(if $(filter pong,$(GAME)),--stop-at-score 18)
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
# Python compiles the few modules that get used, and must keep them or every start is slow.
PIP := -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test test-quick test-tf-agents lint

train: .venv/installed
	.venv/$(BIN)/dqn-tf train "$(GAME)" $(ARGS)

test: .venv/installed-dev examples/web/node_modules
	.venv/$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

test-quick: .venv/installed-dev
	.venv/$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "not slow"

# In a process of its own, because it switches TensorFlow to legacy Keras.
test-tf-agents: .venv/installed-dev
	.venv/$(BIN)/python -m pytest tests/tfagents/test_bridge.py

lint: .venv/installed-dev
	.venv/$(BIN)/ruff check .
	.venv/$(BIN)/ruff format --check .
	.venv/$(BIN)/mypy
	.venv/$(BIN)/lint-imports --no-cache

examples/web/node_modules: examples/web/package-lock.json
	npm ci --prefix examples/web
	touch $@

.venv/installed: .python-version setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	.venv/$(BIN)/python $(PIP) --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	.venv/$(BIN)/python $(PIP) --constraint constraints.txt --editable ".[dev]"
	.venv/$(BIN)/python $(PIP) --constraint constraints.txt --no-deps tf-agents
	touch $@
