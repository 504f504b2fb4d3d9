PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
# Many tests wait for a child process, so one worker more than the cores keeps them all busy.
WORKERS = -n $(shell $(BIN)/python -c 'from tuner.core.cpu_model import usable_cores as c; print(min(4, len(c()) + 1))') --dist worksteal
GPU_FLAGS := $(if $(DEVICE),--device "$(DEVICE)") $(if $(filter 1,$(FAULTS)),--faults)

.PHONY: setup setup-gpu demo test test-fast test-torch test-gpu gpu-kit gpu-report lint bench lock screenshot

setup: .venv/.installed
	@sh .make/find-redis .venv || true

setup-gpu: setup .venv/.gpu
	@sh .make/find-toolchains .venv

demo: setup
	@$(BIN)/fleet demo

test: .venv/.test
	@sh .make/find-redis .venv
	$(BIN)/pytest $(WORKERS) -m "not torch" $(PYTEST_FLAGS)

test-fast: .venv/.test
	@sh .make/find-redis .venv
	$(BIN)/pytest $(WORKERS) -m "not slow and not torch" $(PYTEST_FLAGS)

test-torch: .venv/.test .venv/.torch
	@sh .make/find-redis .venv
	$(BIN)/pytest $(WORKERS) -m torch $(PYTEST_FLAGS)

test-gpu: .venv/.gpu
	$(BIN)/pytest --gpu $(GPU_FLAGS) tests/tuner/backends/test_contract.py tests/tuner/task/test_families.py

gpu-kit: .venv/.installed
	$(BIN)/python -m benchmarks.gpu.kit --without "$(WITHOUT)" \
		$(if $(PYTHON_VERSION),--python-version "$(PYTHON_VERSION)") $(if $(PLATFORM),--platform "$(PLATFORM)")

# It installs nothing, so that it runs with no network. A kit is made for the machine's own Python.
gpu-report:
	@$(if $(wildcard .gpu-kit),$(PYTHON),$(or $(wildcard $(BIN)/python),$(PYTHON))) \
		-m benchmarks.gpu "$(or $(OUT),gpu-report)" $(GPU_FLAGS)

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench .venv/.torch
	$(BIN)/python -m benchmarks $(if $(RECORDINGS),"$(RECORDINGS)") $(if $(SWEEPS),--sweeps "$(SWEEPS)")

screenshot: setup
	$(BIN)/python -m docs.screenshot $(if $(RECORDINGS),"$(RECORDINGS)/convolution")

lock:
	uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		--output-file requirements.lock pyproject.toml
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra cuda --extra hip --extra opencl --extra wgpu --constraint requirements.lock \
		--output-file requirements-gpu.lock pyproject.toml
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra test --constraint requirements.lock --output-file requirements-test.lock pyproject.toml

.venv/.installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Fleet needs Python 3.11 or newer. Name one: make setup PYTHON=python3.12" >&2; exit 2; }
	$(PYTHON) -m venv .venv
	$(PIP) install --quiet --no-deps --no-compile --requirement requirements.lock
	$(PIP) install --quiet --no-deps --no-build-isolation --editable .
	@$(BIN)/python -m compileall -qq -j0 -x '/(tests|mypyc?|pip|setuptools)/' .venv/lib fleet tui tuner || true
	@touch $@

.venv/.gpu: .venv/.installed requirements-gpu.lock
	$(PIP) install --quiet --no-deps --requirement requirements-gpu.lock
	@touch $@

.venv/.test: .venv/.installed requirements-test.lock
	$(PIP) install --quiet --no-deps --requirement requirements-test.lock
	@touch $@

# torch chooses its own dependencies, which differ by platform and are gigabytes for a GPU.
.venv/.torch: .venv/.installed requirements-torch.txt
	$(PIP) install --quiet --constraint requirements.lock --requirement requirements-torch.txt
	@touch $@

.venv/.bench: .venv/.installed
	$(PIP) install --quiet --constraint requirements.lock --no-build-isolation --editable '.[bench]'
	@touch $@
