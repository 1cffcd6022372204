PYTHON ?= python3
VENV ?= .venv
RUN = $(VENV)/bin/python -m
EXTRAS = csv,dataframe,genetics,plot,s3,xarray

# The test files that lean most on the dependencies, by name, in whichever folder they are.
DEPENDENCY_TESTS = blas_threads chunking cli cluster frames labelled_arrays lapack object_storage \
	options plots progress saved_versions scikit_learn solvers streamed_inputs tables \
	csv csv_reading level_spellings queries table_commands table_files table_parts
ZARR_TESTS = absent_data array_commands checkpoint genotypes on_workers saving saving_safety
test_file = $(or $(shell find tests -name test_$(1).py),$(error the Makefile names test_$(1).py, which is gone))
test_files = $(foreach name,$(1),$(call test_file,$(name)))
PYTEST = pytest -q -n auto --maxprocesses 4 --dist loadfile

# The test processes fill the cores, so BLAS's own threads would only wait for each other.
test lowest: export OPENBLAS_NUM_THREADS = 1
# The tests start many processes, each of which would compile dridge again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test interop lowest newest lint docs bench

demo: $(VENV)/.core
	$(VENV)/bin/python examples/demo.py

test: $(VENV)/.test
	$(RUN) $(PYTEST) $(TESTS)

interop: $(VENV)/.interop

lowest: .venv-lowest/.test
	$(<D)/bin/python -m $(PYTEST) -m "not cuda" $(call test_files,$(DEPENDENCY_TESTS))

# zarr's newer line needs Python 3.12 or later.
newest: TESTS = $(call test_files,$(DEPENDENCY_TESTS) $(ZARR_TESTS))
newest:
	$(MAKE) test PYTHON=python3.13 VENV=.venv-3.13 TESTS="$(TESTS)"

lint: $(VENV)/.test $(VENV)/.lint
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(VENV)/bin/lint-imports

docs: $(VENV)/.docs
	$(RUN) zensical build --clean --strict

bench: $(VENV)/.test $(VENV)/.bench
	$(RUN) ci.benchmarks $(BENCH)

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(RUN) pip install --quiet "pip>=25.1"
	$(RUN) pip install --quiet --editable .
	touch $@

$(VENV)/.test: $(VENV)/.core
	$(RUN) pip install --quiet --editable ".[$(EXTRAS)]" --group test
	touch $@

# Resolved together with the rest, so that these cannot push a dependency out of its bounds.
$(VENV)/.interop: $(VENV)/.test
	$(RUN) pip install --quiet --editable ".[$(EXTRAS)]" --group test --group interop
	touch $@

# The bounds are pinned before anything else is resolved, so that one that cannot be met is an
# error and is not quietly raised. The test tools are the newest.
.venv-lowest/.test: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet uv
	$(@D)/bin/uv pip compile --quiet --python $(@D) --resolution lowest-direct --no-deps \
		--extra $(EXTRAS) --output-file $(@D)/bounds.txt pyproject.toml
	$(@D)/bin/uv pip install --quiet --compile-bytecode --python $(@D) --constraints $(@D)/bounds.txt \
		--editable ".[$(EXTRAS)]" --group test
	touch $@

$(VENV)/.lint $(VENV)/.docs $(VENV)/.bench: $(VENV)/.%: $(VENV)/.core
	$(RUN) pip install --quiet --group $*
	touch $@
