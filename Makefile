PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# Without cached bytecode, each of the many processes of a test or benchmark compiles the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint pytest test-wheel test-git test-containers bench sbom

install: $(VENV)/installed

demo: $(VENV)/installed
	$(BIN)/fedsurv demo

# The checks run beside the tests, which often wait for other processes.
test: $(VENV)/installed-for-tests
	$(MAKE) --jobs 2 lint pytest

lint: $(VENV)/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# By default glibc gives large arrays back to the kernel, which must then clear the pages for the next.
pytest: export MALLOC_MMAP_THRESHOLD_ = 33554432
pytest: export MALLOC_TRIM_THRESHOLD_ = 268435456
# Sites force every record to disk. The tests' files are kept in memory, if 2 GB are free there.
pytest: export PYTEST_DEBUG_TEMPROOT ?= $(shell df -Pk /dev/shm 2>/dev/null | awk '$$4 + 0 > 2e6 {print $$6}')
pytest: $(VENV)/installed-for-tests
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

test-wheel test-git: test-%:
	PYTHON=$(PYTHON) tests/install.sh $*

test-containers:
	docker/test.sh

# Of a fresh environment, so that the tools for tests are not in it.
sbom: $(VENV)/installed
	$(BIN)/pip install --quiet --constraint constraints.txt cyclonedx-bom
	$(PYTHON) -m venv --clear --without-pip build/environment
	$(BIN)/pip --python build/environment install --quiet --no-compile --constraint constraints.txt .
	$(BIN)/cyclonedx-py environment build/environment --pyproject pyproject.toml --output-reproducible \
		--output-file build/sbom.json
	rm -r build/environment

# One thread per process, since all parties share this machine. ONLY="cox delay" picks some rows,
# and DATA is the folder with the cohorts.
bench: $(VENV)/installed-for-tests
	DATA=$(DATA) OMP_NUM_THREADS=1 PYTHONPATH=benchmarks:tests $(BIN)/python -m speed $(ONLY)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/installed-for-tests: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[test]'
	touch $@ $(VENV)/installed
