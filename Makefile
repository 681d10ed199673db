# The first supported Python on PATH; `make PYTHON=/path/to/python` picks another.
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11 python; do \
	$$python -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := .venv/bin

.PHONY: demo neural graphs test lint bench
.NOTPARALLEL:

demo: .venv/installed-demo
	$(BIN)/nextpick demo

# With this installed, `make test` runs the neural tests too. PyTorch goes first, so that nothing picks another version.
neural: .venv/installed-dev
	$(BIN)/python -m pip install --quiet --disable-pip-version-check torch==2.13.0
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[neural]'

# After a change to src/nextpick/neural/modules.py.
graphs: neural .venv/installed-graphs
	$(BIN)/python -m nextpick.neural.export

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# `make bench ONLY="cosine serving"` runs some of them. CASES names a folder of prepared cases.
bench: build/bench/installed build/rectools/installed build/release/installed
	build/bench/bin/python benchmarks/run.py $(ONLY) $(if $(CASES),--cases $(CASES))

# The peers need a newer DuckDB than the tests' dialect for it allows.
build/bench/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m venv build/bench
	build/bench/bin/python -m pip install --quiet --disable-pip-version-check -e '.[bench]'
	@touch $@

# RecTools needs an older NumPy than nextpick does.
build/rectools/installed: | $(BIN)/pip
	$(BIN)/python -m venv build/rectools
	build/rectools/bin/python -m pip install --quiet --disable-pip-version-check 'rectools[catboost]==0.19.0' pyarrow==20.0.0
	@touch $@

# The last release, from this repository's history.
build/release/installed: | $(BIN)/pip
	$(BIN)/python -m venv build/release
	git archive --prefix=source/ 8ca218b | tar -x -C build/release
	build/release/bin/python -m pip install --quiet --disable-pip-version-check './build/release/source[demo]'
	@touch $@

# The extras install in editable mode, so that only a change to pyproject.toml calls for a reinstall.
.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[$*]'
	@touch $@

$(BIN)/pip:
	$(or $(PYTHON),$(error nextpick needs Python 3.11, 3.12 or 3.13, and none is on PATH)) -m venv .venv
