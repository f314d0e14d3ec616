# Each target first installs the package into $(VENV). For an NVIDIA GPU, add PACKAGES='jax[cuda13]'.
PYTHON ?= python3
VENV ?= .venv
PACKAGES ?= jax
# The checkout, or a wheel built from it.
SOURCE ?= .

BIN := $(VENV)/bin
SOURCES := pyproject.toml CMakeLists.txt $(shell find ffi src third_party -type f -not -name '*.pyc')
NATIVE := $(shell find ffi tests -name '*.h' -o -name '*.cc' -o -name '*.cuh')
INSTALLED := $(VENV)/installed-$(firstword $(shell echo '$(PACKAGES)' | cksum))
SANITIZED := $(VENV)/sanitized
PYTEST := $(BIN)/python -m pytest -q --numprocesses=auto --maxprocesses=8 --dist=worksteal
# Without isolation, a build directory can be kept, so that a change compiles only what it affects.
BUILD := PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pip install --quiet --no-build-isolation
CXX_CHECKED := -std=c++17 -O1 -Wall -Wextra -Werror -Iffi -isystem third_party
OTHER_COMPILERS ?= clang++ aarch64-linux-gnu-g++
PRINT_EXTRA := import sys, tomllib; project = tomllib.load(sys.stdin.buffer)["project"]; \
  print(*project["optional-dependencies"][sys.argv[1]], sep="\n")

# Checks as calls, not inline, halve the time of the build.
SANITIZERS := -Og -fsanitize=address,undefined -fno-sanitize-recover=all \
  --param=asan-instrumentation-with-call-threshold=0
# The instrumented package comes before the installed one.
SANITIZED_PYTEST := PYTHONPATH=$(SANITIZED) JAX_PLATFORMS=cpu ASAN_OPTIONS=detect_leaks=0 \
  LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
  $(PYTEST) --capture=sys -k 'not (lax or scratch or past_the_integers)'
CPU_PATH_TESTS := $(wildcard tests/*/test_cpu_paths.py)
OTHER_KERNEL_TESTS := $(wildcard tests/*/test_random.py tests/*/test_handlers.py) \
  tests/fuse/test_functions.py tests/pool/test_sizes.py tests/quant/test_chains.py \
  tests/quant/test_rescale.py

.PHONY: demo test test-all sanitize sanitize-cpu sanitize-cuda sanitize-threads portability \
  conformance benchmark lint format install dist release

demo: install
	$(BIN)/python examples/one_line.py

test: install
	$(PYTEST) $(ARGS)

# The largest GPU tests need its memory to themselves, and skip themselves beside other workers.
test-all: install
	$(if $(ARGS),,$(BIN)/python -m pytest -q --all-cases tests/every_op/test_gpu.py -k more_than_2_to_the)
	$(PYTEST) --all-cases $(ARGS)

# All three need GCC on Linux.
sanitize: sanitize-threads sanitize-cuda sanitize-cpu

# NPROC gives XLA many threads. An instruction set that the processor lacks shows as skips.
sanitize-cpu: $(SANITIZED)
	$(SANITIZED_PYTEST) $(OTHER_KERNEL_TESTS) $(ARGS)
	for isa in baseline avx2 avx512; do \
	  NPROC=16 BARACUDA_JAX_MAX_ISA=$$isa $(SANITIZED_PYTEST) $(CPU_PATH_TESTS) $(ARGS) || exit; \
	done

sanitize-cuda: install
	BARACUDA_EMULATOR_ASAN=1 JAX_PLATFORMS=cpu $(PYTEST) tests/*/test_cuda*paths.py -k on_cuda $(ARGS)

# ThreadSanitizer cannot start under the address randomisation of some newer kernels.
sanitize-threads:
	mkdir -p build
	g++ $(CXX_CHECKED) -g -fsanitize=thread tests/native/thread_pool_test.cc ffi/cpu/parallel.cc \
	  -o build/thread_pool_test
	setarch -R build/thread_pool_test

# Compiles the CPU code for the baseline instruction set, and the handlers.
portability: $(OTHER_COMPILERS:%=compiles-with-%)

compiles-with-%:
	for source in $$(find ffi -name '*.cc' -not -path '*/cuda/*' -not -name module.cc); do \
	  $* $(CXX_CHECKED) -DBARACUDA_INSTRUCTION_SET=baseline -c $$source -o /dev/null || exit; \
	done

# Checks against ONNX's cases and a share of PyTorch's; BARACUDA_CONFORMANCE_SHARE=1 takes all.
conformance: install $(VENV)/installed-conformance
	$(PYTEST) conformance -rfEs $(ARGS)

benchmark: install
	$(BIN)/python -m benchmarks $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	$(BIN)/mypy

format: $(VENV)/installed-lint
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE)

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

$(INSTALLED): $(SOURCES) | $(VENV)/installed-tools
	@echo "Building baracuda-jax into $(VENV). The first build takes a few minutes."
	$(BUILD) --config-settings=build-dir=$(VENV)/build \
	  $(foreach package,$(PACKAGES),'$(package)') '$(SOURCE)[test,lint]'
	touch $@

$(VENV)/installed-tools:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet scikit-build-core nanobind cmake ninja
	touch $@

$(SANITIZED): $(INSTALLED)
	CXX=g++ CXXFLAGS='$(SANITIZERS)' $(BUILD) --no-deps --upgrade --target $@ \
	  --config-settings=build-dir=$@-build --config-settings=cmake.build-type=None \
	  --config-settings=install.strip=false .
	touch $@

# Reads an extra's list itself, because `pip install '.[extra]'` would build the package.
$(VENV)/installed-lint $(VENV)/installed-conformance: $(VENV)/installed-%: pyproject.toml \
  | $(VENV)/installed-tools
	$(BIN)/python -c '$(PRINT_EXTRA)' $* < $< > $@.txt
	$(BIN)/pip install --quiet --requirement $@.txt
	touch $@
