PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SLOW ?= slow
OLDEST := 'tensorflow==2.19.*' 'tf-keras==2.19.*' 'keras==3.10.*' 'numpy==2.0.*' 'pandas==2.2.*' 'narwhals==2.0.*'
HUB := $(VENV)/hub
HUB_NEEDS := huggingface-hub kagglehub regex safetensors sentencepiece tokenizers

.PHONY: install install-oldest docs demo notebooks test test-slow test-oldest test-hub lint

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]" $(PINS)
	touch $@

# TensorFlow's own log would open with a warning, and with an error where there is no GPU.
demo: install
	TF_CPP_MIN_LOG_LEVEL=3 $(BIN)/python -m tfp_banana.demo

docs: install
	$(BIN)/mkdocs build

notebooks: $(HUB)/.installed
	$(BIN)/python colab/run.py colab/[1-79]_*.ipynb
	PYTHONPATH=$(abspath $(HUB)) $(BIN)/python colab/run.py colab/8_text.ipynb

test: install
	$(BIN)/python -m pytest -q -n 2 --dist worksteal $(TESTS)

test-slow: install
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m '$(SLOW)'

install-oldest test-oldest:
	$(MAKE) $(@:-oldest=) PYTHON=python3.11 VENV=.venv-oldest PINS="$(OLDEST)"

# keras-hub 0.32 does not import under Keras 3.16, so it and its own Keras are laid over the usual environment.
$(HUB)/.installed: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --upgrade --target $(HUB) --no-deps 'keras==3.15.*' 'keras-hub==0.32.*'
	$(BIN)/python -m pip install --quiet $(HUB_NEEDS)
	touch $@

test-hub: $(HUB)/.installed
	PYTHONPATH=$(abspath $(HUB)) $(MAKE) test TESTS=tests/model/test_hub.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
