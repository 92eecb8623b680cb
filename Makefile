PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

# The tests start many processes, each of which would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-real test-cluster lint bench lock

install: $(INSTALLED)

$(INSTALLED): requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-deps --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

demo: $(INSTALLED)
	$(BIN)/toolway demo $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest -q -n 6 --dist worksteal -m "not real" $(ARGS)

# The real model needs both cores, so its tests run alone. Status 5 means that ARGS chose none of a group.
test-real: $(INSTALLED)
	$(BIN)/pytest -q -n 2 --dist loadfile -m "real and not alone" $(ARGS) || [ $$? = 5 -a -n "$(ARGS)" ]
	$(BIN)/pytest -q -m "real and alone" $(ARGS) || [ $$? = 5 -a -n "$(ARGS)" ]

# Builds the image, and runs the charts on a node that is confined to namespaces of its own. Needs root.
test-cluster: $(INSTALLED)
	bash .ci/install-programs kubernetes helm valkey coredns containers
	unshare --mount $(BIN)/python -m tests.cluster.images
	CI=true $(BIN)/python -m tests.cluster.machine $(BIN)/pytest -v -p no:cacheprovider -p no:hypothesispytest tests/cluster $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs the peers outside the checkout. Needs nginx, and ../shared for the corpus.
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.sidecar
	$(BIN)/python -m benchmarks.peers $(ARGS)

# Needs uv.
lock:
	uv pip compile --quiet pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.lock
