PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup

.PHONY: demo test test-all test-hosts lint beauty ray install

demo: $(INSTALLED)
	$(BIN)/tta4sr demo

test: $(INSTALLED)
	$(PYTEST) -m "not slow"

test-all: test
	$(PYTEST) -m slow

test-hosts: $(INSTALLED)
	$(BIN)/python -m tests.hosts

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

beauty: $(INSTALLED)
	$(BIN)/tta4sr eval --config configs/beauty.yaml

ray: $(INSTALLED)
	$(BIN)/python pipelines/local_head.py

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
