PYTHON ?= python3
BIN := .venv/bin
NODE_TOOLS := .venv/node

.PHONY: install demo test lint lint-pages

install: .venv/.installed

# OpenCV's wheel needs libGL, which bare servers lack.
.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	@$(BIN)/python -c 'import cv2' 2>/dev/null || { \
		echo 'Installing the system libraries that OpenCV needs: libgl1 libglib2.0-0'; \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); \
		$$sudo apt-get update -qq && $$sudo apt-get install -qq -y libgl1 libglib2.0-0; }
	touch $@

demo: install
	$(BIN)/cardiqc demo --out demo

# Without bytecode, each of the tests' many processes would compile the package again.
test: install
	$(BIN)/python -m compileall -q cardiqc_ray
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install lint-pages
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-pages: install $(NODE_TOOLS)/.installed
	$(BIN)/python lint/row_types.py > $(NODE_TOOLS)/rows.d.ts
	node lint/check-pages.cjs $(NODE_TOOLS)

# Under .venv, node_modules stays out of git, Docker, ruff and the working directory of a Ray job.
$(NODE_TOOLS)/.installed: lint/package.json lint/package-lock.json | install
	@command -v npm > /dev/null && node -e 'process.exit(process.version.localeCompare("v20.19", "en", {numeric: true}) < 0 ? 1 : 0)' || { \
		echo "Checking the pages' scripts needs Node.js 20.19 or later, with npm. Install it, and run this again."; exit 1; }
	mkdir -p $(NODE_TOOLS)
	cp lint/package.json lint/package-lock.json $(NODE_TOOLS)
	npm ci --prefix $(NODE_TOOLS) --include=dev --ignore-scripts --no-audit --no-fund
	touch $@
