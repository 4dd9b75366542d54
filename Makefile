PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

.PHONY: demo test test-slow lint install

demo: install
	$(BIN)/reidloop demo

test: lint
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

# Fresh secrets for docker-compose.yml.
.env:
	umask 077; { \
	  echo COMPOSE_PROFILES=gpu; \
	  for name in REIDLOOP_ADMIN_KEY POSTGRES_PASSWORD REDIS_PASSWORD S3_SECRET_KEY; do \
	    echo $$name=$$($(PYTHON) -c 'import secrets; print(secrets.token_hex(24))'); \
	  done; \
	} > $@
