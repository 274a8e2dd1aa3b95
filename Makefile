PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# tensorflow-cpu has wheels for x86-64 Linux and Windows alone.
TENSORFLOW := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),tensorflow-cpu,tensorflow)
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint benchmark protos

demo: $(VENV)/core.stamp
	$(BIN)/python examples/demo.py

test: $(VENV)/dev.stamp
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/dev.stamp
	$(BIN)/python -m benchmarks.run

protos: $(VENV)/dev.stamp
	cd crypto && $(abspath $(BIN))/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. secure_agg_crypto/messages.proto
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. secure_agg/_network/network.proto

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/core.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/dev.stamp: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev,examples,jax,ray,$(TENSORFLOW)]'
	touch $@ $(VENV)/core.stamp
