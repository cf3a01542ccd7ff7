PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PROTOS := $(shell find otel_dra tests -name '*.proto')

.PHONY: demo test lint e2e test-gpu bench lock protos metrics-page manifest dashboards picture

demo: $(VENV)/.runtime
	$(BIN)/otel-dra demo $(ARGS)

test: lint
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

e2e: $(VENV)/.dev
	tests/e2e/install
	$(BIN)/pytest tests/e2e $(ARGS)

test-gpu: $(VENV)/.dev
	$(BIN)/pytest tests/gpu $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m tests.bench $(ARGS)

# The targets below rewrite committed files.

lock:
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml -o requirements/runtime.txt
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate -c requirements/runtime.txt \
		--group dev -o requirements/dev.txt

protos: $(VENV)/.dev
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. $(PROTOS)

metrics-page: $(VENV)/.runtime
	$(BIN)/otel-dra metrics --format markdown >docs/metrics.md

manifest:
	deploy/render-manifest

dashboards: $(VENV)/.dev
	$(BIN)/python deploy/grafana/render.py

picture: $(VENV)/.dev
	$(BIN)/python docs/make_picture.py

$(VENV)/.runtime: requirements/runtime.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -r requirements/runtime.txt
	$(BIN)/pip install -q --no-deps -e .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime requirements/dev.txt
	$(BIN)/pip install -q -r requirements/dev.txt
	touch $@
