# torch 2.13 and Ray have no build for Python 3.15, which the rest of pys2s runs on.
PYTHON ?= python$(shell cat .python-version)
# JoeyNMT, OpenNMT-py and Marian need older packages.
TOOLKITS_PYTHON ?= python3.11
GPU_PYTHON ?= python3
# The benchmarks' data and other toolkits' models; see docs/performance.md.
SHARED ?= ../shared
BIN := .venv/bin
NATIVE_SOURCES = $(shell find csrc tests benchmarks -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
ARM_PYTHON = env PYTHONPATH=build/arm/site qemu-aarch64 -L /usr/aarch64-linux-gnu \
	build/arm/root/bin/python3

.PHONY: demo build test lint format test-neon test-toolkits test-install sanitize bench bench-peers bench-pretrained gpu-check clean

DEMO = printf '%s\n' "Où est la gare ?" "Camille a acheté 27 livres hier." "Je ne parle pas très bien anglais."

# It needs neither torch, the CUDA kernels nor the development tools.
demo: .venv/runtime
	@PYS2S_CUDA=0 $(BIN)/python setup.py --quiet build_ext --inplace > /dev/null
	@$(DEMO)
	@$(DEMO) | $(BIN)/pys2s translate

.venv/runtime: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet setuptools wheel pybind11 ninja
	PYS2S_CUDA=0 $(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

.venv/ready: .venv/runtime
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[dev]'
	$(BIN)/pip install --quiet --no-deps g2p-en==2.1.0 e2k==0.8.1
	touch $@

build: .venv/ready
	$(BIN)/python setup.py --quiet build_ext --inplace

test: build
	$(BIN)/pytest -n 2 --dist loadgroup

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: .venv/ready
	@$(BIN)/clang-format -i $(NATIVE_SOURCES)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Needs micromamba, and Debian's qemu-user and g++-aarch64-linux-gnu.
test-neon: build
	bash tests/foreign/build_arm.sh $(BIN)/python
	PYS2S_ARM_PYTHON='$(ARM_PYTHON)' $(BIN)/pytest -k 'foreign and not as_tensor and not token_table and not blended and not member' \
		tests/test_architectures.py tests/test_search.py tests/test_screening.py

build/toolkits/ready: tests/toolkits/requirements.txt
	$(TOOLKITS_PYTHON) -m venv build/toolkits
	build/toolkits/bin/pip install --quiet -r $<
	build/toolkits/bin/pip install --quiet --no-deps OpenNMT-py==3.5.1 joeynmt==2.3.0
	touch $@

# Has Marian, OpenNMT-py and JoeyNMT train tiny models, and checks our imports of them.
test-toolkits: build build/toolkits/ready
	build/toolkits/bin/python tests/toolkits/make_models.py build/toolkit-models
	PYS2S_TOOLKIT_MODELS=build/toolkit-models $(BIN)/pytest -k tiny tests/test_convert.py

bench-peers: build build/toolkits/ready
	$(BIN)/python -m benchmarks.peers $(SHARED) docs/recurrent-speed.png

test-install: .venv/ready
	bash tests/install.sh $(BIN)/python

# flashlight-text has no wheel for this Python. pyctcdecode asks for an old numpy, and runs with a new one.
.venv/peers: .venv/ready
	$(BIN)/pip install --quiet ctranslate2 pygtrie cmake
	PATH="$(CURDIR)/$(BIN):$$PATH" USE_KENLM=0 CMAKE_POLICY_VERSION_MINIMUM=3.5 \
		CMAKE_PREFIX_PATH="$$($(BIN)/pybind11-config --cmakedir)" \
		$(BIN)/pip install --quiet --no-build-isolation flashlight-text
	$(BIN)/pip install --quiet --no-deps pyctcdecode
	touch $@

bench: build .venv/peers
	$(BIN)/python -m benchmarks.survey $(SHARED)

bench-pretrained: build .venv/peers
	$(BIN)/python -m benchmarks.pretrained $(SHARED) --chart docs/speed.png

# Uses the Python on PATH, whose torch has CUDA, and installs nothing.
gpu-check:
	PYTHON=$(GPU_PYTHON) bash tests/gpu_check.sh $(PARTS)

clean:
	rm -rf build dist reports pys2s/*.so

# The tests that reach the most native code, on builds with the compiler's sanitizers.
sanitize: .venv/ready
	bash tests/sanitize.sh $(BIN)/python
