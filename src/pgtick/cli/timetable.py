"""`pgtick timetable`: an ordinary node, started with pg_timetable's flags and files."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from logging.handlers import RotatingFileHandler, WatchedFileHandler
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import psycopg
import typer
from psycopg.conninfo import make_conninfo

from pgtick.cli import logs, timetable_flags
from pgtick.cli.common import find_dsn
from pgtick.cli.node import node_settings
from pgtick.cli.output import say, warn
from pgtick.cli.settings import Settings, load_settings
from pgtick.console import chain_routes
from pgtick.engine.upkeep.settings import parse_address
from pgtick.errors import UserError
from pgtick.store import install, schema
from pgtick.store.connect import connect, explain_error, parse_dsn
from pgtick.transfer import chain_file

# pg_timetable's exit statuses.
_DATABASE_ERROR = 2
_SCHEMA_ERROR = 3

_WORKERS = 16
_ALL_LOG_FILES = 10_000

Content = bytes | list[chain_file.Chain]


def timetable(**given: Any) -> None:
    """Start a node with pg_timetable's flags, variables and files."""
    given["connstr"] = given["bare_connstr"] or given["connstr"]
    flags = _merge(given, timetable_flags.read_config(given["config"]) if given["config"] else {})
    if flags.version:
        say(f"pgtick {version('pgtick')}, with the interface of pg_timetable 7.0")
        return
    files = [(path, _read(path)) for path in map(Path, flags.file or [])]
    if flags.validate:
        _report_valid(files)
        return
    if not (flags.clientname or flags.init):
        raise UserError("give this node a name with --clientname")
    settings = _settings(flags)
    _start_logging(flags, settings)
    _prepare_database(settings.dsn, files, replace=bool(flags.replace))
    if flags.init:
        return

    from pgtick.engine.node import run_node

    node = node_settings(settings)
    upkeep = replace(node.upkeep, routes=chain_routes.routes(flags.rest_token))
    raise typer.Exit(run_node(replace(node, upkeep=upkeep)))


timetable.__signature__ = timetable_flags.signature()  # type: ignore[attr-defined]


def _merge(given: dict[str, Any], in_config: dict[str, Any]) -> SimpleNamespace:
    values = {}
    for flag in timetable_flags.FLAGS:
        value = in_config.get(flag.key) if given[flag.key] is None else given[flag.key]
        if flag.choices and value not in (None, *flag.choices):
            raise UserError(f'--{flag.name} must be {" or ".join(flag.choices)}, not "{value}"')
        if flag.type is int and value is not None and not 0 <= value < 2**31:
            raise UserError(f"--{flag.name} must be from 0 to {2**31 - 1}, not {value}")
        if value and not flag.supported:
            notice = f"--{flag.name} has no equivalent: {flag.help}"
            if flag.name == "debug":  # to go on would run the schedules that it holds back
                raise UserError(notice)
            warn(notice)
        values[flag.key] = value
    return SimpleNamespace(**values)


def _read(path: Path) -> Content:
    match path.suffix.lower():
        case ".yaml" | ".yml":
            return chain_file.read(path, warn)
        case ".sql":
            script = path.read_bytes().decode("utf-8-sig", errors="surrogateescape")
            if "\0" in script:  # libpq would run only what comes before it
                raise UserError(f"{path} is not UTF-8 text: save it as UTF-8")
            return script.encode(errors="surrogateescape")
    raise UserError(f"{path}: the name of a --file must end in .sql, .yaml or .yml")


def _report_valid(files: list[tuple[Path, Content]]) -> None:
    chain_files = [(path, content) for path, content in files if isinstance(content, list)]
    if not chain_files:
        raise UserError("--validate checks YAML files: name one with --file")
    for path, chains in chain_files:
        say(f"{path}: valid, with {len(chains)} chain(s)")


def _settings(flags: SimpleNamespace) -> Settings:
    workers = [flags.cron_workers, flags.interval_workers]
    settings = load_settings(
        dsn=_dsn(flags),
        name=flags.clientname,
        allow=flags.allow and ",".join(flags.allow),
        folders=flags.folders and ",".join(flags.folders),
        max_running=sum(_WORKERS if n is None else n for n in workers) if any(workers) else None,
        default_timeout=flags.chain_timeout / 1000 if flags.chain_timeout else None,
        default_step_timeout=flags.task_timeout / 1000 if flags.task_timeout else None,
        listen=_address(flags.rest_host or "", flags.rest_port) if flags.rest_port else None,
        log_level=flags.log_level,
    )
    if flags.no_program_tasks:
        settings.allow = tuple(each for each in settings.allow if each != "programs")
    return settings


def _address(host: str, port: int) -> str:
    address = f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"
    try:
        parse_address(address)
    except ValueError:
        raise UserError(f'--rest-host and --rest-port give no valid address: "{address}"') from None
    return address


def _dsn(flags: SimpleNamespace) -> str:
    keywords = ("host", "port", "dbname", "user", "password", "sslmode")
    parts: dict[str, Any] = {key: value for key in keywords if (value := getattr(flags, key))}
    if parts and not (flags.connstr or flags.pgurl):
        parts = {"host": "localhost", "dbname": "timetable", "user": "scheduler"} | parts
    else:
        parts |= parse_dsn(find_dsn(flags.connstr or flags.pgurl))
    if flags.timeout:
        parts.setdefault("connect_timeout", flags.timeout)
    return make_conninfo(**parts)


def _start_logging(flags: SimpleNamespace, settings: Settings) -> None:
    logs.start_logging(settings.log_format, settings.log_level)
    if not flags.log_file:
        return
    handler: logging.Handler
    if flags.log_file_rotate:
        size, number = (flags.log_file_size or 100) * 2**20, flags.log_file_number or _ALL_LOG_FILES
        handler = RotatingFileHandler(flags.log_file, "a", size, number, "utf-8")
    else:
        handler = WatchedFileHandler(flags.log_file, encoding="utf-8")
    handler.setFormatter(logs.formatter(flags.log_file_format or "json"))
    logging.getLogger().addHandler(handler)


def _prepare_database(dsn: str, files: list[tuple[Path, Content]], *, replace: bool) -> None:
    with _exit_statuses(), connect(dsn) as connection:
        if "timetable" in schema.inspect(connection).foreign:
            raise schema.SchemaError(
                'schema "timetable" is not pgtick\'s, so its chains would not run.\n'
                'Copy them with "pgtick import pg_timetable", then rename or drop that schema.'
            )
        install.install(connection)
    for path, content in files:
        with _exit_statuses(f"{path}: "), connect(dsn) as connection:
            connection.execute("RESET ALL")  # to the role's own search_path and TimeZone
            if isinstance(content, list):
                chain_file.save(connection, content, replace=replace)
            else:
                connection.execute(content)
                if connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                    raise UserError(f"{path}: it leaves a transaction open, which was rolled back")


@contextmanager
def _exit_statuses(place: str = "") -> Iterator[None]:
    try:
        yield
    except schema.SchemaError as error:
        warn(f"error: {error}")
        raise typer.Exit(_SCHEMA_ERROR) from None
    except psycopg.Error as error:
        warn(f"error: {place}{explain_error(error)}")
        raise typer.Exit(_DATABASE_ERROR) from None
