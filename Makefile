# Everything is set up inside the checkout: uv in .tools, the environment in .venv.
PYTHON ?= python3
UV := .tools/bin/uv
SYNC := $(UV) sync --quiet --frozen --inexact --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')"
PROMPT ?= Say hello, and tell me in one sentence what you can do.
export PROMPT

.PHONY: run test torture bench lint

run: $(UV)
	@$(SYNC)
	@.venv/bin/longwatch ask "$$PROMPT"
	@echo "The daemon is still running. Try .venv/bin/longwatch chat, ls or shutdown." >&2

test: $(UV)
	$(SYNC) --group test
	.venv/bin/pytest -q -n 4 --dist worksteal

torture: $(UV)
	$(SYNC) --group test
	.venv/bin/pytest -q -s -m torture

bench: $(UV)
	$(SYNC) --group test --group bench
	.venv/bin/python -m benchmarks

lint: $(UV)
	$(SYNC) --group lint
	$(UV) lock --check --quiet
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet --disable-pip-version-check uv
