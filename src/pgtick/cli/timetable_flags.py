"""pg_timetable's flags, each also a key of its config file, and some a PGTT_* variable."""

import inspect
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from pgtick.cli.output import warn
from pgtick.transfer import chain_file, yaml_file
from pgtick.transfer.yaml_file import Node


class Flag(NamedTuple):
    group: str  # its section of the config file; empty for the top level
    name: str
    type: Any
    help: str
    short: str | None = None
    variable: str | None = None
    choices: tuple[str, ...] = ()
    supported: bool = True  # if not, `help` says what to use instead

    @property
    def key(self) -> str:
        return self.name.replace("-", "_")


def _unsupported(group: str, name: str, type: Any, instead: str) -> Flag:
    return Flag(group, name, type, instead, supported=False)


_LEVELS = ("debug", "info", "error")
_NO_OTEL = "scrape /metrics at --rest-port, and read pgtick.step_run for each task's timing"

# fmt: off
FLAGS = (
    Flag("", "clientname", str, "This node's name (required)", "c", "PGTT_CLIENTNAME"),
    Flag("", "connstr", str, "The database; PG* variables fill gaps", None, "PGTT_CONNSTR"),
    Flag("", "no-program-tasks", bool, "Take programs out of --allow", None, "PGTT_NOPROGRAMTASKS"),
    Flag("", "version", bool, "Show the version", "v", "PGTT_VERSION"),
    Flag("", "allow", list[str], "What tasks may use on this host: programs,files,network"),
    Flag("", "folders", list[str], "The folders that tasks may read and write"),

    Flag("start", "file", list[str], "A .sql script to run, or .yaml chains to import", "f"),
    Flag("start", "replace", bool, "Overwrite chains of the same name"),
    Flag("start", "validate", bool, "Check the YAML files, and exit"),
    Flag("start", "init", bool, "Install the schema, load the files, and exit"),
    Flag("start", "upgrade", bool, "Upgrade the schema, as every start does"),
    _unsupported("start", "debug", bool,
                 'stop schedules with "pgtick pause", and start chains with "pgtick run-now"'),

    Flag("resource", "cron-workers", int, "With --interval-workers, the most runs at once (16)"),
    Flag("resource", "interval-workers", int, "Added to --cron-workers (16)"),
    Flag("resource", "chain-timeout", int, "Milliseconds for a chain that sets no timeout"),
    Flag("resource", "task-timeout", int, "Milliseconds for a task that sets no timeout"),

    Flag("logging", "log-level", str, "debug, info (default) or error", choices=_LEVELS),
    Flag("logging", "log-file", str, "Also write the log here"),
    Flag("logging", "log-file-format", str, "json (default) or text", choices=("json", "text")),
    Flag("logging", "log-file-rotate", bool, "Start a new log file at --log-file-size"),
    Flag("logging", "log-file-size", int, "In MB (100)"),
    Flag("logging", "log-file-number", int, "Old log files to keep; by default all"),
    _unsupported("logging", "log-file-age", int, "use --log-file-number, or logrotate"),
    _unsupported("logging", "log-database-level", str,
                 "set history to all, failures or none in pgtick.job"),

    Flag("rest", "rest-port", int, "Serve the REST routes and /metrics", None, "PGTT_RESTPORT"),
    Flag("rest", "rest-host", str, "Where to listen; by default loopback", None, "PGTT_RESTHOST"),
    Flag("rest", "rest-token", str, "Lets callers start and stop chains", None, "PGTT_RESTTOKEN"),

    *(_unsupported("otel", f"otel-{name}", bool, _NO_OTEL)
      for name in ("traces", "metrics", "insecure")),
    *(_unsupported("otel", f"otel-{name}", str, _NO_OTEL)
      for name in ("endpoint", "service-name", "sample-ratio", "metric-period", "shutdown-timeout",
                   "headers")),

    # Those of releases before 6.0.
    Flag("connection", "host", str, "The server's host", "h", "PGTT_PGHOST"),
    Flag("connection", "port", int, "Its port", "p", "PGTT_PGPORT"),
    Flag("connection", "dbname", str, "The database", "d", "PGTT_PGDATABASE"),
    Flag("connection", "user", str, "The role", "u", "PGTT_PGUSER"),
    Flag("connection", "password", str, "Its password", None, "PGTT_PGPASSWORD"),
    Flag("connection", "sslmode", str, "As libpq's sslmode", None, "PGTT_PGSSLMODE"),
    Flag("connection", "pgurl", str, "As --connstr", None, "PGTT_URL"),
    Flag("connection", "timeout", int, "Seconds to wait for a connection", None, "PGTT_TIMEOUT"),
)
# fmt: on


def signature() -> inspect.Signature:
    """The command's parameters, as typer reads them. What is not given is None."""
    config = typer.Option("--config", metavar="FILE", help="pg_timetable's YAML config file")
    annotations: dict[str, Any] = {
        "bare_connstr": Annotated[str | None, typer.Argument(metavar="[CONNSTR]")],
        "config": Annotated[Path | None, config],
    }
    for flag in FLAGS:
        option = typer.Option(
            f"--{flag.name}",
            *([f"-{flag.short}"] if flag.short else []),
            envvar=flag.variable,
            help=flag.help,
            metavar="N" if flag.type is int else "TEXT",
            hidden=not flag.supported,
        )
        annotations[flag.key] = Annotated[flag.type | None, option]
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Signature(
        [inspect.Parameter(n, keyword, default=None, annotation=a) for n, a in annotations.items()]
    )


def read_config(path: Path) -> dict[str, Any]:
    groups: dict[str, dict[str, Flag]] = {}
    for flag in FLAGS:
        groups.setdefault(flag.group, {})[flag.name] = flag
    top = chain_file.known_keys(yaml_file.read(path), [*groups[""], *groups], warn)
    values = {}
    for group, flags in groups.items():
        given = chain_file.known_keys(top[group], flags, warn) if group in top else {}
        for name, node in (given if group else top).items():
            if name in flags:
                values[flags[name].key] = _value(flags[name], node)
    return values


def _value(flag: Flag, node: Node) -> Any:
    if flag.type is bool:
        return node.boolean()
    if flag.type is int:
        return node.integer()
    if flag.type is str:
        return node.text() if flag.supported else node.value
    return [item.text() for item in (node.value if isinstance(node.value, list) else [node])]
