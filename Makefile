VENV ?= .venv
BIN = $(VENV)/bin
# uv finds or downloads the Python of .python-version, and installs the packages. Where it is absent, it goes in .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
PYTHON_VERSION := $(shell cat .python-version)
CREATE_VENV = $(UV) venv --quiet --clear --python $(PYTHON_VERSION)
INSTALL = $(UV) pip install --quiet --python $(VENV) --compile-bytecode --constraint constraints.txt
PINS = pyproject.toml constraints.txt

.PHONY: run test test-long test-firefox clients check check-3.12 gpu example reference bench pins

run: $(VENV)/.run
	$(BIN)/bernoullinet serve $(ARGS)

# Many tests wait for a server, so three processes keep two cores busy.
test: $(VENV)/.dev
	$(BIN)/python -m pytest -n 3 --dist loadfile -m 'not long' $(ARGS)

test-long: $(VENV)/.dev
	$(BIN)/python -m pytest -n 3 --dist loadfile -m long $(ARGS)

# The page's tests in a stock Firefox. Playwright 1.65 and 1.66 send a BiDi command that Firefox 157 lacks.
test-firefox: $(VENV)/.dev
	$(UV) pip install --quiet --python $(VENV) --target .peers/playwright playwright==1.62.0
	TEST_BROWSER=firefox PYTHONPATH=$(CURDIR)/.peers/playwright $(BIN)/python -m pytest tests/web $(ARGS)

# Third-party clients have conflicting pins, so they get their own environment. Without it their tests are skipped.
clients: .peers/clients/installed .peers/cupy/installed tests/api/typescript/node_modules

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# GPU hosts commonly have Python 3.12, on which the package, tests/gpu and benchmarks/gpu.py must run from source.
PYTHON_3_12 ?= 3.12
check-3.12: | $(UV)
	$(UV) venv --quiet --clear --no-project --python $(PYTHON_3_12) .peers/venv3.12
	$(UV) pip install --quiet --python .peers/venv3.12 --constraint constraints.txt --requirement pyproject.toml --extra dev
	PYTHONPATH=app:tests:benchmarks .peers/venv3.12/bin/python scripts/import_modules.py
	PYTHONPATH=app .peers/venv3.12/bin/python -m pytest --quiet --collect-only tests/gpu >/dev/null

gpu: | $(UV)
	UV=$(UV) scripts/check_gpu.sh $(ARGS)

example: $(VENV)/.run
	$(BIN)/python -m bernoullinet.example

reference: $(VENV)/.dev
	$(BIN)/python scripts/generate_reference.py

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/all.py $(ARGS)

# Rewrites constraints.txt. ARGS=--upgrade moves every pin to its latest release.
pins: | $(UV)
	$(UV) pip compile --quiet --universal --python-version $(PYTHON_VERSION) --no-header --no-annotate \
		--extra dev --extra bench --output-file constraints.txt pyproject.toml $(ARGS)

# From /, because pyenv's python3 refuses to run beside a .python-version that names a version it lacks.
.uv/bin/uv:
	@(cd / && python3 -m venv "$(CURDIR)/.uv" && "$(CURDIR)/.uv/bin/pip" install uv) >/dev/null 2>&1 \
		|| { echo "Install uv, then run make again: python3 could not install it into .uv." >&2; exit 1; }

$(VENV)/.created: .python-version | $(UV)
	@$(CREATE_VENV) $(VENV) 2>/dev/null \
		|| { echo "Install Python $(PYTHON_VERSION), then run make again: uv could not create $(VENV) with it." >&2; exit 1; }
	@touch $@

$(VENV)/.run: $(PINS) $(VENV)/.created
	@echo "Installing and compiling. This happens once, and can take a few minutes."
	$(INSTALL) --editable .
	$(BIN)/python -m bernoullinet.precompile
	touch $@

$(VENV)/.dev: $(VENV)/.run
	$(INSTALL) --editable '.[dev]'
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) --editable '.[dev,bench]'
	touch $@

.peers/clients/installed: tests/api/clients.txt $(VENV)/.created
	$(CREATE_VENV) $(@D)
	$(UV) pip install --quiet --python $(@D) --requirement $<
	touch $@

tests/api/typescript/node_modules: tests/api/typescript/package.json
	cd $(<D) && npm install --no-package-lock --no-audit --no-fund
	touch $@

# Kept off sys.path, and without nvmath: the tests add it to check that a broken GPU install does no harm.
.peers/cupy/installed: $(VENV)/.created
	rm -rf $(@D)
	if [ "$$(uname)" = Linux ]; then \
		$(UV) pip install --quiet --python $(VENV) --no-deps --target $(@D) \
		cupy-cuda12x==14.3.0 cuda-bindings==12.9.11 cuda-pathfinder==1.10.2; fi
	mkdir -p $(@D) && touch $@
