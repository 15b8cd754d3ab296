PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
# Without bytecode, each of the many processes that Ray starts compiles its modules anew.
unexport PYTHONDONTWRITEBYTECODE

INSTALLED := $(VENV)/.installed
BUNDLE := $(VENV)/.bundled
OLDEST_RAY := $(VENV)/oldest-ray/site-packages
NEWEST_RAY := $(VENV)/newest-ray/site-packages
SHARED := $(VENV)/share/jupyter/labextensions/raylab-ext
PIP := $(VENV)/bin/python -m pip install --quiet
GENERATE := RAYLAB_DESCRIBE_RECORDS=1 $(VENV)/bin/python scripts/generate.py
IS_ROOT := $(filter 0,$(shell id -u))
MARK := not soak
OPTIONS := --quiet --durations=10 $(PYTEST_ARGS)
PYTEST := scripts/isolated $(VENV)/bin/pytest $(OPTIONS)
# Two processes run the tests, each in namespaces of its own. The argument goes to scripts/isolated.
in_two = $(VENV)/bin/pytest $(OPTIONS) \
	--tx '2*popen//python=scripts/isolated $(1) $(CURDIR)/$(VENV)/bin/python'
TWO_AT_ONCE := $(call in_two) --dist loadgroup --no-loadscope-reorder

.PHONY: lab check test soak test-clusters test-gpu bench bench-slurm wheel lint format generate lock

lab: $(BUNDLE) ## Open the example in JupyterLab
	$(VENV)/bin/jupyter lab $(if $(IS_ROOT),--allow-root) \
		--ServerApp.root_dir=. $(LAB_ARGS) examples/hello_ray.ipynb

check: lint $(BUNDLE) ## Lint, unit tests and one test with a cluster
	$(VENV)/bin/npm test
	$(PYTEST) -m 'not slow and not soak'
	$(PYTEST) tests/project/test_smoke.py

test: $(BUNDLE) ## Test every feature with real parts
	scripts/system-tools
	$(VENV)/bin/npm test
	$(TWO_AT_ONCE) -m 'not soak'

soak: $(BUNDLE) $(OLDEST_RAY) wheel ## Races, large counts, the examples, the wheel and other Rays
	scripts/system-tools
	$(VENV)/bin/python scripts/fetch_model.py
	$(PIP) --no-deps --upgrade --target $(NEWEST_RAY) ray
	$(TWO_AT_ONCE) -m soak
	PYTHONPATH=$(CURDIR)/$(NEWEST_RAY) $(PYTEST) tests/ray_internals/test_contracts.py
	$(if $(IS_ROOT),$(MAKE) test-clusters MARK=soak,@echo "The soak of tests/clusters/as_root needs root.")

test-clusters: $(BUNDLE) ## Test Slurm, SSH and KubeRay. This needs root
	scripts/system-tools
	scripts/cluster-tools
	$(call in_two,--own-host) --dist worksteal -m '$(MARK)' tests/clusters/as_root

test-gpu: $(BUNDLE) ## Test CUDA, NCCL and advice. This needs an NVIDIA GPU that nothing else uses
	$(PYTEST) tests/gpu

bench: $(BUNDLE) ## Run the benchmarks, or those in BENCH_ARGS
	scripts/system-tools
	$(VENV)/bin/python scripts/fetch_model.py
	scripts/isolated $(VENV)/bin/python -m benchmarks $(BENCH_ARGS)

bench-slurm: $(BUNDLE) ## Time work on a Slurm node. This needs root
	scripts/system-tools
	scripts/cluster-tools
	scripts/isolated --own-host $(VENV)/bin/python -m benchmarks slurm

wheel: $(INSTALLED) ## Build the last commit as a user's pip would: from a git URL, without our Node
	rm -rf dist
	PATH=/usr/bin:/bin $(VENV)/bin/python -m pip wheel --quiet --no-deps --no-cache-dir \
		--wheel-dir dist "git+file://$(CURDIR)"

lint: $(INSTALLED) ## Linters and type checkers
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
	$(VENV)/bin/python scripts/private_names.py raylab_ext
	$(VENV)/bin/python scripts/check_layout.py
	$(VENV)/bin/npm run lint
	$(GENERATE) --check

format: $(INSTALLED)
	$(VENV)/bin/ruff format
	$(VENV)/bin/ruff check --fix
	$(VENV)/bin/npm run format

generate: $(INSTALLED) ## Derive the TypeScript types and the reference of records
	$(GENERATE)

lock: $(INSTALLED) ## Record the versions that are installed
	$(VENV)/bin/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

$(INSTALLED): pyproject.toml constraints.txt package-lock.json $(wildcard etc/*/*) \
	raylab_ext/kernel/startup.py
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(PIP) 'pip>=25.1'
	$(PIP) --constraint constraints.txt --group dev
	$(VENV)/bin/npm ci
	$(PIP) --constraint constraints.txt --no-build-isolation --editable '.[kubernetes,torch]'
	touch $@ $(BUNDLE)

$(OLDEST_RAY): | $(INSTALLED)
	$(PIP) --no-deps --target $@ ray==2.52.0

# Installing builds the bundle too, so this is for later changes.
$(BUNDLE): $(shell find src ui -type f) | $(INSTALLED)
	$(VENV)/bin/npm run build
	rm -rf $(SHARED)
	cp -R raylab_ext/labextension $(SHARED)
	touch $@
