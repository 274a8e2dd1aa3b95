PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# tensorflow-cpu has wheels for x86-64 Linux and Windows alone.
TENSORFLOW := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),tensorflow-cpu,tensorflow)
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := pytest --numprocesses 3 --dist loadfile --ignore tests/torch_tests --ignore tests/flower_tests
KERNEL := hatch_build.py $(wildcard crypto/secure_agg_crypto/vectors/kernel_source/*)

.PHONY: demo docs test test-torch test-flower test-lowest sanitize lint soak soak-collections crowd protos
.PHONY: benchmark benchmark-flower check-flower check-tff

demo: $(VENV)/core.stamp
	$(BIN)/python examples/demo.py

# The tests start hundreds of processes, and where Python writes no bytecode each would compile anew.
test: $(VENV)/dev.stamp
	$(BIN)/python -m compileall -q secure_agg federating_strategies crypto
	$(BIN)/python -m $(PYTEST)

# A broken link, to a page, a heading or a file, is a warning, and so fails the build.
docs: $(VENV)/dev.stamp
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env --conf-dir docs . build/docs
	@echo "open build/docs/index.html"

# The same tests on the lowest version of each dependency that pyproject.toml allows.
LOWEST := $(VENV)-lowest

test-lowest: $(LOWEST)/installed.stamp
	$(LOWEST)/bin/python -m $(PYTEST)

$(LOWEST)/installed.stamp: $(VENV)/dev.stamp
	$(PYTHON) -m venv --clear $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST)/bin/python --resolution lowest-direct --no-deps \
	  --extra collect --extra jax --extra ray --extra studies --extra $(TENSORFLOW) pyproject.toml --output-file $(LOWEST)/lowest.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST)/bin/python --constraint $(LOWEST)/lowest.txt \
	  pip --editable '.[collect,dev,examples,jax,ray,studies,$(TENSORFLOW)]'
	touch $@

test-torch: $(VENV)/torch.stamp
	$(BIN)/python -m pytest tests/torch_tests

# The kernel's tests, on a copy of the package built with GCC's sanitizers. Python itself leaks.
SANITIZED := build/sanitized

sanitize: $(VENV)/dev.stamp
	rm -rf $(SANITIZED) && mkdir -p $(SANITIZED) && cp -R crypto/secure_agg_crypto $(SANITIZED)
	CC=gcc $(BIN)/python hatch_build.py $(SANITIZED)/secure_agg_crypto/vectors/_kernel.abi3.so \
	  -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all
	PYTHONPATH=$(SANITIZED) PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 PYCRYPTODOME_DISABLE_DEEPBIND=1 \
	  LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
	  SECURE_AGG_NEEDS_KERNEL=1 $(BIN)/python -m pytest --capture=sys tests/vectors_tests/test_kernel.py \
	  tests/encoding_tests/test_clipped_sums.py tests/prio3_tests/test_draft_vectors.py \
	  tests/prio3_tests/test_field.py tests/prio3_tests/test_variants.py

# Flower holds some packages below our pins, so it has an environment of its own.
FLOWER := $(VENV)-flower

test-flower: $(FLOWER)/installed.stamp
	$(FLOWER)/bin/python -m pytest tests/flower_tests

check-flower: $(FLOWER)/installed.stamp
	$(FLOWER)/bin/python tests/flower_tests/check_deployment.py

benchmark-flower: $(VENV)/dev.stamp $(FLOWER)/installed.stamp
	$(BIN)/python -m benchmarks.flower

$(FLOWER)/installed.stamp: pyproject.toml constraints.txt constraints-flower.txt
	$(PYTHON) -m venv $(FLOWER)
	awk -F== '!seen[tolower($$1)]++' constraints-flower.txt constraints.txt > $(FLOWER)/constraints.txt
	$(FLOWER)/bin/python -m pip install --quiet --constraint $(FLOWER)/constraints.txt \
	  --editable '.[flower]' hypothesis pytest pytest-asyncio pytest-timeout
	touch $@

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

ROUNDS ?= 2000
SEED ?= 1
WORLDS ?= 4
CLIENTS ?= 1000
KILLS ?= 1000

soak: $(VENV)/core.stamp
	$(BIN)/python -m soak --rounds $(ROUNDS) --seed $(SEED) --worlds $(WORLDS)

soak-collections: $(VENV)/core.stamp
	$(BIN)/python -m soak.kills --kills $(KILLS) --seed $(SEED)

crowd: $(VENV)/core.stamp
	$(BIN)/python -m soak.crowd --clients $(CLIENTS)

protos: $(VENV)/dev.stamp
	cd crypto && $(abspath $(BIN))/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. secure_agg_crypto/protocols/messages.proto
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. secure_agg/_grpc/network.proto
	@# federated-language ships no .proto files, so its descriptors stand in for them.
	$(BIN)/python -c "import sys; from google.protobuf import any_pb2, descriptor_pb2 as d; \
	  from federated_language.proto import array_pb2, computation_pb2, data_type_pb2; \
	  files = [d.FileDescriptorProto.FromString(m.DESCRIPTOR.serialized_pb) \
	           for m in (any_pb2, data_type_pb2, array_pb2, computation_pb2)]; \
	  sys.stdout.buffer.write(d.FileDescriptorSet(file=files).SerializeToString())" > $(VENV)/imports.pb
	$(BIN)/python -m grpc_tools.protoc -I. --descriptor_set_in=$(VENV)/imports.pb --python_out=. --pyi_out=. federating_strategies/serialization/executor.proto

# TFF 0.87 needs Python 3.11, and pins a jaxlib that can no longer be installed.
TFF_PYTHON ?= python3.11
TFF := .peers/tff

benchmark: $(VENV)/torch.stamp $(TFF)/installed.stamp
	$(BIN)/python -m benchmarks.run $(SECTIONS)

check-tff: $(VENV)/dev.stamp $(TFF)/installed.stamp
	PYTHONPATH=examples $(TFF)/bin/python tests/service_tests/check_tff.py $(BIN)/secure-agg \
	  > $(TFF)/check.log 2>&1 || { tail -n 40 $(TFF)/check.log; exit 1; }
	grep '^check-tff' $(TFF)/check.log

$(TFF)/installed.stamp:
	$(TFF_PYTHON) -m venv $(TFF)
	$(TFF)/bin/python -m pip install --quiet uv
	printf 'jax==0.4.18\njaxlib==0.4.18\n' > $(TFF)/overrides.txt
	$(TFF)/bin/uv pip install --quiet --python $(TFF)/bin/python --override $(TFF)/overrides.txt \
	  tensorflow-federated==0.87.0 setuptools
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/core.stamp: pyproject.toml constraints.txt $(KERNEL) | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/dev.stamp: pyproject.toml constraints.txt $(KERNEL) | $(BIN)/python
	$(INSTALL) '.[collect,dev,examples,jax,ray,studies,$(TENSORFLOW)]'
	touch $@ $(VENV)/core.stamp

$(VENV)/torch.stamp: $(VENV)/dev.stamp
	$(BIN)/python -m pip install --quiet --constraint constraints.txt torch==2.13.0 opacus transformers
	touch $@
