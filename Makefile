# Each target first installs the package into $(VENV). For an NVIDIA GPU, add PACKAGES='jax[cuda13]'.
PYTHON ?= python3
VENV ?= .venv
PACKAGES ?= jax

BIN := $(VENV)/bin
SOURCES := pyproject.toml CMakeLists.txt $(shell find ffi src -type f -not -name '*.pyc')
INSTALLED := $(VENV)/installed-$(firstword $(shell echo '$(PACKAGES)' | cksum))

.PHONY: demo test benchmark lint install

demo: install
	$(BIN)/python examples/train_digits.py

test: install
	$(BIN)/python -m pytest -q --numprocesses=auto --maxprocesses=8 $(ARGS)

benchmark: install
	$(BIN)/python -m benchmarks $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(shell find ffi -type f)
	$(BIN)/mypy

install: $(INSTALLED)

$(INSTALLED): $(SOURCES)
	@echo "Building baracuda-jax into $(VENV); this takes a minute or two."
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(foreach package,$(PACKAGES),'$(package)') '.[test,lint]'
	touch $@
