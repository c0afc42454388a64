PYTHON ?= python3
BIN := .venv/bin
# One single-threaded worker for each core. A worker takes a whole file, because a notebook's cells
# share a kernel, and files start in the order that notebooks/conftest.py gives them.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest \
	--numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
NBVAL := --nbval-lax --nbval-current-env _build/nbval

.PHONY: setup book test lint pytest unit slow nbval notebook-copies pages notebooks breakages

setup:
	@PYTHON='$(PYTHON)' .ci/setup

book: setup
	$(BIN)/phenokin book

test:
	@$(MAKE) --no-print-directory --jobs 2 lint pytest

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

# nbval, slow and unit in one session, so that no core idles between them.
pytest: setup notebook-copies
	$(PYTEST) $(NBVAL) tests lib data_synth

unit: setup
	$(PYTEST) -m 'not slow'

# Tests that start kernels, a cluster, Sphinx or a browser.
slow: setup
	$(PYTEST) -m slow

nbval: setup notebook-copies
	$(PYTEST) $(NBVAL)

# The copies start from an empty cache, and overwrite no results of the user's.
notebook-copies:
	rm -rf _build/nbval && mkdir -p _build/nbval
	cp notebooks/*.ipynb notebooks/conftest.py _build/nbval

# Renders the committed outputs, with warnings as errors.
pages: setup
	$(BIN)/phenokin book --stored --out _build/stored

# Executes the scripts and stores their outputs: make notebooks [CHAPTERS="auc stability"]
notebooks: setup
	$(BIN)/python -m phenokin.runs.execution.refresh $(CHAPTERS)

# Breaks a copy of the library in known ways; nbval must fail each time.
breakages: setup
	$(BIN)/python tests/breakages.py
