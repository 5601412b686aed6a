# Each target sets up what it needs. ARGS goes to its command: make test ARGS="-k cron".
BIN := .venv/bin
WORKERS ?= 3

.PHONY: demo test lint bench chaos

demo:
	@scripts/setup demo
	@$(BIN)/pgtick demo $(ARGS)

test:
	@scripts/setup test
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal $(ARGS)

lint:
	@scripts/setup lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench:
	@scripts/setup bench
	PYTHONPATH=tests $(BIN)/python -m bench $(ARGS)

chaos:
	@scripts/setup chaos
	PYTHONPATH=tests $(BIN)/python -m tests.chaos $(ARGS)
