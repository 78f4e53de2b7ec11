PYTHON ?= python3
# Name a build to choose it, for example: make demo TORCH=torch==2.14.1
TORCH ?= torch
BIN := .venv/bin
PROTO_OUT ?= .

.PHONY: demo demo-lowest test test-long test-quick test-manual compiled lint docs proto check-proto

demo: .venv/.product
	$(BIN)/shieldwall demo

demo-lowest: .venv/.dev
	$(BIN)/uv venv --clear --python $(PYTHON) .venv-lowest
	$(BIN)/uv pip install --python .venv-lowest --resolution lowest-direct -e .
	.venv-lowest/bin/shieldwall demo

# Many tests wait on a timer, so four processes pay even on two cores. Those leave no core for a simulation's own
# workers, nor for Ray's, which would otherwise give way to them.
PYTEST := OMP_NUM_THREADS=1 LOKY_MAX_CPU_COUNT=1 RAY_worker_niceness=0 \
	$(BIN)/pytest --numprocesses 4 --dist worksteal --ignore tests/manual

test: compiled
	$(PYTEST) -m "not long"

test-long: compiled
	$(PYTEST) -m long

test-quick: compiled
	$(PYTEST) -m "not slow and not long"

test-manual: compiled
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal tests/manual

# The tests start hundreds of processes. Where Python is told to write no bytecode, each would compile the source anew.
compiled: .venv/.dev
	$(BIN)/python -m compileall -q dashboard fl_client fl_core fl_server shieldwall testbed

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python -m docgen
	$(BIN)/mkdocs build --strict

proto: .venv-proto/.ready
	.venv-proto/bin/python -m grpc_tools.protoc -Ifl_core/wire=proto \
		--python_out=$(PROTO_OUT) --pyi_out=$(PROTO_OUT) --grpc_python_out=$(PROTO_OUT) proto/federation.proto

check-proto:
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(MAKE) -s proto PROTO_OUT="$$fresh" && \
	for file in "$$fresh"/fl_core/wire/*; do \
		diff -u "fl_core/wire/$${file##*/}" "$$file" || { echo "Run 'make proto'."; exit 1; }; \
	done && echo "The generated code matches proto/."

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet "$(TORCH)" -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet "$(TORCH)" -e ".[dev]"
	touch $@ .venv/.product

# Generated code refuses a runtime older than its generator, so the generator is the oldest
# release that we support, in an environment of its own.
.venv-proto/.ready:
	$(PYTHON) -m venv .venv-proto
	.venv-proto/bin/pip install --quiet grpcio-tools==1.68.1
	touch $@
