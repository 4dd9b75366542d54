PYTHON ?= python3
BIN := .venv/bin
PIP ?= $(BIN)/pip
# Tests often wait for a server or a disk, so a third process keeps two cores busy.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder --durations 40
MODES := $(if $(REPEATED),,and not repeated)

.PHONY: demo test pytest test-slow test-proxy lint install types docs snapshots alerts

demo: install
	$(BIN)/reidloop demo

test: lint pytest

pytest: install
	$(PYTEST) -m "(not slow $(if $(SLOW),or slow)) $(MODES)"

test-slow: install
	$(PYTEST) -m "slow $(MODES)"

# The browser's tests on PostgreSQL, Redis and S3, behind nginx with TLS.
test-proxy: install
	BEHIND_PROXY=1 $(BIN)/pytest tests/dashboard/browser

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Writes the client's reply types from the OpenAPI document.
types: install
	$(BIN)/python -m tests.client.reply_types

# Writes the pages of docs/reference that come from the code.
docs: install
	$(BIN)/python -m tests.docs.generated.pages

# Writes those pages, and the snapshots of the public interface in tests/releases.
snapshots: types
	$(BIN)/python -m tests.releases.refresh

# Needs promtool, which Debian's prometheus package has and conda-forge's lacks.
alerts:
	promtool check rules deploy/helm/reidloop/alerts.yml
	promtool test rules deploy/alerts.test.yml

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) install --constraint constraints.txt --editable '.[dev]'
	touch $@

# Fresh secrets for docker-compose.yml.
.env:
	umask 077; { \
	  echo COMPOSE_PROFILES=gpu; \
	  for name in REIDLOOP_ADMIN_KEY POSTGRES_PASSWORD REDIS_PASSWORD S3_SECRET_KEY; do \
	    echo $$name=$$($(PYTHON) -c 'import secrets; print(secrets.token_hex(24))'); \
	  done; \
	} > $@
