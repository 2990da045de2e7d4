# The first interpreter that Perdure supports, unless you name one: make demo PYTHON=python3.12
SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 13))
PYTHON ?= $(shell for p in python3 python3.12 python3.11; do \
	$$p -c '$(SUPPORTED)' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo install test pytest lint benchmark gpu

demo: $(INSTALLED)
	$(BIN)/perdure demo

install: $(INSTALLED)

test: lint pytest

pytest: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks

# This installs nothing, so that it runs in whichever environment has the GPU.
gpu:
	PYTHONPATH=src:$$PYTHONPATH $(PYTHON) -m pytest --noconftest tests/gpu
	PYTHONPATH=src:$$PYTHONPATH $(PYTHON) -m benchmarks gpu

$(INSTALLED): pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "Perdure needs Python 3.11 or 3.12. Install one."; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
