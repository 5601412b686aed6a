"""Connections for commands and the console, and the server's errors in words."""

import os
import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pgtick.errors import UserError
from pgtick.store.redact import passwords, scrub
from pgtick.store.schema import Connection

CONNECT_TIMEOUT = 10

# A pooler makes up its own process id. There, settings would stay behind for its other clients.
_PREPARE_SESSION = """
    SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', false),
           pg_catalog.set_config('DateStyle', 'ISO', false),
           pg_catalog.set_config('IntervalStyle', 'postgres', false),
           pg_catalog.set_config('TimeZone', 'UTC', false),
           pg_catalog.set_config('jit', 'off', false)
    WHERE pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.=) %s::pg_catalog.int4
"""


def parse_dsn(dsn: str) -> dict[str, Any]:
    try:
        return conninfo_to_dict(dsn)
    except (psycopg.ProgrammingError, UnicodeError):
        # libpq's own message quotes the text, which may be the password.
        raise UserError(
            "the connection string is malformed: write postgresql://user@host/database, "
            "with special characters percent-encoded, or host=... dbname=... user=..."
        ) from None


def connect(dsn: str) -> Connection:
    """An autocommit connection, whatever the role's and database's own settings are.

    Raises psycopg.OperationalError, with no password in it, if the server cannot be reached.
    """
    given = parse_dsn(dsn)
    defaults: dict[str, Any] = {"fallback_application_name": "pgtick"}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        defaults["connect_timeout"] = CONNECT_TIMEOUT
    several_hosts = "," in given.get("host", os.environ.get("PGHOST", ""))
    if several_hosts and "PGTARGETSESSIONATTRS" not in os.environ:
        defaults["target_session_attrs"] = "primary"
    options: dict[str, Any] = defaults | given | {"client_encoding": "UTF8"}
    try:
        connection = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
    except (psycopg.OperationalError, UnicodeError) as error:
        raise psycopg.OperationalError(_without_passwords(str(error), dsn)) from None
    connection.execute(_PREPARE_SESSION, [connection.info.backend_pid])
    return connection


def _without_passwords(message: str, dsn: str) -> str:
    """libpq reads the parts of a URL's password with a bare @ or / as host, port or database."""
    split = [re.split("[@/]", password) for password in passwords(connection=dsn)]
    return scrub(message, [piece for pieces in split if len(pieces) > 1 for piece in pieces])


def explain_error(error: psycopg.Error) -> str:
    """The cause and the server's hint. Details are left out: they can quote a whole row."""
    if error.diag.constraint_name == "jobname_username_uniq":
        return "its owner already has a job of that name: edit that one, or choose another name"
    if rule := re.fullmatch(r"(\w+?)_(must_\w+)", error.diag.constraint_name or ""):
        return f"{rule[1]} {rule[2].replace('_', ' ')}"
    if error.diag.message_primary:
        return "\n".join(filter(None, [error.diag.message_primary, error.diag.message_hint]))
    return "\n".join(" ".join(line.split()) for line in str(error).splitlines()[:2])
