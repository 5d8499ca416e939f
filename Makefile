PYTHON ?= python3
TARGET_PYTHON ?= 3.12
STAGES ?= tests bench
REPORT_DIR ?= build/gpu
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints-dev.txt
CXX_FILES := $(shell find src tests examples rlcore/include -name '*.h' -o -name '*.cpp')

.PHONY: install demo test lint format sanitize package bench reproduce wheelhouse gpu-check clean

install: .venv/built

demo: install
	$(BIN)/rlcore train ppo CartPole-v1 --stop-at 475

test: install .venv/test
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# mypy reads the types of the optional dependencies, which the tests' extra brings.
lint: install .venv/test .venv/linters
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)

format: .venv/linters
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format --quiet
	@$(BIN)/clang-format -i $(CXX_FILES)

# The C++ core's own tests, once per sanitizer build.
sanitize: .venv/tools
	for kind in address,undefined thread; do \
	  folder=build/sanitize-$${kind%,*}; \
	  $(BIN)/cmake -S . -B $$folder -G Ninja -DCMAKE_MAKE_PROGRAM=$(abspath $(BIN))/ninja \
	    -DRLCORE_SANITIZE=$$kind --log-level=WARNING \
	  && $(BIN)/cmake --build $$folder && $$folder/core_tests || exit 1; \
	done

package:
	PYTHON=$(PYTHON) .ci/package

bench: install .venv/bench
	$(BIN)/pytest bench $(ARGS)

reproduce: install .venv/bench
	$(BIN)/python -m bench.reproduce $(ARGS)

# What gpu-check needs beside torch, NumPy, CMake and a compiler. Only this step uses the network.
wheelhouse:
	rm -rf $@
	$(PYTHON) -m pip download --quiet --only-binary :all: --python-version $(TARGET_PYTHON) \
	  --dest $@ ale-py cloudpickle gymnasium rich safetensors tyro pybind11 scikit-build-core \
	  hypothesis pytest-benchmark pytest-timeout pytest-xdist
	rm $@/numpy-*

gpu-check:
	@PYTHON="$(PYTHON)" STAGES="$(STAGES)" REPORT_DIR="$(REPORT_DIR)" .ci/gpu-check $(ARGS)

clean:
	rm -rf .venv build wheelhouse

.venv/tools: constraints-dev.txt pyproject.toml
	$(PYTHON) -m venv .venv
	@$(PIP) scikit-build-core pybind11 numpy cmake ninja
	@touch $@

# Editable, and with the build folder kept, so that only changed C++ is compiled again.
EDITABLE := PATH="$(abspath $(BIN)):$$PATH" $(PIP) --no-build-isolation \
	--config-settings build-dir=build/module --editable

# An editable install lists the modules, so adding or removing one also calls for another.
.venv/built: .venv/tools CMakeLists.txt $(filter src/% rlcore/%,$(CXX_FILES)) \
		$(shell find rlcore -type d ! -name __pycache__)
	@echo "Installing rlcore into .venv; the first time takes a few minutes."
	@$(EDITABLE) .
	@touch $@

.venv/test .venv/bench: .venv/%: .venv/tools | .venv/built
	@$(EDITABLE) '.[$*]'
	@touch $@

.venv/linters: .venv/tools
	@$(PIP) ruff mypy import-linter clang-format
	@touch $@
