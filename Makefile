# Everything is set up inside the checkout: uv and the packages from npm in .tools, the environment
# in .venv.
PYTHON ?= python3
UV := .tools/bin/uv
INTERPRETER := "$$($(PYTHON) -c 'import sys; print(sys.executable)')"
SYNC := $(UV) sync --quiet --frozen --inexact --python $(INTERPRETER)
AGENTS := .tools/agents
CONSOLE := .tools/console
GITHUB := .tools/github/api.github.com.json
PROMPT ?= Say hello, and tell me in one sentence what you can do.
export PROMPT

# This cross-section needs neither a real agent nor a browser. It also runs on other versions of
# Python and of the libraries.
QUICK_TESTS := -q -n 2 --dist worksteal -p no:cacheprovider \
	tests/store tests/parsers/test_parsers.py tests/parsers/test_descriptions.py \
	tests/parsers/test_joined_text.py tests/parsers/test_vendor_names.py tests/guides/test_docs.py \
	tests/supervisor/background tests/supervisor/wording tests/supervisor/sessions/test_states.py \
	tests/supervisor/sessions/test_true_diffs.py tests/supervisor/service/test_listing.py \
	tests/supervisor/http/test_true_answers.py tests/crashes/test_store_model.py \
	tests/platforms/test_versions.py tests/releases/test_state.py tests/releases/test_surface.py \
	--ignore tests/store/test_import_wick.py \
	--deselect tests/releases/test_surface.py::test_routes_metrics_and_events

.PHONY: run test test-slow test-quick test-newest test-lowest torture bench lint docs

run: $(UV)
	@$(SYNC)
	@.venv/bin/longwatch ask "$$PROMPT"
	@echo "The daemon is still running. Try .venv/bin/longwatch chat, ls or shutdown." >&2

test: $(UV) $(AGENTS)/installed $(CONSOLE)/installed $(GITHUB)
	$(SYNC) --group test
	.venv/bin/pytest -q -n 4 --dist worksteal -m "not slow and not torture"

test-slow: $(UV) $(AGENTS)/installed $(CONSOLE)/installed $(GITHUB)
	$(SYNC) --group test
	.venv/bin/pytest -q -n 5 --dist worksteal -m "slow and not torture"

test-quick: $(UV)
	$(SYNC) --group quick-test
	.venv/bin/pytest $(QUICK_TESTS)

# NEWEST_PYTHON=/path/to/python chooses the interpreter.
test-newest: $(UV)
	python="$$(.ci/newest-python)" && UV_PROJECT_ENVIRONMENT=.tools/newest \
		$(UV) sync --quiet --frozen --python "$$python" --group quick-test
	.tools/newest/bin/python --version
	.tools/newest/bin/pytest $(QUICK_TESTS)

# Only the project's own dependencies are at their lowest. The tools of the tests are not.
test-lowest: $(UV)
	$(UV) venv --quiet --clear --python $(INTERPRETER) .tools/lowest
	$(UV) pip install --quiet --python .tools/lowest --resolution lowest-direct -r pyproject.toml -e .
	$(UV) pip install --quiet --python .tools/lowest --group quick-test
	LONGWATCH_TEST_LOWEST=1 .tools/lowest/bin/pytest $(QUICK_TESTS)

torture: $(UV) $(AGENTS)/installed $(CONSOLE)/installed $(GITHUB)
	$(SYNC) --group test
	.venv/bin/pytest -q -s -m torture

docs: $(UV)
	$(SYNC)
	.venv/bin/python docs/generate.py

bench: $(UV)
	$(SYNC) --group test --group bench
	.venv/bin/python -m benchmarks

lint: $(UV) $(CONSOLE)/installed
	$(SYNC) --group lint
	$(UV) lock --check --quiet
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/mypy docs/generate.py
	.venv/bin/lint-imports
	$(CONSOLE)/node_modules/.bin/eslint --max-warnings 0 supervisor/web/static

# The ACP agents and the protocol's schema, and then eslint and axe. Without npm, the tests that need
# them are skipped.
$(AGENTS)/installed: tests/parsers/acp/npm/package.json tests/parsers/acp/npm/package-lock.json
$(CONSOLE)/installed: tests/supervisor/web/npm/package.json tests/supervisor/web/npm/package-lock.json
$(AGENTS)/installed $(CONSOLE)/installed:
	@if command -v npm >/dev/null; then \
		mkdir -p $(@D) && cp $^ $(@D) && cd $(@D) && \
		npm install --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel=error && \
		touch installed; \
	else echo "npm is not installed, so $(@D) is left empty." >&2; fi

# GitHub's own description of its API. The rest of that package is 400 MB.
$(GITHUB):
	@if command -v npm >/dev/null; then \
		mkdir -p $(@D) && cd $(@D) && npm pack --silent @octokit/openapi@24.0.0 >/dev/null && \
		tar xzmf *.tgz --strip-components=2 package/generated/$(@F) && rm *.tgz; \
	else echo "npm is not installed, so $(@D) is left empty." >&2; fi

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet --disable-pip-version-check uv
