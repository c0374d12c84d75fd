# Each target sets up .venv first, from the versions in requirements.txt.
PYTHON ?= python3
ARGS ?=
BIN := .venv/bin
# Two test processes with a thread each are faster than one with two.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
PYTEST := $(ONE_THREAD) $(BIN)/pytest -q -n 2

# Packages are compiled when first imported. Were that not kept, every process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run notebooks test test-wide test-slow test-tl3 lint manual gpu-check

run: .venv/runnable
	$(BIN)/anchor-lens run $(ARGS)

notebooks: .venv/ready
	$(BIN)/pip install --quiet -c requirements.txt jupyterlab ipywidgets
	$(BIN)/jupyter lab analyses $(ARGS)

test: .venv/ready
	$(PYTEST) --dist loadfile -m "not slow and not wide" $(ARGS)

test-wide: .venv/ready
	$(PYTEST) --dist loadfile -m "wide and not slow" $(ARGS)

test-slow: .venv/ready
	$(PYTEST) --dist worksteal -m slow $(ARGS)

test-tl3: .venv-tl3/ready
	$(ONE_THREAD) .venv-tl3/bin/python -m pytest -q \
		tests/model/test_hooked_transformer.py tests/model/test_parity.py tests/hooks $(ARGS)

gpu-check: .venv/ready
	HF_HUB_OFFLINE=1 PYTHONPATH=. $(BIN)/python benchmarks/speed/gpu_check.py $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

manual: .venv/ready
	$(BIN)/mkdocs build --strict

# Only what a run needs.
.venv/runnable: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("anchor-lens needs Python 3.11 or newer." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -c requirements.txt -e .
	touch $@

.venv/ready: .venv/runnable
	$(BIN)/pip install --quiet --no-compile -r requirements.txt
	touch $@

# TransformerLens 3 in an environment of its own, which borrows every other package from .venv.
.venv-tl3/ready: .venv/ready requirements-tl3.txt
	$(PYTHON) -m venv .venv-tl3
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(.venv-tl3/bin/python -c 'import site; print(site.getsitepackages()[0])')/main-environment.pth"
	.venv-tl3/bin/python -m pip install --quiet -r requirements-tl3.txt
	touch $@
