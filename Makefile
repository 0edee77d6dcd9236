PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
UV := $(BIN)/uv --system-certs
INSTALL := $(UV) pip install --python $(BIN)/python --constraints constraints.txt --compile-bytecode
INSTALL += $(addprefix --torch-backend=,$(TORCH))  # TORCH=cpu leaves CUDA out

.PHONY: setup demo test lint quick bench check-install constraints

# Where PYTHONDONTWRITEBYTECODE is set, as in many images, each command would compile the source again.
setup: .venv/installed
	@$(BIN)/python -m compileall -q feature_repo infra serving slatewise streaming training

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==0.14.1

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[test]'
	touch $@

demo: setup
	$(BIN)/slatewise demo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports

quick: setup
	$(BIN)/pytest -m 'not slow'

bench: setup
	$(INSTALL) --editable '.[bench]'
	$(BIN)/python -m benchmarks.speed $(BENCH)

check-install: setup
	bash .ci/check-install

# Pins what is new in pyproject.toml and keeps the other pins. UPGRADE=NAME moves one.
constraints: | $(BIN)/uv
	$(UV) pip compile pyproject.toml --all-extras --quiet --no-header --no-annotate \
		--python $(BIN)/python --output-file constraints.txt $(addprefix --upgrade-package=,$(UPGRADE))
