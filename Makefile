# Each target first installs the package into $(VENV). For an NVIDIA GPU, add PACKAGES='jax[cuda13]'.
PYTHON ?= python3
VENV ?= .venv
PACKAGES ?= jax
# The checkout, or a wheel built from it.
SOURCE ?= .

BIN := $(VENV)/bin
SOURCES := pyproject.toml CMakeLists.txt $(shell find ffi src third_party -type f -not -name '*.pyc')
INSTALLED := $(VENV)/installed-$(firstword $(shell echo '$(PACKAGES)' | cksum))
SANITIZED := $(VENV)/sanitized
# Checks as calls, not inline, halve the time of the build.
SANITIZERS := -Og -fsanitize=address,undefined -fno-sanitize-recover=all \
  --param=asan-instrumentation-with-call-threshold=0
KERNEL_TESTS := $(wildcard tests/test_cpu_*.py tests/test_*_random.py tests/test_*handlers.py) \
  $(addprefix tests/test_,pooling_sizes.py reduction_paths.py chains.py rescale.py)
# Less those that run no CPU kernel, measure memory, or are slow.
SANITIZED_CASES := not (lax or compile or huge_row or scratch or past_the_integers or thread_count)
OTHER_COMPILERS ?= clang++ aarch64-linux-gnu-g++
PRINT_EXTRA := import sys, tomllib; project = tomllib.load(sys.stdin.buffer)["project"]; \
  print(*project["optional-dependencies"][sys.argv[1]], sep="\n")

.PHONY: demo test sanitize portability conformance benchmark lint install dist release

demo: install
	$(BIN)/python examples/train_digits.py

# The largest GPU tests skip themselves beside other workers.
test: install
	$(BIN)/python -m pytest -q tests/test_gpu.py -k more_than_2_to_the
	$(BIN)/python -m pytest -q --numprocesses=auto --maxprocesses=8 $(ARGS)

# Runs the CPU kernels' tests under AddressSanitizer and UndefinedBehaviorSanitizer, with GCC on
# Linux. The instrumented package stands in front of the installed one.
sanitize: $(SANITIZED)
	PYTHONPATH=$(SANITIZED) JAX_PLATFORMS=cpu ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	  $(BIN)/python -m pytest -q --numprocesses=auto --maxprocesses=8 --capture=sys \
	  $(KERNEL_TESTS) -k '$(SANITIZED_CASES)' $(ARGS)

# Compiles the CPU code for the baseline instruction set, with Clang and for aarch64.
portability: $(OTHER_COMPILERS:%=compiles-with-%)

compiles-with-%:
	for source in ffi/cpu/*.cc ffi/handlers/*.cc; do \
	  $* -std=c++17 -O1 -Wall -Wextra -Werror -DBARACUDA_INSTRUCTION_SET=baseline -Iffi \
	    -isystem third_party -c $$source -o /dev/null || exit; \
	done

# Checks against ONNX's cases and a share of PyTorch's; BARACUDA_CONFORMANCE_SHARE=1 takes all.
conformance: install $(VENV)/installed-conformance
	$(BIN)/python -m pytest conformance -q -rfEs --numprocesses=auto --maxprocesses=8 $(ARGS)

benchmark: install
	$(BIN)/python -m benchmarks $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(shell find ffi -type f)
	$(BIN)/mypy

# Builds an sdist, and from that a wheel.
dist:
	rm -rf dist
	$(PYTHON) -m venv build/tools
	build/tools/bin/pip install --quiet build
	build/tools/bin/python -m build

# Installs each of the three ways into a fresh environment, and runs the demo there.
release: dist
	for source in dist/*.whl dist/*.tar.gz 'git+file://$(CURDIR)'; do \
	  PYTHON=$(PYTHON) .ci/try-install "$$source" || exit; \
	done

install: $(INSTALLED)

$(INSTALLED): $(SOURCES)
	@echo "Building baracuda-jax into $(VENV); this takes a few minutes."
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(foreach package,$(PACKAGES),'$(package)') '$(SOURCE)[test,lint]'
	touch $@

$(SANITIZED): $(INSTALLED)
	CXX=g++ CXXFLAGS='$(SANITIZERS)' \
	  $(BIN)/pip install --quiet --no-deps --upgrade --target $@ \
	  --config-settings=cmake.build-type=None --config-settings=install.strip=false .
	touch $@

# Reads the extra's list itself, because `pip install '.[conformance]'` would build the package again.
$(VENV)/installed-conformance: pyproject.toml | $(INSTALLED)
	$(BIN)/python -c '$(PRINT_EXTRA)' conformance < $< > $@.txt
	$(BIN)/pip install --quiet --requirement $@.txt
	touch $@
