PYTHON ?= python3
PYTHONS ?= python3.11 python3.12 python3.13
TARGET_PYTHON ?= 3.12
STAGES ?= tests bench
REPORT_DIR ?= build/gpu
BIN := .venv/bin
COMMA := ,
PIP := $(BIN)/pip install --quiet --constraint constraints-dev.txt
CXX_FILES := $(shell find src tests examples rlcore/include -name '*.h' -o -name '*.cpp')

.PHONY: install demo test lint format docs sanitize clang aarch64 package wheels bench reproduce \
	wheelhouse gpu-check clean

install: .venv/built

demo: install
	$(BIN)/rlcore train ppo CartPole-v1 --stop-at 475

# The tests start hundreds of interpreters, which must not each compile the source again.
test: install .venv/test
	@$(BIN)/python -m compileall -q rlcore tests examples
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

docs: install .venv/docs
	$(BIN)/mkdocs build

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

# $(call build,FOLDER,OPTIONS)
build = $(BIN)/cmake -S . -B build/$(1) -G Ninja -DCMAKE_MAKE_PROGRAM=$(abspath $(BIN))/ninja \
	-DRLCORE_WERROR=ON --log-level=WARNING $(2) && $(BIN)/cmake --build build/$(1)
CORE_TESTS := -DRLCORE_CORE_TESTS=ON

sanitize: .venv/tools
	$(call build,sanitize-address,$(CORE_TESTS) -DRLCORE_SANITIZE=address$(COMMA)undefined)
	build/sanitize-address/core_tests
	$(call build,sanitize-thread,$(CORE_TESTS) -DRLCORE_SANITIZE=thread)
	build/sanitize-thread/core_tests

CLANG := -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_COMPILER=clang++

clang: .venv/tools
	$(call build,clang,$(CLANG) $(CORE_TESTS))
	build/clang/core_tests
	$(call build,clang,$(CLANG) -DRLCORE_CORE_TESTS=OFF -DPython_EXECUTABLE=$(abspath $(BIN))/python \
	  -Dpybind11_DIR=$$($(BIN)/python -m pybind11 --cmakedir))

aarch64: .venv/tools
	$(call build,aarch64,$(CORE_TESTS) -DCMAKE_BUILD_TYPE=Release -DCMAKE_SYSTEM_NAME=Linux \
	  -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++)
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/aarch64/core_tests

package:
	PYTHON=$(PYTHON) .ci/package

wheels:
	.ci/wheels $(PYTHONS)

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
	rm -rf .venv build dist wheelhouse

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

.venv/test .venv/bench .venv/docs: .venv/%: .venv/tools | .venv/built
	@$(EDITABLE) '.[$*]'
	@touch $@

.venv/linters: .venv/tools
	@$(PIP) ruff mypy import-linter clang-format
	@touch $@
