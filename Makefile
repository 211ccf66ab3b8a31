# Each target sets up what it needs. See docs/development.md.

PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2

BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

ENVIRONMENT := $(VENV)/.installed
NODE_MODULES := js/node_modules/.package-lock.json
BENCHMARKS ?= $(basename $(notdir $(wildcard benchmarks/[a-z]*.py)))

.PHONY: lab test check check-python check-js pytest bench fuzz screenshots format bundle browser constraints

lab: bundle
	$(BIN)/jupyter lab $(if $(filter 0,$(shell id -u)),--allow-root) $(LAB_ARGS) notebooks/quickstart.ipynb

test: browser bundle
	$(MAKE) --no-print-directory --keep-going -j$(JOBS) check
	$(MAKE) --no-print-directory pytest

check: check-python check-js

check-python: $(ENVIRONMENT)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

check-js: $(NODE_MODULES)
	cd js && $(BIN)/npm run check && $(BIN)/npm test

pytest: browser bundle
	OMP_NUM_THREADS=1 $(BIN)/pytest -n $(JOBS) --dist loadfile --durations 10 $(PYTEST_ARGS)

bench: browser bundle
	@failed=; for name in $(BENCHMARKS); do \
		$(BIN)/python -m benchmarks.$$name || failed="$$failed $$name"; \
	done; \
	test -z "$$failed" || { echo "Failed:$$failed"; exit 1; }

fuzz: $(ENVIRONMENT)
	$(BIN)/pip install --quiet --constraint constraints.txt atheris
	$(BIN)/python -m fuzz $(FUZZ_ARGS)

screenshots: browser bundle
	$(BIN)/python -m docs.screenshots

format: $(NODE_MODULES)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	cd js && $(BIN)/npm run format

bundle: $(NODE_MODULES)
	cd js && $(BIN)/node build.mjs

browser: $(ENVIRONMENT)
	$(BIN)/python -m tests.browser.chromium

# Pins what is installed now. A local label such as +cpu would not install everywhere.
constraints:
	$(BIN)/pip list --format freeze --exclude graphwidget --exclude pip --exclude setuptools \
		| sed 's/+.*//' > constraints.txt

$(ENVIRONMENT): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt --editable '.[all,dev]'
	touch $@

$(NODE_MODULES): js/package-lock.json | $(ENVIRONMENT)
	cd js && $(BIN)/npm ci --ignore-scripts --no-audit --no-fund
