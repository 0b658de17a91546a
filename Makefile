# Each target sets up what it needs in a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint wheel-check gpu-check bench docs

run: $(VENV)/.installed
	$(BIN)/daphpy run scripts/dnn-conv2d.daph

test: $(VENV)/.installed-test
	$(BIN)/pytest -q -n auto --dist worksteal --ignore tests/distributed

# These start clusters, which keep both cores of a small machine busy by themselves.
.PHONY: test-dask
test-dask: $(VENV)/.installed-test
	$(BIN)/pytest -q tests/distributed

# PyTorch gets an environment of its own, so that `make test` always runs without it.
.PHONY: test-torch
test-torch:
	$(MAKE) VENV=$(VENV)-torch $(VENV)-torch/.installed-test-torch
	$(VENV)-torch/bin/python -c 'import huggingface_hub, torch, transformers'
	$(VENV)-torch/bin/pytest -q -n auto --dist worksteal tests/*/test_*against_torch.py

# ONNX's own tests, and fine-tuning against PyTorch. They are too slow for `make test`.
.PHONY: test-onnx
test-onnx:
	$(MAKE) VENV=$(VENV)-torch $(VENV)-torch/.installed-test-torch
	$(VENV)-torch/bin/pytest -q tests/onnx_import/conformance.py

# Compiles the CUDA kernels with no GPU: with the CuPy that pip picks today under CUDA 12, and with
# the oldest that pyproject.toml allows under CUDA 13. These environments hold only CuPy, NVRTC and
# its headers, and borrow the rest from the one for tests.
.PHONY: test-nvrtc test-nvrtc-12 test-nvrtc-13
NVRTC_12 := cupy-cuda12x 'cuda-bindings==12.*' 'cuda-toolkit[nvrtc,cudart]==12.*'
NVRTC_13 := cupy-cuda13x==14.2.0 'cuda-bindings==13.*' 'cuda-toolkit[nvrtc,cudart]==13.0.*'
SITE := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'

test-nvrtc: $(VENV)/.installed-test
	$(MAKE) -j2 --output-sync test-nvrtc-12 test-nvrtc-13

test-nvrtc-12 test-nvrtc-13: test-nvrtc-%: .venv-cuda%/.nvrtc
	.venv-cuda$*/bin/pip install -q --no-compile --upgrade $(NVRTC_$*)
	.venv-cuda$*/bin/python -c 'import cupy; print("CuPy", cupy.__version__)'
	.venv-cuda$*/bin/python -P -m pytest -q tests/cuda/test_with_cupy_*.py

.venv-cuda%/.nvrtc: Makefile
	$(PYTHON) -m venv --clear $(@D)
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE))')" \
		> "$$($(@D)/bin/python $(SITE))/borrowed.pth"
	touch $@

# Other platforms. `ARGS="tests/kernels -x"` replaces each target's selection of tests.
.PHONY: test-arm test-newest test-lowest
EACH_GENERATOR := -p each_generator tests/kernels tests/gradients/test_optimizers.py \
	tests/graph/test_replay.py tests/jit/test_hot_loops.py
LANGUAGE := tests/test_scripts.py tests/embedding tests/resolve tests/syntax \
	tests/gradients/test_tape.py tests/gradients/test_optimizers.py
NEWEST := 3.15

test-arm: .venv-arm/.installed
	DAPHPY_CACHE_DIR=.venv-arm/cache .venv-arm/bin/python -m daphne_py run scripts/dnn-conv2d.daph
	DAPHPY_TEST_EFFORT=$${DAPHPY_TEST_EFFORT:-0.1} \
		.venv-arm/bin/python -m pytest -q $(or $(ARGS),$(EACH_GENERATOR))

.venv-arm/.installed: pyproject.toml scripts/arm-python
	scripts/arm-python $(PYTHON) $(@D)
	touch $@

test-newest: .venv-$(NEWEST)/.installed
	$(<D)/bin/pytest -q -n auto --dist worksteal $(or $(ARGS),$(LANGUAGE))

.venv-$(NEWEST)/.installed: pyproject.toml
	@command -v micromamba >/dev/null || { echo "this target needs micromamba" >&2; exit 1; }
	rm -rf $(@D)
	micromamba create -q -y -p "$(CURDIR)/$(@D)" -c conda-forge python=$(NEWEST) pip
	$(@D)/bin/pip install -q --no-compile -e '.[test]'
	touch $@

test-lowest: .venv-lowest/.installed
	$(<D)/bin/pytest -q -n auto --dist worksteal $(ARGS)

# Unlike pip, uv can choose the lowest version that each requirement allows.
.venv-lowest/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install -q uv
	$(@D)/bin/uv pip install --python $(@D) --resolution lowest-direct -e '.[test]'
	touch $@

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: $(VENV)/.installed
	scripts/wheel-check $(BIN)/python

# Needs a GPU, and a $(PYTHON) that has what docs/gpu.md lists. `SCRIPT=...` replaces the main job.
gpu-check:
	$(PYTHON) scripts/gpu-check $(SCRIPT)

# `make bench ONLY="conv startup"` runs some of the benchmarks, and `ONLY=networks:main` a part of one.
bench: $(VENV)/.installed-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE PYTHONPATH=scripts $(BIN)/python -m benchmarks $(ONLY)

# OpenVINO requires a package that reports its use, and works without it. An extra cannot leave out
# a requirement, so OpenVINO is installed apart.
$(VENV)/.installed-bench: $(VENV)/.installed
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/pip install -q --no-deps 'openvino>=2025.1'
	touch $@

docs: $(VENV)/.installed-plot $(VENV)/.installed-onnx
	$(BIN)/python -m daphne_py.onnx.manual docs/onnx.md
	$(BIN)/python -m daphne_py.reference_page > docs/builtins.md
	$(BIN)/python -m daphne_py.textmate > editors/vscode/daphne.tmLanguage.json
	$(BIN)/python scripts/benchmarks/chart.py

# The network examples. `make resnet18 ARGS="image=dog.jpg"` replaces a default argument.
.PHONY: lenet lenet-predict resnet8 unet transformer resnet18 gpt2 check-examples
.PHONY: conv-algorithms conv-backward-sparse
GIVEN = $(foreach pair,$(ARGS),$(firstword $(subst =, ,$(pair)))=%)
defaults = $(filter-out $(GIVEN),$(1))
example = $(BIN)/daphpy run scripts/$(1).daph $(call defaults,$(2)) $(ARGS)
# The files that the defaults still in use name.
fetched = $(filter data/%,$(subst =, ,$(call defaults,$(1))))
LENET := digits=data/mnist.csv model=data/lenet.safetensors
RESNET := weights=data/resnet18.safetensors image=data/cat.png classes=data/imagenet.csv

lenet: $(VENV)/.installed-examples data/mnist.csv
	$(call example,lenet-train,$(LENET) epochs=6 plot=data/lenet-loss.png)

lenet-predict: $(VENV)/.installed $(call fetched,$(LENET))
	$(call example,lenet-predict,$(LENET))

data/lenet.safetensors:
	$(MAKE) lenet ARGS=

resnet8: $(VENV)/.installed | data
	$(call example,resnet8-train,steps=100 batch=32 model=data/resnet8.safetensors)

unet: $(VENV)/.installed-plot | data
	$(call example,unet-train,steps=120 batch=8 model=data/unet.safetensors plot=data/unet.png)

# `make transformer TEXT=book.txt` learns from another text.
TEXT := $(sort $(wildcard docs/*.md))
transformer: $(VENV)/.installed | data
	$(BIN)/python scripts/split_text.py data/text.parquet $(TEXT)
	$(call example,transformer-train,text=data/text.parquet steps=400 batch=16 length=300 \
		model=data/transformer.safetensors)

# `make gpt2 ARGS="--prompt 'Once upon a time' --tokens 50"`
GPT2 := data/distilgpt2.safetensors data/distilgpt2-tokenizer.json
gpt2: $(VENV)/.installed-examples $(GPT2)
	$(BIN)/python scripts/gpt2_generate.py $(GPT2) $(ARGS)

resnet18: $(VENV)/.installed $(call fetched,$(RESNET))
	$(call example,resnet18-classify,$(RESNET))

# On the real data: at least 96% of the unseen digits, and a cat for the photograph of one.
check-examples: lenet
	$(MAKE) -s lenet-predict | grep -E '^(9[6-9][0-9]|1000) of 1000 '
	$(MAKE) -s resnet18 | grep -E '^Egyptian cat .*: [5-9][0-9]'

conv-algorithms: $(VENV)/.installed
	$(call example,conv-algorithms)

conv-backward-sparse: $(VENV)/.installed
	$(call example,conv-backward-sparse,sparsity=50 n=3 mb=32 ic=512 ih=28 iw=28 oc=512 \
		strh=1 strw=1 kh=3 kw=3)

data:
	mkdir data

data/%: | $(VENV)/.installed-examples
	$(BIN)/python scripts/fetch_examples.py $@

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	$(BIN)/python -m compileall -q -j0 daphne_py kernels  # pip does so only for a regular install
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
