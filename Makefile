# The first Python on PATH that is new enough. Choose another with `make PYTHON=...`.
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11 python; do \
	$$python -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := .venv/bin
LOCK := requirements.lock
TUNE_LOCK := requirements-tune.lock
MCP_1_LOCK := requirements-mcp-1.lock
TORCH := torch==2.13.0
NEWEST := .tools/newest
WHEEL := .tools/wheel
LANGGRAPH := langgraph langgraph-checkpoint langgraph-prebuilt langchain langchain-core langchain-openai
CORE := tests/runtime tests/client tests/cli/runs tests/skills/library tests/graphs/engine \
	tests/graphs/journal tests/server/api tests/server/langgraph
# Four at once on two cores, since many tests wait for a lease to run out.
PYTEST := $(BIN)/pytest -n 4 --dist worksteal
PACKAGES := --requirement $(LOCK) --editable '.[dev]'
MCP_1 := --requirement $(MCP_1_LOCK) --no-deps --target .venv/mcp-1
COMPILE = $(BIN)/uv pip compile pyproject.toml --universal --python-version 3.11 \
	--no-header --no-annotate --quiet $(ARGS)

.PHONY: demo test test-cluster test-mcp-1 test-newest-langgraph test-wheel bench docs lint lock reference release-records install install-tune install-javascript

demo: install
	$(BIN)/stepwell demo

test: install
	$(PYTEST) $(ARGS)

# The tests of what is kept in Redis, on a Cluster of three nodes. Choose others with `CORE=...`.
test-cluster: install
	STEPWELL_TEST_CLUSTER=1 $(PYTEST) $(CORE) $(ARGS)

# MCP tools and our MCP endpoint, with the version of mcp that langchain-mcp-adapters needs.
test-mcp-1: install
	PYTHONPATH=$(CURDIR)/.venv/mcp-1 $(BIN)/pytest tests/server/with_mcp_1.py \
		tests/graphs/agent/tools/test_servers.py -k 'adapters or gateway or moment' $(ARGS)

# Whether the newest LangGraph and LangChain, whatever our bounds say, have what we rely on.
test-newest-langgraph: | $(BIN)/uv
	$(BIN)/python -m venv --clear $(NEWEST)
	$(BIN)/uv pip install --quiet --python $(NEWEST)/bin/python $(PACKAGES) \
		|| $(NEWEST)/bin/python -m pip install --quiet $(PACKAGES)
	$(NEWEST)/bin/python -m pip install --quiet --upgrade $(LANGGRAPH)
	$(NEWEST)/bin/python -m pip freeze | grep '^lang[cg]'
	$(NEWEST)/bin/pytest tests/graphs/private_api $(ARGS); status=$$?; rm -r $(NEWEST); exit $$status

# The demo and the manual's examples, from the wheel. As for a user, no lock holds its packages back.
test-wheel: | $(BIN)/uv
	rm -rf $(WHEEL) && $(BIN)/uv build --quiet --out-dir $(WHEEL)/dist
	$(BIN)/uv venv --quiet --python $(BIN)/python $(WHEEL)/venv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(WHEEL)/venv/bin/python \
		$(WHEEL)/dist/*.whl pytest pytest-asyncio pytest-timeout
	cd $(WHEEL) && venv/bin/stepwell demo </dev/null
	$(WHEEL)/venv/bin/pytest --noconftest tests/test_docs.py $(ARGS)

# Options go in ARGS, as in `make bench ARGS=--help`.
bench: .tools/bench/installed
	$(BIN)/python -m bench.peers $(ARGS)

.tools/bench/installed: .venv/installed bench/peers/install.py bench/peers/requirements.txt
	$(BIN)/python -m bench.peers.install
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	mkdir -p .venv/skills && ln -sfn ../../stepwell/demo/rollback-deploy .venv/skills/rollback_deploy
	MYPYPATH=.venv/skills $(BIN)/mypy --package rollback_deploy
	$(BIN)/lint-imports

# The manual as a site, which starts at .tools/site/docs/index.html. A broken link fails it.
docs: install
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . .tools/site

# Keeps the pinned versions that still fit. `make lock ARGS=--upgrade` takes the newest.
# It fails if langchain-mcp-adapters no longer installs beside Stepwell.
lock: | $(BIN)/uv
	$(COMPILE) --extra dev --extra openai --output-file $(LOCK)
	echo torch | $(COMPILE) --extra tune --constraints $(LOCK) --excludes /dev/stdin \
		--output-file $(TUNE_LOCK)
	grep -vxFf $(LOCK) $(TUNE_LOCK) > .venv/own.lock && mv .venv/own.lock $(TUNE_LOCK)
	{ grep -v '^mcp==' $(LOCK); echo 'langchain-mcp-adapters>=0.3'; } \
		| $(COMPILE) - --output-file $(MCP_1_LOCK)
	grep -vxFf $(LOCK) $(MCP_1_LOCK) > .venv/own.lock && mv .venv/own.lock $(MCP_1_LOCK)

# The pages on the Python API, the commands and the settings. A test fails while they are stale.
reference: install
	$(BIN)/python docs/write_reference.py

# For the version in pyproject.toml. See docs/reference/recording.md.
release-records: install
	$(BIN)/python -m tests.releases

install: .venv/installed

# uv is quick, but reads none of pip's configuration, which a private index or a proxy may need.
# Version 1 of mcp goes into a folder of its own, which some tests put first on PYTHONPATH.
.venv/installed: pyproject.toml $(LOCK) $(MCP_1_LOCK) | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python $(PACKAGES) \
		|| $(BIN)/python -m pip install --quiet $(PACKAGES)
	rm -rf .venv/mcp-1
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python $(MCP_1) \
		|| $(BIN)/python -m pip install --quiet $(MCP_1)
	touch $@

# Torch is locked by version alone: pip's configuration picks the build, for a CPU or for a GPU.
install-tune: install
	$(BIN)/python -m pip install --quiet --no-compile $(TORCH)
	$(BIN)/uv pip install --quiet --no-deps --python $(BIN)/python --requirement $(TUNE_LOCK) \
		|| $(BIN)/python -m pip install --quiet --no-deps --requirement $(TUNE_LOCK)

# LangGraph's JavaScript SDK, for two tests. It needs Node.js 20.
install-javascript:
	cd tests/server/javascript && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error

$(BIN)/uv:
	@test -n "$(PYTHON)" || { echo "Stepwell needs Python 3.11 or later, with venv" \
		"(on Debian and Ubuntu: apt install python3-venv)." >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check 'uv>=0.13,<0.14'
