PYTHON ?= python3
BIN := .venv/bin
RUNNABLE := .venv/.runnable
READY := .venv/.installed
PYTEST := $(BIN)/pytest -q -n 3 --dist loadgroup
LITELLM_PACKAGE := litellm[proxy]==1.108.22
PACKAGES := site.getsitepackages()[0]

DATA ?= ../shared/data
BENCHMARKS ?= detection paper_gap guarantee tolerance ablation peers cost text quantization streaming endless round_cpu gate logs incidents relapses sizes pages vendor watch watch_llama episodes power groups_cost sharing \
	losses outage faults memory identify explain slices diff \
	candidates lag fleet overload cluster batching fleet_alpha mutations equivalence scorers compare traffic flood posts exports samples isolation

.PHONY: install demo test test-real test-shuffled test-cluster test-litellm test-agents lint format log-fixtures run-fixtures bench

install: $(READY)

$(RUNNABLE): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@ $(RUNNABLE)

demo: $(RUNNABLE)
	$(BIN)/shiftwatch demo

test: $(READY)
	$(PYTEST) -m "not (services or models or slow or cluster)"

test-real: $(READY)
	$(PYTEST) -m "services or models or slow"

test-shuffled: $(READY)
	$(PYTEST) -m "not cluster" -o addopts="--strict-markers -ra"

test-cluster: $(READY)
	$(BIN)/pytest -q -m cluster

# LiteLLM has an environment of its own. With RECORD=1, the calls that it makes become fixtures.
test-litellm: $(READY)
	$(PYTHON) -m venv .tools/litellm
	.tools/litellm/bin/pip install --quiet '$(LITELLM_PACKAGE)'
	LITELLM=.tools/litellm/bin/litellm $(BIN)/pytest -q tests/sending/test_litellm_proxy.py

# The agent frameworks have an environment of their own, which also sees the packages in .venv.
test-agents: $(READY)
	$(PYTHON) -m venv .tools/agents
	.tools/agents/bin/pip install --quiet -c constraints.txt -r tests/agents/requirements.txt
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({$(PACKAGES)!r})")' \
		> "$$(.tools/agents/bin/python -c 'import site; print($(PACKAGES))')/shiftwatch.pth"
	AGENTS=1 .tools/agents/bin/python -m pytest -q tests/agents

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

log-fixtures:
	$(PYTHON) -m venv .tools/log-fixtures
	.tools/log-fixtures/bin/pip install --quiet '$(LITELLM_PACKAGE)' langfuse==5.3.0
	.tools/log-fixtures/bin/python tests/fixtures/logs/make.py

bench: $(READY)
	set -e; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name --data $(DATA); done

run-fixtures: $(READY)
	$(BIN)/python tests/fixtures/runs/make.py .tools/evaluators
