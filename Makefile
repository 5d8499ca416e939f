PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints-dev.txt
CXX_FILES := $(shell find src tests examples rlcore/include -name '*.h' -o -name '*.cpp')

.PHONY: install demo test lint format sanitize package bench reproduce wheelhouse test-gpu bench-gpu clean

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

# What the GPU targets need beside torch and NumPy. Only this step uses the network, so it can be
# done on another machine that has the same Python.
wheelhouse: wheelhouse/made

test-gpu: build/gpu
	PYTHONPATH=build/gpu $(PYTHON) -m pytest -rs tests/cuda/test_gpu.py $(ARGS)

bench-gpu: build/gpu
	PYTHONPATH=build/gpu $(PYTHON) -m pytest -rs bench/test_gpu.py $(ARGS)

clean:
	rm -rf .venv build wheelhouse

# A copy to another machine may lose the files' times, so only asking for it makes it anew.
wheelhouse/made: $(if $(filter wheelhouse,$(MAKECMDGOALS)),FORCE)
	rm -rf wheelhouse
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir wheelhouse .
	$(PYTHON) -m pip download --quiet --dest wheelhouse cloudpickle gymnasium hypothesis \
	  pytest-benchmark pytest-timeout rich safetensors tyro
	rm wheelhouse/numpy-*
	@touch $@

FORCE:

build/gpu: wheelhouse/made
	rm -rf $@
	$(PYTHON) -m pip install --quiet --no-index --no-deps --target $@ wheelhouse/*.whl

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
