"""Every option of a job and of a step, defined once.

The SQL checks and the arguments of `pgtick.schedule` are rendered from these tables, and the
commands, job files and console read them. An option has the same name everywhere.
"""

from dataclasses import dataclass
from typing import Literal

SqlType = Literal[
    "text", "boolean", "integer", "float8", "interval", "timestamptz", "time", "text[]", "jsonb"
]


@dataclass(frozen=True)
class Option:
    name: str
    type: SqlType
    default: str | int | bool | None  # intervals in PostgreSQL's spelling
    help: str
    section: str = "Basics"
    choices: tuple[str, ...] = ()
    minimum: str | int | None = None
    maximum: str | int | None = None
    max_bytes: int | None = None


MAX_COMMAND_BYTES = 10_000_000
MAX_STEPS = 1000
_LONGEST = "100 years"
_TRANSACTION = ("auto", "atomic", "as_is", "statements")


def _span(
    name: str, default: str | None, help: str, section: str, minimum: str = "0 seconds"
) -> Option:
    return Option(name, "interval", default, help, section, minimum=minimum, maximum=_LONGEST)


def _count(
    name: str, default: int | None, help: str, section: str, minimum: int, maximum: int = 2**31 - 1
) -> Option:
    return Option(name, "integer", default, help, section, minimum=minimum, maximum=maximum)


# fmt: off
JOB_OPTIONS: tuple[Option, ...] = (
    Option("name", "text", None, "Unique among its owner's jobs", max_bytes=1000),
    Option("schedule", "text", None, "When it is due; with none, it runs only on request"),
    Option("command", "text", None, "SQL to run, before any steps", max_bytes=MAX_COMMAND_BYTES),
    Option("database", "text", None, "Where its SQL runs; by default the scheduler's database"),
    Option("owner", "text", None, "The role that its SQL logs in as; by default its creator"),
    Option("timezone", "text", None, "Zone of its schedule; by default the installation's"),
    Option("active", "boolean", True, "False pauses it"),

    Option("day_rule", "text", "either", "Whether either or both of day and weekday must match",
           "Timing", choices=("either", "both")),
    _span("jitter", "0 seconds", "Start late by a stable share of this", "Timing"),
    Option("missed", "text", "latest", "Which due times run after downtime",
           "Timing", choices=("latest", "all", "skip")),
    _span("missed_grace", "1 hour", "How old the latest missed time may be and still run",
          "Timing"),
    Option("starts_at", "timestamptz", None, "Not due before this", "Timing"),
    Option("ends_at", "timestamptz", None, "Not due after this", "Timing"),
    Option("window_start", "time", None, "Due only from this time of day", "Timing"),
    Option("window_end", "time", None, "Due only until this time of day", "Timing"),
    Option("calendar", "text", None, "A calendar of dates on which it is not due", "Timing"),
    Option("depends_on", "text[]", None, "Run once after all of these jobs have succeeded",
           "Timing"),

    _span("timeout", None, "End an attempt that takes longer", "Failure", "1 millisecond"),
    _count("retries", 0, "Further attempts after a failure", "Failure", 0),
    _span("retry_delay", "10 seconds", "Wait before the first retry; it doubles each time",
          "Failure"),
    _span("retry_max_delay", "1 hour", "The wait stops doubling here", "Failure"),
    _count("pause_after_failures", None, "Pause after this many failed runs in a row",
           "Failure", 1),
    Option("on_error", "text", None, "SQL to run when a run has failed", "Failure",
           max_bytes=MAX_COMMAND_BYTES),
    Option("idempotent", "boolean", False, "Work whose outcome a crash hid may be repeated",
           "Failure"),

    Option("overlap", "text", "queue", "What a due time does while the job is still running",
           "Running", choices=("queue", "skip", "allow", "replace")),
    _count("max_parallel", 16, "Most runs at once when overlap is allow", "Running", 0, 10_000),
    Option("concurrency_group", "text", None, "A group whose cap on runs it shares", "Running"),
    Option("transaction", "text", "auto", "How its SQL is sent", "Running", choices=_TRANSACTION),
    Option("fresh_session", "boolean", False, "Use a new backend for every run", "Running"),
    Option("node", "text", None, "Run only on a node of this name", "Running", max_bytes=255),
    Option("exclusive", "boolean", False, "Run while nothing else runs on its node", "Running"),
    Option("remove_after_success", "boolean", False, "Remove the job once a run has succeeded",
           "Running"),

    Option("repeat", "text", "off", "Call the command again, one transaction a call",
           "Batch loop", choices=("off", "until_done", "until_no_rows")),
    _span("repeat_pause", "0 seconds", "Pause between calls", "Batch loop"),
    Option("random_pause", "boolean", False, "Scale each pause and @after gap by chance, 0 to 1",
           "Batch loop"),
    _span("repeat_for", None, "Start no call after this long", "Batch loop", "1 millisecond"),
    _count("loops", 1, "Loops that run side by side", "Batch loop", 1, 1000),
    Option("yield_to_locks", "boolean", False, "Hold calls back while any backend waits on a lock",
           "Batch loop"),
    _span("yield_to_lag", None, "Hold calls back while a replica lags by more", "Batch loop"),

    Option("history", "text", "all", "Which runs are kept", "History and alerts",
           choices=("all", "failures", "none")),
    _span("keep_for", None, "Prune older runs; by default the installation's age",
          "History and alerts"),
    _count("keep_runs", None, "Keep at most this many runs", "History and alerts", 1),
    Option("alerts", "text[]", None, "Alert channels; by default the default ones, if empty none",
           "History and alerts"),
    _span("alert_after", None, "Alert when it has had no success for this long",
          "History and alerts", "1 second"),
)

STEP_OPTIONS: tuple[Option, ...] = (
    Option("position", "float8", None, "Steps run in this order; by default after the last"),
    Option("name", "text", None, "Shown in history", max_bytes=1000),
    Option("kind", "text", "sql", "What the command is", choices=("sql", "program", "builtin")),
    Option("command", "text", None, "SQL, a program's path or a built-in's name",
           max_bytes=MAX_COMMAND_BYTES),
    Option("parameters", "jsonb", None, "Values of $1, $2...; arguments; a built-in's settings"),
    Option("use_previous", "boolean", False,
           "Take the rows of the step before: one execution a row, or a mail's content"),
    Option("active", "boolean", True, "False leaves it out"),

    Option("database", "text", None, "Another database of this server", "Where"),
    Option("connection", "text", None, "Another server: service=NAME or a connection string",
           "Where", max_bytes=10_000),
    Option("run_as", "text", None, "SET ROLE to this role, of which the owner must be a member",
           "Where"),

    Option("transaction", "text", "auto", "How its SQL is sent", "Running", choices=_TRANSACTION),
    Option("autonomous", "boolean", False, "Commit by itself, apart from the other steps",
           "Running"),
    Option("checkpoint", "boolean", False, "Commit the steps so far once this one is done",
           "Running"),

    Option("ignore_error", "boolean", False, "Undo it and go on if it fails", "Failure"),
    _span("timeout", None, "End it if it takes longer", "Failure", "1 millisecond"),
    _count("retries", 0, "Further tries of this step alone", "Failure", 0),
    _span("retry_delay", "1 second", "Wait before the first retry; it doubles each time",
          "Failure"),
)
# fmt: on

_READ_BY_A_RUN = {
    "timeout", "retries", "retry_delay", "retry_max_delay", "on_error", "idempotent",
    "concurrency_group", "transaction", "fresh_session", "node", "exclusive",
    "remove_after_success", "repeat", "repeat_pause", "random_pause", "repeat_for",
    "yield_to_locks", "yield_to_lag", "history",
}  # fmt: skip
RUN_DEFAULTS = {o.name: o.default for o in JOB_OPTIONS if o.name in _READ_BY_A_RUN}
"""The options that a node needs to run a job. One that has these values is sent without them."""
