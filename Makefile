PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint test-clis bench docs

demo: .venv/.installed  ## Watch a team of scripts at work; ARGS="--cwd DIR" examines your own project
	@$(BIN)/hive demo $(ARGS)

test: lint  ## Lint, check types and run the tests
	$(BIN)/pytest -q -n 4

CLAUDE_VERSION := 2.1.358

test-clis: .venv/.installed-dev .clis/claude-$(CLAUDE_VERSION)  ## Drive the real Claude Code against a mock model, offline
	tests/clis/isolate.sh $(BIN)/pytest -q -m clis $(ARGS)

.clis/claude-$(CLAUDE_VERSION):
	rm -f .clis/claude-*
	npm install --prefix .clis --no-save --no-package-lock --no-audit --no-fund @anthropic-ai/claude-code@$(CLAUDE_VERSION)
	@touch $@

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-dev  ## Measure speed, each figure beside a floor from the same run
	$(BIN)/python -m tests.benchmarks $(ARGS)

docs: .venv/.installed-dev  ## Write the generated reference pages
	$(BIN)/python -m tests.reference

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ .venv/.installed
