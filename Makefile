PYTHON ?= python3
# Name a build to choose it, for example: make demo TORCH=torch==2.14.1
TORCH ?= torch
BIN := .venv/bin
PROTO_OUT ?= .

.PHONY: demo demo-lowest test test-quick test-manual lint proto check-proto

demo: .venv/.product
	$(BIN)/shieldwall demo

demo-lowest: .venv/.dev
	$(BIN)/uv venv --clear --python $(PYTHON) .venv-lowest
	$(BIN)/uv pip install --python .venv-lowest --resolution lowest-direct -e .
	.venv-lowest/bin/shieldwall demo

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal --ignore tests/manual

# Many of these wait on a timer, so four processes pay even on two cores.
test-quick: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 4 --dist worksteal --ignore tests/manual -m "not slow"

test-manual: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/manual

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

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
