PYTHON ?= python3
VENV ?= .venv
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: install test lint

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	@command -v "$${CXX:-c++}" >/dev/null || { \
	  echo "sbesv needs a C++ compiler to build libsvm-official. Install one (Debian, Ubuntu: apt install g++) and run make again." >&2; \
	  exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable .
	@touch $@

$(VENV)/.extra-%: $(VENV)/.installed
	$(VENV)/bin/pip install --quiet --editable '.[$*]'
	@touch $@

test: $(VENV)/.extra-test
	$(VENV)/bin/pytest -q -n auto

lint: $(VENV)/.extra-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	git ls-files -z '*.sh' .ci/run | xargs -0 $(VENV)/bin/shellcheck -x
