# Each target does its own set-up, with pip, in .venv.
PYTHON ?= python3
BIN := .venv/bin
DATA ?= concrete
REFERENCE ?= ../shared/data

.PHONY: compare test lint book check-book wheel bench uci clean

compare: .venv/installed-core
	$(BIN)/uqcompare compare $(DATA) $(OPTIONS)

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks.speed

uci: .venv/installed-core
	$(BIN)/python -m benchmarks.uci $(REFERENCE)/uci

clean:
	rm -rf book/_build results dist

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter-out core,$*),[$*])"
	touch $@
