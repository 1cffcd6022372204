PYTHON ?= python3
VENV ?= .venv
RUN = $(VENV)/bin/python -m
EXTRAS = csv,dataframe,plot,s3,xarray

# Test files by name, in whichever folder they are. The oldest dependencies get all that lean on one.
COMMON_TESTS = blas_threads chunking cli cluster labelled_arrays lapack object_storage options \
	saved_versions scikit_learn solvers start streamed_inputs
LOWEST_TESTS = $(COMMON_TESTS) bad_formulas csv csv_reading frames level_spellings matrices plots \
	progress queries table_commands table_files table_parts tables
# The newer Python brings zarr's newer line, and the same libraries for tables as `make test` has.
NEWEST_TESTS = $(COMMON_TESTS) absent_data array_commands checkpoint genotypes on_workers saving \
	saving_safety
test_file = $(or $(shell find tests -name test_$(1).py),$(error the Makefile names test_$(1).py, which is gone))
test_files = $(foreach name,$(1),$(call test_file,$(name)))
PROCESSES ?= auto
PYTEST = pytest -q -n $(PROCESSES) --maxprocesses 4 --dist loadfile
UV = .venv-uv/bin/uv --quiet --no-python-downloads

# The test processes fill the cores, so BLAS's own threads would only wait for each other.
test lowest newest guides: export OPENBLAS_NUM_THREADS = 1
# The tests start many processes, each of which would compile dridge again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test interop lowest newest lint docs guides bench

demo: $(VENV)/.core
	$(VENV)/bin/python examples/demo.py

test: $(VENV)/.test
	$(RUN) $(PYTEST) $(TESTS)

interop: $(VENV)/.interop

lowest: .venv-lowest/.test
	$(<D)/bin/python -m $(PYTEST) -m "not cuda" $(call test_files,$(LOWEST_TESTS))

newest: TESTS = $(call test_files,$(NEWEST_TESTS))
newest: .venv-3.13/.test
	$(<D)/bin/python -m $(PYTEST) $(TESTS)

lint: $(VENV)/.test $(VENV)/.lint
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(VENV)/bin/lint-imports

docs: $(VENV)/.docs
	$(RUN) zensical build --clean --strict

guides: .venv-uv/bin/uv
	ci/guides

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
	$(RUN) pip install --quiet --editable ".[$(EXTRAS)]" --group test --group interop --group peers
	touch $@

.venv-uv/bin/uv:
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv

# The bounds are pinned before anything else is resolved, so that one that cannot be met is an
# error and is not quietly raised. The test tools are the newest.
.venv-lowest/.test: pyproject.toml | .venv-uv/bin/uv
	$(PYTHON) -m venv --clear --without-pip $(@D)
	$(UV) pip compile --python $(@D) --resolution lowest-direct --no-deps \
		--extra $(EXTRAS) --output-file $(@D)/bounds.txt pyproject.toml
	$(UV) pip install --python $(@D) --constraints $(@D)/bounds.txt \
		--editable ".[$(EXTRAS)]" --group test
	touch $@

.venv-3.13/.test: pyproject.toml | .venv-uv/bin/uv
	python3.13 -m venv --clear --without-pip $(@D)
	$(UV) pip install --python $(@D) --editable ".[$(EXTRAS)]" --group test
	touch $@

$(VENV)/.lint $(VENV)/.docs $(VENV)/.bench: $(VENV)/.%: $(VENV)/.core
	$(RUN) pip install --quiet --group $*
	touch $@
