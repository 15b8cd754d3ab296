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
# The tests spend much of their time waiting, so two files run at once, each in its own namespace.
TWO_AT_ONCE := $(VENV)/bin/pytest $(OPTIONS) --dist loadfile --no-loadscope-reorder \
	--tx '2*popen//python=scripts/isolated $(CURDIR)/$(VENV)/bin/python'

.PHONY: lab check test soak test-clusters test-gpu clusters-1 clusters-2 \
	bench wheel lint format generate lock

lab: $(BUNDLE) ## Open the example in JupyterLab
	$(VENV)/bin/jupyter lab $(if $(IS_ROOT),--allow-root) \
		--ServerApp.root_dir=. $(LAB_ARGS) examples/hello_ray.ipynb

check: lint $(BUNDLE) ## Lint, unit tests and one test with a cluster
	$(VENV)/bin/npm test
	$(PYTEST) tests/unit tests/integration/test_smoke.py

test: $(BUNDLE) ## Test every feature with real parts
	scripts/system-tools
	$(VENV)/bin/npm test
	$(TWO_AT_ONCE) -m 'not soak'

soak: $(BUNDLE) $(OLDEST_RAY) wheel ## Races, large counts, the examples, the wheel and other Rays
	scripts/system-tools
	$(VENV)/bin/python scripts/fetch_model.py
	$(PIP) --no-deps --upgrade --target $(NEWEST_RAY) ray
	$(TWO_AT_ONCE) -m soak
	PYTHONPATH=$(CURDIR)/$(NEWEST_RAY) $(PYTEST) tests/integration/test_contracts.py
	$(if $(IS_ROOT),$(MAKE) test-clusters MARK=soak,@echo "The soak of tests/clusters needs root.")

test-clusters: $(BUNDLE) ## Test Slurm, SSH and KubeRay. This needs root
	scripts/system-tools
	scripts/cluster-tools
	$(MAKE) --jobs 2 --keep-going clusters-1 clusters-2

# Every process, mount and host that these tests create ends with the shell that runs them.
CLUSTER_TESTS := RAYLAB_TEST_OWN_MOUNTS=1 unshare --mount --uts --pid --fork --kill-child \
	--mount-proc bash -c '"$$@"; exit' bash $(PYTEST) tests/clusters

clusters-1:
	$(CLUSTER_TESTS) -m 'first_half and $(MARK)'

clusters-2:
	$(CLUSTER_TESTS) -m 'not first_half and $(MARK)'

test-gpu: $(BUNDLE) ## Test CUDA, NCCL and advice. This needs an NVIDIA GPU that nothing else uses
	$(PYTEST) tests/gpu

bench: $(BUNDLE) ## Run the benchmarks, or those in BENCH_ARGS
	scripts/system-tools
	scripts/isolated $(VENV)/bin/python -m benchmarks $(BENCH_ARGS)

wheel: $(INSTALLED) ## Build the last commit as a user's pip would: from a git URL, without our Node
	rm -rf dist
	PATH=/usr/bin:/bin $(VENV)/bin/python -m pip wheel --quiet --no-deps --no-cache-dir \
		--wheel-dir dist "git+file://$(CURDIR)"

lint: $(INSTALLED) ## Linters and type checkers
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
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
