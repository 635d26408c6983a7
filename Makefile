# Each target sets up what it needs. Example: make test PYTHON=/usr/bin/python3 VENV=.venv-system
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
READY := $(VENV)/.installed
PYTEST := "$(BIN)/python" -m pytest -n 2 --dist worksteal

.PHONY: demo test test-slow test-all bounds notebooks docs lint wheel clean

demo: $(READY)
	"$(BIN)/mixzoo" demo

test: $(READY)
	$(PYTEST) -m "not slow"

test-slow: $(READY)
	$(PYTEST) -m slow

test-all: $(READY)
	$(PYTEST)

# The kernels' tests again, compiled apart with a check on every index.
bounds: $(READY)
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR="$(abspath $(VENV))/checked-kernels" $(PYTEST) \
		tests/models tests/test_edge_cases.py tests/test_fuzz.py tests/inference/test_kmeans.py \
		tests/inference/test_covariates.py tests/aggregation/test_consensus.py tests/interface/test_kfc.py \
		tests/inference/test_clere_sampler.py

notebooks: $(READY)
	PATH="$(BIN):$$PATH" python notebooks/run.py

docs: $(READY)
	"$(BIN)/python" -m sphinx --fail-on-warning --fresh-env --quiet --doctree-dir build/doctrees docs build/docs

# mypy and import-linter cannot follow an editable install, so they read a plain one.
lint: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	rm -rf build/lib build/lint
	"$(BIN)/python" -m pip install --quiet --no-deps --no-build-isolation --no-compile --target build/lint .
	MYPYPATH=build/lint "$(BIN)/mypy" -p mixzoo
	PYTHONPATH=build/lint "$(BIN)/lint-imports" --no-cache --no-logo

# The wheel is built from a source archive, so no stale file under build/ gets into it.
wheel: $(READY)
	rm -rf dist
	"$(BIN)/python" -m build --no-isolation --outdir dist .

clean:
	rm -rf build dist .mypy_cache .pytest_cache .ruff_cache

$(READY): pyproject.toml
	test -x "$(BIN)/python" || { \
		"$(PYTHON)" -c 'import sys; sys.version_info >= (3, 14) or sys.exit("mixzoo needs Python 3.14 or later")' \
		&& "$(PYTHON)" -m venv "$(VENV)"; }
	"$(BIN)/python" -m pip install --quiet --editable ".[dev]"
	touch "$@"

export PIP_DISABLE_PIP_VERSION_CHECK := 1
