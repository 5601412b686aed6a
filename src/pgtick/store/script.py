"""Renders the SQL files into the script that installs or upgrades the schema."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import jinja2
from psycopg import sql

from pgtick.schedule import sql_check
from pgtick.schedule.clock import zone_names
from pgtick.schedule.options import JOB_OPTIONS, MAX_STEPS, RUN_DEFAULTS, STEP_OPTIONS, Option
from pgtick.schedule.timing import MAX_CATCH_UP
from pgtick.store.schema import DIALECT_MARK, SQL_FOLDER, VERSION

# A change to one of these starts the count of due times afresh.
_TIMING_COLUMNS = (
    "schedule", "timezone", "day_rule", "starts_at", "ends_at", "window_start", "window_end",
)  # fmt: skip

# For functions that look up a few rows. A session keeps their plans, and one made while a table
# was small would read all of it for each row of a bulk write. The penalty must not set off JIT.
_BY_INDEX = "SET enable_seqscan = off SET jit = off"


def render(installed: int, dialects: Collection[str]) -> str:
    """Tables change by numbered migration. Views and functions are all replaced afterwards."""
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
    environment.filters |= {
        "literal": sql.quote,
        "quoted": lambda name: f'"{name}"',
        "prefixed": lambda name, prefix: prefix + name,
    }
    environment.globals |= _constants(dialects)

    def files(folder: str, pattern: str = "*.sql") -> list[str]:
        paths: list[Path] = sorted((SQL_FOLDER / folder).glob(pattern))
        return [environment.from_string(path.read_text("utf-8")).render() for path in paths]

    parts = files("setup", "before.sql")
    for number in range(installed + 1, VERSION + 1):
        parts += files(f"migrations/{number:03}")
    parts += [*files("setup", "dialect_schemas.sql"), *files("setup", "closed.sql")]
    parts += [sql_check.render(), *files("api"), *files("engine")]
    for schema in dialects:
        parts += files(f"dialects/{schema}")
    return "\n".join(parts + files("setup", "after.sql"))


def _constants(dialects: Collection[str]) -> dict[str, Any]:
    return {
        "version": VERSION,
        "dialect_schemas": list(dialects),
        "dialect_mark": DIALECT_MARK,
        "entry_schema": "cron" if "cron" in dialects else "pgtick",
        "job_options": JOB_OPTIONS,
        "step_options": STEP_OPTIONS,
        "job_defaults": _defaults(JOB_OPTIONS),
        "step_defaults": _defaults(STEP_OPTIONS),
        "run_defaults": RUN_DEFAULTS,
        "timing_columns": _TIMING_COLUMNS,
        "by_index": _BY_INDEX,
        "max_steps": MAX_STEPS,
        "max_catch_up": MAX_CATCH_UP,
        "zone_names": " ".join(zone_names()),
    }


def _defaults(options: Iterable[Option]) -> str:
    return json.dumps({o.name: o.default for o in options if o.default is not None})
