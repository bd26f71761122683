# Each target first sets up .venv, and rebuilds the extensions if their sources have changed.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PLAIN := .venv/plain
READY := .venv/ready
SOURCES := pyproject.toml setup.py $(wildcard fastad_ext/*.pyx fastad_ext/*.pxi fastad_ext/c/*)

SANITIZERS := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
OLDEST := cd build/oldest && FASTAD_DATA="$(or $(FASTAD_DATA),$(abspath ../shared/data))" .venv/bin/python -m
copy_to = rm -rf $(1) && mkdir -p $(1) && git ls-files | tar -cT- | tar -xC $(1)

.PHONY: demo test slow lint docs bench soak sanitize oldest accuracy peers timings shortcuts tables continual sites encoders extraction

demo: $(PLAIN)
	$(BIN)/fastad demo

test: $(READY)
	$(BIN)/pytest --numprocesses=3

slow: $(READY)
	$(BIN)/pytest -m slow --numprocesses=3 --dist=loadfile

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/python -m tools.api_reference

bench: $(READY)
	$(BIN)/pytest benchmarks -o faulthandler_timeout=1800 --benchmark-columns=min,median,rounds -m "$(ONLY)"

# Run the kernel tests under AddressSanitizer and UndefinedBehaviorSanitizer.
sanitize: $(READY)
	$(call copy_to,build/sanitized)
	cd build/sanitized && CFLAGS="$(SANITIZERS)" "$(CURDIR)/$(BIN)/python" setup.py -q build_ext --inplace
	cd build/sanitized && LD_PRELOAD="$$(gcc -print-file-name=libasan.so) libstdc++.so.6" \
		ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc "$(CURDIR)/$(BIN)/python" -m pytest \
		--quiet --capture=sys --numprocesses=2 tests/ext tests/preprocessing/test_roi.py -k "not neon"

# Run the tests with each dependency pinned to its minimum version.
oldest:
	$(call copy_to,build/oldest)
	$(PYTHON) -m venv build/oldest/.venv
	sed -nE 's/.*"([A-Za-z0-9-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml > build/oldest/pins.txt
	$(OLDEST) pip install --quiet -c pins.txt -e ".[dev]"
	$(OLDEST) pytest --quiet --numprocesses=auto -m "" -k "not packaging"

soak: $(READY)
	FASTAD_SOAK_HOURS=24 $(BIN)/pytest benchmarks/test_live.py benchmarks/test_unattended.py -o faulthandler_timeout=0

# Regenerate tables in docs/.
accuracy: $(READY)
	$(BIN)/python -m benchmarks.reports.accuracy
	$(BIN)/python -m benchmarks.reports.fusion

peers timings shortcuts tables continual sites encoders extraction: $(READY)
	$(BIN)/python -m benchmarks.reports.$@

# The demo needs no PyTorch, which is a large download.
$(PLAIN): $(SOURCES)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(READY): $(SOURCES)
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(PLAIN)
