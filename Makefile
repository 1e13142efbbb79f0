PYTHON ?= python3
BIN := .venv/bin
# Without cached bytecode, each process that a test or a benchmark starts would compile the package first.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-portable test-clis test-nodes test-oldest bench chaos docs

demo: .venv/.installed  ## Watch a team of scripts at work; ARGS="--cwd DIR" examines your own project
	@$(BIN)/hive demo $(ARGS)

test: lint  ## Lint, check types and run the tests
	$(BIN)/pytest -q -n 4

test-portable: .venv/.installed-dev  ## Run the runtime's tests on the code that systems other than Linux use
	$(BIN)/python -m tests.portable -q -n 4 tests/runtime tests/portable tests/faults/test_signals.py $(ARGS)

CLAUDE_VERSION := 2.1.358
CODEX_VERSION := 0.177.3
GEMINI_VERSION := 0.72.0
OPENCODE_VERSION := 1.19.5
AGENT_CLIS := .clis/agents-$(CLAUDE_VERSION)-$(CODEX_VERSION)-$(GEMINI_VERSION)-$(OPENCODE_VERSION)
MEMPALACE_VERSION := 3.11.0
GITEA_VERSION := 1.25.5
GITHUB_API_VERSION := 24.0.0
NTFY_VERSION := 2.21.0
FORGES := .clis/gitea-$(GITEA_VERSION) .clis/github-api-$(GITHUB_API_VERSION)

test-clis: .venv/.installed-dev $(AGENT_CLIS) .clis/mempalace-$(MEMPALACE_VERSION) $(FORGES) .clis/ntfy-$(NTFY_VERSION)  ## Drive the real agent CLIs (against a mock model) and other programs, offline
	tests/clis/isolate.sh $(BIN)/pytest -q -m clis -n 2 --dist loadgroup $(ARGS)
	$(if $(ARGS),,$(MAKE) test-nodes)

test-nodes: .venv/.installed-dev $(AGENT_CLIS)  ## The last part of test-clis: Ray on nodes that are killed and cut off
	tests/clis/isolate.sh $(BIN)/pytest -q -m nodes tests/cluster $(ARGS)

$(AGENT_CLIS):
	rm -f .clis/agents-*
	npm install --prefix .clis --no-save --no-package-lock --no-audit --no-fund @anthropic-ai/claude-code@$(CLAUDE_VERSION) \
		@openai/codex@$(CODEX_VERSION) @google/gemini-cli@$(GEMINI_VERSION) opencode-ai@$(OPENCODE_VERSION)
	@touch $@

.clis/gitea-$(GITEA_VERSION):
	rm -rf .clis/gitea .clis/gitea-*
	micromamba create --quiet --yes --prefix $(abspath .clis/gitea) --override-channels --channel conda-forge gitea=$(GITEA_VERSION)
	@touch $@

.clis/ntfy-$(NTFY_VERSION):
	rm -rf .clis/ntfy .clis/ntfy-*
	micromamba create --quiet --yes --prefix $(abspath .clis/ntfy) --override-channels --channel conda-forge ntfy=$(NTFY_VERSION)
	@touch $@

.clis/github-api-$(GITHUB_API_VERSION):
	rm -f .clis/github-api-*
	npm install --prefix .clis/github --no-save --no-package-lock --no-audit --no-fund @octokit/openapi@$(GITHUB_API_VERSION)
	@touch $@

CLAUDE_OLDEST := 2.1.301
CODEX_OLDEST := 0.167.2
GEMINI_OLDEST := 0.72.0
OPENCODE_OLDEST := 1.18.33
OLDEST_CLIS := .clis-oldest/agents-$(CLAUDE_OLDEST)-$(CODEX_OLDEST)-$(GEMINI_OLDEST)-$(OPENCODE_OLDEST)

# Gemini CLI's oldest is the version that test-clis drives.
test-oldest: .venv/.installed-dev $(OLDEST_CLIS)  ## Run the providers' tests on the oldest CLIs that are accepted
	TEST_CLIS=.clis-oldest tests/clis/isolate.sh $(BIN)/pytest -q -m clis -n 2 --dist loadgroup tests/providers -k 'not gemini' $(ARGS)

$(OLDEST_CLIS):
	rm -f .clis-oldest/agents-*
	npm install --prefix .clis-oldest --no-save --no-package-lock --no-audit --no-fund @anthropic-ai/claude-code@$(CLAUDE_OLDEST) \
		@openai/codex@$(CODEX_OLDEST) @google/gemini-cli@$(GEMINI_OLDEST) opencode-ai@$(OPENCODE_OLDEST)
	@touch $@

# MemPalace needs tokenizers 0.x, so it cannot share our environment.
.clis/mempalace-$(MEMPALACE_VERSION): | .venv/.installed-dev
	rm -f .clis/mempalace-*
	$(PYTHON) -m venv .clis/mempalace
	.clis/mempalace/bin/python -m pip install --quiet mempalace==$(MEMPALACE_VERSION) 'tokenizers<1'
	$(BIN)/python -m tests.memory.real_mempalace
	@touch $@

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers auto
	$(BIN)/lint-imports

bench: .venv/.installed-dev  ## Measure speed, each figure beside a floor from the same run
	$(BIN)/python -m tests.benchmarks $(ARGS)

chaos: .venv/.installed-dev  ## Kill a working hive's processes at random, then check it; ARGS="--kills N --merge-kills N --goals N --seed N"
	$(BIN)/python -m tests.chaos $(ARGS)

docs: .venv/.installed-dev  ## Write the generated reference pages
	$(BIN)/python -m tests.reference

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml hatch_build.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml hatch_build.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ .venv/.installed
