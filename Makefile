PYTHON ?= python3
SOURCES := $(shell find src/geminga -type f ! -name '*.pyc')
INSTALL = -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PROTOC = .venv/bin/python -m grpc_tools.protoc -Isrc src/geminga/wire/client_protocol.proto

.PHONY: conformance demo test test-compiled test-install lint interop bench chaos proto

demo: .venv/has-demo
	.venv/bin/geminga demo

test: .venv/has-test
	.venv/bin/pytest -n auto --dist worksteal

test-compiled: .venv-compiled/installed
	.venv-compiled/bin/pytest -n auto --dist worksteal

test-install: .venv/has-test
	.venv/bin/pytest -n auto -m install tests/packaging

lint: .venv/has-test .venv/has-lint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	mkdir -p build/proto
	$(PROTOC) --python_out=build/proto --pyi_out=build/proto
	for made in build/proto/geminga/wire/*; do cmp $$made src/$${made#build/proto/} || exit 1; done

interop: .venv/has-test
	.venv/bin/python -m interop $(ARGS)

bench: .venv-compiled/installed
	.venv-compiled/bin/python -m benchmarks.compare
	.venv-compiled/bin/python -m benchmarks.throughput
	.venv-compiled/bin/python -m benchmarks.wide
	.venv-compiled/bin/python -m benchmarks.gaps
	.venv-compiled/bin/python -m benchmarks.repair
	.venv-compiled/bin/python -m benchmarks.regions

chaos: .venv-compiled/installed
	.venv-compiled/bin/python -m tests.simulation.campaign --seeds 5000
	.venv-compiled/bin/pytest -n auto --dist worksteal -m chaos
	.venv-compiled/bin/python -m tests.chaos --minutes 30

conformance: .venv/has-conformance
	.venv/bin/python -m conformance "$(SUITE)"

proto: .venv/has-lint
	$(PROTOC) --python_out=src --pyi_out=src

.venv/bin/python .venv-compiled/bin/python:
	$(PYTHON) -m venv $(@:/bin/python=)

# Editable, so never compiled: a stale module would hide edits.
.venv/has-%: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/python $(INSTALL) --editable '.[$*]'
	touch $@

.venv-compiled/installed: pyproject.toml constraints.txt setup.py $(SOURCES) | .venv-compiled/bin/python
	MUST_COMPILE=1 .venv-compiled/bin/python $(INSTALL) '.[test]'
	.venv-compiled/bin/geminga --version | grep compiled
	touch $@
